//! What a shape function works on.

use std::cell::{RefCell, RefMut};
use std::fmt;

use super::{Fact, Facts, Shapes, Sizes};
use crate::{DType, Dim, FromAttr, Graph, Node, PartialShape, Result};

/// One node, what is known of its inputs, and the facts of its outputs that a shape function is to set.
///
/// The function may assume nothing, since inputs and attributes can be missing. What it sets must hold whenever the
/// kernel succeeds: the optimizers rely on it.
pub struct Inference<'a> {
    pub(crate) node: &'a Node,
    pub(super) graph: &'a Graph,
    pub(super) shapes: &'a Shapes,
    pub(super) sizes: RefCell<Sizes>,
    pub(super) outputs: Facts,
}

impl<'a> Inference<'a> {
    /// The node, for a shape function that serves several ops.
    pub fn node(&self) -> &'a Node {
        self.node
    }

    /// How many inputs the node has.
    pub fn input_count(&self) -> usize {
        self.node.inputs().len()
    }

    /// How many outputs the node has.
    pub fn output_count(&self) -> usize {
        self.outputs.len()
    }

    /// What is known of an input; nothing if there is no such input.
    pub fn input(&self, index: usize) -> &'a Fact {
        self.node.inputs().get(index).map_or(Fact::UNKNOWN, |&input| self.shapes.fact(input))
    }

    /// The shape of an input.
    pub fn shape(&self, index: usize) -> &'a PartialShape {
        &self.input(index).shape
    }

    pub(crate) fn input_dtype(&self, index: usize) -> Option<DType> {
        self.graph.dtype(*self.node.inputs().get(index)?)
    }

    /// An attribute of the node, or its default.
    pub fn attr<T: FromAttr<'a>>(&self, name: &str) -> Result<T> {
        self.node.attr(name)
    }

    /// Sets one output. It returns `Ok` so that a shape function can end with it.
    pub fn set(&mut self, port: usize, fact: impl Into<Fact>) -> Result<()> {
        if let Some(output) = self.outputs.get_mut(port) {
            *output = fact.into();
        }
        Ok(())
    }

    /// Gives every output the same fact.
    pub fn set_all(&mut self, fact: impl Into<Fact>) -> Result<()> {
        self.outputs.fill(fact.into());
        Ok(())
    }

    /// For arithmetic on sizes.
    pub(crate) fn sizes(&self) -> RefMut<'_, Sizes> {
        self.sizes.borrow_mut()
    }

    pub(crate) fn element_count(&self, shape: &PartialShape) -> Dim {
        shape.dims().map_or(Dim::Unknown, |dims| self.sizes().product(dims.iter().copied()))
    }

    /// As [`PartialShape::broadcast`], but the same two symbols always give the same third.
    pub(crate) fn broadcast(&self, a: &PartialShape, b: &PartialShape) -> Result<PartialShape> {
        let mut shape = a.broadcast(b)?;
        for (size, from_end) in shape.dims_mut().into_iter().flatten().rev().zip(1..) {
            if let (Dim::Unknown, Dim::Symbol(a), Dim::Symbol(b)) = (*size, a.dim(-from_end), b.dim(-from_end)) {
                *size = self.sizes().broadcast(a, b);
            }
        }
        Ok(shape)
    }
}

impl fmt::Debug for Inference<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inference").field("node", self.node.name()).field("outputs", &self.outputs).finish()
    }
}
