//! The classes that a sampled loss compares the true ones with.

use hashbrown::{HashMap, HashSet};

use super::draws::Draws;
use super::random::Source;
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("UniformCandidateSampler LogUniformCandidateSampler", sample);
    kernels.add("ComputeAccidentalHits", accidental_hits);
}

#[derive(Clone, Copy)]
struct Classes {
    count: u64,
    /// Whether they are in order of falling frequency, by Zipf's law.
    is_skewed: bool,
}

impl Classes {
    fn draw(self, draws: &mut Draws) -> i64 {
        if !self.is_skewed {
            return draws.below(self.count) as i64;
        }
        (((draws.uniform() * (self.count as f64).ln_1p()).exp() as u64 - 1) % self.count) as i64
    }

    fn chance(self, class: i64) -> f64 {
        let count = self.count as f64;
        if self.is_skewed { (class as f64 + 1.0).recip().ln_1p() / count.ln_1p() } else { count.recip() }
    }
}

fn sample(site: &Site<'_>) -> Made {
    let classes =
        Classes { count: site.attr::<usize>("range_max")? as u64, is_skewed: site.node.op().starts_with("Log") };
    let true_count: usize = site.attr("num_true")?;
    let wanted: usize = site.attr("num_sampled")?;
    let is_unique: bool = site.attr("unique")?;
    let source = Source::of(site)?;
    require!(
        !is_unique || wanted as u64 <= classes.count,
        "cannot draw {wanted} distinct classes of {}",
        classes.count
    );
    kernel_with_outputs(move |context, inputs, outputs| {
        let [rows, _] = sizes(&inputs[0], "true_classes")?;
        require_shape(&inputs[0], &[rows, true_count], "true_classes")?;
        indices_below(&inputs[0], classes.count as usize, "true_classes")?;

        let mut draws = Draws::new(source.reserve(inputs, 1 << 40)?);
        let mut sampled = room_for(context, wanted)?;
        let mut seen = HashSet::new();
        let mut tries = 0;
        while sampled.len() < wanted {
            let class = classes.draw(&mut draws);
            tries += 1;
            if !is_unique || seen.insert(class) {
                sampled.push(class);
            }
        }

        let expected = |&class: &i64| {
            let chance = classes.chance(class);
            (if tries == wanted { chance * tries as f64 } else { -(tries as f64 * (-chance).ln_1p()).exp_m1() }) as f32
        };
        let of_true =
            Tensor::from_vec(inputs[0].shape(), inputs[0].as_slice()?.iter().map(expected).collect_fallibly())?;
        let of_sampled = Tensor::vector(sampled.iter().map(expected).collect_fallibly());
        outputs.extend([Tensor::vector(sampled), of_true, of_sampled]);
        Ok(())
    })
}

fn accidental_hits(site: &Site<'_>) -> Made {
    let true_count: usize = site.attr("num_true")?;
    kernel_with_outputs(move |_, inputs, outputs| {
        let [rows, _] = sizes(&inputs[0], "true_classes")?;
        require_shape(&inputs[0], &[rows, true_count], "true_classes")?;
        require_rank(&inputs[1], 1, "sampled_candidates")?;
        let positions: HashMap<i64, i64> = inputs[1].as_slice::<i64>()?.iter().copied().zip(0..).collect();

        let (mut rows, mut ids) = (Vec::new(), Vec::new());
        for (index, class) in inputs[0].as_slice::<i64>()?.iter().enumerate() {
            if let Some(&position) = positions.get(class) {
                rows.push_fallibly((index / true_count) as i32);
                ids.push_fallibly(position);
            }
        }
        let weights = fallible_vec(f32::MIN, ids.len());
        outputs.extend([Tensor::vector(rows), Tensor::vector(ids), Tensor::vector(weights)]);
        Ok(())
    })
}
