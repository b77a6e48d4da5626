//! What a kernel is, and what it is given when it is made and when it runs.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tfgraph_compute::Parallel;
use tfgraph_graph_ir::{Bytes, DType, FromAttr, Node, PortType, Result, Tensor, error};

use crate::prepared::Kept;
use crate::{Callback, Callbacks, Environment, Interrupts, ScalarForm};

/// The computation of one node.
pub trait Kernel: Send + Sync {
    /// Pushes every output, in order.
    ///
    /// The inputs are the kernel's own: it may `std::mem::take` one and, if that [`is_unique`](Tensor::is_unique),
    /// write over it. A reference to a variable, in or out, is a resource tensor that holds a
    /// [`Variable`](crate::Variable); the executor reads it on behalf of an op that takes a value.
    fn compute(&self, context: &Context<'_>, inputs: &mut [Tensor], outputs: &mut Vec<Tensor>) -> Result<()>;

    /// A faster way to the same result for scalar inputs.
    #[doc(hidden)]
    fn scalar_form(&self) -> Option<ScalarForm> {
        None
    }
}

/// What a factory returns.
pub(crate) type Made = Result<Box<dyn Kernel>>;

struct Closure<F>(F);

impl<F> Kernel for Closure<F>
where
    F: Fn(&Context<'_>, &mut [Tensor], &mut Vec<Tensor>) -> Result<()> + Send + Sync,
{
    fn compute(&self, context: &Context<'_>, inputs: &mut [Tensor], outputs: &mut Vec<Tensor>) -> Result<()> {
        self.0(context, inputs, outputs)
    }
}

/// A kernel with one output.
pub fn kernel(compute: impl Fn(&Context<'_>, &mut [Tensor]) -> Result<Tensor> + Send + Sync + 'static) -> Made {
    kernel_with_outputs(move |context, inputs, outputs| compute(context, inputs).map(|output| outputs.push(output)))
}

/// A kernel that pushes its outputs, however many.
pub fn kernel_with_outputs(
    compute: impl Fn(&Context<'_>, &mut [Tensor], &mut Vec<Tensor>) -> Result<()> + Send + Sync + 'static,
) -> Made {
    Ok(Box::new(Closure(compute)))
}

/// What a running kernel may use.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Context<'a> {
    /// The session's resources and limits.
    pub environment: &'a Environment,
    /// The threads that may share the work.
    pub parallel: &'a dyn Parallel,
    multiply_adds: Option<&'a AtomicU64>,
    interrupts: Option<&'a dyn Interrupts>,
}

impl std::fmt::Debug for Context<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Context").field("threads", &self.parallel.threads()).finish_non_exhaustive()
    }
}

impl<'a> Context<'a> {
    /// A context for kernels that run in this environment.
    pub fn new(environment: &'a Environment, parallel: &'a dyn Parallel) -> Self {
        Self { environment, parallel, multiply_adds: None, interrupts: None }
    }

    /// A context for one run.
    #[doc(hidden)]
    #[must_use]
    pub fn interrupted_by(self, interrupts: &'a dyn Interrupts) -> Self {
        Self { interrupts: Some(interrupts), ..self }
    }

    #[doc(hidden)]
    pub fn interrupts(&self) -> Option<&'a dyn Interrupts> {
        self.interrupts
    }

    /// Fails if the run was cancelled or has timed out. A kernel that may work for ever asks between its steps.
    pub fn proceed(&self) -> Result<()> {
        self.interrupts.map_or(Ok(()), Interrupts::check)
    }

    /// A context in which products and convolutions add the multiply-adds of their definition to `counter`.
    #[must_use]
    pub fn counting(self, counter: &'a AtomicU64) -> Self {
        Self { multiply_adds: Some(counter), ..self }
    }

    /// Reports `outputs` sums of `depth` products each.
    #[inline]
    pub(crate) fn count(&self, outputs: usize, depth: usize) {
        if let Some(counter) = self.multiply_adds {
            counter.fetch_add((outputs as u64).saturating_mul(depth as u64), Ordering::Relaxed);
        }
    }

    /// A tensor from recycled memory, which the kernel must overwrite entirely. Fails beyond the memory limit.
    #[inline]
    pub fn allocate(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        Tensor::for_overwrite(dtype, shape, &self.environment.buffers)
    }

    /// A tensor of zeros or empty strings, from recycled memory.
    pub fn zeros(&self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let mut tensor = self.allocate(dtype, shape)?;
        tensor.bytes_mut()?.fill(0);
        Ok(tensor)
    }

    /// `tensor` if nothing shares its memory, else a copy in recycled memory.
    #[inline]
    pub fn writable(&self, tensor: Tensor) -> Result<Tensor> {
        if tensor.is_unique() || tensor.dtype().is_handle() {
            return Ok(tensor);
        }
        let mut copy = self.allocate(tensor.dtype(), tensor.shape())?;
        if tensor.dtype() == DType::String {
            copy.as_mut_slice::<Bytes>()?.clone_from_slice(tensor.as_slice()?);
        } else {
            copy.bytes_mut()?.copy_from_slice(tensor.bytes());
        }
        Ok(copy)
    }
}

/// The place in a plan that a kernel is made for.
pub struct Site<'a> {
    /// The node, which has been verified.
    pub node: &'a Node,
    /// For work done ahead of runs, such as packing weights.
    pub context: Context<'a>,
    /// The types of the inputs.
    pub inputs: Vec<PortType>,
    /// The types of the outputs.
    pub outputs: Vec<PortType>,
    constants: Vec<Option<Tensor>>,
    released: Cell<u64>,
    callbacks: Option<&'a dyn Callbacks>,
    pub(crate) kept: RefCell<Vec<Kept>>,
}

// Part of the released API.
const _: () = {
    const fn is_send<T: Send>() {}
    is_send::<Site<'_>>();
};

impl std::fmt::Debug for Site<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Site").field("node", &self.node.name()).finish_non_exhaustive()
    }
}

impl<'a> Site<'a> {
    /// A site whose inputs with a value in `constants` have that value in every run.
    pub fn new(node: &'a Node, context: Context<'a>, constants: Vec<Option<Tensor>>) -> Result<Self> {
        let signature = node.registered_op().ok_or_else(|| crate::registry::no_kernel(node))?.signature();
        let inputs = signature.port_types(&signature.inputs, &node.attrs)?;
        let outputs = signature.port_types(&signature.outputs, &node.attrs)?;
        Ok(Self {
            node,
            context,
            inputs,
            outputs,
            constants,
            released: Cell::new(0),
            callbacks: None,
            kept: RefCell::default(),
        })
    }

    /// A site whose kernel may call functions.
    #[doc(hidden)]
    #[must_use]
    pub fn with_callbacks(self, callbacks: &'a dyn Callbacks) -> Self {
        Self { callbacks: Some(callbacks), ..self }
    }

    /// The function that an attribute names, compiled. A kernel that asks for one is made anew for each plan.
    pub fn function(&self, attr: &str) -> Result<Arc<dyn Callback>> {
        let callbacks = self.callbacks.ok_or_else(|| error!(Unimplemented, "only a session can call functions"))?;
        callbacks.compile(self.attr(attr)?)
    }

    /// An attribute of the node, or its default.
    pub fn attr<T: FromAttr<'a>>(&self, name: &str) -> Result<T> {
        self.node.attr(name)
    }

    /// The value of an input that is the same in every run.
    pub fn constant(&self, input: usize) -> Option<&Tensor> {
        self.constants.get(input)?.as_ref()
    }

    /// Says that the kernel will not look at a constant input when it runs, so the plan need not keep it.
    pub fn release(&self, input: usize) {
        self.released.set(self.released.get() | 1u64.unbounded_shl(input as u32));
    }

    /// Whether the kernel has [`release`](Self::release)d an input.
    pub fn is_released(&self, input: usize) -> bool {
        self.released.get() & 1u64.unbounded_shl(input as u32) != 0
    }
}
