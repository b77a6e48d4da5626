//! Tensor lists and optionals. Both are values: changing one makes a copy, unless nothing else holds it.

use std::sync::Arc;

use tfgraph_graph_ir::{Dim, Object, PartialShape};

use super::items::Items;
use crate::ops::array::join::stack;
use crate::ops::math::binary::combine;
use crate::ops::ragged::variant::Ragged;
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("EmptyTensorList TensorListReserve", create);
    kernels.add("TensorListFromTensor", |_| kernel(from_tensor));
    kernels.add("TensorListSplit", |_| kernel(split));
    kernels.add("TensorListScatter TensorListScatterV2", |_| kernel(scatter_into_new));
    kernels.add("TensorListScatterIntoExistingList", |_| {
        kernel(|context, inputs| edit(take(&mut inputs[0]), |list| list.scatter(context, &inputs[1], &inputs[2])))
    });
    kernels.add("TensorListLength", |_| {
        kernel(|_, inputs| index_tensor(DType::I32, &[], &[inputs[0].object::<TensorList>()?.items.len()]))
    });
    kernels.add("TensorListElementShape", element_shape);
    kernels.add("TensorListGetItem", get_item);
    kernels.add("TensorListSetItem", set_item);
    kernels.add("TensorListPushBack", |_| {
        kernel(|context, inputs| edit(take(&mut inputs[0]), |list| list.push(context, take(&mut inputs[1]))))
    });
    kernels.add("TensorListPushBackBatch", |_| kernel(push_back_batch));
    kernels.add("TensorListPopBack", pop_back);
    kernels.add("TensorListResize", |_| {
        kernel(|context, inputs| {
            edit(take(&mut inputs[0]), |list| list.items.resize(context, scalar_size(&inputs[1], "size")?))
        })
    });
    kernels.add("TensorListStack", stack_all);
    kernels.add("TensorListGather", gather);
    kernels.add("TensorListConcat TensorListConcatV2", concat);
    kernels.add("TensorListConcatLists", |_| kernel(concat_lists));

    kernels.add("OptionalNone", |_| kernel(|_, _| Ok(variant(Optional(None)))));
    kernels.add("OptionalFromValue", |_| {
        kernel(|_, inputs| Ok(variant(Optional(Some(inputs.iter_mut().map(take).collect())))))
    });
    kernels.add("OptionalHasValue", |_| {
        kernel(|_, inputs| Ok(Tensor::scalar(inputs[0].object::<Optional>()?.0.is_some())))
    });
    kernels.add("OptionalGetValue", optional_value);
}

#[derive(Clone)]
pub(super) struct TensorList {
    pub(super) dtype: DType,
    pub(super) element_shape: PartialShape,
    pub(super) max_len: Option<usize>,
    /// An item that was never set reads as zeros.
    pub(super) items: Items,
}

pub(crate) struct Optional(pub(crate) Option<Vec<Tensor>>);

fn variant(value: impl std::any::Any + Send + Sync) -> Tensor {
    Tensor::handle(DType::Variant, Arc::new(value))
}

/// A vector of sizes where -1 is unknown, or the scalar -1 for an unknown rank.
fn partial_shape(tensor: &Tensor) -> Result<PartialShape> {
    let sizes = tensor.to_i64s()?;
    match tensor.rank() {
        0 if sizes[0] == -1 => Ok(PartialShape::unknown()),
        1 if sizes.iter().all(|&size| size >= -1) => Ok(PartialShape::from_sizes(&sizes)),
        _ => Err(invalid_argument!("element_shape must be -1 or a vector of sizes, but is {tensor:.16}")),
    }
}

/// The rows of a tensor, which share its memory.
pub(super) fn unstacked(tensor: &Tensor) -> Result<impl Iterator<Item = Result<Tensor>>> {
    require_min_rank(tensor, 1, "the tensor")?;
    let row = &tensor.shape()[1..];
    Ok((0..tensor.shape()[0]).map(move |index| tensor.section(index * product(row), row)))
}

/// Runs of rows of the given lengths, which must cover the tensor.
pub(super) fn split_rows(tensor: &Tensor, lengths: &Tensor) -> Result<Vec<Tensor>> {
    require_min_rank(tensor, 1, "the tensor")?;
    require_rank(lengths, 1, "lengths")?;
    let (lengths, mut end) = (lengths.to_shape()?, 0);
    let total = lengths.iter().fold(0usize, |total, &len| total.saturating_add(len));
    require!(
        total == tensor.shape()[0],
        "the lengths add up to {total}, but the tensor has shape {:?}",
        tensor.shape()
    );
    lengths
        .iter()
        .map(|len| {
            end += len;
            tensor.rows(end - len..end)
        })
        .try_collect_fallibly()
}

fn edit_object(object: &mut Object, change: impl FnOnce(&mut TensorList) -> Result<()>) -> Result<()> {
    if let Some(list) = Arc::get_mut(object).and_then(|object| object.downcast_mut()) {
        return change(list);
    }
    let mut list = as_list(object)?.clone();
    change(&mut list)?;
    *object = Arc::new(list);
    Ok(())
}

fn as_list(object: &Object) -> Result<&TensorList> {
    object.downcast_ref().ok_or_else(|| invalid_argument!("the variant is not a tensor list"))
}

fn edit(mut handle: Tensor, change: impl FnOnce(&mut TensorList) -> Result<()>) -> Result<Tensor> {
    require!(handle.len() == 1, "expected one tensor list, but got {}", handle.describe());
    edit_object(&mut handle.as_mut_slice()?[0], change)?;
    Ok(handle)
}

impl TensorList {
    fn new(context: &Context<'_>, dtype: DType, element_shape: &Tensor) -> Result<Self> {
        Ok(Self { dtype, element_shape: partial_shape(element_shape)?, max_len: None, items: Items::new(context)? })
    }

    fn of(handle: &Tensor, dtype: DType) -> Result<&Self> {
        let list: &Self = handle.object()?;
        list.require_dtype(dtype).map(|()| list)
    }

    fn require_dtype(&self, dtype: DType) -> Result<()> {
        require!(dtype == self.dtype, "the list holds {}, but the op has {dtype}", self.dtype);
        Ok(())
    }

    fn admitted(&self, item: Tensor) -> Result<Tensor> {
        self.require_dtype(item.dtype())?;
        require!(
            self.element_shape.admits(item.shape()),
            "an item of shape {:?} does not fit a list of {}",
            item.shape(),
            self.element_shape
        );
        Ok(item)
    }

    fn index(&self, index: i64) -> Result<usize> {
        require!(
            (0..self.items.len() as i64).contains(&index),
            "index {index} is outside a list of {} elements",
            self.items.len()
        );
        Ok(index as usize)
    }

    fn push(&mut self, context: &Context<'_>, item: Tensor) -> Result<()> {
        require!(
            self.max_len.is_none_or(|max| self.items.len() < max),
            "the list is full at {} elements",
            self.items.len()
        );
        self.items.push(context, Some(self.admitted(item)?))
    }

    fn scatter(&mut self, context: &Context<'_>, tensor: &Tensor, indices: &Tensor) -> Result<()> {
        let rows = unstacked(tensor)?;
        require_shape(indices, &tensor.shape()[..1], "indices")?;
        let indices = indices_below(indices, 1 << 31, "indices")?;
        self.items.resize(context, indices.iter().fold(self.items.len(), |len, index| len.max(index + 1)))?;
        for (index, row) in indices.into_iter().zip(rows) {
            self.items.set(context, index, self.admitted(row?)?)?;
        }
        Ok(())
    }

    /// The shape that unset items have: what the list, the op's hint and the other items say.
    fn shape_of_unset<'a>(&self, hint: &Tensor, others: impl IntoIterator<Item = Option<&'a Tensor>>) -> Result<Shape> {
        let mut shape = self.element_shape.merge(&partial_shape(hint)?)?;
        if shape.to_shape().is_none() {
            shape = others.into_iter().flatten().try_fold(shape, |shape, item| shape.merge(&item.shape().into()))?;
        }
        shape.to_shape().ok_or_else(|| {
            invalid_argument!(
                "an unset or empty part of the list is read, but its element shape {shape} is not fully known"
            )
        })
    }

    fn read(&self, context: &Context<'_>, item: Option<Tensor>, hint: &Tensor) -> Result<Tensor> {
        item.map_or_else(|| context.zeros(self.dtype, &self.shape_of_unset(hint, self.items.iter())?), Ok)
    }

    fn stack(&self, context: &Context<'_>, items: &[Option<&Tensor>], hint: &Tensor) -> Result<Tensor> {
        if items.is_empty() {
            return context.zeros(self.dtype, &joined(&[&[0], &self.shape_of_unset(hint, [])?]));
        }
        if let Some(item) = items.iter().flatten().next() {
            partial_shape(hint)?.merge(&item.shape().into())?;
        }
        let has_unset = items.iter().any(Option::is_none);
        let zeros = if has_unset {
            context.zeros(self.dtype, &self.shape_of_unset(hint, items.iter().copied())?)?
        } else {
            Tensor::default()
        };
        stack(context, &items.iter().map(|item| item.unwrap_or(&zeros).clone()).collect_fallibly(), 0)
    }
}

fn create(site: &Site<'_>) -> Made {
    let dtype: DType = site.attr("element_dtype")?;
    let reserves = site.node.op() == "TensorListReserve";
    kernel(move |context, inputs| {
        let mut list = TensorList::new(context, dtype, &inputs[0])?;
        if reserves {
            list.items.resize(context, scalar_size(&inputs[1], "num_elements")?)?;
        } else {
            list.max_len = usize::try_from(scalar_int(&inputs[1], "max_num_elements")?).ok();
        }
        Ok(variant(list))
    })
}

fn from_tensor(context: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let mut list = TensorList::new(context, inputs[0].dtype(), &inputs[1])?;
    let rows = unstacked(&inputs[0])?;
    list.items.resize(context, inputs[0].shape()[0])?;
    for (index, row) in rows.enumerate() {
        list.items.set(context, index, list.admitted(row?)?)?;
    }
    Ok(variant(list))
}

fn split(context: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let mut list = TensorList::new(context, inputs[0].dtype(), &inputs[1])?;
    list.items = Items::of(context, split_rows(&inputs[0], &inputs[2])?.into_iter().map(Some).map(Ok))?;
    without_first_axis(&list.element_shape)?.merge(&inputs[0].shape()[1..].into())?;
    Ok(variant(list))
}

fn without_first_axis(shape: &PartialShape) -> Result<PartialShape> {
    require!(shape.rank() != Some(0), "the elements must have at least rank 1");
    Ok(shape.dims().map_or_else(PartialShape::unknown, |dims| dims[1..].iter().copied().collect()))
}

fn scatter_into_new(context: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let mut list = TensorList::new(context, inputs[0].dtype(), &inputs[2])?;
    if let Some(len) = inputs.get(3).filter(|len| len.to_i64() != Ok(-1)) {
        list.items.resize(context, scalar_size(len, "num_elements")?)?;
        indices_below(&inputs[1], list.items.len(), "indices")?;
    }
    list.scatter(context, &inputs[0], &inputs[1]).map(|()| variant(list))
}

fn element_shape(site: &Site<'_>) -> Made {
    let dtype = site.outputs[0].dtype;
    kernel(move |_, inputs| match inputs[0].object::<TensorList>()?.element_shape.dims() {
        Some(dims) => {
            Tensor::from_i64s(dtype, &[dims.len()], &dims.iter().map(|dim| dim.known().unwrap_or(-1)).collect::<Ints>())
        }
        None => Tensor::from_i64s(dtype, &[], &[-1]),
    })
}

fn get_item(site: &Site<'_>) -> Made {
    let dtype = site.outputs[0].dtype;
    kernel(move |context, inputs| {
        let list = TensorList::of(&inputs[0], dtype)?;
        list.read(context, list.items.get(list.index(inputs[1].to_i64()?)?).cloned(), &inputs[2])
    })
}

fn set_item(site: &Site<'_>) -> Made {
    let grows: bool = site.attr("resize_if_index_out_of_bounds")?;
    kernel(move |context, inputs| {
        edit(take(&mut inputs[0]), |list| {
            let index = inputs[1].to_i64()?;
            if grows && index >= list.items.len() as i64 {
                list.items.resize(context, index as usize + 1)?;
            }
            let index = list.index(index)?;
            list.items.set(context, index, list.admitted(take(&mut inputs[2]))?)
        })
    })
}

fn push_back_batch(context: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let (mut handles, rows) = (take(&mut inputs[0]), unstacked(&inputs[1])?);
    require_shape(&handles, &inputs[1].shape()[..1], "input_handles")?;
    handles
        .as_mut_slice()?
        .iter_mut()
        .zip(rows)
        .try_for_each(|(object, row)| edit_object(object, |list| list.push(context, row?)))?;
    Ok(handles)
}

fn pop_back(site: &Site<'_>) -> Made {
    let dtype = site.outputs[1].dtype;
    kernel_with_outputs(move |context, inputs, outputs| {
        let mut last = Tensor::default();
        let handle = edit(take(&mut inputs[0]), |list| {
            list.require_dtype(dtype)?;
            let item = list.items.pop(context)?;
            list.read(context, item, &inputs[1]).map(|item| last = item)
        })?;
        outputs.extend([handle, last]);
        Ok(())
    })
}

fn stack_all(site: &Site<'_>) -> Made {
    let dtype = site.outputs[0].dtype;
    let expected: i64 = site.attr("num_elements")?;
    kernel(move |context, inputs| {
        let list = TensorList::of(&inputs[0], dtype)?;
        require!(
            expected == -1 || expected == list.items.len() as i64,
            "expected a list of {expected} elements, but it has {}",
            list.items.len()
        );
        list.stack(context, &list.items.iter().collect_fallibly(), &inputs[1])
    })
}

fn gather(site: &Site<'_>) -> Made {
    let dtype = site.outputs[0].dtype;
    kernel(move |context, inputs| {
        let list = TensorList::of(&inputs[0], dtype)?;
        let items: Vec<_> = indices_below(&inputs[1], list.items.len(), "indices")?
            .into_iter()
            .map(|index| list.items.get(index))
            .collect_fallibly();
        list.stack(context, &items, &inputs[2])
    })
}

fn concat(site: &Site<'_>) -> Made {
    let (dtype, declared) = (site.outputs[0].dtype, site.attr::<PartialShape>("element_shape").unwrap_or_default());
    kernel_with_outputs(move |context, inputs, outputs| {
        let list = TensorList::of(&inputs[0], dtype)?;
        let shape = inputs.get(1).map_or(Ok(declared.clone()), partial_shape)?.merge(&list.element_shape)?;
        let mut row = without_first_axis(&shape)?;
        for item in list.items.iter().flatten() {
            row = row.merge(&without_first_axis(&item.shape().into())?)?;
        }
        let row = row
            .to_shape()
            .ok_or_else(|| invalid_argument!("the list has no set item, and its element shape {shape} is not known"))?;

        // An unset item has the declared length, the one listed for it, or the one that all others have.
        let leading = inputs.get(2).map_or(Ok(Shape::new()), Tensor::to_shape)?;
        let mut set_lengths = list.items.iter().flatten().map(|item| item.shape()[0]);
        let common = set_lengths.next().filter(|&first| set_lengths.all(|len| len == first));
        let mut parts = vec![context.zeros(dtype, &joined(&[&[0], &row]))?];
        for (index, item) in list.items.iter().enumerate() {
            let len = if let Dim::Known(len) = shape.dim(0) {
                Some(len as usize)
            } else {
                common.or(leading.get(index).copied())
            };
            parts.push_fallibly(match (item, len) {
                (Some(item), _) => item.clone(),
                (None, Some(len)) => context.zeros(dtype, &joined(&[&[len], &row]))?,
                (None, None) => {
                    return Err(invalid_argument!("item {index} of the list is unset, and its length is not known"));
                }
            });
        }
        let lengths: Vec<_> = parts[1..].iter().map(|part| part.shape()[0]).collect_fallibly();
        outputs.extend([concatenate(context, &parts, 0)?, index_vector(DType::I64, &lengths)?]);
        Ok(())
    })
}

fn concat_lists(context: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let mut handles = take(&mut inputs[0]);
    require_shape(&inputs[1], handles.shape(), "input_b")?;
    for (first, second) in handles.as_mut_slice()?.iter_mut().zip(inputs[1].as_slice()?) {
        let second = as_list(second)?;
        edit_object(first, |list| {
            list.require_dtype(second.dtype)?;
            list.element_shape = list.element_shape.merge(&second.element_shape)?;
            second.items.iter().try_for_each(|item| list.items.push(context, item.cloned()))
        })?;
    }
    Ok(handles)
}

fn optional_value(site: &Site<'_>) -> Made {
    let dtypes: Vec<_> = site.outputs.iter().map(|port| port.dtype).collect();
    kernel_with_outputs(move |_, inputs, outputs| {
        let values =
            inputs[0].object::<Optional>()?.0.as_ref().ok_or_else(|| invalid_argument!("the optional has no value"))?;
        let held = values.iter().map(Tensor::dtype);
        require!(
            held.clone().eq(dtypes.iter().copied()),
            "the optional holds {:?}, but the op wants {dtypes:?}",
            held.collect::<Vec<_>>()
        );
        outputs.extend_from_slice(values);
        Ok(())
    })
}

/// The depth of what a list or optional holds. The limit bounds the recursion of the two functions below.
fn deeper(depth: usize) -> Result<usize> {
    const MAX_DEPTH: usize = 100;
    require!(depth < MAX_DEPTH, "lists and optionals are nested deeper than the limit of {MAX_DEPTH}");
    Ok(depth + 1)
}

/// Zeros in the shape of `x`; for lists and optionals, in the shapes of what they hold.
pub(crate) fn zeros_like(context: &Context<'_>, x: &Tensor) -> Result<Tensor> {
    zeros_at(context, x, 0)
}

fn zeros_at(context: &Context<'_>, x: &Tensor, depth: usize) -> Result<Tensor> {
    if x.dtype() != DType::Variant {
        return context.zeros(x.dtype(), x.shape());
    }
    let depth = deeper(depth)?;
    let zeroed = |object: &Object| -> Result<Object> {
        if let Some(list) = object.downcast_ref::<TensorList>() {
            let items = list.items.iter().map(|item| item.map(|item| zeros_at(context, item, depth)).transpose());
            return Ok(Arc::new(TensorList {
                items: Items::of(context, items)?,
                element_shape: list.element_shape.clone(),
                ..*list
            }));
        }
        if let Some(ragged) = object.downcast_ref::<Ragged>() {
            return Ok(ragged.with_values(zeros_at(context, &ragged.values, depth)?));
        }
        match object.downcast_ref() {
            Some(Optional(Some(values))) => Ok(Arc::new(Optional(Some(
                values.iter().map(|value| zeros_at(context, value, depth)).collect::<Result<_>>()?,
            )))),
            _ => Ok(object.clone()),
        }
    };
    Tensor::from_vec(x.shape(), x.as_slice()?.iter().map(zeroed).try_collect_fallibly()?)
}

/// The sum of two tensors of one shape and dtype. Lists and optionals add up item by item.
pub(crate) fn add_alike(context: &Context<'_>, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    add_at(context, a, b, 0)
}

fn add_at(context: &Context<'_>, a: &Tensor, b: &Tensor, depth: usize) -> Result<Tensor> {
    require!(a.dtype() == b.dtype() && a.shape() == b.shape(), "cannot add {} and {}", a.describe(), b.describe());
    if a.dtype() != DType::Variant {
        return combine(context, "Add", a.clone(), b.clone());
    }
    let sums = a.as_slice()?.iter().zip(b.as_slice()?).map(|(a, b)| add_objects(context, a, b, deeper(depth)?));
    Tensor::from_vec(a.shape(), sums.try_collect_fallibly()?)
}

fn add_objects(context: &Context<'_>, a: &Object, b: &Object, depth: usize) -> Result<Object> {
    match (a.downcast_ref(), b.downcast_ref()) {
        _ if a.is::<()>() => return Ok(b.clone()),
        _ if b.is::<()>() => return Ok(a.clone()),
        (Some(Optional(None)), Some(Optional(None))) => return Ok(a.clone()),
        (Some(Optional(Some(a))), Some(Optional(Some(b)))) if a.len() == b.len() => {
            return Ok(Arc::new(Optional(Some(
                a.iter().zip(b).map(|(a, b)| add_at(context, a, b, depth)).collect::<Result<_>>()?,
            ))));
        }
        (Some(_), _) => return Err(invalid_argument!("cannot add optionals that hold different numbers of tensors")),
        _ => {}
    }
    if let Some((a, b)) = a.downcast_ref::<Ragged>().zip(b.downcast_ref::<Ragged>()) {
        return Ok(a.with_values(add_at(context, &a.values, &b.values, depth)?));
    }
    let (a, b) = (as_list(a)?, as_list(b)?);
    a.require_dtype(b.dtype)?;
    require!(a.items.len() == b.items.len(), "cannot add lists of {} and {} elements", a.items.len(), b.items.len());
    let items = a.items.iter().zip(b.items.iter()).map(|pair| match pair {
        (Some(a), Some(b)) => add_at(context, a, b, depth).map(Some),
        (only, None) | (None, only) => Ok(only.cloned()),
    });
    Ok(Arc::new(TensorList {
        items: Items::of(context, items)?,
        element_shape: a.element_shape.merge(&b.element_shape)?,
        ..*a
    }))
}
