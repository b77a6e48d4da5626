//! Taking the product of a recurrent layer's input out of its loop.
//!
//! On each trip a cell multiplies one element of a sequence by constant weights, which for a small batch is bound by
//! loading them. One product of the whole sequence loads them once, and leaves the cache to the recurrent weights.

use tfgraph_functions::Body;
use tfgraph_graph_ir::fused::{Contraction, Layer, Product, View};
use tfgraph_graph_ir::{DType, Dim, Graph, Node, NodeId, Output, Shapes, Tensor, Use};
use tfgraph_optimizer_core::{Guards, Item, Stage};

pub(crate) const HOIST_PRODUCTS: Stage = Stage::exact(
    "hoist-sequence-products",
    "In a session, a loop's product of each element of a sequence with constant weights => one product before it",
);

/// The products of a sequence may take this many times its memory.
const MAX_GROWTH: usize = 16;

/// A product in a loop's body whose left operand is an element of a list that the loop reads for nothing else.
pub(crate) struct SequenceProduct {
    /// The list's position among the loop's inputs.
    variable: usize,
    /// The tensor that the list is made from.
    sequence: Output,
    element: NodeId,
    product: NodeId,
    /// The product of the whole sequence.
    layer: Layer,
    /// The weights, and perhaps a bias.
    constants: Vec<Tensor>,
    element_shape: Vec<i32>,
}

fn constant(graph: &Graph, output: Output) -> Option<Tensor> {
    graph[output.node].const_value().and_then(|_| graph[output.node].attr("value").ok())
}

fn sole_use(graph: &Graph, id: NodeId) -> Option<Use> {
    if let [only] = graph[id].uses() { Some(*only) } else { None }
}

/// A node as a dense layer, if it multiplies its input's last axis by a matrix, and whether that is transposed.
fn dense_layer(node: &Node) -> Option<(Layer, bool)> {
    let layer = match node.op() {
        "MatMul" if node.attr("transpose_a") == Ok(false) => {
            Layer::of(Product::Dense(Contraction::with_matrix(node.attr("transpose_b").ok()?)))
        }
        op if Layer::OPS.contains(&op) => Layer::read(node).ok()?,
        _ => return None,
    };
    let Product::Dense(Contraction { axes: 1, is_transposed, .. }) = layer.product else { return None };
    (layer.view == View::Same).then_some((layer, is_transposed))
}

impl SequenceProduct {
    /// `variable` counts all inputs of the loop `id`, and `result` is the body's `_Retval` for it.
    pub(crate) fn find(
        (outer, shapes, id): (&Graph, &Shapes, NodeId),
        [condition, body]: [&Body; 2],
        variable: usize,
        result: NodeId,
    ) -> Option<Self> {
        let graph = &body.graph;
        let arg = body.args[variable];
        let list = &outer[outer[id].inputs()[variable].node];
        let is_private = outer.uses_of(id.output(variable)).next().is_none()
            && condition.graph[condition.args[variable]].uses().is_empty()
            && graph[result].inputs() == [arg.into()]
            && graph[arg].uses().len() == 2;
        let element = graph[arg].uses().iter().map(|input| input.node).find(|&user| user != result)?;
        if !is_private || list.op() != "TensorListFromTensor" || graph[element].op() != "TensorListGetItem" {
            return None;
        }

        let sequence = list.inputs()[0];
        let product = sole_use(graph, element).filter(|input| input.slot == 0)?.node;
        let node = &graph[product];
        let (layer, is_transposed) = dense_layer(node)?;
        let weights = constant(graph, *node.inputs().get(1)?)?;
        let &[rows, columns] = weights.shape() else { return None };
        let &[steps, batch, inputs] = shapes.shape(sequence).dims()? else { return None };
        let [depth, outputs] = if is_transposed { [columns, rows] } else { [rows, columns] };
        let bias =
            node.inputs().get(2).and_then(|&bias| constant(graph, bias)).filter(|bias| bias.shape() == [outputs]);
        let constants: Vec<Tensor> = [weights].into_iter().chain(bias).collect();

        // An activation must wait for the addends that stay in the loop.
        let can_part = node.inputs().len() == 1 + constants.len() || layer.activation.is_none();
        let fits = inputs == depth.into() && outer.dtype(sequence) == Some(DType::F32);
        let pays = steps != Dim::Known(1) && outputs <= MAX_GROWTH * depth;
        if !(can_part && fits && pays) {
            return None;
        }

        let batch = batch.known().and_then(|batch| i32::try_from(batch).ok()).unwrap_or(-1);
        let element_shape = vec![batch, i32::try_from(outputs).ok()?];
        let layer = Layer {
            product: Product::Dense(Contraction::with_matrix(is_transposed)),
            addends: constants.len() - 1,
            ..layer
        };
        Some(Self { variable, sequence, element, product, layer, constants, element_shape })
    }

    /// Gives the loop `id` a list of the products, which its body then reads.
    pub(crate) fn hoist(self, item: &mut Item, id: NodeId, body: &mut Graph) {
        self.replace_list(item, id);
        self.read_products(body);
    }

    fn replace_list(&self, item: &mut Item, id: NodeId) {
        let anchor = Guards::plain_anchor(item, self.sequence, id);
        let outer = &mut item.graph;
        let layer = self.layer.to_node().copy_as(format!("{}/products", outer[id].name()));
        let mut constant = |value: Tensor| {
            let constant = outer.add_unique(Node::constant(format!("{}/constant", layer.name()), value), &[]);
            outer.add_control(anchor, constant);
            Output::from(constant)
        };
        let mut inputs = vec![self.sequence];
        inputs.extend(self.constants.iter().cloned().map(&mut constant));
        let shape = constant(Tensor::vector(self.element_shape.clone()));
        let products = outer.add_unique(layer, &inputs);

        let old = outer[id].inputs()[self.variable].node;
        let list = outer[old].copy_as(outer[old].name().clone()).with("shape_type", DType::I32);
        let list = outer.add_unique(list, &[products.into(), shape]);
        let controls = outer[old].controls().to_vec();
        for control in controls {
            outer.add_control(control, list);
        }
        outer.set_input(Use { node: id, slot: self.variable as u32 }, list.into());
    }

    /// Of the product, only the addends that were not hoisted remain.
    fn read_products(self, body: &mut Graph) {
        let name = body[self.product].name().clone();
        let shape = body.add_unique(Node::constant(format!("{name}/shape"), Tensor::vector(self.element_shape)), &[]);
        body.set_input(Use { node: self.element, slot: 2 }, shape.into());

        let addends = body[self.product].inputs()[1 + self.constants.len()..].to_vec();
        let mut sum = Output::from(self.element);
        for addend in addends {
            let add = Node::new(format!("{name}/add"), "AddV2").with("T", DType::F32);
            sum = body.add_unique(add, &[sum, addend]).into();
        }
        body.set_inputs(self.product, &[sum]);
        body.redefine(self.product, Node::new("", "Identity").with("T", DType::F32));
    }
}
