//! The `Xla*` ops that jax2tf wrote before `XlaCallModule`. Each is one StableHLO operation.

use std::rc::Rc;

use hashbrown::HashMap;
use tfgraph_graph_ir::{
    Bytes, DType, Evaluator, FuncRef, Function, Graph, Node, NodeId, Output, PartialShape, Result, Shapes, Tensor,
    error, invalid_argument, require,
};
use tfgraph_proto::wire;

use crate::build::{Builder, Value};
use crate::call_module::checked_arg;
use crate::module::{Attribute, Module, Operation, Region, Type};
use crate::ops::{Frame, Translation};

pub(crate) const OPS: [&str; 10] = [
    "XlaConv",
    "XlaConvV2",
    "XlaDot",
    "XlaDotV2",
    "XlaGather",
    "XlaPad",
    "XlaReduce",
    "XlaReducePrecision",
    "XlaReduceWindow",
    "XlaScatter",
];

// The fields of each message of dimension numbers, by number from 1. Those that end in "s" or "map" repeat.
const DOT: &str =
    "lhs_contracting_dimensions rhs_contracting_dimensions lhs_batching_dimensions rhs_batching_dimensions";
const CONVOLUTION: &str = "- - kernel_input_feature_dimension kernel_output_feature_dimension - kernel_spatial_dimensions \
    input_batch_dimension input_feature_dimension output_batch_dimension output_feature_dimension \
    input_spatial_dimensions output_spatial_dimensions";
const GATHER: &str = "offset_dims collapsed_slice_dims start_index_map index_vector_dim operand_batching_dims start_indices_batching_dims";
const SCATTER: &str = "update_window_dims inserted_window_dims scatter_dims_to_operand_dims index_vector_dim \
    input_batching_dims scatter_indices_batching_dims";

/// A node in the graph or function body that holds it.
pub(crate) struct SingleOp<'a> {
    pub(crate) graph: &'a Graph,
    pub(crate) shapes: &'a Shapes,
    pub(crate) id: NodeId,
}

impl SingleOp<'_> {
    fn node(&self) -> &Node {
        &self.graph[self.id]
    }

    /// Exports note every node's shapes, which tells ranks where inference does not.
    fn declared(&self, input: Output) -> Result<Type> {
        let source = &self.graph[input.node];
        let noted = source.attr("_output_shapes").or_else(|_| source.attr("_declared_shape").map(|shape| vec![shape]));
        let noted: Vec<PartialShape> = noted.unwrap_or_default();
        let inferred = self.shapes.shape(input);
        let shape = noted.get(input.port as usize).filter(|_| inferred.rank().is_none()).unwrap_or(inferred);
        let dims = shape.dims().ok_or_else(|| error!(Unimplemented, "the ranks of its inputs must be known"))?;
        let dtype = self.graph.output_type(input)?.dtype;
        Ok(Type::Tensor(dtype, dims.iter().map(|dim| dim.known()).collect()))
    }

    /// Has the operation take constant inputs, from `first` on, as attributes.
    fn constants(&self, operation: &mut Operation, first: usize, names: &[&str]) -> Result<()> {
        for (&input, &name) in self.node().inputs()[first..].iter().zip(names) {
            let value = self.shapes.fact(input).value();
            let value = value.ok_or_else(|| error!(Unimplemented, "its input {name} must be a constant"))?;
            let attribute =
                if value.rank() == 0 { Attribute::Int(value.to_i64()?) } else { list(value.to_i64s()?.to_vec()) };
            operation.attributes.push((name.into(), attribute));
        }
        Ok(())
    }

    fn dimension_numbers(&self, operation: &mut Operation, fields: &str) -> Result<()> {
        let message: Bytes = self.node().attr("dimension_numbers")?;
        let malformed = |error| invalid_argument!("its dimension_numbers are malformed: {error}");
        let mut numbers = HashMap::<u32, Vec<i64>>::new();
        for field in wire::payloads(&message) {
            let (number, payload) = field.map_err(malformed)?;
            for value in wire::varints(payload) {
                numbers.entry(number).or_default().push(value.map_err(malformed)? as i64);
            }
        }
        for (number, name) in (1..).zip(fields.split_ascii_whitespace()) {
            let mut values = numbers.remove(&number).unwrap_or_default();
            let repeats = name.ends_with('s') || name.ends_with("map");
            let attribute = if repeats { list(values) } else { Attribute::Int(values.pop().unwrap_or(0)) };
            operation.attributes.push((name.into(), attribute));
        }
        Ok(())
    }

    /// The region for a function that applies one op to its two arguments, or returns the second.
    fn region(&self, attr: &str, dtype: DType) -> Result<Region> {
        let name = &self.node().attr::<&FuncRef>(attr)?.name;
        let function =
            self.graph.library.get(name).ok_or_else(|| error!(NotFound, "function {name:?} is not defined"))?;
        let body = function.instantiate(&function.bind(&Default::default())?, &self.graph.without_nodes())?;
        let source = |mut id: NodeId| {
            for _ in 0..body.graph.len() {
                match (body.graph[id].op(), body.graph[id].inputs()) {
                    ("Identity" | "_Retval", [input]) => id = input.node,
                    _ => break,
                }
            }
            id
        };
        let unknown = || error!(Unimplemented, "its function {name:?} must apply one op to its two arguments");
        let (&[first, second], &[result]) = (&body.args[..], &body.results[..]) else { return Err(unknown()) };

        let scalar = Type::Tensor(dtype, Rc::default());
        let mut region = Region { args: vec![(0, scalar.clone()), (1, scalar.clone())], operations: Vec::new() };
        let root = source(result);
        if root != second {
            let name = match body.graph[root].op() {
                "Add" | "AddV2" => "add",
                "Mul" => "multiply",
                "Maximum" | "LogicalOr" => "maximum",
                "Minimum" | "LogicalAnd" => "minimum",
                _ => return Err(unknown()),
            };
            let operands: Vec<NodeId> = body.graph[root].inputs().iter().map(|input| source(input.node)).collect();
            if operands != [first, second] && operands != [second, first] {
                return Err(unknown());
            }
            let results = vec![(2, scalar)];
            region.operations.push(Operation {
                name: name.into(),
                operands: vec![0, 1],
                results,
                ..Operation::default()
            });
        }
        let operands = vec![1 + region.operations.len()];
        region.operations.push(Operation { name: "return".into(), operands, ..Operation::default() });
        Ok(region)
    }

    /// The operation, and how many of the node's inputs are its operands.
    fn operation(&self, dtype: DType) -> Result<(Operation, usize)> {
        let node = self.node();
        let mut operation =
            Operation { results: vec![(0, Type::Tensor(dtype, Rc::default()))], ..Operation::default() };
        let mut copy_number = |name: &str| -> Result<()> {
            operation.attributes.push((name.into(), Attribute::Int(node.attr(name)?)));
            Ok(())
        };
        let (name, operands) = match node.op() {
            "XlaDot" | "XlaDotV2" => {
                self.dimension_numbers(&mut operation, DOT)?;
                ("dot_general", 2)
            }
            "XlaConv" | "XlaConvV2" => {
                let groups = node.attr("batch_group_count").unwrap_or(1);
                operation.attributes.push(("batch_group_count".into(), Attribute::Int(groups)));
                self.dimension_numbers(&mut operation, CONVOLUTION)?;
                let names = ["window_strides", "padding", "lhs_dilation", "rhs_dilation", "feature_group_count"];
                self.constants(&mut operation, 2, &names)?;
                ("convolution", 2)
            }
            "XlaGather" => {
                self.dimension_numbers(&mut operation, GATHER)?;
                ("dynamic_gather", 3)
            }
            "XlaScatter" => {
                self.dimension_numbers(&mut operation, SCATTER)?;
                operation.regions.push(self.region("update_computation", dtype)?);
                ("scatter", 3)
            }
            "XlaReduce" => {
                operation.attributes.push(("dimensions".into(), list(node.attr("dimensions_to_reduce")?)));
                operation.regions.push(self.region("reducer", dtype)?);
                ("reduce", 2)
            }
            "XlaReduceWindow" => {
                let names = ["window_dimensions", "window_strides", "base_dilations", "window_dilations", "padding"];
                self.constants(&mut operation, 2, &names)?;
                operation.regions.push(self.region("computation", dtype)?);
                ("reduce_window", 2)
            }
            "XlaReducePrecision" => {
                copy_number("exponent_bits")?;
                copy_number("mantissa_bits")?;
                ("reduce_precision", 1)
            }
            _ => ("dynamic_pad", 5),
        };
        operation.name = name.into();
        Ok((operation, operands))
    }

    /// The function that computes the node.
    pub(crate) fn translate(&self, name: &str, evaluator: &dyn Evaluator) -> Result<Function> {
        self.graph.verify_node(self.id)?;
        let (operation, operand_count) = self.operation(self.graph.output_type(self.id.into())?.dtype)?;
        let b = Builder::new(evaluator);
        let mut operands: Vec<Value> = Vec::new();
        for &input in self.node().inputs() {
            let arg = checked_arg(&b, &self.declared(input)?)?;
            // Sizes are constants to XLA too.
            let is_size = operands.len() >= 2 && matches!(self.node().op(), "XlaGather" | "XlaPad");
            let known = self.shapes.fact(input).value().filter(|_| is_size);
            operands.push(known.map_or(arg.clone(), |value| b.value(b.constant(value.clone()), &arg.shape)));
        }
        require!(operands.len() >= operand_count, "it lacks inputs");

        let module = Module { functions: HashMap::new() };
        let translation = Translation::new(&module, name, &[]);
        let results = Frame::new(&translation, &b).translate(&operation, &operands[..operand_count])?;
        let results: Vec<Output> = results.iter().map(|result| b.tensor(result)).collect();
        b.finish(name, &results)
    }
}

fn list(numbers: Vec<i64>) -> Attribute {
    Attribute::Tensor([numbers.len()].into(), Tensor::vector(numbers))
}
