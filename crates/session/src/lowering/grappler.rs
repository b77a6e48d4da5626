//! The ops that Grappler fuses, taken apart again so that our own rules see their parts.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use tfgraph_functions::{Body, Place};
use tfgraph_graph_ir::{DType, FuncRef, Graph, Node, Op, Output, Properties, Result, Tensor, error, invalid_argument};

pub(super) fn lowers(op: &str) -> bool {
    matches!(op, "_FusedConv2D" | "_FusedDepthwiseConv2dNative" | "_FusedMatMul" | "_UnaryOpsComposition")
}

struct Parts<'a> {
    fused: &'a Node,
    dtype: DType,
    body: Body,
    args: std::vec::IntoIter<Output>,
}

impl Parts<'_> {
    /// A node of a plain op, with those attributes of the fused node that it has too.
    fn node(&self, op: &str) -> Node {
        let mut node = Node::new(op, op);
        node.attrs = self.fused.attrs.clone();
        node.attrs.retain(|name, _| Op::find(op).is_some_and(|op| op.signature().attr(name).is_some()));
        node
    }

    fn add(&mut self, op: &str, inputs: &[Output]) -> Output {
        self.body.graph.add_unique(self.node(op), inputs).into()
    }

    fn with_args(&mut self, node: Node, first: Output, count: usize) -> Output {
        let inputs: Vec<Output> = [first].into_iter().chain(self.args.by_ref().take(count)).collect();
        self.body.graph.add_unique(node, &inputs).into()
    }

    fn with_number(&mut self, op: &str, x: Output, number: f64) -> Result<Output> {
        let number = Node::constant("number", Tensor::from_f64s(self.dtype, &[], &[number])?);
        let number = self.body.graph.add_unique(number, &[]).into();
        Ok(self.add(op, &[x, number]))
    }

    fn gelu(&mut self, x: Output, is_exact: bool) -> Result<Output> {
        let curve = if is_exact {
            let scaled = self.with_number("Mul", x, FRAC_1_SQRT_2)?;
            self.add("Erf", &[scaled])
        } else {
            let cube = self.with_number("Pow", x, 3.0)?;
            let bend = self.with_number("Mul", cube, 0.044715)?;
            let sum = self.add("AddV2", &[x, bend]);
            let scaled = self.with_number("Mul", sum, FRAC_2_PI.sqrt())?;
            self.add("Tanh", &[scaled])
        };
        let factors = [self.with_number("Mul", x, 0.5)?, self.with_number("AddV2", curve, 1.0)?];
        Ok(self.add("Mul", &factors))
    }

    fn step(&mut self, name: &str, x: Output) -> Result<Output> {
        Ok(match name {
            "BiasAdd" => self.with_args(self.node("BiasAdd"), x, 1),
            "Add" | "AddV2" => self.with_args(self.node("AddV2"), x, 1),
            "FusedBatchNorm" => {
                let epsilon: f32 = self.fused.attr("epsilon")?;
                self.with_args(self.node(name).with("epsilon", epsilon).with("is_training", false), x, 4)
            }
            "LeakyRelu" => {
                let alpha: f32 = self.fused.attr("leakyrelu_alpha").unwrap_or(0.2);
                self.with_args(self.node(name).with("alpha", alpha), x, 0)
            }
            "GeluExact" | "GeluApproximate" => self.gelu(x, name == "GeluExact")?,
            _ if Op::find(name).is_some_and(|op| op.has(Properties::UNARY_ELEMENTWISE)) => self.add(name, &[x]),
            _ => return Err(error!(Unimplemented, "it fuses {name:?}, which tfgraph does not know as a part")),
        })
    }
}

pub(super) fn function_for(mut place: Place<'_>) -> Result<FuncRef> {
    place.graph.verify_node(place.id)?;
    let fused = &place.graph[place.id];
    let dtype = fused.attr("T")?;
    let mut body = Body::new(Graph::new());
    let mut args = fused.inputs().iter().map(|_| body.add_arg("arg", dtype)).collect::<Vec<_>>().into_iter();
    let mut x = args.next().ok_or_else(|| invalid_argument!("it has no input"))?;

    let mut parts = Parts { fused, dtype, body, args };
    let steps: Vec<&str> = match fused.op().strip_prefix("_Fused") {
        Some(product) => {
            x = parts.with_args(parts.node(product), x, 1);
            fused.attr("fused_ops")?
        }
        None => fused.attr("op_names")?,
    };
    for step in steps {
        x = parts.step(step, x)?;
    }

    let mut body = parts.body;
    body.add_result("result", x, dtype);
    body.graph.verify()?;
    place.define(vec![body.to_function(&*place.free_name)?])
}
