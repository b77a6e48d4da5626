//! Ops on the sets or sequences along the last axis of a tensor.

use super::Sparse;
use crate::ops::math::cast::cast;
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("DenseToDenseSetOperation DenseToSparseSetOperation SparseToSparseSetOperation", set_operation);
    kernels.add("SetSize", |_| kernel(set_size));
    kernels.add("EditDistance", edit_distance);
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Member {
    Int(i64),
    Text(Bytes),
}

/// The members at each place of the outer axes that has any, in their order.
struct Groups {
    outer: Shape,
    /// The place of each member, in rising order.
    places: Vec<Shape>,
    members: Vec<Member>,
}

impl Groups {
    /// From a dense tensor, or from the three tensors of a sparse one.
    fn of(tensors: &[Tensor]) -> Result<Self> {
        let sparse =
            if let [indices, values, shape] = tensors { Some(Sparse::new(indices, values, shape)?) } else { None };
        let (values, shape) =
            sparse.as_ref().map_or((&tensors[0], tensors[0].shape()), |sparse| (sparse.values, &sparse.shape));
        require!(shape.len() >= 2, "the input must have at least rank 2, but has shape {shape:?}");
        let listed: Vec<_> = match values.dtype() {
            DType::String => values.as_slice()?.iter().cloned().map(Member::Text).collect_fallibly(),
            dtype if dtype.is_float() => {
                values.to_f64s()?.into_iter().map(|x| Member::Int((x + 0.0).to_bits() as i64)).collect_fallibly()
            }
            _ => values.to_i64s()?.into_iter().map(Member::Int).collect_fallibly(),
        };
        let outer_place = |entry: usize| {
            let mut place = sparse.as_ref().map_or_else(|| unravel(entry, shape), |sparse| sparse.place(entry).into());
            place.pop();
            (place, entry)
        };
        let mut entries = (0..listed.len()).map(outer_place).collect_fallibly();
        entries.sort_unstable();
        let members = entries.iter().map(|&(_, entry)| listed[entry].clone()).collect_fallibly();
        let places = entries.into_iter().map(|(place, _)| place).collect_fallibly();
        Ok(Self { outer: shape[..shape.len() - 1].into(), places, members })
    }

    fn at(&self, place: &Shape) -> &[Member] {
        let start = self.places.partition_point(|other| other < place);
        &self.members[start..self.places.partition_point(|other| other <= place)]
    }

    fn places<'a>(&'a self, other: &'a Self) -> Vec<&'a Shape> {
        distinct(self.places.iter().chain(&other.places))
    }
}

/// In rising order.
fn distinct<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut items = items.collect_fallibly();
    items.sort_unstable();
    items.dedup();
    items
}

fn flat_index(place: &[usize], shape: &[usize]) -> usize {
    place.iter().zip(shape).fold(0, |flat, (at, size)| flat * size + at)
}

fn set_operation(site: &Site<'_>) -> Made {
    let keeps: fn(bool, bool) -> bool = match &*site.attr::<&str>("set_operation")?.to_lowercase() {
        "a-b" => |a, b| a && !b,
        "b-a" => |a, b| b && !a,
        "intersection" => |a, b| a && b,
        "union" => |_, _| true,
        other => return Err(invalid_argument!("set_operation {other:?} is not a-b, b-a, intersection or union")),
    };
    let (first_len, dtype) = (if site.node.op().starts_with("Dense") { 1 } else { 3 }, site.outputs[1].dtype);
    kernel_with_outputs(move |context, inputs, outputs| {
        let (a, b) = (Groups::of(&inputs[..first_len])?, Groups::of(&inputs[first_len..])?);
        require!(a.outer == b.outer, "the sets are arranged differently: {:?} and {:?}", a.outer, b.outer);
        let mut places = Vec::new();
        let mut ints = Vec::new();
        let mut texts = Vec::new();
        let mut largest = 0;
        for place in a.places(&b) {
            let [a, b] = [&a, &b].map(|groups| distinct(groups.at(place).iter()));
            let is_kept = |member: &&Member| keeps(a.binary_search(member).is_ok(), b.binary_search(member).is_ok());
            for (at, member) in distinct(a.iter().chain(&b).copied()).into_iter().filter(is_kept).enumerate() {
                places.extend_fallibly(place.iter().copied().chain([at]));
                largest = largest.max(at + 1);
                match member {
                    Member::Int(int) => ints.push_fallibly(*int),
                    Member::Text(text) => texts.push_fallibly(text.clone()),
                }
            }
        }
        let values =
            if dtype == DType::String { Tensor::vector(texts) } else { cast(context, &Tensor::vector(ints), dtype)? };
        let shape = joined(&[&a.outer, &[largest]]);
        outputs.extend([
            index_tensor(DType::I64, &[values.len(), shape.len()], &places)?,
            values,
            index_vector(DType::I64, &shape)?,
        ]);
        Ok(())
    })
}

fn set_size(context: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let groups = Groups::of(inputs)?;
    let mut out = context.zeros(DType::I32, &groups.outer)?;
    for place in distinct(groups.places.iter()) {
        out.as_mut_slice()?[flat_index(place, &groups.outer)] = distinct(groups.at(place).iter()).len() as i32;
    }
    Ok(out)
}

fn levenshtein(a: &[Member], b: &[Member]) -> usize {
    let mut costs: Vec<_> = (0..=b.len()).collect_fallibly();
    for (row, a) in a.iter().enumerate() {
        let mut diagonal = std::mem::replace(&mut costs[0], row + 1);
        for (column, b) in b.iter().enumerate() {
            let best = (diagonal + usize::from(a != b)).min(costs[column].min(costs[column + 1]) + 1);
            diagonal = std::mem::replace(&mut costs[column + 1], best);
        }
    }
    costs[b.len()]
}

fn edit_distance(site: &Site<'_>) -> Made {
    let normalizes: bool = site.attr("normalize")?;
    kernel(move |context, inputs| {
        let (hypothesis, truth) = (Groups::of(&inputs[..3])?, Groups::of(&inputs[3..])?);
        require!(hypothesis.outer.len() == truth.outer.len(), "the hypothesis and the truth differ in rank");
        let shape: Shape = hypothesis.outer.iter().zip(&truth.outer).map(|(&a, &b)| a.max(b)).collect();
        let mut out = context.zeros(DType::F32, &shape)?;
        for place in hypothesis.places(&truth) {
            let distance = levenshtein(hypothesis.at(place), truth.at(place)) as f32;
            out.as_mut_slice()?[flat_index(place, &shape)] =
                if normalizes { distance / truth.at(place).len() as f32 } else { distance };
        }
        Ok(out)
    })
}
