//! Three ways to add ops: from any signature, from those that the optimizers rewrite, and from the kernels' tests.

use std::collections::HashMap;
use std::sync::LazyLock;

use tfgraph_graph_ir::{ArgType, AttrValue, DType, Graph, Node, Op, Tensor};
use tfgraph_kernels::has_kernel;

use super::builder::{Builder, Value};

const REWRITABLE: &str = "AddV2 AddV2 Sub Mul Mul RealDiv Neg Abs Sign Square Sqrt Rsqrt Pow Maximum Relu Relu6 \
    Sigmoid Tanh FloorDiv FloorMod Minimum Greater Floor Reciprocal SquaredDifference Less Equal LogicalNot LogicalAnd Select SelectV2 Cast Identity \
    IdentityN StopGradient AddN BiasAdd MatMul BatchMatMulV2 Softmax Transpose Reshape ExpandDims Squeeze ConcatV2 \
    Split Pack Unpack Shape Size Rank ZerosLike OnesLike Fill Sum Mean Max Prod Slice StridedSlice Tile Pad \
    BroadcastTo ReverseV2 GatherV2 BroadcastGradientArgs";

/// Printing ops would flood the terminal.
fn is_wanted(op: &str) -> bool {
    has_kernel(op) && !op.starts_with("Print")
}

static OPS: LazyLock<Vec<&Op>> = LazyLock::new(|| Op::all().into_iter().filter(|op| is_wanted(op.name())).collect());

/// Small graphs that mostly succeed, which is hard to hit on for an op with many inputs.
static RECORDED: LazyLock<Vec<Graph>> = LazyLock::new(|| {
    macro_rules! tables {
        ($($family:literal)*) => {
            [$(include_str!(concat!("../../../crates/kernels/tests/families/cases/", $family, ".txt"))),*]
        };
    }
    let lines = tables!("array" "linalg" "math" "media" "nn" "state" "text").into_iter().flat_map(str::lines);
    let graphs = lines.filter_map(|line| {
        let source = line.rsplit_once(" => ")?.0;
        let (before, last) = source.rsplit_once("; ").unwrap_or(("", source));
        format!("{}\nlast = {last}", before.replace("; ", "\n")).parse::<Graph>().ok()
    });
    graphs.filter(|graph| graph.nodes().all(|(_, node)| is_wanted(node.op()))).collect()
});

impl Builder<'_, '_> {
    pub(super) fn any_op(&mut self) {
        let op = self.choices.pick(&OPS);
        self.signature_op(op);
    }

    pub(super) fn rewritable_op(&mut self) {
        let name = self.choices.pick(&Vec::from_iter(REWRITABLE.split_whitespace()));
        self.signature_op(Op::find(name).unwrap());
    }

    fn signature_op(&mut self, op: &Op) {
        let (signature, mut node, mut inputs) = (op.signature(), Node::new("n", op.name()), Vec::<Value>::new());
        for arg in &signature.inputs {
            let stated = |name: &str| node.attrs.get(name).cloned();
            let count = match (&arg.count, &arg.dtype) {
                (Some(name), _) | (None, ArgType::List(name)) => match stated(name) {
                    Some(AttrValue::Int(count)) => count as usize,
                    _ => self.choices.pick(&[2, 1, 3, 0]),
                },
                _ => 1,
            };
            let mut dtypes = Vec::new();
            for _ in 0..count {
                let dtype = match &arg.dtype {
                    ArgType::Fixed(dtype) => *dtype,
                    ArgType::List(_) => self.choices.dtype(),
                    ArgType::Attr(name) => (stated(name).and_then(|value| value.get().ok()))
                        .or(dtypes.first().copied().flatten())
                        .unwrap_or_else(|| self.dtype_among(&signature.attr(name).unwrap().allowed)),
                };
                dtypes.push(Some(dtype));
                let is_index = matches!(&arg.dtype, ArgType::Attr(name) if &**name != "T")
                    || count == 1 && arg.dtype == ArgType::Fixed(DType::I32);
                let value = match inputs.first().filter(|_| is_index && dtype.is_integer() && !self.choices.one_in(4)) {
                    Some(first) => self.indices(dtype, &first.sample.clone()),
                    None if !inputs.is_empty() && !dtype.is_handle() && self.choices.one_in(2) => {
                        self.broadcastable(dtype, &inputs[inputs.len() - 1].sample.clone())
                    }
                    None => self.recent(|value| value.is_ref && arg.is_ref).unwrap_or_else(|| self.operand(dtype)),
                };
                inputs.push(value);
            }
            arg.infer_attrs(&dtypes, &mut node.attrs);
        }
        for attr in &signature.attrs {
            if node.attrs.get(&attr.name).is_none() && (attr.default.is_none() || self.choices.one_in(4)) {
                node.attrs.set(&attr.name, self.choices.attr(attr));
            }
        }
        self.try_node(node, &inputs);
    }

    fn dtype_among(&mut self, allowed: &[AttrValue]) -> DType {
        let is_allowed = |dtype: DType| allowed.is_empty() || allowed.contains(&dtype.into());
        let (reuses, any) = (!self.choices.one_in(4), self.choices.dtype());
        match self.recent(|value| reuses && is_allowed(value.dtype)) {
            Some(value) => value.dtype,
            None if is_allowed(any) => any,
            None => self.choices.pick(allowed).get().unwrap(),
        }
    }

    /// A new value whose shape ends as that of `subject` does.
    fn broadcastable(&mut self, dtype: DType, subject: &Tensor) -> Value {
        let kept = self.choices.pick(&[0, 1, subject.rank(), subject.rank()]).min(subject.rank());
        let shape = if subject.is_empty() { &[] } else { &subject.shape()[subject.rank() - kept..] };
        let sample = self.choices.tensor(dtype, shape);
        self.source(sample)
    }

    /// An axis, shape, permutation or padding that has a chance to suit `subject`.
    fn indices(&mut self, dtype: DType, subject: &Tensor) -> Value {
        let (rank, sizes) = (subject.rank(), subject.shape().iter().map(|&size| size as f64));
        let axis = self.choices.below(rank + 2) as f64 - 1.0;
        let (shape, values) = match self.choices.below(9) {
            0 => (vec![], vec![axis]),
            1 => (vec![1], vec![axis]),
            2 => (vec![rank], sizes.collect()),
            3 => (vec![rank], sizes.rev().collect()),
            4 => (vec![rank], (0..rank).map(|at| (at as f64 + axis + 1.0) % rank as f64).collect()),
            5 => (vec![rank], (0..rank).rev().map(|at| at as f64).collect()),
            6 => (vec![rank], vec![axis; rank]),
            7 => (vec![2], vec![-1.0, axis]),
            _ => (vec![rank, 2], (0..2 * rank).map(|_| self.choices.below(2) as f64).collect()),
        };
        self.source(Tensor::from_f64s(dtype, &shape, &values).unwrap())
    }

    /// Copies a recorded case, with some of its constants and attributes changed.
    pub(super) fn recorded_case(&mut self) {
        let (original, mut copies) = (&RECORDED[self.choices.below(RECORDED.len())], HashMap::new());
        let odds = self.choices.pick(&[64, 8, 3]);
        for (id, node) in original.nodes() {
            if let Some(tensor) = node.const_value().and_then(|constant| constant.tensor().ok()) {
                let reuses = self.choices.one_in(3);
                let value = self.recent(|value| reuses && value.sample.describe() == tensor.describe());
                let value = value.unwrap_or_else(|| {
                    let sample =
                        if self.choices.one_in(odds) { self.choices.variation(tensor) } else { tensor.clone() };
                    self.source(sample)
                });
                copies.insert(id.output(0), value);
                continue;
            }
            let mut copy = node.copy_as(node.name().clone());
            for attr in node.registered_op().into_iter().flat_map(|op| &op.signature().attrs) {
                if &*attr.kind != "type" && self.choices.one_in(2 * odds) {
                    let value = match copy.attr::<Vec<i64>>(&attr.name) {
                        Ok(mut items) if !items.is_empty() && !self.choices.one_in(4) => {
                            let at = self.choices.below(items.len());
                            items[at] = self.choices.int();
                            items.into()
                        }
                        _ => self.choices.attr(attr),
                    };
                    copy.attrs.set(&attr.name, value);
                }
            }
            let inputs: Option<Vec<_>> = node.inputs().iter().map(|input| copies.get(input).cloned()).collect();
            let Some(outputs) = inputs.and_then(|inputs| self.try_node(copy, &inputs)) else { return };
            copies.extend(outputs.into_iter().enumerate().map(|(port, value)| (id.output(port), value)));
        }
    }
}
