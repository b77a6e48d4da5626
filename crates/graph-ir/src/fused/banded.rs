//! A convolution with what comes before it and the pooling after it.

use super::{Stage, Window};
use crate::infer::Inference;
use crate::ops::nn::slid;
use crate::{Dim, Node, Result, require};

/// `pool(after(convolution(before(concatenation(parts)))))`, for images or volumes.
///
/// The inputs are the first part, the weights, and the other parts. Parts are joined along their channels.
#[derive(Clone, Debug)]
pub struct BandedConvolution {
    /// That of the convolution.
    pub window: Window,
    /// What is done to each input channel.
    pub before: Stage,
    /// What is done to each output channel.
    pub after: Stage,
    /// For each spatial axis, the size and stride of a max pooling without padding. Empty if there is none.
    pub pool: Vec<usize>,
}

impl BandedConvolution {
    pub(super) const DECLARATION: &str = "_BandedConv(first: f32, weights: f32, others: N*f32) -> (output: f32) \
        [N: int >= 0 = 0, pool: list(int) = [], scales: list(tensor), biases: list(tensor), \
        activations: list(string), alphas: list(float), strides: list(int), dilations: list(int) = [], \
        padding: string, explicit_paddings: list(int) = []]";

    /// Reads a node of this op.
    pub fn read(node: &Node) -> Result<Self> {
        let [before, after] = Stage::read_all(node, 2)?.try_into().expect("two stages were asked for");
        let (window, pool) = (Window::of(node), node.attr::<Vec<usize>>("pool")?);
        let fits = pool.is_empty() || pool.len() == window.axes() && !pool.contains(&0);
        require!(fits, "the pooling {pool:?} needs a positive size for each spatial axis");
        Ok(Self { window, before, after, pool })
    }

    /// A node with no name, for this many parts.
    pub fn to_node(&self, parts: usize) -> Node {
        let node = self.window.node("_BandedConv").with("N", parts - 1).with("pool", self.pool.clone());
        Stage::write_all(node, &[self.before.clone(), self.after.clone()])
    }

    pub(super) fn shape(c: &mut Inference<'_>) -> Result<()> {
        let Self { window, pool, .. } = Self::read(c.node)?;
        let filter = c.shape(1).with_rank(window.axes() + 2)?;
        let taps = &filter.dims().unwrap_or_default()[..window.axes()];
        let mut shape = slid(&window.sliding()?, c.shape(0), taps, filter.dim(-1))?;
        for (dim, &size) in shape.dims_mut().into_iter().flatten().skip(1).zip(&pool) {
            *dim = dim.known().map_or(Dim::Unknown, |len| (len as usize / size).into());
        }
        c.set(0, shape)
    }
}
