//! What a graph knows before it runs: shapes, constants, and what handles hold.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use tfgraph_graph_ir::proto::{shape_from_proto, shape_to_proto};
use tfgraph_graph_ir::{Fact, NodeId, Output, PartialShape, Result, invalid_argument, require};
use tfgraph_proto::{Message, TensorShapeProto};
use tfgraph_session::{KernelEvaluator, Request, Session, SessionOptions};

use crate::attr_values::partial_shape;
use crate::boundary::{array, borrow, fill, guarded, into_handle, put, quietly};
use crate::buffer::TF_Buffer;
use crate::graph::{GraphState, TF_Graph, TF_Output};
use crate::status::TF_Status;
use crate::tensor::{TF_Tensor, dtype_of};

/// TensorFlow's `CppShapeInferenceResult.HandleData`.
#[derive(Message)]
struct HandleData {
    #[prost(bool, tag = "1")]
    is_set: bool,
    #[prost(message, repeated, tag = "2")]
    held: Vec<Held>,
}

#[derive(Message)]
struct Held {
    #[prost(message, required, tag = "1")]
    shape: TensorShapeProto,
    #[prost(int32, tag = "2")]
    dtype: i32,
}

/// Each size, or -1.
pub(crate) fn sizes(shape: &PartialShape) -> Vec<i64> {
    shape.dims().unwrap_or_default().iter().map(|dim| dim.known().unwrap_or(-1)).collect()
}

impl GraphState {
    /// An import leaves inference to the first question, which most clients never ask.
    pub(crate) fn infer_new_shapes(&mut self) {
        let (graph, first) = (self.graph.clone(), self.first_uninferred);
        let is_ordered = graph.nodes_since(first).all(|(id, node)| node.inputs().iter().all(|input| input.node < id));
        let order =
            if is_ordered { graph.nodes_since(first).map(|(id, _)| id).collect() } else { graph.best_effort_order() };
        for id in order.into_iter().filter(|id| id.index() >= first) {
            // A fault is for the run to report, if it reaches the node.
            let _ = self.infer_shapes_of(id);
        }
        self.first_uninferred = graph.id_bound();
    }

    /// Infers the newest node, or one whose inputs are inferred.
    pub(crate) fn infer_shapes_of(&mut self, id: NodeId) -> Result<()> {
        self.first_uninferred = self.first_uninferred.max(id.index() + 1);
        self.shapes
            .infer_node(&self.graph, id, Some(&KernelEvaluator))
            .map_err(|error| error.about(&self.graph[id]))?;
        let recorded = self.graph[id].attr::<Vec<PartialShape>>("_output_shapes").unwrap_or_default();
        for (port, shape) in recorded.iter().enumerate() {
            // Tools that edit graphs leave stale records behind.
            let _ = self.narrow(id.output(port), shape);
        }
        Ok(())
    }

    fn narrow(&mut self, output: Output, shape: &PartialShape) -> Result<()> {
        let mut fact = self.shapes.fact(output).clone();
        let narrowed = fact.shape.merge(shape)?;
        if narrowed != fact.shape {
            fact.shape = narrowed;
            self.assume(output, fact)?;
        }
        Ok(())
    }

    fn assume(&mut self, output: Output, fact: Fact) -> Result<()> {
        self.shapes.assume(output, fact);
        self.shapes.infer_node(&self.graph, output.node, Some(&KernelEvaluator))
    }
}

unsafe fn with_tensor<T>(
    graph: *const TF_Graph,
    output: TF_Output,
    look: impl FnOnce(&mut GraphState, Output) -> Result<T>,
) -> Result<T> {
    let graph = unsafe { borrow(graph) }?;
    let (output, mut state) = (unsafe { graph.output(output) }?, graph.lock());
    state.graph.check_output_in_range(output)?;
    state.infer_new_shapes();
    look(&mut state, output)
}

unsafe fn fact(graph: *const TF_Graph, output: TF_Output) -> Result<Fact> {
    unsafe { with_tensor(graph, output, |state, output| Ok(state.shapes.fact(output).clone())) }
}

/// Adds to what is known of a tensor's shape, for operations that are made later. The two must agree.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphSetTensorShape(
    graph: *mut TF_Graph,
    output: TF_Output,
    dims: *const i64,
    num_dims: c_int,
    status: *mut TF_Status,
) {
    unsafe {
        guarded(status, (), || {
            with_tensor(graph, output, |state, output| state.narrow(output, &partial_shape(dims, num_dims)?))
        })
    }
}

/// The rank, or -1 if it is unknown.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphGetTensorNumDims(
    graph: *mut TF_Graph,
    output: TF_Output,
    status: *mut TF_Status,
) -> c_int {
    unsafe { guarded(status, -1, || Ok(fact(graph, output)?.shape.rank().map_or(-1, |rank| rank as c_int))) }
}

/// Writes each size, or -1 for one that is unknown. `num_dims` must be the rank.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphGetTensorShape(
    graph: *mut TF_Graph,
    output: TF_Output,
    dims: *mut i64,
    num_dims: c_int,
    status: *mut TF_Status,
) {
    unsafe {
        guarded(status, (), || {
            let shape = fact(graph, output)?.shape;
            let rank = shape.rank().map_or(-1, |rank| rank as c_int);
            require!(rank == num_dims, "Expected rank is {num_dims} but actual rank is {rank}");
            fill(dims, rank.max(0), sizes(&shape)).map(drop)
        });
    }
}

/// Gives 1 and a tensor for the caller to release, if `output` has the same value in every run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_TryEvaluateConstant(
    graph: *mut TF_Graph,
    output: TF_Output,
    result: *mut *mut TF_Tensor,
    status: *mut TF_Status,
) -> u8 {
    unsafe {
        let evaluate = |state: &mut GraphState, output| {
            if let Some(value) = state.shapes.fact(output).value() {
                return Ok(Some(value.clone()));
            }
            let known = |input| state.shapes.fact(input).value();
            let needed = state.graph.needed_by([output.node], |input| known(input).is_some());
            let nodes = || state.graph.nodes().filter(|(id, _)| needed[id.index()]).map(|(_, node)| node);
            if !nodes().all(|node| node.is_pure() && node.flow().is_none() && !node.role().is_input()) {
                return Ok(None);
            }
            let inputs = nodes().flat_map(|node| node.inputs());
            let feeds: std::collections::BTreeMap<_, _> =
                inputs.filter_map(|&input| Some((input, known(input)?.clone()))).collect();
            let request = Request::new(feeds.keys().copied(), [output], []);
            let session = Session::new(state.graph.clone(), SessionOptions::default());
            Ok(session.run_once(&request, feeds.into_values().collect())?.pop())
        };
        guarded(status, 0, || {
            put(result, null_mut())?;
            let Some(value) = with_tensor(graph, output, evaluate)? else { return Ok(0) };
            put(result, into_handle(TF_Tensor::new(value)?)).map(|()| 1)
        })
    }
}

/// The encoded `HandleData` of a resource or variant, or NULL if nothing is known.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GetHandleShapeAndType(graph: *mut TF_Graph, output: TF_Output) -> *mut TF_Buffer {
    unsafe {
        quietly(null_mut(), || {
            let fact = fact(graph, output)?;
            let held: Vec<_> = fact
                .held()
                .iter()
                .map(|(dtype, shape)| Held { shape: shape_to_proto(shape), dtype: dtype.number() })
                .collect();
            if held.is_empty() {
                return Ok(null_mut());
            }
            TF_Buffer::copy_of(&HandleData { is_set: true, held }.encode_to_vec()).map(into_handle)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_SetHandleShapeAndType(
    graph: *mut TF_Graph,
    output: TF_Output,
    proto: *const c_void,
    proto_len: usize,
    status: *mut TF_Status,
) {
    unsafe {
        guarded(status, (), || {
            let data = HandleData::decode(array::<u8>(proto.cast(), proto_len)?)
                .map_err(|_| invalid_argument!("Couldn't deserialize HandleData proto"))?;
            let held = data.held.iter().map(|held| Ok((dtype_of(held.dtype)?, shape_from_proto(&held.shape))));
            let held = held.collect::<Result<Vec<_>>>()?;
            with_tensor(graph, output, |state, output| {
                state.assume(output, state.shapes.fact(output).clone().holding(held))
            })
        });
    }
}

/// Has no effect: an op without a shape function always gives unknown shapes.
#[unsafe(no_mangle)]
pub extern "C" fn TF_SetRequireShapeInferenceFns(_graph: *mut TF_Graph, _require: bool) {}
