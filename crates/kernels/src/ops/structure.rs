//! Sources and identities.

use std::mem::take;

use tfgraph_graph_ir::{Constant, DType, PartialShape, invalid_argument, require};

use crate::kernel::{Made, Site, kernel, kernel_with_outputs};
use crate::registry::Registry;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("Const HostConst", constant);
    kernels.add("Placeholder PlaceholderV2", placeholder);
    kernels.add("NoOp", |_| kernel_with_outputs(|_, _, _| Ok(())));
    kernels.add(
        "Identity RefIdentity IdentityN StopGradient PreventGradient Snapshot DebugGradientIdentity \
         PlaceholderWithDefault _ListToArray _ArrayToList",
        identity,
    );
}

fn constant(site: &Site<'_>) -> Made {
    let value = site.attr::<&Constant>("value")?.tensor_admitted(site.context.environment.buffers())?.clone();
    let declared = site.outputs[0].dtype;
    require!(value.dtype() == declared, "the value is {}, but attr 'dtype' says {declared}", value.dtype());
    kernel(move |_, _| Ok(value.clone()))
}

/// Runs only if it was not fed.
fn placeholder(site: &Site<'_>) -> Made {
    let (name, dtype, shape) = (site.node.name(), site.attr::<DType>("dtype")?, site.attr::<PartialShape>("shape")?);
    let error = invalid_argument!("You must feed a value for placeholder tensor {name:?} of type {dtype}{shape}");
    kernel(move |_, _| Err(error.clone()))
}

fn identity(site: &Site<'_>) -> Made {
    let dtypes_match = site.inputs.iter().map(|port| port.dtype).eq(site.outputs.iter().map(|port| port.dtype));
    require!(dtypes_match, "the inputs and outputs differ in number or type");
    kernel_with_outputs(|_, inputs, outputs| {
        outputs.extend(inputs.iter_mut().map(take));
        Ok(())
    })
}
