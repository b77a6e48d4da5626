//! A program with its floats shaken by a few units in the last place, as other rounding would shake them.

use std::sync::{Arc, Mutex, Once};

use fastrand::Rng;
use tfgraph_graph_ir::{DType, Function, Graph, Node, Op, OpDef, Output, Result, Tensor};
use tfgraph_kernels::{kernel, register_kernel};

use crate::Program;

fn register() -> Result<()> {
    Op::register(
        OpDef::parse("Shake(x: T) -> (y: T) [T: type, seed: int, spares_coarse: bool]")?
            .shape(|c| c.set(0, c.shape(0).clone())),
    )?;
    register_kernel("Shake", |site| {
        let noise = Mutex::new(Noise::new(site.attr::<i64>("seed")? as u64, site.attr("spares_coarse")?));
        kernel(move |_, inputs| noise.lock().unwrap().shaken(&inputs[0]))
    })
}

/// Few enough bits that its sums and products are exact.
pub(crate) fn is_coarse(value: f64) -> bool {
    (value as f32).to_bits().trailing_zeros() >= 14
}

pub(crate) struct Noise {
    rng: Rng,
    /// Whether a tensor of only coarse numbers stays as it is.
    spares_coarse: bool,
}

impl Noise {
    pub(crate) fn new(seed: u64, spares_coarse: bool) -> Self {
        Self { rng: Rng::with_seed(seed), spares_coarse }
    }

    pub(crate) fn added_to(mut self, program: &Program) -> Result<Program> {
        static REGISTERED: Once = Once::new();
        REGISTERED.call_once(|| register().expect("the op is new"));

        let mut noisy = program.clone();
        for id in noisy.graph.ids() {
            // Such a node's value is one that was shaken before, or is not in every iteration of its frame.
            if noisy.graph[id].flow().is_none() && !noisy.graph[id].is_variable() {
                for port in 0..noisy.graph.output_count(id)? {
                    self.shake_uses(&mut noisy.graph, id.output(port));
                }
            }
        }
        let functions: Vec<Arc<Function>> = noisy.graph.library.functions().cloned().collect();
        for function in functions {
            let function = self.with_shaken_constants(Arc::unwrap_or_clone(function))?;
            Arc::make_mut(&mut noisy.graph.library).replace(function);
        }
        Ok(noisy)
    }

    fn shaken(&mut self, tensor: &Tensor) -> Result<Tensor> {
        let size = match tensor.dtype() {
            DType::BF16 => 2f64.powi(-7),
            DType::F16 => 2f64.powi(-10),
            _ => 2f64.powi(-21),
        };
        let mut values = tensor.to_f64s()?;
        // One coarse number among fine ones is chance, and says nothing of how it was computed.
        if self.spares_coarse && tensor.dtype().size() > 2 && values.iter().all(|&value| is_coarse(value)) {
            return Ok(tensor.clone());
        }
        values.iter_mut().for_each(|value| *value *= 1.0 + size * (2.0 * self.rng.f64() - 1.0));
        Tensor::from_f64s(tensor.dtype(), tensor.shape(), &values)
    }

    /// Each reader gets noise of its own, since a rule may round for one of them and not for another.
    fn shake_uses(&mut self, graph: &mut Graph, output: Output) {
        let Some(dtype) = graph.dtype(output).filter(|dtype| dtype.is_float()) else { return };
        for input in Vec::from_iter(graph.uses_of(output)) {
            let shake = Node::new("shake", "Shake").with("T", dtype).with("spares_coarse", self.spares_coarse);
            let shake = graph.add_unique(shake.with("seed", self.rng.i64(0..)), &[output]);
            graph.set_input(input, shake.into());
        }
    }

    fn with_shaken_constants(&mut self, mut function: Function) -> Result<Function> {
        for item in function.body.iter_mut().filter(|item| item.node.const_value().is_some()) {
            let value: Tensor = item.node.attr("value")?;
            if value.dtype().is_float() {
                item.node = Node::constant(item.node.name().clone(), self.shaken(&value)?);
            }
        }
        Ok(function)
    }
}
