//! Kernels that leave a part of their work to another op's.

use tfgraph_graph_ir::Node;

use super::*;
use crate::{Kernel, make_kernel};

pub(crate) struct Delegate(Box<dyn Kernel>);

impl Delegate {
    pub(crate) fn new(site: &Site<'_>, node: &Node) -> Result<Self> {
        make_kernel(&Site::new(node, site.context, Vec::new())?).map(Self)
    }

    /// The site's node with another op, whose attributes `change` may add to.
    pub(crate) fn renamed(site: &Site<'_>, op: &str, change: impl FnOnce(Node) -> Node) -> Result<Self> {
        let mut node = site.node.copy_as(site.node.name().clone());
        node.set_op(op);
        Self::new(site, &change(node))
    }

    /// The inputs must be of the dtypes that the node declares.
    pub(crate) fn run(&self, context: &Context<'_>, inputs: impl Into<Vec<Tensor>>) -> Result<Vec<Tensor>> {
        let mut outputs = Vec::new();
        self.0.compute(context, &mut inputs.into(), &mut outputs).map(|()| outputs)
    }

    pub(crate) fn first(&self, context: &Context<'_>, inputs: impl Into<Vec<Tensor>>) -> Result<Tensor> {
        Ok(self.run(context, inputs)?.swap_remove(0))
    }
}
