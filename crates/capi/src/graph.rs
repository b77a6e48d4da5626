//! `TF_Graph`, and the handles of its operations and tensors.

use std::collections::HashSet;
use std::ffi::{CString, c_char, c_int};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use tfgraph_graph_ir::{Attrs, Graph, NodeId, Output, Result, Shapes, error, require};

use crate::boundary::{borrow, borrow_mut, c_string, locked, quietly, text};
use crate::while_loop::LoopPart;

/// A graph that threads may add to while sessions run it.
pub struct TF_Graph {
    state: Mutex<GraphState>,
    /// Counts changes, so that a session can tell without the lock whether its snapshot is current.
    revision: AtomicU64,
}

pub(crate) struct GraphState {
    /// Shared with the sessions, and copied when it changes while one holds it.
    pub(crate) graph: Arc<Graph>,
    /// By node index, each made when first asked for.
    operations: Vec<Option<Box<TF_Operation>>>,
    owner: *const TF_Graph,
    /// Op and device names that the client was handed.
    strings: HashSet<CString>,
    pub(crate) shapes: Shapes,
    /// The index from which nodes are not yet in `shapes`.
    pub(crate) first_uninferred: usize,
    pub(crate) loop_part: Option<LoopPart>,
}

// SAFETY: the only pointers within point back to the graph, which outlives them and is behind a lock.
unsafe impl Send for GraphState {}

/// A node of a graph. It lives as long as the graph, or a session over that.
pub struct TF_Operation {
    pub(crate) graph: *const TF_Graph,
    pub(crate) id: NodeId,
    pub(crate) name: CString,
}

/// One output of an operation.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct TF_Output {
    pub oper: *mut TF_Operation,
    pub index: c_int,
}

impl TF_Output {
    pub(crate) const NONE: Self = Self { oper: null_mut(), index: -1 };
}

/// One input of an operation.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct TF_Input {
    pub oper: *mut TF_Operation,
    pub index: c_int,
}

/// A node's attributes as TensorFlow shows them, with those that it leaves to its op.
pub(crate) fn attrs_with_defaults(graph: &Graph, id: NodeId) -> Attrs {
    let mut attrs = graph[id].attrs.clone();
    for attr in graph.signature(&graph[id]).iter().flat_map(|signature| &signature.attrs) {
        if let (None, Some(default)) = (attrs.get(&attr.name), &attr.default) {
            attrs.set(&attr.name, default.clone());
        }
    }
    attrs
}

impl TF_Graph {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new_cyclic(|owner| {
            let (operations, strings, shapes, first_uninferred, loop_part) = Default::default();
            let state = GraphState {
                graph: Arc::new(Graph::new()),
                operations,
                owner: owner.as_ptr(),
                strings,
                shapes,
                first_uninferred,
                loop_part,
            };
            Self { state: Mutex::new(state), revision: AtomicU64::new(0) }
        })
    }

    /// A further owner of a graph that `TF_NewGraph` made.
    pub(crate) unsafe fn share(graph: *const Self) -> Result<Arc<Self>> {
        unsafe {
            borrow(graph)?;
            Arc::increment_strong_count(graph);
            Ok(Arc::from_raw(graph))
        }
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, GraphState> {
        locked(&self.state)
    }

    /// Locks the graph to change it.
    pub(crate) fn edit(&self) -> MutexGuard<'_, GraphState> {
        let state = self.lock();
        self.revision.fetch_add(1, Ordering::Release);
        state
    }

    pub(crate) fn revision(&self) -> u64 {
        self.revision.load(Ordering::Acquire)
    }

    /// The node of an operation, which must be one of this graph's.
    pub(crate) unsafe fn node(&self, operation: *const TF_Operation) -> Result<NodeId> {
        let operation = unsafe { borrow(operation) }?;
        require!(std::ptr::eq(operation.graph, self), "operation {:?} belongs to another graph", operation.name);
        Ok(operation.id)
    }

    /// The tensor of a `TF_Output`. The operation may not have that many outputs.
    pub(crate) unsafe fn output(&self, output: TF_Output) -> Result<Output> {
        let port = u32::try_from(output.index).map_err(|_| error!(OutOfRange, "an output index is {}", output.index));
        Ok(Output { node: unsafe { self.node(output.oper) }?, port: port? })
    }
}

impl GraphState {
    pub(crate) fn graph_mut(&mut self) -> &mut Graph {
        Arc::make_mut(&mut self.graph)
    }

    /// Text that lasts as long as the graph.
    pub(crate) fn keep(&mut self, text: String) -> *const c_char {
        let text = c_string(text);
        self.strings.insert(text.clone());
        self.strings.get(&text).map_or(std::ptr::null(), |kept| kept.as_ptr())
    }

    pub(crate) fn operation(&mut self, id: NodeId) -> *mut TF_Operation {
        self.operations.resize_with(self.operations.len().max(self.graph.id_bound()), || None);
        let make = || Box::new(TF_Operation { graph: self.owner, id, name: c_string(&**self.graph[id].name()) });
        &raw mut **self.operations[id.index()].get_or_insert_with(make)
    }

    pub(crate) fn output(&mut self, output: Output) -> TF_Output {
        TF_Output { oper: self.operation(output.node), index: output.port as c_int }
    }
}

/// An empty graph. Release it with `TF_DeleteGraph`.
#[unsafe(no_mangle)]
pub extern "C" fn TF_NewGraph() -> *mut TF_Graph {
    Arc::into_raw(TF_Graph::new()).cast_mut()
}

/// Releases a graph. Sessions over it keep it alive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteGraph(graph: *mut TF_Graph) {
    if !graph.is_null() {
        drop(unsafe { Arc::from_raw(graph) });
    }
}

/// The operation with this name, or NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphOperationByName(graph: *mut TF_Graph, oper_name: *const c_char) -> *mut TF_Operation {
    quietly(null_mut(), || unsafe {
        let mut state = borrow(graph)?.lock();
        Ok(state.graph.find(text(oper_name)?).map_or(null_mut(), |id| state.operation(id)))
    })
}

/// The next operation, or NULL after the last. Start with `*pos` at 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphNextOperation(graph: *mut TF_Graph, pos: *mut usize) -> *mut TF_Operation {
    quietly(null_mut(), || unsafe {
        let (mut state, position) = (borrow(graph)?.lock(), borrow_mut(pos)?);
        let next = state.graph.nodes_since((*position).min(state.graph.id_bound())).next();
        let Some((id, _)) = next else { return Ok(null_mut()) };
        *position = id.index() + 1;
        Ok(state.operation(id))
    })
}
