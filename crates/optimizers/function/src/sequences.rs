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

impl SequenceProduct {
    /// `variable` counts all inputs of the loop `id`, and `result` is the body's `_Retval` for it.
    pub(crate) fn find(
        (outer, shapes, id): (&Graph, &Shapes, NodeId),
        [condition, body]: [&Body; 2],
        variable: usize,
        result: NodeId,
    ) -> Option<Self> {
        let (graph, arg, list) = (&body.graph, body.args[variable], &outer[outer[id].inputs()[variable].node]);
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
        let layer = match node.op() {
            "MatMul" if node.attr("transpose_a") == Ok(false) => {
                Layer::of(Product::Dense(Contraction::with_matrix(node.attr("transpose_b").ok()?)))
            }
            op if Layer::OPS.contains(&op) => Layer::read(node).ok()?,
            _ => return None,
        };
        let (&Product::Dense(Contraction { axes: 1, is_transposed, .. }), View::Same) = (&layer.product, &layer.view)
        else {
            return None;
        };
        let weights = constant(graph, *node.inputs().get(1)?)?;
        let (&[rows, columns], &[steps, batch, inputs]) = (weights.shape(), shapes.shape(sequence).dims()?) else {
            return None;
        };
        let [depth, outputs] = if is_transposed { [columns, rows] } else { [rows, columns] };
        let bias =
            node.inputs().get(2).and_then(|&bias| constant(graph, bias)).filter(|bias| bias.shape() == [outputs]);
        let constants: Vec<Tensor> = [weights].into_iter().chain(bias).collect();
        let can_part = node.inputs().len() == 1 + constants.len() || layer.activation.is_none();
        let fits = inputs == depth.into() && outer.dtype(sequence) == Some(DType::F32);
        let pays = steps != Dim::Known(1) && outputs <= MAX_GROWTH * depth;
        let batch = batch.known().and_then(|batch| i32::try_from(batch).ok()).unwrap_or(-1);
        let element_shape = vec![batch, i32::try_from(outputs).ok()?];
        let layer = Layer {
            product: Product::Dense(Contraction::with_matrix(is_transposed)),
            addends: constants.len() - 1,
            ..layer
        };
        (can_part && fits && pays).then_some(Self {
            variable,
            sequence,
            element,
            product,
            layer,
            constants,
            element_shape,
        })
    }

    /// Gives the loop `id` a list of the products, which its body then reads.
    pub(crate) fn hoist(self, item: &mut Item, id: NodeId, body: &mut Graph) {
        let anchor = Guards::plain_anchor(item, self.sequence, id);
        let (outer, product) = (&mut item.graph, &body[self.product]);
        let layer = self.layer.to_node().copy_as(format!("{}/products", outer[id].name()));
        let addends = product.inputs()[1 + self.constants.len()..].to_vec();
        let shape = Tensor::vector(self.element_shape);
        let mut constant = |value: Tensor| {
            let constant = outer.add_unique(Node::constant(format!("{}/constant", layer.name()), value), &[]);
            outer.add_control(anchor, constant);
            Output::from(constant)
        };
        let inputs: Vec<Output> =
            [self.sequence].into_iter().chain(self.constants.into_iter().map(&mut constant)).collect();
        let outer_shape = constant(shape.clone());
        let products = outer.add_unique(layer, &inputs);
        let old = outer[id].inputs()[self.variable].node;
        let list = outer[old].copy_as(outer[old].name().clone()).with("shape_type", DType::I32);
        let list = outer.add_unique(list, &[products.into(), outer_shape]);
        outer[old].controls().to_vec().into_iter().for_each(|control| outer.add_control(control, list));
        outer.set_input(Use { node: id, slot: self.variable as u32 }, list.into());

        let name = body[self.product].name().clone();
        let shape = body.add_unique(Node::constant(format!("{name}/shape"), shape), &[]);
        body.set_input(Use { node: self.element, slot: 2 }, shape.into());
        let sum = addends.into_iter().fold(Output::from(self.element), |sum, addend| {
            body.add_unique(Node::new(format!("{name}/add"), "AddV2").with("T", DType::F32), &[sum, addend]).into()
        });
        body.set_inputs(self.product, &[sum]);
        body.redefine(self.product, Node::new("", "Identity").with("T", DType::F32));
    }
}
