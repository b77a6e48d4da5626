//! The loss of connectionist temporal classification, and its gradient.

use crate::ops::math::cast::cast;
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("CTCLoss", loss);
}

const IMPOSSIBLE: f64 = f64::NEG_INFINITY;

fn log_add(a: f64, b: f64) -> f64 {
    if a == IMPOSSIBLE { b } else { a.max(b) + (-(a - b).abs()).exp().ln_1p() }
}

/// The labels of one sequence with a blank before, between and after them. A path visits these states in order.
struct States {
    classes: Vec<usize>,
    blank: usize,
    merges_repeats: bool,
}

impl States {
    /// For each time and state, the log of the chance to get there, not counting the class at that time.
    fn arrivals(&self, context: &Context<'_>, log_chances: &[&[f64]]) -> Result<Vec<f64>> {
        let count = self.classes.len();
        let mut table = repeated(context, IMPOSSIBLE, log_chances.len().saturating_mul(count))?;
        table[..count.min(2)].fill(0.0);
        for time in 1..log_chances.len() {
            for (state, &class) in self.classes.iter().enumerate() {
                let may_stay = self.merges_repeats || class == self.blank;
                let may_skip =
                    state >= 2 && class != self.blank && !(self.merges_repeats && class == self.classes[state - 2]);
                let sources = [may_stay.then_some(state), state.checked_sub(1), may_skip.then(|| state - 2)];
                let leaving =
                    |source: usize| table[(time - 1) * count + source] + log_chances[time - 1][self.classes[source]];
                table[time * count + state] = sources.into_iter().flatten().map(leaving).fold(IMPOSSIBLE, log_add);
            }
        }
        Ok(table)
    }

    /// The loss. Each row goes from logits to the gradient.
    fn solve(mut self, context: &Context<'_>, rows: &mut [&mut [f64]]) -> Result<f64> {
        for row in rows.iter_mut() {
            let total = row.iter().copied().fold(IMPOSSIBLE, log_add);
            row.iter_mut().for_each(|logit| *logit -= total);
        }
        let mut log_chances: Vec<&[f64]> = rows.iter().map(|row| &**row).collect_fallibly();
        let forward = self.arrivals(context, &log_chances)?;
        // The ways onward are the ways there in the reversed problem.
        log_chances.reverse();
        self.classes.reverse();
        let backward = self.arrivals(context, &log_chances)?;
        self.classes.reverse();

        let count = self.classes.len();
        let through = |time: usize, state: usize, row: &[f64]| {
            let at = time * count + state;
            forward[at] + row[self.classes[state]] + backward[backward.len() - 1 - at]
        };
        let total = (0..count).map(|state| through(0, state, rows[0])).fold(IMPOSSIBLE, log_add);
        for (time, row) in rows.iter_mut().enumerate() {
            let shares: Vec<f64> = (0..count).map(|state| (through(time, state, row) - total).exp()).collect_fallibly();
            row.iter_mut().for_each(|log_chance| *log_chance = log_chance.exp());
            for (&class, share) in self.classes.iter().zip(shares).filter(|_| total != IMPOSSIBLE) {
                row[class] -= share;
            }
        }
        Ok(-total)
    }
}

/// The labels of each sequence. A label from `blank` on ends its sequence.
fn labels(inputs: &[Tensor], batch: usize, blank: usize, collapses: bool) -> Result<Vec<Vec<usize>>> {
    let [count] = sizes(&inputs[2], "labels_values")?;
    require_shape(&inputs[1], &[count, 2], "labels_indices")?;
    let mut sequences = fallible_vec(Vec::new(), batch);
    let mut has_ended = fallible_vec(false, batch);
    for (&[row, _], &label) in inputs[1].as_slice::<i64>()?.as_chunks().0.iter().zip(inputs[2].as_slice::<i32>()?) {
        let (row, class) = (row as usize, label as usize);
        require!(row < batch && label >= 0, "the label {label} is negative, or is of no sequence in the batch");
        has_ended[row] |= class >= blank;
        require!(class >= blank || !has_ended[row], "sequence {row} has the label {label} after a blank");
        if class < blank && !(collapses && sequences[row].last() == Some(&class)) {
            sequences[row].push_fallibly(class);
        }
    }
    Ok(sequences)
}

fn loss(site: &Site<'_>) -> Made {
    let collapses = site.attr("preprocess_collapse_repeated")?;
    let merges_repeats = site.attr("ctc_merge_repeated")?;
    let skips_long_labels: bool = site.attr("ignore_longer_outputs_than_inputs")?;
    kernel_with_outputs(move |context, inputs, outputs| {
        let [times, batch, classes] = sizes(&inputs[0], "inputs")?;
        require!(times > 0 && classes > 0, "inputs must have a time and a class, but is {}", inputs[0].describe());
        require_shape(&inputs[3], &[batch], "sequence_length")?;
        let lengths = indices_below(&inputs[3], times + 1, "sequence_length")?;
        let blank = classes - 1;

        let mut gradient = context.writable(cast(context, &inputs[0], DType::F64)?)?;
        let mut losses = Vec::new();
        for (sequence, labels) in labels(inputs, batch, blank, collapses)?.into_iter().enumerate() {
            let length = lengths[sequence];
            let is_skipped = length == 0 || labels.len() > length;
            require!(
                labels.len() <= length || skips_long_labels,
                "sequence {sequence} has {} labels, but only {length} times",
                labels.len()
            );

            let mut rows =
                gradient.as_mut_slice::<f64>()?.chunks_mut(classes).skip(sequence).step_by(batch).collect_fallibly();
            let (used, unused) = rows.split_at_mut(if is_skipped { 0 } else { length });
            unused.iter_mut().for_each(|row| row.fill(0.0));
            let classes = labels.into_iter().flat_map(|label| [blank, label]).chain([blank]).collect_fallibly();
            let states = States { classes, blank, merges_repeats };
            losses.push_fallibly(if is_skipped { 0.0 } else { states.solve(context, used)? });
        }
        let dtype = inputs[0].dtype();
        outputs.extend([cast(context, &Tensor::vector(losses), dtype)?, cast(context, &gradient, dtype)?]);
        Ok(())
    })
}
