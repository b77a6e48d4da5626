//! `TF_Function`.

use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::Arc;

use tfgraph_graph_ir::{Function, Output, Result, invalid_argument};

use crate::attr_values;
use crate::boundary::{array, borrow, borrow_mut, c_string, fill, from_handle, guarded, into_handle, text, texts};
use crate::buffer::TF_Buffer;
use crate::graph::{TF_Graph, TF_Operation, TF_Output};
use crate::status::TF_Status;
use crate::to_function::{Outline, Rules};

/// A function, independent of the graph that it was made from.
pub struct TF_Function {
    pub(crate) function: Arc<Function>,
    name: CString,
}

/// There are no options yet: pass NULL.
pub struct TF_FunctionOptions {}

impl TF_Function {
    fn handle(function: impl Into<Arc<Function>>) -> *mut Self {
        let function: Arc<Function> = function.into();
        into_handle(Self { name: c_string(&**function.name()), function })
    }
}

/// The arguments that every form of `TF_GraphToFunction` has; each list is a count and an array.
struct Selection {
    graph: *const TF_Graph,
    name: *const c_char,
    opers: (c_int, *const *const TF_Operation),
    inputs: (c_int, *const TF_Output),
    outputs: (c_int, *const TF_Output),
    output_names: *const *const c_char,
}

impl Selection {
    unsafe fn function<'a>(
        &self,
        complete: impl FnOnce(&TF_Graph, &mut Outline<'a>) -> Result<()>,
    ) -> Result<*mut TF_Function> {
        unsafe {
            let graph = borrow(self.graph)?;
            let tensor = |tensor: &TF_Output| {
                (!tensor.oper.is_null())
                    .then(|| Ok(Output { node: graph.node(tensor.oper)?, port: tensor.index as u32 }))
                    .transpose()
            };
            let tensors = |(count, items)| array(items, count)?.iter().map(tensor).collect::<Result<_>>();
            let body = || array(self.opers.1, self.opers.0)?.iter().map(|&oper| graph.node(oper)).collect();
            let mut outline = Outline {
                name: text(self.name)?,
                body: (self.opers.0 != -1).then(body).transpose()?,
                inputs: tensors(self.inputs)?,
                outputs: tensors(self.outputs)?,
                output_names: (!self.output_names.is_null())
                    .then(|| texts(self.output_names, self.outputs.0))
                    .transpose()?,
                ..Outline::default()
            };
            complete(graph, &mut outline)?;
            outline.function(&graph.lock().graph).map(TF_Function::handle)
        }
    }
}

/// Makes a function of `opers`, or with `num_opers` -1 of all operations but those of `inputs`. `output_names` and
/// `description` may be NULL. Release it with `TF_DeleteFunction`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphToFunction(
    fn_body: *const TF_Graph,
    fn_name: *const c_char,
    append_hash_to_fn_name: u8,
    num_opers: c_int,
    opers: *const *const TF_Operation,
    ninputs: c_int,
    inputs: *const TF_Output,
    noutputs: c_int,
    outputs: *const TF_Output,
    output_names: *const *const c_char,
    opts: *const TF_FunctionOptions,
    description: *const c_char,
    status: *mut TF_Status,
) -> *mut TF_Function {
    unsafe {
        TF_GraphToFunctionWithControlOutputs(
            fn_body,
            fn_name,
            append_hash_to_fn_name,
            num_opers,
            opers,
            ninputs,
            inputs,
            noutputs,
            outputs,
            output_names,
            0,
            null(),
            null(),
            opts,
            description,
            status,
        )
    }
}

/// As `TF_GraphToFunction`, with operations that every call runs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphToFunctionWithControlOutputs(
    fn_body: *const TF_Graph,
    fn_name: *const c_char,
    append_hash_to_fn_name: u8,
    num_opers: c_int,
    opers: *const *const TF_Operation,
    ninputs: c_int,
    inputs: *const TF_Output,
    noutputs: c_int,
    outputs: *const TF_Output,
    output_names: *const *const c_char,
    ncontrol_outputs: c_int,
    control_outputs: *const *const TF_Operation,
    control_output_names: *const *const c_char,
    _opts: *const TF_FunctionOptions,
    description: *const c_char,
    status: *mut TF_Status,
) -> *mut TF_Function {
    unsafe {
        let selection = Selection {
            graph: fn_body,
            name: fn_name,
            opers: (num_opers, opers),
            inputs: (ninputs, inputs),
            outputs: (noutputs, outputs),
            output_names,
        };
        guarded(status, null_mut(), || {
            selection.function(|graph, outline| {
                outline.appends_hash = append_hash_to_fn_name != 0;
                outline.description = (!description.is_null()).then(|| text(description)).transpose()?;
                outline.control_outputs = array(control_outputs, ncontrol_outputs)?
                    .iter()
                    .map(|&oper| graph.node(oper))
                    .collect::<Result<_>>()?;
                outline.control_output_names = (!control_output_names.is_null())
                    .then(|| texts(control_output_names, ncontrol_outputs))
                    .transpose()?;
                Ok(())
            })
        })
    }
}

/// `TF_GraphToFunction` with the signature and rules of 2017. Defining `TFGRAPH_API_2017` gives it that name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TFG_GraphToFunction2017(
    fn_body: *const TF_Graph,
    fn_name: *const c_char,
    num_opers: c_int,
    opers: *const *const TF_Operation,
    ninputs: c_int,
    inputs: *const TF_Output,
    noutputs: c_int,
    outputs: *const TF_Output,
    output_names: *const *const c_char,
    _opts: *const TF_FunctionOptions,
    status: *mut TF_Status,
) -> *mut TF_Function {
    unsafe {
        let selection = Selection {
            graph: fn_body,
            name: fn_name,
            opers: (num_opers, opers),
            inputs: (ninputs, inputs),
            outputs: (noutputs, outputs),
            output_names,
        };
        guarded(status, null_mut(), || {
            selection.function(|_, outline| {
                outline.rules = Rules::Of2017;
                Ok(())
            })
        })
    }
}

/// Adds a function to a graph's library, and registers `grad` as its gradient unless that is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphCopyFunction(
    graph: *mut TF_Graph,
    func: *const TF_Function,
    grad: *const TF_Function,
    status: *mut TF_Status,
) {
    unsafe {
        guarded(status, (), || {
            let (function, mut state) = (&borrow(func)?.function, borrow(graph)?.edit());
            let mut library = (*state.graph.library).clone();
            library.add(function.clone())?;
            if let Some(TF_Function { function: gradient, .. }) = grad.as_ref() {
                library.add(gradient.clone())?;
                library.set_gradient(function.name().clone(), gradient.name().clone())?;
            }
            state.graph_mut().library = Arc::new(library);
            Ok(())
        });
    }
}

/// The 2017 name of `TF_GraphCopyFunction` without a gradient.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphAddFunction(graph: *mut TF_Graph, func: *const TF_Function, status: *mut TF_Status) {
    unsafe { TF_GraphCopyFunction(graph, func, null(), status) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphNumFunctions(graph: *mut TF_Graph) -> c_int {
    unsafe { graph.as_ref().map_or(0, |graph| graph.lock().graph.library.functions().len() as c_int) }
}

/// Writes as many functions as fit, for the caller to release, and says how many.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_GraphGetFunctions(
    graph: *mut TF_Graph,
    funcs: *mut *mut TF_Function,
    max_func: c_int,
    status: *mut TF_Status,
) -> c_int {
    unsafe {
        guarded(status, 0, || {
            fill(funcs, max_func, borrow(graph)?.lock().graph.library.functions().cloned().map(TF_Function::handle))
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_FunctionName(func: *mut TF_Function) -> *const c_char {
    unsafe { func.as_ref().map_or(null(), |func| func.name.as_ptr()) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_FunctionToFunctionDef(
    func: *mut TF_Function,
    output_func_def: *mut TF_Buffer,
    status: *mut TF_Status,
) {
    unsafe { guarded(status, (), || TF_Buffer::fill(output_func_def, &borrow(func)?.function.encode()?)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_FunctionImportFunctionDef(
    proto: *const c_void,
    proto_len: usize,
    status: *mut TF_Status,
) -> *mut TF_Function {
    unsafe {
        guarded(status, null_mut(), || Function::decode(array(proto.cast(), proto_len)?).map(TF_Function::handle))
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_FunctionSetAttrValueProto(
    func: *mut TF_Function,
    attr_name: *const c_char,
    proto: *const c_void,
    proto_len: usize,
    status: *mut TF_Status,
) {
    unsafe {
        guarded(status, (), || {
            Arc::make_mut(&mut borrow_mut(func)?.function)
                .attrs
                .set(text(attr_name)?, attr_values::encoded(proto, proto_len)?);
            Ok(())
        });
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_FunctionGetAttrValueProto(
    func: *mut TF_Function,
    attr_name: *const c_char,
    output_attr_value: *mut TF_Buffer,
    status: *mut TF_Status,
) {
    unsafe {
        guarded(status, (), || {
            let (function, name) = (&borrow(func)?.function, text(attr_name)?);
            let value = function
                .attrs
                .get(name)
                .ok_or_else(|| invalid_argument!("Function '{}' has no attr named '{name}'.", function.name()))?;
            TF_Buffer::fill(output_attr_value, &value.encode()?)
        });
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteFunction(func: *mut TF_Function) {
    unsafe { drop(from_handle(func)) }
}
