//! Decoding the scores of connectionist temporal classification into sequences of labels.

use std::cmp::Ordering;

use hashbrown::HashMap;

use crate::support::*;
use crate::wide::{Float, for_wide};

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("CTCGreedyDecoder", for_wide!(greedy_path(), f32, f64));
    kernels.add("CTCBeamSearchDecoder", for_wide!(likeliest_paths(), f32, f64));
}

/// The number of classes, and for each example its rows of scores in order of time.
fn examples<T: Float>(inputs: &[Tensor]) -> Result<(usize, impl Iterator<Item = impl Iterator<Item = &[T]>>)> {
    let [steps, batch, classes] = sizes(&inputs[0], "inputs")?;
    require!(steps > 0 && classes > 0, "inputs must have steps and classes, but are {}", inputs[0].describe());
    require_rank(&inputs[1], 1, "sequence_length")?;
    let (scores, lengths) = (inputs[0].as_slice::<T>()?, inputs[1].as_slice::<i32>()?);
    if lengths.len() != batch || lengths.iter().any(|&length| i64::from(length) > steps as i64) {
        return Err(error!(
            FailedPrecondition,
            "sequence_length {:?} must have {batch} lengths of at most {steps}", inputs[1]
        ));
    }
    let rows = move |(example, &length): (usize, &i32)| {
        scores.chunks_exact(classes).skip(example).step_by(batch).take(length.max(0) as usize)
    };
    Ok((classes, lengths.iter().enumerate().map(rows)))
}

/// The indices, values and shape of a sparse matrix with a row for each sequence.
fn sparse_rows(sequences: &[Vec<i64>]) -> Result<[Tensor; 3]> {
    let places = (0..).zip(sequences).flat_map(|(row, labels)| (0..labels.len() as i64).flat_map(move |at| [row, at]));
    let labels = sequences.iter().flatten().copied().collect_fallibly();
    let longest = sequences.iter().map(Vec::len).max().unwrap_or(0);
    let places = Tensor::from_vec(&[labels.len(), 2], places.collect_fallibly())?;
    Ok([places, Tensor::vector(labels), Tensor::from([sequences.len() as i64, longest as i64])])
}

fn greedy_path<T: Float>(site: &Site<'_>) -> Made {
    let merges: bool = site.attr("merge_repeated")?;
    let blank: i64 = site.attr("blank_index")?;
    kernel_with_outputs(move |_, inputs, outputs| {
        let (classes, examples) = examples::<T>(inputs)?;
        let blank = resolve_axis(blank, classes).map_err(|error| error.about("blank_index"))? as i64;
        let (mut sequences, mut costs) = (Vec::new(), Vec::new());
        for rows in examples {
            let (mut labels, mut cost) = (Vec::new(), T::zero());
            for row in rows {
                let best = (1..classes).fold(0, |best, class| if row[class] > row[best] { class } else { best });
                cost += -row[best];
                labels.push_fallibly(best as i64);
            }
            labels.dedup_by(|a, b| merges && a == b);
            labels.retain(|&label| label != blank);
            sequences.push_fallibly(labels);
            costs.push_fallibly(cost);
        }
        outputs.extend(sparse_rows(&sequences)?);
        outputs.push(Tensor::from_vec(&[costs.len(), 1], costs)?);
        Ok(())
    })
}

/// The log probability of a prefix: in all, and of its alignments that end in a blank or in its last label.
#[derive(Clone, Copy)]
struct Odds<T> {
    total: T,
    blank: T,
    label: T,
}

impl<T: Float> Odds<T> {
    fn none() -> Self {
        Self { total: T::neg_infinity(), blank: T::neg_infinity(), label: T::neg_infinity() }
    }

    fn is_possible(&self) -> bool {
        self.total > T::neg_infinity()
    }
}

fn log_add<T: Float>(a: T, b: T) -> T {
    let (high, low) = if a > b { (a, b) } else { (b, a) };
    if low == T::neg_infinity() { high } else { high + (low - high).exp().ln_1p() }
}

struct Prefix<T> {
    /// The prefix that it extends, and by which label.
    origin: Option<(usize, usize)>,
    before: Odds<T>,
    now: Odds<T>,
}

impl<T: Float> Prefix<T> {
    /// The odds from which `label` makes a longer prefix. A repeated label needs a blank between.
    fn start_of(&self, label: usize) -> T {
        if self.origin.is_some_and(|(_, last)| last == label) { self.before.blank } else { self.before.total }
    }
}

/// A search over prefixes. The last class is the blank.
struct Beam<T> {
    width: usize,
    prefixes: Vec<Prefix<T>>,
    by_origin: HashMap<(usize, usize), usize>,
    /// The likeliest first.
    kept: Vec<usize>,
}

impl<T: Float> Beam<T> {
    fn new(width: usize) -> Self {
        let empty = Prefix {
            origin: None,
            before: Odds::none(),
            now: Odds { total: T::zero(), blank: T::zero(), ..Odds::none() },
        };
        Self { width, prefixes: vec![empty], by_origin: HashMap::new(), kept: vec![0] }
    }

    fn has_room_for(&self, total: T) -> bool {
        let worst = self.kept.get(self.width - 1).map(|&worst| self.prefixes[worst].now.total);
        total > worst.unwrap_or(T::neg_infinity())
    }

    fn keep(&mut self, index: usize) {
        let total = |index: usize| self.prefixes[index].now.total;
        let place = self.kept.partition_point(|&other| total(other).partial_cmp(&total(index)) != Some(Ordering::Less));
        self.kept.insert(place, index);
        self.kept.drain(self.width.min(self.kept.len())..).for_each(|lost| self.prefixes[lost].now = Odds::none());
    }

    fn step(&mut self, scores: &[T]) {
        let highest = scores.iter().fold(T::neg_infinity(), |highest, &score| highest.max(score));
        let norm = highest + scores.iter().map(|&score| (score - highest).exp()).sum::<T>().ln();
        let (blank, earlier) = (scores.len() - 1, take(&mut self.kept));
        earlier.iter().for_each(|&index| self.prefixes[index].before = self.prefixes[index].now);
        for &index in &earlier {
            let Prefix { origin, before, mut now } = self.prefixes[index];
            if let Some((parent, label)) = origin {
                if self.prefixes[parent].now.is_possible() {
                    now.label = log_add(now.label, self.prefixes[parent].start_of(label));
                }
                now.label += scores[label] - norm;
            }
            now.blank = before.total + scores[blank] - norm;
            self.prefixes[index].now = Odds { total: log_add(now.blank, now.label), ..now };
            self.keep(index);
        }
        for parent in earlier {
            if self.has_room_for(self.prefixes[parent].before.total) {
                (0..blank).for_each(|label| self.extend(parent, label, scores[label] - norm));
            }
        }
    }

    fn extend(&mut self, parent: usize, label: usize, log_probability: T) {
        let known = self.by_origin.get(&(parent, label)).copied();
        if known.is_some_and(|child| self.prefixes[child].now.is_possible()) {
            return;
        }
        let total = log_probability + self.prefixes[parent].start_of(label);
        if !self.has_room_for(total) {
            // As in TensorFlow, a prefix that was pushed out in this step then grows no further.
            return known.into_iter().for_each(|child| self.prefixes[child].before = Odds::none());
        }
        let child = known.unwrap_or_else(|| {
            self.by_origin.try_reserve(1).unwrap_or_else(|_| refuse::<[usize; 3]>(2 * self.prefixes.len()));
            self.by_origin.insert((parent, label), self.prefixes.len());
            self.prefixes.push_fallibly(Prefix {
                origin: Some((parent, label)),
                before: Odds::none(),
                now: Odds::none(),
            });
            self.prefixes.len() - 1
        });
        self.prefixes[child].now = Odds { total, label: total, ..Odds::none() };
        self.keep(child);
    }

    fn labels(&self, index: usize) -> Vec<i64> {
        let origins = std::iter::successors(self.prefixes[index].origin, |&(parent, _)| self.prefixes[parent].origin);
        let mut labels: Vec<i64> = origins.map(|(_, label)| label as i64).collect();
        labels.reverse();
        labels
    }
}

fn likeliest_paths<T: Float>(site: &Site<'_>) -> Made {
    let width: usize = site.attr("beam_width")?;
    let paths: usize = site.attr("top_paths")?;
    let merges: bool = site.attr("merge_repeated")?;
    require!(paths <= width, "top_paths must be at most the beam_width of {width}, but is {paths}");
    kernel_with_outputs(move |context, inputs, outputs| {
        let mut sequences = vec![Vec::new(); paths];
        let mut odds = Vec::new();
        let (classes, examples) = examples::<T>(inputs)?;
        for rows in examples {
            let mut beam = Beam::new(width);
            for row in rows {
                let most_prefixes = beam.prefixes.len().saturating_add(beam.kept.len().saturating_mul(classes));
                context.environment.buffers().admit(most_prefixes.saturating_mul(size_of::<Prefix<T>>()))?;
                beam.step(row);
            }
            require!(
                beam.kept.len() >= paths,
                "{paths} paths are asked for, but only {} are possible",
                beam.kept.len()
            );
            for (sequences, &index) in sequences.iter_mut().zip(&beam.kept) {
                let mut labels = beam.labels(index);
                labels.dedup_by(|a, b| merges && a == b);
                sequences.push_fallibly(labels);
                odds.push_fallibly(beam.prefixes[index].now.total);
            }
        }
        let matrices = sequences.iter().map(|sequences| sparse_rows(sequences)).collect::<Result<Vec<_>>>()?;
        outputs.extend((0..3).flat_map(|part| matrices.iter().map(move |matrix| matrix[part].clone())));
        outputs.push(Tensor::from_vec(&[inputs[1].len(), paths], odds)?);
        Ok(())
    })
}
