//! The gradient of `BlockLSTM`, back through time.

use tfgraph_graph_ir::Node;

use crate::support::*;
use crate::wide::computing_in;

pub(super) fn register(kernels: &mut Registry) {
    kernels
        .add("BlockLSTMGrad BlockLSTMGradV2", |site| computing_in(site, site.attr("T")?, DType::F32, gradient(site)));
}

struct Backward {
    has_peepholes: bool,
    /// Where the input gate, the candidate, the forget gate and the output gate are among the columns of the weights.
    gates: [usize; 4],
    times_weights: Delegate,
    sources_times: Delegate,
}

fn gradient(site: &Site<'_>) -> Made {
    let product =
        |flipped| Delegate::new(site, &Node::new("product", "MatMul").with("T", DType::F32).with(flipped, true));
    let backward = Backward {
        has_peepholes: site.attr("use_peephole")?,
        gates: if site.node.op().ends_with("V2") { [0, 2, 1, 3] } else { [0, 1, 2, 3] },
        times_weights: product("transpose_b")?,
        sources_times: product("transpose_a")?,
    };
    kernel_with_outputs(move |context, inputs, outputs| {
        outputs.extend(backward.run(context, inputs)?);
        Ok(())
    })
}

impl Backward {
    fn run(&self, context: &Context<'_>, inputs: &[Tensor]) -> Result<[Tensor; 8]> {
        let [steps, x, first_cell, first_output, weights, _, _, _, bias, recorded @ ..] = inputs else {
            return Err(invalid_argument!("inputs are missing"));
        };
        let [times, batch, width] = sizes(x, "x")?;
        let [_, cells] = sizes(first_cell, "cs_prev")?;
        let steps = scalar_size(steps, "seq_len_max")?;
        require!(steps <= times, "seq_len_max is {steps}, but x has {times} times");
        require_shape(first_cell, &[batch, cells], "cs_prev")?;
        require_shape(first_output, &[batch, cells], "h_prev")?;
        require_shape(weights, &[width + cells, 4 * cells], "w")?;
        require_shape(bias, &[4 * cells], "b")?;
        inputs[5..8].iter().try_for_each(|peephole| require_shape(peephole, &[cells], "a peephole's weights"))?;
        recorded.iter().try_for_each(|values| require_shape(values, &[times, batch, cells], "a gate or gradient"))?;

        let floats = |tensors: &'_ [Tensor]| {
            tensors.iter().map(|tensor| tensor.as_slice::<f32>().map(<[f32]>::to_vec)).collect::<Result<Vec<_>>>()
        };
        let peepholes = if self.has_peepholes { floats(&inputs[5..8])? } else { vec![fallible_vec(0.0, cells); 3] };
        let recorded: Vec<&[f32]> = recorded.iter().map(Tensor::as_slice).collect::<Result<_>>()?;
        let [input, cell, forget, output, candidate, squashed, _, cell_given, output_given] = recorded[..] else {
            return Err(invalid_argument!("inputs are missing"));
        };

        let state_len = batch * cells;
        let mut x_gradient = context.zeros(DType::F32, x.shape())?;
        let mut gate_gradients = context.zeros(DType::F32, &[steps * batch, 4 * cells])?;
        let mut cell_carried = fallible_vec(0f32, state_len);
        let mut output_carried = fallible_vec(0f32, state_len);
        let mut peephole_gradients = [0; 3].map(|_| fallible_vec(0f32, cells));
        let steps_with_work = if state_len == 0 { 0 } else { steps };
        for time in (0..steps_with_work).rev() {
            let before = if time == 0 { first_cell.as_slice()? } else { &cell[(time - 1) * state_len..] };
            let gates = &mut gate_gradients.as_mut_slice::<f32>()?[4 * time * state_len..];
            for place in 0..state_len {
                let (at, unit) = (time * state_len + place, place % cells);
                let of_result = output_given[at] + output_carried[place];
                let of_output = of_result * squashed[at] * output[at] * (1.0 - output[at]);
                let through_result = of_result * output[at] * (1.0 - squashed[at] * squashed[at]);
                let of_cell = cell_given[at] + cell_carried[place] + through_result + of_output * peepholes[2][unit];
                let of_input = of_cell * candidate[at] * input[at] * (1.0 - input[at]);
                let of_candidate = of_cell * input[at] * (1.0 - candidate[at] * candidate[at]);
                let of_forget = of_cell * before[place] * forget[at] * (1.0 - forget[at]);

                cell_carried[place] =
                    of_cell * forget[at] + of_input * peepholes[0][unit] + of_forget * peepholes[1][unit];
                for (gate, value) in self.gates.into_iter().zip([of_input, of_candidate, of_forget, of_output]) {
                    gates[(place / cells * 4 + gate) * cells + unit] = value;
                }
                let seen = [of_input * before[place], of_forget * before[place], of_output * cell[at]];
                for (sums, value) in peephole_gradients.iter_mut().zip(seen).filter(|_| self.has_peepholes) {
                    sums[unit] += value;
                }
            }

            let of_gates = gate_gradients.rows(time * batch..(time + 1) * batch)?;
            let of_sources = self.times_weights.first(context, [of_gates, weights.clone()])?;
            for (row, sources) in of_sources.as_slice::<f32>()?.chunks(width + cells).enumerate() {
                x_gradient.as_mut_slice()?[(time * batch + row) * width..][..width].copy_from_slice(&sources[..width]);
                output_carried[row * cells..][..cells].copy_from_slice(&sources[width..]);
            }
        }

        let earlier_outputs =
            concatenate(context, &[first_output.clone().reshaped(&[1, batch, cells])?, inputs[15].clone()], 0)?;
        let sources = concatenate(context, &[x.rows(0..steps)?, earlier_outputs.rows(0..steps)?], 2)?;
        let sources = sources.reshaped(&[steps * batch, width + cells])?;
        let ones = filled(context, &[steps * batch, 1], &Tensor::scalar(1f32))?;
        let [of_input, of_forget, of_output] = peephole_gradients.map(Tensor::vector);
        Ok([
            x_gradient,
            Tensor::from_vec(&[batch, cells], cell_carried)?,
            Tensor::from_vec(&[batch, cells], output_carried)?,
            self.sources_times.first(context, [sources, gate_gradients.clone()])?,
            of_input,
            of_forget,
            of_output,
            self.sources_times.first(context, [ones, gate_gradients])?.reshaped(&[4 * cells])?,
        ])
    }
}
