//! Runs single nodes, for constant folding and shape inference.

use tfgraph_compute::{FlushDenormals, Serial};
use tfgraph_graph_ir::{Evaluator, Node, Result, Tensor, require};

use crate::{Context, Environment, FileAccess, Site, catching_panics, make_kernel};

/// Evaluates nodes with the kernels that a session would use, on the calling thread.
#[derive(Clone, Copy, Debug, Default)]
pub struct KernelEvaluator;

impl Evaluator for KernelEvaluator {
    fn evaluate(&self, node: &Node, inputs: &[Tensor], max_bytes: usize) -> Result<Vec<Tensor>> {
        let environment = Environment::new(FileAccess::default(), Some(max_bytes)).with_strict_arithmetic(true);
        let context = Context::new(&environment, &Serial);
        let site = Site::new(node, context, Vec::new())?;
        node.registered_op().iter().try_for_each(|op| op.signature().check_attrs(&node.attrs))?;
        let dtypes_fit = site.inputs.iter().map(|port| port.dtype).eq(inputs.iter().map(Tensor::dtype));
        require!(dtypes_fit, "the inputs do not fit {node}");

        let _flush = FlushDenormals::new();
        let mut outputs = Vec::new();
        catching_panics(|| make_kernel(&site)?.compute(&context, &mut inputs.to_vec(), &mut outputs))?;
        Ok(outputs)
    }
}
