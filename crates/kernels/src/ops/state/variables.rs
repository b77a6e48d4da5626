//! Making, reading and changing variables. A reference and a resource handle differ only in what an op returns.

use std::sync::Arc;

use tfgraph_graph_ir::{Error, SliceMasks};

use super::list::add_alike;
use crate::Variable;
use crate::ops::array::gather::{gather, gather_nd, ignores_bad_indices};
use crate::ops::array::scatter::{scatter, scatter_nd};
use crate::ops::array::slice::assign_slice;
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("VarHandleOp Variable VariableV2", handle);
    kernels.add("TemporaryVariable", temporary);
    kernels.add("VarIsInitializedOp IsVariableInitialized", |_| {
        kernel(|_, inputs| Ok(Tensor::scalar(inputs[0].object::<Variable>()?.get().is_some())))
    });
    kernels.add("DestroyResourceOp", destroy);
    kernels.add("DisableCopyOnRead", |_| kernel_with_outputs(|_, _, _| Ok(())));

    kernels.add("ReadVariableOp DestroyTemporaryVariable", |site| reader(site, |_, value, _| Ok(value)));
    kernels.add("ResourceGather", |site| {
        let batch_dims = site.attr("batch_dims")?;
        reader(site, move |context, value, arguments| gather(context, &value, &arguments[0], None, batch_dims))
    });
    kernels.add("ResourceGatherNd", |site| {
        reader(site, |context, value, arguments| gather_nd(context, &value, &arguments[0], false))
    });
    kernels.add("VariableShape", |site| {
        let dtype = site.outputs[0].dtype;
        kernel(move |_, inputs| index_vector(dtype, inputs[0].object::<Variable>()?.read()?.shape()))
    });

    kernels.add("Assign AssignVariableOp", assign);
    kernels.add("AssignAdd AssignSub AssignAddVariableOp AssignSubVariableOp", accumulate);
    kernels.add("CountUpTo ResourceCountUpTo", count_up);
    kernels.add(
        "ScatterUpdate ScatterAdd ScatterSub ScatterMul ScatterDiv ScatterMin ScatterMax ResourceScatterUpdate \
         ResourceScatterAdd ResourceScatterSub ResourceScatterMul ResourceScatterDiv ResourceScatterMin ResourceScatterMax",
        |site| {
            let update = Update::named(site.node.op());
            updater(site, move |context, value, arguments| scatter(context, value, &arguments[0], &arguments[1], update))
        },
    );
    kernels.add(
        "ScatterNdUpdate ScatterNdAdd ScatterNdSub ScatterNdMin ScatterNdMax ResourceScatterNdUpdate \
         ResourceScatterNdAdd ResourceScatterNdSub ResourceScatterNdMin ResourceScatterNdMax",
        |site| {
            let update = Update::named(site.node.op());
            let ignore_bad = ignores_bad_indices(site);
            updater(site, move |context, value, arguments| {
                scatter_nd(context, value, &arguments[0], &arguments[1], update, ignore_bad)
            })
        },
    );
    kernels.add("StridedSliceAssign ResourceStridedSliceAssign", |site| {
        let masks = SliceMasks::of(site.node)?;
        updater(site, move |context, value, arguments| assign_slice(context, &masks, value, arguments))
    });
}

/// The `shared_name` that asks for a new resource in every run.
const ANONYMOUS: &str = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";

fn handle(site: &Site<'_>) -> Made {
    let name = match site.attr("shared_name")? {
        ANONYMOUS => return temporary(site),
        "" => site.node.name(),
        name => name,
    };
    // A reference variable and a resource variable of one name are different variables.
    let container = format!("{}{}", if site.outputs[0].is_ref { "ref:" } else { "" }, site.attr::<&str>("container")?);
    let environment = site.context.environment;
    let handle = environment.resource(&container, name, || Variable::in_session(name, environment))?.handle();
    kernel(move |_, _| Ok(handle.clone()))
}

fn temporary(site: &Site<'_>) -> Made {
    let (name, dtype) = (site.node.name().clone(), site.attr("dtype")?);
    let shape = site.attr::<tfgraph_graph_ir::PartialShape>("shape")?.to_shape().filter(|_| site.outputs[0].is_ref);
    kernel(move |context, _| {
        let variable = Arc::new(Variable::new(name.clone()));
        *variable.write() = shape.as_ref().map(|shape| context.zeros(dtype, shape)).transpose()?;
        Ok(variable.handle())
    })
}

fn destroy(site: &Site<'_>) -> Made {
    let may_be_missing: bool = site.attr("ignore_lookup_error")?;
    kernel_with_outputs(move |_, inputs, _| match inputs[0].object::<Variable>() {
        Ok(variable) if variable.write().take().is_none() && !may_be_missing => {
            Err(error!(NotFound, "variable {:?} does not exist", variable.name()))
        }
        _ => Ok(()),
    })
}

fn require_dtype(variable: &Variable, value: &Tensor, dtype: DType) -> Result<()> {
    require!(value.dtype() == dtype, "variable {:?} holds {}, but the op has {dtype}", variable.name(), value.dtype());
    Ok(())
}

fn reader(
    site: &Site<'_>,
    read: impl Fn(&Context<'_>, Tensor, &[Tensor]) -> Result<Tensor> + Send + Sync + 'static,
) -> Made {
    let dtype = site.outputs[0].dtype;
    kernel(move |context, inputs| {
        let variable: &Variable = inputs[0].object()?;
        let value = variable.read()?;
        require_dtype(variable, &value, dtype)?;
        read(context, value, &inputs[1..])
    })
}

fn assign(site: &Site<'_>) -> Made {
    let keeps_shape: bool = site.attr("validate_shape")?;
    let returns_ref = !site.outputs.is_empty();
    kernel_with_outputs(move |context, inputs, outputs| {
        // A value that is shared may be a feed, whose memory its owner is free to change after the run.
        let value = take(&mut inputs[1]);
        let value = if value.is_mapped() { value } else { context.writable(value)? };
        let variable: &Variable = inputs[0].object()?;
        let mut slot = variable.write();
        if let Some(old) = &*slot {
            require_dtype(variable, old, value.dtype())?;
            require!(
                !keeps_shape || old.shape() == value.shape(),
                "cannot assign {} to variable {:?}, which is {}",
                value.describe(),
                variable.name(),
                old.describe()
            );
        }
        *slot = Some(value);
        outputs.extend(returns_ref.then(|| inputs[0].clone()));
        Ok(())
    })
}

fn uninitialized(variable: &Variable) -> Error {
    error!(FailedPrecondition, "variable {:?} is changed before it is initialized", variable.name())
}

/// The value in a variable's slot, in memory that no reader shares.
pub(super) fn own_value<'a>(
    context: &Context<'_>,
    variable: &Variable,
    slot: &'a mut Option<Tensor>,
    dtype: DType,
) -> Result<&'a mut Tensor> {
    let value = slot.as_mut().ok_or_else(|| uninitialized(variable))?;
    require_dtype(variable, value, dtype)?;
    if !value.is_unique() {
        *value = context.writable(value.clone())?;
    }
    Ok(value)
}

/// A kernel that changes the variable of its first input in place. Its last input has the variable's dtype.
fn updater(
    site: &Site<'_>,
    change: impl Fn(&Context<'_>, &mut Tensor, &[Tensor]) -> Result<()> + Send + Sync + 'static,
) -> Made {
    let returns_ref = !site.outputs.is_empty();
    kernel_with_outputs(move |context, inputs, outputs| {
        let variable: &Variable = inputs[0].object()?;
        change(
            context,
            own_value(context, variable, &mut variable.write(), inputs[inputs.len() - 1].dtype())?,
            &inputs[1..],
        )?;
        outputs.extend(returns_ref.then(|| inputs[0].clone()));
        Ok(())
    })
}

fn accumulate(site: &Site<'_>) -> Made {
    let update = Update::named(site.node.op());
    updater(site, move |context, value, arguments| {
        require_shape(&arguments[0], value.shape(), "the update, like the variable,")?;
        if value.dtype() == DType::Variant && update == Update::Add {
            return add_alike(context, value, &arguments[0]).map(|sum| *value = sum);
        }
        update_rows(value, &[0], arguments[0].len(), &arguments[0], update)
    })
}

fn count_up(site: &Site<'_>) -> Made {
    let limit: i64 = site.attr("limit")?;
    let dtype = site.outputs[0].dtype;
    kernel(move |context, inputs| {
        let variable: &Variable = inputs[0].object()?;
        let mut slot = variable.write();
        let value = own_value(context, variable, &mut slot, dtype)?;
        match scalar_int(value, "the counter")? {
            count if count < limit => Ok(std::mem::replace(value, Tensor::from_i64s(dtype, &[], &[count + 1])?)),
            _ => Err(error!(OutOfRange, "Reached limit of {limit}")),
        }
    })
}
