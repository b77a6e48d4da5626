//! Non-maximum suppression: choosing boxes by falling score, but none that overlaps a chosen one too much.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use crate::support::*;
use crate::wide::convert;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("NonMaxSuppressionWithOverlaps", |_| kernel(suppress_by_overlaps));
    kernels.add(
        "NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5",
        suppress,
    );
    kernels.add("CombinedNonMaxSuppression", suppress_by_class);
}

/// Intersection over union. A box's corners may come in any order.
fn overlap(a: [f32; 4], b: [f32; 4]) -> f32 {
    let span =
        |corners: [f32; 4], axis: usize| [corners[axis].min(corners[axis + 2]), corners[axis].max(corners[axis + 2])];
    let area = |corners| (span(corners, 0)[1] - span(corners, 0)[0]) * (span(corners, 1)[1] - span(corners, 1)[0]);
    let shared = |axis| (span(a, axis)[1].min(span(b, axis)[1]) - span(a, axis)[0].max(span(b, axis)[0])).max(0.0);
    let intersection = shared(0) * shared(1);
    if area(a) <= 0.0 || area(b) <= 0.0 { 0.0 } else { intersection / (area(a) + area(b) - intersection) }
}

struct Candidate {
    score: f32,
    index: usize,
    /// How many of the chosen boxes have already lowered its score.
    compared: usize,
}

/// The better candidate is the greater.
impl Ord for Candidate {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.score + 0.0).total_cmp(&(other.score + 0.0)).then(other.index.cmp(&self.index))
    }
}

impl PartialOrd for Candidate {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Candidate {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Candidate {}

struct Rules {
    limit: usize,
    most_overlap: f32,
    least_score: f32,
    /// If positive, an overlap lowers a score by a Gaussian of this width instead of ruling the box out.
    sigma: f32,
}

impl Rules {
    fn check(self) -> Result<Self> {
        require!(
            (0.0..=1.0).contains(&self.most_overlap),
            "iou_threshold must be in [0, 1], but is {}",
            self.most_overlap
        );
        require!(self.sigma >= 0.0, "soft_nms_sigma must not be negative, but is {}", self.sigma);
        Ok(self)
    }

    fn choose(&self, scores: impl Iterator<Item = f32>, corners: impl Fn(usize) -> [f32; 4]) -> Vec<Candidate> {
        self.choose_by(scores, |own, other| overlap(corners(own), corners(other)))
    }

    fn choose_by(&self, scores: impl Iterator<Item = f32>, overlap: impl Fn(usize, usize) -> f32) -> Vec<Candidate> {
        let candidates = scores.enumerate().map(|(index, score)| Candidate { score, index, compared: 0 });
        let mut queue: BinaryHeap<_> =
            candidates.filter(|candidate| candidate.score > self.least_score).collect_fallibly().into();
        let mut chosen: Vec<Candidate> = Vec::new();
        while let Some(candidate) = queue.pop().filter(|_| chosen.len() < self.limit) {
            let mut overlaps =
                chosen[candidate.compared..].iter().rev().map(|other| overlap(candidate.index, other.index));
            if self.sigma == 0.0 {
                if !overlaps.any(|overlap| overlap > self.most_overlap) {
                    chosen.push_fallibly(candidate);
                }
                continue;
            }
            let score =
                overlaps.fold(candidate.score, |score, overlap| score * (-0.5 / self.sigma * overlap * overlap).exp());
            if score == candidate.score {
                chosen.push_fallibly(candidate);
            } else if score > self.least_score {
                queue.push(Candidate { score, compared: chosen.len(), ..candidate });
            }
        }
        chosen
    }
}

fn suppress(site: &Site<'_>) -> Made {
    let pads = site.attr("pad_to_max_output_size").unwrap_or(false);
    let fixed_overlap = site.attr("iou_threshold").unwrap_or(0f32);
    let output_count = site.outputs.len();
    kernel_with_outputs(move |context, inputs, outputs| {
        let float = |index: usize| convert(context, inputs[index].clone(), DType::F32);
        let setting =
            |index: usize, name, default| if index < inputs.len() { scalar(&float(index)?, name) } else { Ok(default) };
        let (boxes, scores) = (float(0)?, float(1)?);
        require_shape(&boxes, &[sizes::<1>(&scores, "scores")?[0], 4], "boxes")?;
        let rules = Rules {
            limit: scalar_size(&inputs[2], "max_output_size")?,
            most_overlap: setting(3, "iou_threshold", fixed_overlap)?,
            least_score: setting(4, "score_threshold", f32::MIN)?,
            sigma: setting(5, "soft_nms_sigma", 0.0)?,
        };
        let (rules, boxes) = (rules.check()?, boxes.as_slice::<f32>()?.as_chunks::<4>().0);
        let chosen = rules.choose(scores.as_slice::<f32>()?.iter().copied(), |index| boxes[index]);
        let shape = [if pads { rules.limit } else { chosen.len() }];
        let mut indices = context.zeros(DType::I32, &shape)?;
        indices.as_mut_slice::<i32>()?.iter_mut().zip(&chosen).for_each(|(out, chosen)| *out = chosen.index as i32);
        outputs.push(indices);
        if output_count == 3 {
            let mut scores = context.zeros(DType::F32, &shape)?;
            scores.as_mut_slice::<f32>()?.iter_mut().zip(&chosen).for_each(|(out, chosen)| *out = chosen.score);
            outputs.push(convert(context, scores, inputs[1].dtype())?);
        }
        outputs.extend((output_count > 1).then(|| Tensor::scalar(chosen.len() as i32)));
        Ok(())
    })
}

fn suppress_by_class(site: &Site<'_>) -> Made {
    let pads_per_class: bool = site.attr("pad_per_class")?;
    let clips: bool = site.attr("clip_boxes")?;
    kernel_with_outputs(move |context, inputs, outputs| {
        let [batch, count, classes] = sizes(&inputs[1], "scores")?;
        let variants = if inputs[0].shape().get(2) == Some(&1) { 1 } else { classes };
        require_shape(&inputs[0], &[batch, count, variants, 4], "boxes")?;
        let limit = scalar_size(&inputs[2], "max_output_size_per_class")?;
        let total = scalar_size(&inputs[3], "max_total_size")?;
        require!(limit > 0 && total > 0, "the limits of {limit} boxes per class and {total} in all must be positive");
        let most_overlap = scalar(&inputs[4], "iou_threshold")?;
        let least_score = scalar(&inputs[5], "score_threshold")?;
        let rules = Rules { limit, most_overlap, least_score, sigma: 0.0 }.check()?;
        let total = if pads_per_class { total.min(limit.saturating_mul(classes)) } else { total };

        let boxes = inputs[0].as_slice::<f32>()?.as_chunks::<4>().0;
        let scores = inputs[1].as_slice::<f32>()?;
        let corners =
            |image: usize, class: usize, index: usize| boxes[(image * count + index) * variants + class % variants];
        let mut chosen: Vec<Vec<Candidate>> =
            (0..if count == 0 { 0 } else { batch * classes }).map(|_| Vec::new()).collect_fallibly();
        for_each_part(context, &mut chosen, 1, 8 * count, &|first, chosen| {
            for (at, chosen) in (first..).zip(chosen) {
                let (image, class) = (at / classes, at % classes);
                let scores = (0..count).map(|index| scores[(image * count + index) * classes + class]);
                *chosen = rules.choose(scores, |index| corners(image, class, index));
            }
        });

        let zeros = |shape: &[usize]| context.zeros(DType::F32, shape);
        let mut best_boxes = zeros(&[batch, total, 4])?;
        let mut best_scores = zeros(&[batch, total])?;
        let mut best_classes = zeros(&[batch, total])?;
        let mut counts = context.zeros(DType::I32, &[batch])?;
        for (image, chosen) in chosen.chunks_exact(classes.max(1)).enumerate() {
            let mut ranked: Vec<_> = chosen
                .iter()
                .enumerate()
                .flat_map(|(class, own)| own.iter().map(move |one| (class, one)))
                .collect_fallibly();
            ranked.sort_by(|a, b| b.1.score.total_cmp(&a.1.score));
            ranked.truncate(total);
            counts.as_mut_slice::<i32>()?[image] = ranked.len() as i32;
            for (at, (class, candidate)) in (image * total..).zip(ranked) {
                let corners = corners(image, class, candidate.index)
                    .map(|corner| if clips { corner.clamp(0.0, 1.0) } else { corner });
                best_boxes.as_mut_slice::<f32>()?[4 * at..][..4].copy_from_slice(&corners);
                best_scores.as_mut_slice::<f32>()?[at] = candidate.score;
                best_classes.as_mut_slice::<f32>()?[at] = class as f32;
            }
        }
        outputs.extend([best_boxes, best_scores, best_classes, counts]);
        Ok(())
    })
}

fn suppress_by_overlaps(_: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let [count] = sizes(&inputs[1], "scores")?;
    require_shape(&inputs[0], &[count, count], "overlaps")?;
    let rules = Rules {
        limit: scalar_size(&inputs[2], "max_output_size")?,
        most_overlap: scalar(&inputs[3], "overlap_threshold")?,
        least_score: scalar(&inputs[4], "score_threshold")?,
        sigma: 0.0,
    };
    let overlaps = inputs[0].as_slice::<f32>()?;
    let chosen = rules.choose_by(inputs[1].as_slice()?.iter().copied(), |own, other| overlaps[own * count + other]);
    Ok(Tensor::vector(chosen.iter().map(|candidate| candidate.index as i32).collect_fallibly()))
}
