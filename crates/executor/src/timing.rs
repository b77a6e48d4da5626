//! Timing the kernels of a run.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use tfgraph_graph_ir::{Result, Shape, Tensor};

use crate::machine::{KernelRun, Observer, Position};
use crate::plan::NodeTiming;

/// Times the kernels of the main program that keep to one thread.
pub(crate) struct SerialTimes<'a> {
    pub(crate) forks: &'a AtomicUsize,
    pub(crate) times: Vec<Duration>,
}

impl Observer for SerialTimes<'_> {
    fn kernel(
        &mut self,
        at: Position<'_>,
        inputs: &mut [Tensor],
        outputs: &mut Vec<Tensor>,
        run: &mut KernelRun<'_>,
    ) -> Result<()> {
        let forks = self.forks.load(Relaxed);
        let start = Instant::now();
        run(inputs, outputs)?;
        if let Some(position) = at.in_main().filter(|_| self.forks.load(Relaxed) == forks) {
            self.times[position] = start.elapsed();
        }
        Ok(())
    }
}

/// Reports how long each kernel took.
pub(crate) struct Stopwatch<'a> {
    pub(crate) report: &'a mut dyn FnMut(NodeTiming),
    pub(crate) multiply_adds: &'a AtomicU64,
}

impl Observer for Stopwatch<'_> {
    fn kernel(
        &mut self,
        at: Position<'_>,
        inputs: &mut [Tensor],
        outputs: &mut Vec<Tensor>,
        run: &mut KernelRun<'_>,
    ) -> Result<()> {
        let shapes = |tensors: &[Tensor]| tensors.iter().map(|tensor| Shape::from_slice(tensor.shape())).collect();
        let label = at.label();
        let input_shapes = shapes(inputs);
        let start = Instant::now();
        run(inputs, outputs)?;
        let duration = start.elapsed();
        (self.report)(NodeTiming {
            name: label.name.clone(),
            path: at.path(),
            op: label.op,
            start,
            duration,
            inputs: input_shapes,
            outputs: shapes(outputs),
            multiply_adds: self.multiply_adds.swap(0, Relaxed),
        });
        Ok(())
    }
}
