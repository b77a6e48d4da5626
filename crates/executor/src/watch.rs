//! Showing the values of a run as its kernels compute them.

use tfgraph_graph_ir::{Name, Result, Tensor};

use crate::machine::{KernelRun, Observer, Position};

/// One run of one kernel, with its values.
#[derive(Debug)]
#[non_exhaustive]
pub struct Computed<'a> {
    /// As [`NodeTiming::path`](crate::NodeTiming::path).
    pub path: Name,
    /// The node's op.
    pub op: &'static str,
    /// What it read; none for a resource or variant.
    pub inputs: &'a [Option<Tensor>],
    /// What it gave.
    pub outputs: &'a [Tensor],
}

pub(crate) struct Watcher<'a>(pub(crate) &'a mut dyn FnMut(Computed<'_>) -> Result<()>);

impl Observer for Watcher<'_> {
    fn kernel(
        &mut self,
        at: Position<'_>,
        inputs: &mut [Tensor],
        outputs: &mut Vec<Tensor>,
        run: &mut KernelRun<'_>,
    ) -> Result<()> {
        // Holding an input keeps the kernel from overwriting it. A held list would be copied in every iteration.
        let held: Vec<_> = inputs.iter().map(|input| (!input.dtype().is_handle()).then(|| input.clone())).collect();
        run(inputs, outputs)?;
        (self.0)(Computed { path: at.path(), op: at.label().op, inputs: &held, outputs })
    }
}
