//! Einsum as one batch of strided matrix products. An operand is copied only if its axes do not merge.

use std::mem::take;

use num_complex::Complex64;
use smallvec::SmallVec;
use tfgraph_graph_ir::{DType, Equation, Result, Shape, Tensor, invalid_argument, require};

use super::matmul::{Layout, Products};
use crate::kernel::{Context, Made, Site, kernel};
use crate::registry::Registry;
use crate::wide::{Wide, convert, wide_dtype};

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("Einsum", einsum);
}

type Labels = SmallVec<[usize; 8]>;

fn einsum(site: &Site<'_>) -> Made {
    let (text, dtype): (String, DType) = (site.attr("equation")?, site.attr("T")?);
    kernel(move |context, inputs| {
        let equation = Equation::resolve(&text, &inputs.iter().map(Tensor::rank).collect::<Labels>())?;
        let sizes = Sizes::of(&equation, inputs)?;
        let mut operands = SmallVec::<[Operand; 2]>::new();
        for (input, labels) in inputs.iter_mut().zip(&equation.inputs) {
            operands.push(Operand::new(convert(context, take(input), wide_dtype(dtype))?, labels));
        }
        let product = match &mut operands[..] {
            [left, right] => contract(context, &sizes, left, right, &equation.output)?,
            operands => take(&mut operands[0]),
        };
        convert(context, product.arranged(context, &sizes, &equation.output)?.tensor, dtype)
    })
}

/// The size of each label.
struct Sizes(SmallVec<[(usize, usize); 8]>);

impl Sizes {
    fn of(equation: &Equation, inputs: &[Tensor]) -> Result<Self> {
        let mut sizes = SmallVec::<[(usize, usize); 8]>::new();
        for (&label, &size) in equation.inputs.iter().flatten().zip(inputs.iter().flat_map(Tensor::shape)) {
            match sizes.iter_mut().find(|entry| entry.0 == label) {
                None => sizes.push((label, size)),
                Some((_, known)) if label >= Equation::ELLIPSIS && *known == 1 => *known = size,
                Some((_, known)) => {
                    let fits = size == *known || label >= Equation::ELLIPSIS && size == 1;
                    require!(fits, "axes with one label have sizes {known} and {size}");
                }
            }
        }
        Ok(Self(sizes))
    }

    fn get(&self, label: usize) -> usize {
        self.0.iter().find(|entry| entry.0 == label).map_or(1, |entry| entry.1)
    }

    fn shape(&self, labels: &[usize]) -> Shape {
        labels.iter().map(|&label| self.get(label)).collect()
    }

    fn product(&self, labels: &[usize]) -> usize {
        labels.iter().fold(1, |count, &label| count.saturating_mul(self.get(label)))
    }
}

/// A tensor with the labels of its axes, but for those of size one.
#[derive(Default)]
struct Operand {
    tensor: Tensor,
    labels: Labels,
    strides: Labels,
}

impl Operand {
    fn new(tensor: Tensor, labels: &[usize]) -> Self {
        let shape = tensor.shape();
        let axes = (0..labels.len()).filter(|&axis| shape[axis] != 1);
        let (labels, strides) = axes.map(|axis| (labels[axis], shape[axis + 1..].iter().product::<usize>())).unzip();
        Self { tensor, labels, strides }
    }

    /// A repeated label walks a diagonal.
    fn stride(&self, label: usize) -> usize {
        self.labels.iter().zip(&self.strides).filter(|&(&other, _)| other == label).map(|(_, stride)| stride).sum()
    }

    /// The stride at which these labels can be walked as one.
    fn merged_stride(&self, sizes: &Sizes, labels: &[usize]) -> Option<usize> {
        let merges = labels.windows(2).all(|pair| self.stride(pair[0]) == self.stride(pair[1]) * sizes.get(pair[1]));
        merges.then(|| labels.last().map_or(1, |&label| self.stride(label)))
    }

    /// A dense operand with these labels. Others are summed over.
    fn arranged(self, context: &Context<'_>, sizes: &Sizes, labels: &[usize]) -> Result<Self> {
        let shape = sizes.shape(labels);
        if labels.iter().filter(|&&label| sizes.get(label) != 1).eq(&self.labels)
            && distinct(labels).len() == labels.len()
        {
            return Ok(Self::new(self.tensor.reshaped(&shape)?, labels));
        }
        let mut out = Self::new(context.zeros(self.tensor.dtype(), &shape)?, labels);
        let walked = distinct(&[&out.labels[..], &self.labels].concat());
        let axes: Vec<_> =
            walked.iter().map(|&label| [sizes.get(label), self.stride(label), out.stride(label)]).collect();
        let (from, to) = (&self.tensor, &mut out.tensor);
        match from.dtype() {
            _ if from.is_empty() => {}
            DType::F32 => add_strided::<f32>(&axes, from.as_slice()?, to.as_mut_slice()?),
            DType::F64 => add_strided::<f64>(&axes, from.as_slice()?, to.as_mut_slice()?),
            DType::I64 => add_strided::<i64>(&axes, from.as_slice()?, to.as_mut_slice()?),
            DType::C128 => add_strided::<Complex64>(&axes, from.as_slice()?, to.as_mut_slice()?),
            other => return Err(invalid_argument!("there is no kernel of Einsum for {other}")),
        }
        Ok(out)
    }
}

fn distinct(labels: &[usize]) -> Labels {
    labels
        .iter()
        .enumerate()
        .filter(|&(index, label)| !labels[..index].contains(label))
        .map(|(_, &label)| label)
        .collect()
}

/// Adds `from` to `to` over axes given as a size and the stride in each.
fn add_strided<T: Wide>(axes: &[[usize; 3]], from: &[T], to: &mut [T]) {
    match *axes {
        [] => to[0] = to[0].plus(from[0]),
        [[size, 1, 1]] => to[..size].iter_mut().zip(from).for_each(|(to, &from)| *to = to.plus(from)),
        [[size, source, target]] => (0..size).for_each(|at| to[at * target] = to[at * target].plus(from[at * source])),
        [[size, source, target], ref inner @ ..] => {
            (0..size).for_each(|at| add_strided(inner, &from[at * source..], &mut to[at * target..]));
        }
    }
}

/// The product, with its axes in the output's order where that costs nothing.
fn contract<'a>(
    context: &Context<'_>,
    sizes: &Sizes,
    mut left: &'a mut Operand,
    mut right: &'a mut Operand,
    output: &[usize],
) -> Result<Operand> {
    let output: Labels = distinct(output).into_iter().filter(|&label| sizes.get(label) != 1).collect();
    if output.last().is_some_and(|last| !right.labels.contains(last)) {
        (left, right) = (right, left);
    }
    let owned_by = |owners: [bool; 2]| -> Labels {
        output
            .iter()
            .copied()
            .filter(|label| [left.labels.contains(label), right.labels.contains(label)] == owners)
            .collect()
    };
    let (batch, rows, columns) = (owned_by([true, true]), owned_by([true, false]), owned_by([false, true]));
    let mut depth = distinct(&left.labels);
    depth.retain(|label| right.labels.contains(label) && !output.contains(label));

    let mut layouts = [Layout::default(), Layout::default()];
    for ((operand, sides), layout) in
        [(&mut *left, [&rows, &depth]), (&mut *right, [&depth, &columns])].into_iter().zip(&mut layouts)
    {
        let labels = [&batch[..], sides[0], sides[1]].concat();
        let strides =
            |operand: &Operand| operand.merged_stride(sizes, sides[0]).zip(operand.merged_stride(sizes, sides[1]));
        if strides(operand).is_none() || operand.labels.iter().any(|label| !labels.contains(label)) {
            *operand = take(operand).arranged(context, sizes, &labels)?;
        }
        let batch_strides = batch.iter().map(|&label| operand.stride(label)).collect();
        let strides = strides(operand).unwrap_or_default().into();
        *layout = Layout { batch_strides, shape: sides.map(|side| sizes.product(side)), strides };
    }

    let order = |outer: usize| [&batch[..outer], &rows, &batch[outer..], &columns].concat();
    let direct = (0..=batch.len()).rev().find(|&outer| order(outer) == output[..]);
    let outer = direct.filter(|_| left.tensor.dtype() == DType::F32).unwrap_or(batch.len());
    let products =
        Products { batch: sizes.shape(&batch), interleaved: sizes.product(&batch[outer..]), operands: layouts };
    let labels = order(outer);
    let mut out = context.allocate(left.tensor.dtype(), &sizes.shape(&labels))?;
    products.compute(context, &left.tensor, &right.tensor, &mut out)?;
    Ok(Operand::new(out, &labels))
}
