//! Fused LSTM and GRU cells, forward only.

use std::sync::Arc;

use tfgraph_compute::{Epilogue, Matrix, PackedMatrix, Unary, matmul, matmul_packed, unary_in_place};

use crate::prepared::MatrixLayout;
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("LSTMBlockCell BlockLSTM BlockLSTMV2", lstm);
    kernels.add("GRUBlockCell", gru);
}

/// A layer's weights, packed ahead of runs if they are constant.
struct Weights(Option<Arc<PackedMatrix>>);

impl Weights {
    fn of(site: &Site<'_>, input: usize) -> Result<Self> {
        let constant = site.constant(input).filter(|weights| weights.dtype() == DType::F32 && !weights.is_empty());
        let Some(&[rows, columns]) = constant.map(Tensor::shape) else { return Ok(Self(None)) };
        site.packed(input, MatrixLayout::new(rows, columns, false), None).map(Some).map(Self)
    }

    /// `activation([x, h] × weights + bias)`, for `width` outputs.
    fn apply(
        &self,
        context: &Context<'_>,
        parts: [&Tensor; 2],
        [weights, bias]: [&Tensor; 2],
        width: usize,
        activation: Option<Unary>,
    ) -> Result<Tensor> {
        let joined = concatenate(context, &parts.map(Tensor::clone), 1)?;
        let [batch, depth] = sizes(&joined, "x")?;
        require_shape(weights, &[depth, width], "the weights")?;
        require_shape(bias, &[width], "the bias")?;
        let mut out = context.allocate(DType::F32, &[batch, width])?;
        let left = Matrix::new(joined.as_slice()?, batch, depth);
        let epilogue = Epilogue { bias: Some(bias.as_slice()?), residual: None, activation };
        match &self.0 {
            _ if out.is_empty() => {}
            Some(packed) => matmul_packed(left, packed, epilogue, out.as_mut_slice()?, context.parallel),
            None => matmul(
                left,
                Matrix::new(weights.as_slice()?, depth, width),
                epilogue,
                out.as_mut_slice()?,
                context.parallel,
            ),
        }
        Ok(out)
    }
}

struct Lstm {
    weights: Weights,
    forget_bias: f32,
    clip: f32,
    has_peepholes: bool,
    /// Where the cell input and the forget gate lie among the four gates.
    order: [usize; 2],
}

impl Lstm {
    /// The outputs i, cs, f, o, ci, co and h, from x, cs_prev and h_prev, and w, wci, wcf, wco and b.
    fn step(
        &self,
        context: &Context<'_>,
        [x, cs_prev, h_prev]: [&Tensor; 3],
        parameters: &[Tensor],
    ) -> Result<[Tensor; 7]> {
        let [batch, cells] = sizes(cs_prev, "cs_prev")?;
        require_shape(h_prev, &[batch, cells], "h_prev")?;
        let gates = self.weights.apply(
            context,
            [x, h_prev],
            [&parameters[0], &parameters[4]],
            cells.saturating_mul(4),
            None,
        )?;
        let gate = |index: usize| {
            context.writable(read_view(
                context,
                &gates,
                &View::of(&[batch, 4, cells]).narrowed(1, index, 1),
                &[batch, cells],
            )?)
        };
        let sigmoid = |index: usize, bias: f32, state: &Tensor, peephole: &Tensor| {
            let mut gate = gate(index)?;
            let values = gate.as_mut_slice::<f32>()?;
            values.iter_mut().for_each(|value| *value += bias);
            if self.has_peepholes {
                require_shape(peephole, &[cells], "a peephole's weights")?;
                let seen = state.as_slice::<f32>()?.iter().zip(peephole.as_slice::<f32>()?.iter().cycle());
                values.iter_mut().zip(seen).for_each(|(value, (state, weight))| *value += state * weight);
            }
            unary_in_place(Unary::Sigmoid, values);
            Result::<Tensor>::Ok(gate)
        };
        let tanh = |mut x: Tensor| x.as_mut_slice().map(|values| unary_in_place(Unary::Tanh, values)).map(|()| x);

        let i = sigmoid(0, 0.0, cs_prev, &parameters[1])?;
        let f = sigmoid(self.order[1], self.forget_bias, cs_prev, &parameters[2])?;
        let ci = tanh(gate(self.order[0])?)?;
        let bound = if self.clip > 0.0 { self.clip } else { f32::INFINITY };
        let cs =
            zipped(context, [&i, &ci, &f, cs_prev], |[i, ci, f, before]| (i * ci + f * before).clamp(-bound, bound))?;
        let o = sigmoid(3, 0.0, &cs, &parameters[3])?;
        let co = tanh(context.writable(cs.clone())?)?;
        let h = zipped(context, [&o, &co], |[o, co]| o * co)?;
        Ok([i, cs, f, o, ci, co, h])
    }
}

/// A function of the elements of tensors of one shape.
fn zipped<const N: usize>(
    context: &Context<'_>,
    tensors: [&Tensor; N],
    function: impl Fn([f32; N]) -> f32,
) -> Result<Tensor> {
    let mut out = context.allocate(DType::F32, tensors[0].shape())?;
    let slices = tensors.map(|tensor| &bytemuck::cast_slice::<_, f32>(tensor.bytes())[..out.len()]);
    out.as_mut_slice()?.iter_mut().enumerate().for_each(|(at, out)| *out = function(slices.map(|slice| slice[at])));
    Ok(out)
}

fn lstm(site: &Site<'_>) -> Made {
    let is_sequence = site.node.op() != "LSTMBlockCell";
    let cell = Lstm {
        weights: Weights::of(site, 3 + usize::from(is_sequence))?,
        forget_bias: site.attr("forget_bias").unwrap_or(0.0),
        clip: site.attr("cell_clip")?,
        has_peepholes: site.attr("use_peephole")?,
        order: if site.node.op() == "BlockLSTMV2" { [2, 1] } else { [1, 2] },
    };
    let made = kernel_with_outputs(move |context, inputs, outputs| {
        if !is_sequence {
            return cell
                .step(context, [&inputs[0], &inputs[1], &inputs[2]], &inputs[3..])
                .map(|results| outputs.extend(results));
        }
        let [time, batch, features] = sizes(&inputs[1], "x")?;
        let steps = scalar_size(&inputs[0], "seq_len_max")?;
        require!(steps <= time, "seq_len_max is {steps}, but x has {time} steps");
        let [_, cells] = sizes(&inputs[2], "cs_prev")?;
        let mut histories =
            (0..7).map(|_| context.zeros(DType::F32, &[time, batch, cells])).collect::<Result<Vec<_>>>()?;
        let (mut cs, mut h) = (inputs[2].clone(), inputs[3].clone());
        for step in 0..if batch * cells == 0 { 0 } else { steps } {
            let x = inputs[1].section(step * batch * features, &[batch, features])?;
            let results = cell.step(context, [&x, &cs, &h], &inputs[4..])?;
            for (history, result) in histories.iter_mut().zip(&results) {
                update_rows(history, &[step], batch * cells, result, Update::Assign)?;
            }
            [_, cs, .., h] = results;
        }
        outputs.extend(histories);
        Ok(())
    });
    halves_as_f32(site, made)
}

fn gru(site: &Site<'_>) -> Made {
    let (gate_weights, candidate_weights) = (Weights::of(site, 2)?, Weights::of(site, 3)?);
    kernel_with_outputs(move |context, inputs, outputs| {
        let x = &inputs[0];
        let before = &inputs[1];
        let [batch, cells] = sizes(&inputs[1], "h_prev")?;
        let gates = gate_weights.apply(
            context,
            [x, before],
            [&inputs[2], &inputs[4]],
            cells.saturating_mul(2),
            Some(Unary::Sigmoid),
        )?;
        let gate = |index: usize| {
            read_view(context, &gates, &View::of(&[batch, 2, cells]).narrowed(1, index, 1), &[batch, cells])
        };
        let (reset, update) = (gate(0)?, gate(1)?);
        let kept = zipped(context, [before, &reset], |[before, reset]| before * reset)?;
        let candidate =
            candidate_weights.apply(context, [x, &kept], [&inputs[3], &inputs[5]], cells, Some(Unary::Tanh))?;
        let h = zipped(context, [&update, before, &candidate], |[update, before, candidate]| {
            update * (before - candidate) + candidate
        })?;
        outputs.extend([reset, update, candidate, h]);
        Ok(())
    })
}
