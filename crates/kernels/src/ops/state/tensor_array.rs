//! TensorArrays: resources whose elements are written once. One lives as long as its handle.

use std::sync::{Arc, Mutex};

use tfgraph_graph_ir::{Dim, PartialShape};

use super::list::{add_alike, split_rows, unstacked};
use crate::ops::array::join::stack;
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("TensorArrayV3", create);
    kernels.add("TensorArrayGradV3 TensorArrayGradWithShape", gradient);
    kernels.add("TensorArraySizeV3", |_| {
        kernel(|_, inputs| with(&inputs[0], |array| index_tensor(DType::I32, &[], &[array.slots.len()])))
    });
    kernels.add("TensorArrayCloseV3", |_| {
        kernel_with_outputs(|_, inputs, _| inputs[0].object::<Handle>().map(|array| *locked(array) = None))
    });
    kernels.add("TensorArrayWriteV3", |_| {
        writer(|context, array, arguments| {
            array.write(context, scalar_int(&arguments[0], "index")?, take(&mut arguments[1]))
        })
    });
    kernels.add("TensorArrayScatterV3", |_| writer(scatter));
    kernels.add("TensorArraySplitV3", |_| writer(split));
    kernels.add("TensorArrayReadV3", |site| {
        let dtype = site.outputs[0].dtype;
        kernel(move |context, inputs| {
            with(&inputs[0], |array| array.read(context, scalar_int(&inputs[1], "index")?, dtype))
        })
    });
    kernels.add("TensorArrayGatherV3", gather);
    kernels.add("TensorArrayConcatV3", concat);
}

/// None once the array is closed.
type Handle = Mutex<Option<TensorArray>>;

struct TensorArray {
    dtype: DType,
    element_shape: PartialShape,
    identical_shapes: bool,
    grows: bool,
    clears_after_read: bool,
    /// Whether a second write adds to the first, as in an array of gradients.
    accumulates: bool,
    slots: Counted<Slot>,
    /// The handle of the array of gradients for each source.
    gradients: Vec<(Bytes, Tensor)>,
}

#[derive(Clone, Default)]
struct Slot {
    value: Option<Tensor>,
    /// Outlives the value, for the sake of gradients.
    shape: Option<Shape>,
    was_read: bool,
}

fn with<R>(handle: &Tensor, action: impl FnOnce(&mut TensorArray) -> Result<R>) -> Result<R> {
    action(
        locked(handle.object::<Handle>()?)
            .as_mut()
            .ok_or_else(|| invalid_argument!("the TensorArray has been closed"))?,
    )
}

/// The flow that an op returns only orders the ops; its value means nothing.
fn flow() -> Tensor {
    Tensor::scalar(0f32)
}

impl TensorArray {
    fn into_handle(self) -> Tensor {
        Tensor::handle(DType::Resource, Arc::new(Handle::new(Some(self))))
    }

    fn checked_index(&self, index: i64, dtype: DType) -> Result<usize> {
        require!(dtype == self.dtype, "the TensorArray holds {}, but the op has {dtype}", self.dtype);
        require!(
            (0..self.slots.len() as i64).contains(&index),
            "index {index} is outside a TensorArray of size {}",
            self.slots.len()
        );
        Ok(index as usize)
    }

    fn write(&mut self, context: &Context<'_>, index: i64, value: Tensor) -> Result<()> {
        if self.grows && index >= self.slots.len() as i64 {
            self.slots.resize(index as usize + 1, Slot::default())?;
        }
        let index = self.checked_index(index, value.dtype())?;
        require!(
            self.element_shape.admits(value.shape()),
            "a value of shape {:?} does not fit a TensorArray of {}",
            value.shape(),
            self.element_shape
        );
        if self.identical_shapes {
            self.element_shape = value.shape().into();
        }
        let slot = &mut self.slots[index];
        require!(!slot.was_read, "cannot write to TensorArray index {index}, because it has already been read");
        require!(
            self.accumulates || slot.value.is_none(),
            "cannot write to TensorArray index {index}, because it has already been written to"
        );
        slot.shape = Some(value.shape().into());
        let value = if let Some(earlier) = &slot.value { add_alike(context, earlier, &value)? } else { value };
        slot.value = Some(kept(context, value)?);
        Ok(())
    }

    fn read(&mut self, context: &Context<'_>, index: i64, dtype: DType) -> Result<Tensor> {
        let index = self.checked_index(index, dtype)?;
        let slot = &mut self.slots[index];
        require!(
            !(slot.was_read && self.clears_after_read),
            "cannot read TensorArray index {index} twice, because clear_after_read is set"
        );
        slot.was_read = true;
        if let Some(value) = if self.clears_after_read { slot.value.take() } else { slot.value.clone() } {
            return Ok(value);
        }
        slot.shape = slot.shape.take().or_else(|| self.element_shape.to_shape());
        let unknown = || {
            invalid_argument!(
                "TensorArray index {index} was never written, and the element shape {} is not fully known",
                self.element_shape
            )
        };
        context.zeros(dtype, slot.shape.as_ref().ok_or_else(unknown)?)
    }
}

fn create(site: &Site<'_>) -> Made {
    let dtype: DType = site.attr("dtype")?;
    let element_shape: PartialShape = site.attr("element_shape")?;
    let identical_shapes = site.attr("identical_element_shapes")?;
    let grows = site.attr("dynamic_size")?;
    let clears_after_read = site.attr("clear_after_read")?;
    kernel_with_outputs(move |context, inputs, outputs| {
        let mut slots = Counted::with_capacity(context, 0)?;
        slots.resize(scalar_size(&inputs[0], "size")?, Slot::default())?;
        let array = TensorArray {
            dtype,
            element_shape: element_shape.clone(),
            identical_shapes,
            grows,
            clears_after_read,
            accumulates: false,
            slots,
            gradients: Vec::new(),
        };
        outputs.extend([array.into_handle(), flow()]);
        Ok(())
    })
}

fn gradient(site: &Site<'_>) -> Made {
    let source: Bytes = site.attr("source")?;
    kernel_with_outputs(move |context, inputs, outputs| {
        let leading = inputs.get(2).map_or(Ok(Shape::new()), |shape| shape_vector(shape, "shape_to_prepend"))?;
        let handle = with(&inputs[0], |array| {
            array.grows = false;
            if let Some((_, handle)) = array.gradients.iter().find(|(other, _)| *other == source) {
                return Ok(handle.clone());
            }
            let mut slots = Counted::with_capacity(context, array.slots.len())?;
            for slot in array.slots.iter() {
                let shape = slot.shape.as_ref().map(|shape| joined(&[&leading, shape]));
                slots.push(Slot { shape, ..Slot::default() })?;
            }
            let element_shape = prefixed(&leading, &array.element_shape);
            let gradients = TensorArray {
                element_shape,
                clears_after_read: true,
                accumulates: true,
                slots,
                gradients: Vec::new(),
                ..*array
            };
            let handle = gradients.into_handle();
            array.gradients.push((source.clone(), handle.clone()));
            Ok(handle)
        })?;
        outputs.extend([handle, flow()]);
        Ok(())
    })
}

fn prefixed(sizes: &[usize], shape: &PartialShape) -> PartialShape {
    let leading = sizes.iter().map(|&size| Dim::from(size));
    shape.dims().map_or_else(PartialShape::unknown, |dims| leading.chain(dims.iter().copied()).collect())
}

fn writer(write: fn(&Context<'_>, &mut TensorArray, &mut [Tensor]) -> Result<()>) -> Made {
    kernel(move |context, inputs| {
        let (handle, arguments) = inputs.split_at_mut(1);
        with(&handle[0], |array| write(context, array, arguments)).map(|()| flow())
    })
}

fn scatter(context: &Context<'_>, array: &mut TensorArray, arguments: &mut [Tensor]) -> Result<()> {
    let rows = unstacked(&arguments[1])?;
    require_shape(&arguments[0], &arguments[1].shape()[..1], "indices")?;
    arguments[0].to_i64s()?.into_iter().zip(rows).try_for_each(|(index, row)| array.write(context, index, row?))
}

fn split(context: &Context<'_>, array: &mut TensorArray, arguments: &mut [Tensor]) -> Result<()> {
    let (parts, size) = (split_rows(&arguments[0], &arguments[1])?, array.slots.len());
    require!(
        parts.len() == size || (array.grows && parts.len() > size),
        "{} lengths do not fit a TensorArray of size {size}",
        parts.len()
    );
    (0..).zip(parts).try_for_each(|(index, part)| array.write(context, index, part))
}

/// The result of joining no elements.
fn nothing(dtype: DType, row: &PartialShape) -> Result<Tensor> {
    let row = row
        .to_shape()
        .ok_or_else(|| error!(Unimplemented, "no element is read, and the element shape {row} is not fully known"))?;
    Tensor::zeros(dtype, &joined(&[&[0], &row]))
}

fn gather(site: &Site<'_>) -> Made {
    let dtype = site.outputs[0].dtype;
    let declared: PartialShape = site.attr("element_shape")?;
    kernel(move |context, inputs| {
        with(&inputs[0], |array| {
            array.element_shape = array.element_shape.merge(&declared)?;
            let items = int_vector(&inputs[1], "indices")?
                .into_iter()
                .map(|index| array.read(context, index, dtype))
                .try_collect_fallibly()?;
            // Shape inference relies on the declared shape, which earlier writes did not know of.
            if let Some(item) = items.iter().find(|item| !declared.admits(item.shape())) {
                return Err(invalid_argument!("element_shape is {declared}, but the array holds {}", item.describe()));
            }
            if items.is_empty() { nothing(dtype, &array.element_shape) } else { stack(context, &items, 0) }
        })
    })
}

fn concat(site: &Site<'_>) -> Made {
    let dtype = site.outputs[0].dtype;
    let row: PartialShape = site.attr("element_shape_except0")?;
    kernel_with_outputs(move |context, inputs, outputs| {
        let items: Vec<_> = with(&inputs[0], |array| {
            (0..array.slots.len() as i64).map(|index| array.read(context, index, dtype)).try_collect_fallibly()
        })?;
        let value = if items.is_empty() { nothing(dtype, &row)? } else { concatenate(context, &items, 0)? };
        outputs
            .extend([value, index_vector(DType::I64, &items.iter().map(|item| item.shape()[0]).collect_fallibly())?]);
        Ok(())
    })
}
