//! Whether a graph is well formed.

use super::{Frames, Graph, NodeId};
use crate::{DType, Result, require};

impl Graph {
    /// Checks every node, and that there is no cycle or frame that cannot run.
    ///
    /// An op that we do not know is not a fault: it only cannot be run.
    pub fn verify(&self) -> Result<()> {
        self.nodes().try_for_each(|(id, _)| self.verify_node(id))?;
        self.topological_order()?;
        Frames::analyze(self).map(drop)
    }

    /// Checks one node's attributes, and the number and types of its inputs.
    pub fn verify_node(&self, id: NodeId) -> Result<()> {
        self.check_node(id).map_err(|error| error.at(format_args!("at {}", self[id])))
    }

    fn check_node(&self, id: NodeId) -> Result<()> {
        let node = &self[id];
        node.inputs().iter().try_for_each(|&input| self.check_output(input))?;
        let Ok(signature) = self.signature(node) else { return Ok(()) };
        signature.check_attrs(&node.attrs)?;
        signature.port_count(&signature.outputs, &node.attrs)?;
        let (given, wanted) = (node.inputs().len(), signature.port_count(&signature.inputs, &node.attrs)?);
        require!(given == wanted, "{} takes {wanted} inputs, but has {given}", signature.name);
        for (slot, &input) in node.inputs().iter().enumerate() {
            let Ok(given) = self.output_type(input) else { continue };
            let wanted = signature.port_type(&signature.inputs, &node.attrs, slot)?;
            require!(
                given.dtype == wanted.dtype && (given.is_ref || !wanted.is_ref),
                "input {slot} must be {}{}, but {:?} is {}",
                if wanted.is_ref { "a reference to " } else { "" },
                wanted.dtype,
                self.output_name(input),
                given.dtype
            );
        }
        if let Some(constant) = node.const_value() {
            let (actual, declared) = (constant.header()?.0, node.attr::<DType>("dtype")?);
            require!(actual == declared, "the value is {actual}, but attr 'dtype' says {declared}");
        }
        Ok(())
    }
}
