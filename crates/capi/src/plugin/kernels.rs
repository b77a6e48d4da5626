//! Registering a kernel, and running it.

use std::collections::BTreeMap;
use std::ffi::{c_char, c_void};
use std::ptr::null_mut;
use std::sync::Mutex;

use tfgraph_graph_ir::{DType, Error, Node, Op, Result, Tensor, error, invalid_argument};
use tfgraph_kernels::{Context, Kernel, Site, has_kernel, register_kernel};

use super::construction::TF_OpKernelConstruction;
use super::context::TF_OpKernelContext;
use crate::boundary::{Builder, borrow_mut, from_handle, guarded, into_handle, locked, text};
use crate::status::TF_Status;
use crate::tensor::{TF_DataType, dtype_of};

/// A kernel's functions, and the nodes that it is for.
#[derive(Clone, Default)]
pub struct TF_KernelBuilder {
    op: String,
    device: String,
    create: Option<unsafe extern "C" fn(*mut TF_OpKernelConstruction) -> *mut c_void>,
    compute: Option<unsafe extern "C" fn(*mut c_void, *mut TF_OpKernelContext)>,
    delete: Option<unsafe extern "C" fn(*mut c_void)>,
    constraints: Vec<(String, DType)>,
    label: String,
    priority: i32,
    mistake: Option<Error>,
}

impl Builder for TF_KernelBuilder {
    fn mistake(&mut self) -> &mut Option<Error> {
        &mut self.mistake
    }
}

static KERNELS: Mutex<BTreeMap<String, Vec<TF_KernelBuilder>>> = Mutex::new(BTreeMap::new());

impl TF_KernelBuilder {
    fn is_for(&self, node: &Node) -> bool {
        let has = |(attr, dtype): &(String, DType)| {
            node.attr(attr) == Ok(*dtype)
                || node.attr::<Vec<DType>>(attr).is_ok_and(|all| all.iter().all(|one| one == dtype))
        };
        node.attr("_kernel").unwrap_or("") == self.label && self.constraints.iter().all(has)
    }

    fn register(mut self) -> Result<()> {
        if let Some(mistake) = self.mistake.take() {
            return Err(mistake);
        }
        if self.device != "CPU" {
            return Ok(());
        }
        let op = Op::find(&self.op);
        let mut kernels = locked(&KERNELS);
        let is_first = !kernels.contains_key(&self.op);
        if is_first && has_kernel(&self.op) {
            return Err(error!(AlreadyExists, "op {:?} has a kernel in tfgraph, which cannot be replaced", self.op));
        }
        kernels.entry(self.op.clone()).or_default().push(self);
        drop(kernels);
        match op {
            Some(op) if is_first => connect(op),
            _ => Ok(()),
        }
    }
}

/// Lets an op use the kernels that C has given it, which a library may have done before declaring the op.
pub(super) fn connect(op: &'static Op) -> Result<()> {
    if locked(&KERNELS).contains_key(op.name()) { register_kernel(op.name(), make) } else { Ok(()) }
}

fn make(site: &Site<'_>) -> Result<Box<dyn Kernel>> {
    let candidates = locked(&KERNELS).get(site.node.op()).cloned().unwrap_or_default();
    let chosen = candidates.into_iter().filter(|kernel| kernel.is_for(site.node)).max_by_key(|kernel| kernel.priority);
    let functions = chosen.ok_or_else(|| invalid_argument!("no kernel of {:?} is for these dtypes", site.node.op()))?;

    let mut construction = TF_OpKernelConstruction { node: site.node.copy_as(site.node.name().clone()), failure: None };
    // SAFETY: whoever registered the function vouches for it, and its argument outlives the call.
    let state = functions.create.map_or(null_mut(), |create| unsafe { create(&mut construction) });
    let output_types = site.outputs.iter().map(|port| port.dtype).collect();
    let kernel = Foreign { functions, state, name: site.node.name().clone(), output_types };
    // A kernel that failed is dropped, which frees its state.
    match construction.failure {
        Some(failure) => Err(failure),
        None => Ok(Box::new(kernel)),
    }
}

struct Foreign {
    functions: TF_KernelBuilder,
    state: *mut c_void,
    name: tfgraph_graph_ir::Name,
    output_types: Vec<DType>,
}

// SAFETY: as in TensorFlow, a kernel's functions must take calls from any thread, and several at once.
unsafe impl Send for Foreign {}
unsafe impl Sync for Foreign {}

impl Kernel for Foreign {
    fn compute(&self, context: &Context<'_>, inputs: &mut [Tensor], outputs: &mut Vec<Tensor>) -> Result<()> {
        let compute = self.functions.compute.ok_or_else(|| invalid_argument!("the kernel has no compute function"))?;
        let mut call = TF_OpKernelContext::new(context, self.name.clone(), inputs, &self.output_types)?;
        // SAFETY: as for `create`.
        unsafe { compute(self.state, &mut call) };
        call.finish(outputs)
    }
}

impl Drop for Foreign {
    fn drop(&mut self) {
        if let Some(delete) = self.functions.delete {
            // SAFETY: as for `create`, and nothing uses the state after this.
            unsafe { delete(self.state) };
        }
    }
}

/// `create_func` makes a state for each node and plan, which `compute_func` is given, on any threads at once, and
/// `delete_func` frees. Only `compute_func` is needed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_NewKernelBuilder(
    op_name: *const c_char,
    device_name: *const c_char,
    create_func: Option<unsafe extern "C" fn(*mut TF_OpKernelConstruction) -> *mut c_void>,
    compute_func: Option<unsafe extern "C" fn(*mut c_void, *mut TF_OpKernelContext)>,
    delete_func: Option<unsafe extern "C" fn(*mut c_void)>,
) -> *mut TF_KernelBuilder {
    let builder = into_handle(TF_KernelBuilder {
        create: create_func,
        compute: compute_func,
        delete: delete_func,
        ..Default::default()
    });
    unsafe {
        Builder::change(builder, |builder| {
            builder.op = text(op_name)?.into();
            builder.device = text(device_name)?.into();
            Ok(())
        });
    }
    builder
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_KernelBuilder_TypeConstraint(
    kernel_builder: *mut TF_KernelBuilder,
    attr_name: *const c_char,
    r#type: TF_DataType,
    status: *mut TF_Status,
) {
    unsafe {
        guarded(status, (), || {
            let constraint = (text(attr_name)?.into(), dtype_of(r#type)?);
            borrow_mut(kernel_builder)?.constraints.push(constraint);
            Ok(())
        })
    }
}

/// It has no effect: all memory is the host's.
#[unsafe(no_mangle)]
pub extern "C" fn TF_KernelBuilder_HostMemory(_kernel_builder: *mut TF_KernelBuilder, _arg_name: *const c_char) {}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_KernelBuilder_Priority(kernel_builder: *mut TF_KernelBuilder, priority_number: i32) {
    if let Some(builder) = unsafe { kernel_builder.as_mut() } {
        builder.priority = priority_number;
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_KernelBuilder_Label(kernel_builder: *mut TF_KernelBuilder, label: *const c_char) {
    unsafe { Builder::change(kernel_builder, |builder| text(label).map(|label| builder.label = label.into())) }
}

/// Adds the kernel for the whole process, and frees the builder. One for another device than `CPU` is never used.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_RegisterKernelBuilder(
    _kernel_name: *const c_char,
    builder: *mut TF_KernelBuilder,
    status: *mut TF_Status,
) {
    unsafe {
        guarded(status, (), || from_handle(builder).ok_or_else(|| invalid_argument!("the builder is NULL"))?.register())
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn TF_DeleteKernelBuilder(builder: *mut TF_KernelBuilder) {
    unsafe { from_handle(builder) };
}
