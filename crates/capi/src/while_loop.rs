//! Building a loop from a graph for its condition and one for its body.

use std::ffi::{c_char, c_int};
use std::ptr::{null, null_mut};
use std::sync::Arc;

use tfgraph_cc_ops::Scope;
use tfgraph_graph_ir::proto::GraphDef;
use tfgraph_graph_ir::{
    DType, Graph, ImportOptions, Node, Output, Result, invalid_argument, is_valid_node_name, require,
};

use crate::boundary::{array, borrow, fill, guarded, text};
use crate::graph::{TF_DeleteGraph, TF_Graph, TF_Output};
use crate::status::TF_Status;

/// A loop that is being built. Fill both graphs, and set `cond_output`, each of `body_outputs`, and `name`.
#[repr(C)]
pub struct TF_WhileParams {
    pub ninputs: c_int,
    pub cond_graph: *mut TF_Graph,
    pub cond_inputs: *const TF_Output,
    pub cond_output: TF_Output,
    pub body_graph: *mut TF_Graph,
    pub body_inputs: *const TF_Output,
    pub body_outputs: *mut TF_Output,
    pub name: *const c_char,
}

/// What the graph of a condition or body knows of its loop. It owns the arrays of the parameters.
pub(crate) struct LoopPart {
    parent: Arc<TF_Graph>,
    initial_values: Vec<Output>,
    inputs: Vec<TF_Output>,
    outputs: Vec<TF_Output>,
}

/// A graph with a placeholder for each loop variable, and its arrays of inputs and outputs.
fn new_part(
    parent: &Arc<TF_Graph>,
    initial_values: &[Output],
    role: &str,
) -> Result<(Arc<TF_Graph>, *const TF_Output, *mut TF_Output)> {
    let (part, outer) = (TF_Graph::new(), parent.lock().graph.clone());
    let (mut state, mut inputs) = (part.edit(), Vec::new());
    state.graph_mut().library = outer.library.clone();
    for (index, &value) in initial_values.iter().enumerate() {
        let placeholder =
            Node::new(format!("{role}_input{index}"), "Placeholder").with("dtype", outer.output_type(value)?.dtype);
        let id = state.graph_mut().add(placeholder, &[])?;
        inputs.push(state.output(id.into()));
    }
    let outputs = vec![TF_Output::NONE; inputs.len()];
    let kept = state.loop_part.insert(LoopPart {
        parent: parent.clone(),
        initial_values: initial_values.into(),
        inputs,
        outputs,
    });
    let (inputs, outputs) = (kept.inputs.as_ptr(), kept.outputs.as_mut_ptr());
    drop(state);
    Ok((part, inputs, outputs))
}

/// Copies a part into the loop. Its first nodes are the placeholders; those with no inputs wait for the first value.
fn splice(
    graph: &mut Graph,
    part: &Graph,
    prefix: String,
    values: &[Output],
    results: &[Output],
) -> Result<Vec<Output>> {
    let pivot = values[0].node;
    let (mut source, mut options) = (GraphDef::from(part), ImportOptions::default());
    for (placeholder, &value) in source.nodes.drain(..values.len()).zip(values) {
        options.input_map.push(((placeholder.node.name().to_string(), 0), value));
        options.control_map.push((placeholder.node.name().to_string(), pivot));
    }
    (options.prefix, options.uniquify_prefix, options.control_dependencies) = (prefix, true, vec![pivot]);
    options.return_outputs = results.iter().map(|result| (part[result.node].name().to_string(), result.port)).collect();
    Ok(graph.import(source, &options)?.outputs)
}

/// The graph with the loop, and the last value of each variable.
fn add_loop(
    graph: Graph,
    name: &str,
    initial_values: &[Output],
    cond: (&Graph, Output),
    body: (&Graph, &[Output]),
) -> Result<(Graph, Vec<Output>)> {
    require!(is_valid_node_name(name), "{name:?} is not a valid name for a loop");
    require!(cond.0.dtype(cond.1) == Some(DType::Bool), "the condition of loop {name:?} must be bool");
    let scope = Scope::over(graph);
    let exits = scope.with_op_name(name).while_loop(
        initial_values,
        |inside, values| {
            inside.splice(values, |graph| splice(graph, cond.0, format!("{name}/cond"), values, &[cond.1]))[0]
        },
        |inside, values| inside.splice(values, |graph| splice(graph, body.0, format!("{name}/body"), values, body.1)),
    );
    Ok((scope.into_graph()?, exits))
}

unsafe fn finish(params: &TF_WhileParams, outputs: *mut TF_Output) -> Result<()> {
    unsafe {
        let (cond, body) = (borrow(params.cond_graph)?, borrow(params.body_graph)?);
        let results = array(params.body_outputs, params.ninputs)?;
        require!(!params.cond_output.oper.is_null(), "TF_WhileParams `cond_output` field isn't set");
        if let Some(index) = results.iter().position(|result| result.oper.is_null()) {
            return Err(invalid_argument!("TF_WhileParams `body_outputs[{index}]` field isn't set"));
        }
        require!(!params.name.is_null(), "TF_WhileParams `name` field is null");
        let results = results.iter().map(|&result| body.output(result)).collect::<Result<Vec<_>>>()?;
        let (cond_state, body_state) = (cond.lock(), body.lock());
        let Some(LoopPart { parent, initial_values, .. }) = &cond_state.loop_part else {
            return Err(invalid_argument!("TF_WhileParams must be created by a successful TF_NewWhile() call"));
        };
        let mut state = parent.edit();
        let condition = (&*cond_state.graph, cond.output(params.cond_output)?);
        let (graph, exits) = add_loop(
            (*state.graph).clone(),
            text(params.name)?,
            initial_values,
            condition,
            (&body_state.graph, &results),
        )?;
        state.graph = Arc::new(graph);
        fill(outputs, params.ninputs, exits.into_iter().map(|exit| state.output(exit))).map(drop)
    }
}

/// Begins a loop whose variables start as `inputs`. End it with `TF_FinishWhile` or `TF_AbortWhile`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NewWhile(
    graph: *mut TF_Graph,
    inputs: *mut TF_Output,
    ninputs: c_int,
    status: *mut TF_Status,
) -> TF_WhileParams {
    unsafe {
        const EMPTY: TF_WhileParams = TF_WhileParams {
            ninputs: 0,
            cond_graph: null_mut(),
            cond_inputs: null(),
            cond_output: TF_Output::NONE,
            body_graph: null_mut(),
            body_inputs: null(),
            body_outputs: null_mut(),
            name: null(),
        };
        guarded(status, EMPTY, || {
            require!(ninputs > 0, "TF_NewWhile() must be passed at least one input");
            let parent = TF_Graph::share(graph)?;
            let values =
                array(inputs, ninputs)?.iter().map(|&input| parent.output(input)).collect::<Result<Vec<_>>>()?;
            let (cond, cond_inputs, _) = new_part(&parent, &values, "cond")?;
            let (body, body_inputs, body_outputs) = new_part(&parent, &values, "body")?;
            let [cond_graph, body_graph] = [cond, body].map(|part| Arc::into_raw(part).cast_mut());
            Ok(TF_WhileParams { ninputs, cond_graph, cond_inputs, body_graph, body_inputs, body_outputs, ..EMPTY })
        })
    }
}

/// Adds the loop to its graph, and writes the final value of each variable. Releases `params` even on an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_FinishWhile(
    params: *const TF_WhileParams,
    status: *mut TF_Status,
    outputs: *mut TF_Output,
) {
    unsafe {
        guarded(status, (), || finish(borrow(params)?, outputs));
        TF_AbortWhile(params);
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_AbortWhile(params: *const TF_WhileParams) {
    unsafe {
        if let Some(params) = params.as_ref() {
            TF_DeleteGraph(params.cond_graph);
            TF_DeleteGraph(params.body_graph);
        }
    }
}
