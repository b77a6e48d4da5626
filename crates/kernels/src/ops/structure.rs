//! Sources and identities.

use std::mem::take;

use tfgraph_graph_ir::{Constant, DType, PartialShape, Shape, invalid_argument, require};

use crate::kernel::{Made, Site, kernel, kernel_with_outputs};
use crate::ops::state::serialized;
use crate::registry::Registry;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("Const HostConst", constant);
    kernels.add("Placeholder PlaceholderV2", placeholder);
    kernels.add("NoOp", |_| kernel_with_outputs(|_, _, _| Ok(())));
    kernels.add(
        "Identity RefIdentity IdentityN StopGradient PreventGradient Snapshot DebugGradientIdentity \
         PlaceholderWithDefault _ListToArray _ArrayToList XlaOptimizationBarrier XlaSharding",
        identity,
    );
    kernels.add("DeviceIndex", |site| {
        let names: Vec<&str> = site.attr("device_names")?;
        let index = names.iter().position(|&name| name == "CPU").unwrap_or(names.len()) as i32;
        kernel(move |_, _| Ok(index.into()))
    });
    kernels.add("FakeParam", stand_in);
}

fn constant(site: &Site<'_>) -> Made {
    let constant: &Constant = site.attr("value")?;
    let declared = site.outputs[0].dtype;
    let value = match constant.tensor_admitted(site.context.environment.buffers()) {
        // Only the kernels know what a variant holds.
        Err(_) if declared == DType::Variant => serialized::decode(&site.context, &constant.to_proto()?)?,
        value => value?.clone(),
    };
    require!(value.dtype() == declared, "the value is {}, but attr 'dtype' says {declared}", value.dtype());
    kernel(move |_, _| Ok(value.clone()))
}

/// Runs only if it was not fed.
fn placeholder(site: &Site<'_>) -> Made {
    let name = site.node.name();
    let dtype = site.attr::<DType>("dtype")?;
    let shape = site.attr::<PartialShape>("shape")?;
    let error = invalid_argument!("You must feed a value for placeholder tensor {name:?} of type {dtype}{shape}");
    kernel(move |_, _| Err(error.clone()))
}

/// What one branch gives for a value that only the other computes. An unknown size counts as zero.
fn stand_in(site: &Site<'_>) -> Made {
    let (dtype, declared) = (site.outputs[0].dtype, site.attr::<PartialShape>("shape")?);
    let shape: Shape =
        declared.dims().unwrap_or_default().iter().map(|dim| dim.known().unwrap_or(0) as usize).collect();
    kernel(move |context, _| context.zeros(dtype, &shape))
}

fn identity(site: &Site<'_>) -> Made {
    let dtypes_match = site.inputs.iter().map(|port| port.dtype).eq(site.outputs.iter().map(|port| port.dtype));
    require!(dtypes_match, "the inputs and outputs differ in number or type");
    kernel_with_outputs(|_, inputs, outputs| {
        outputs.extend(inputs.iter_mut().map(take));
        Ok(())
    })
}
