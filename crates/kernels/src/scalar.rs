//! Kernels on single numbers, which need no tensors. Loop counters and shape arithmetic are made of these.

use bytemuck::{Pod, bytes_of, bytes_of_mut, pod_read_unaligned};
use tfgraph_graph_ir::{DType, Result, Tensor};

use crate::kernel::{Context, Kernel, Made, Site};
use crate::ops::math::unary::Map;

/// A function of two numbers, each in the first bytes of a word.
pub(crate) type WordFn = fn(u64, u64) -> u64;

#[inline(always)]
pub(crate) fn zip_words<T: Pod, U: Pod>(a: u64, b: u64, function: impl Fn(T, T) -> U) -> u64 {
    let mut out = 0u64;
    if size_of::<T>() <= size_of::<u64>() && size_of::<U>() <= size_of::<u64>() {
        let read = |word: u64| pod_read_unaligned(&bytes_of(&word)[..size_of::<T>()]);
        bytes_of_mut(&mut out)[..size_of::<U>()].copy_from_slice(bytes_of(&function(read(a), read(b))));
    }
    out
}

/// What a kernel does when its inputs are scalars that fit a word. More than two are combined from the left.
#[derive(Clone, Copy)]
pub struct ScalarForm {
    pub(crate) function: Function,
    pub(crate) output: DType,
}

impl std::fmt::Debug for ScalarForm {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ScalarForm").finish_non_exhaustive()
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Function {
    Binary(WordFn),
    /// Of integers.
    Division(WordFn),
    Unary(Map),
}

impl ScalarForm {
    /// The result's dtype and word. A kernel with one input ignores `b`. If there is none, the kernel must run.
    #[inline(always)]
    pub fn apply(&self, dtype: DType, a: u64, b: u64) -> Option<(DType, u64)> {
        let word = match &self.function {
            Function::Binary(function) => function(a, b),
            Function::Division(_) if bytes_of(&b)[..dtype.size()].iter().all(|&byte| byte == 0) => return None,
            Function::Division(function) => function(a, b),
            Function::Unary(map) => map.apply_to_word(dtype, a),
        };
        Some((self.output, word))
    }

    /// Gives a kernel this form, if the node's dtypes fit a word and are computed as they are.
    pub(crate) fn added_to(self, site: &Site<'_>, made: Made) -> Made {
        let (input, output) = (site.inputs[0].dtype, site.outputs[0].dtype);
        let fits = |dtype: DType| (1..=8).contains(&dtype.size()) && !crate::support::is_half(dtype);
        if fits(input) && fits(output) && output == self.output { Ok(Box::new(WithForm(made?, self))) } else { made }
    }
}

struct WithForm(Box<dyn Kernel>, ScalarForm);

impl Kernel for WithForm {
    fn compute(&self, context: &Context<'_>, inputs: &mut [Tensor], outputs: &mut Vec<Tensor>) -> Result<()> {
        self.0.compute(context, inputs, outputs)
    }

    fn scalar_form(&self) -> Option<ScalarForm> {
        Some(self.1)
    }
}
