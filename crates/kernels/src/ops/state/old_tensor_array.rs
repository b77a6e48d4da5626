//! The tensor arrays from before TensorFlow 1.0, whose handles are two strings and not a resource.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use tfgraph_graph_ir::Node;

use crate::Variable;
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add(
        "TensorArray TensorArrayV2 TensorArrayGrad TensorArrayGradV2 TensorArrayRead TensorArrayReadV2 TensorArrayWrite \
         TensorArrayWriteV2 TensorArrayGather TensorArrayGatherV2 TensorArrayScatter TensorArrayScatterV2 \
         TensorArrayConcat TensorArrayConcatV2 TensorArraySplit TensorArraySplitV2 TensorArraySize TensorArraySizeV2 \
         TensorArrayClose TensorArrayCloseV2",
        as_present_op,
    );
    kernels.add("TensorArrayPack", pack);
    kernels.add("TensorArrayUnpack", unpack);
}

/// The memory of a handle's second string, so that the array lives as long as the handle does.
struct Named {
    name: Vec<u8>,
    array: Tensor,
}

/// The arrays by the addresses of their names, which a string from elsewhere does not share.
static ARRAYS: Mutex<BTreeMap<usize, Weak<Named>>> = Mutex::new(BTreeMap::new());

struct Owner(Arc<Named>);

impl AsRef<[u8]> for Owner {
    fn as_ref(&self) -> &[u8] {
        &self.0.name
    }
}

impl Drop for Named {
    fn drop(&mut self) {
        locked(&ARRAYS).remove(&self.name.as_ptr().addr());
    }
}

fn old_handle(array: Tensor, is_reference: bool) -> Tensor {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let name = format!("TensorArray_{}", COUNT.fetch_add(1, Ordering::Relaxed)).into_bytes();
    let named = Arc::new(Named { name, array });
    locked(&ARRAYS).insert(named.name.as_ptr().addr(), Arc::downgrade(&named));
    let handle = Tensor::vector(vec![Bytes::from_static(b"_tensor_arrays"), Bytes::from_owner(Owner(named))]);
    if is_reference { Variable::private_handle("tensor array", handle) } else { handle }
}

fn array_of(handle: &Tensor) -> Result<Tensor> {
    let handle = if handle.dtype() == DType::Resource { handle.object::<Variable>()?.read()? } else { handle.clone() };
    require_shape(&handle, &[2], "a tensor array's handle")?;
    let named = locked(&ARRAYS).get(&handle.as_slice::<Bytes>()?[1].as_ptr().addr()).cloned();
    let named = named.and_then(|named| named.upgrade());
    Ok(named.ok_or_else(|| error!(NotFound, "{handle} names no tensor array"))?.array.clone())
}

fn as_present_op(site: &Site<'_>) -> Made {
    let stem = site.node.op().trim_end_matches("V2");
    let present = Delegate::renamed(site, &format!("{stem}V3"), |node| node)?;
    let takes_handle = stem != "TensorArray";
    let gives_handle = matches!(stem, "TensorArray" | "TensorArrayGrad");
    let gives_reference = site.outputs.first().is_some_and(|port| port.is_ref);
    kernel_with_outputs(move |context, inputs, outputs| {
        if takes_handle {
            inputs[0] = array_of(&inputs[0])?;
        }
        if gives_handle {
            outputs.push(old_handle(present.first(context, &*inputs)?, gives_reference));
        } else {
            outputs.extend(present.run(context, &*inputs)?);
        }
        Ok(())
    })
}

fn all_indices(context: &Context<'_>, count: usize) -> Result<Tensor> {
    let mut indices = context.allocate(DType::I32, &[count])?;
    for (index, slot) in (0..).zip(indices.as_mut_slice::<i32>()?) {
        *slot = index;
    }
    Ok(indices)
}

fn pack(site: &Site<'_>) -> Made {
    let size = Delegate::new(site, &Node::new("size", "TensorArraySizeV3"))?;
    let gather = Delegate::renamed(site, "TensorArrayGatherV3", |node| node)?;
    kernel(move |context, inputs| {
        let (array, flow) = (array_of(&inputs[0])?, inputs[1].clone());
        let count = scalar_size(&size.first(context, [array.clone(), flow.clone()])?, "the size")?;
        gather.first(context, [array, all_indices(context, count)?, flow])
    })
}

fn unpack(site: &Site<'_>) -> Made {
    let scatter = Delegate::renamed(site, "TensorArrayScatterV3", |node| node)?;
    kernel(move |context, inputs| {
        require_min_rank(&inputs[1], 1, "value")?;
        let indices = all_indices(context, inputs[1].shape()[0])?;
        scatter.first(context, [array_of(&inputs[0])?, indices, take(&mut inputs[1]), take(&mut inputs[2])])
    })
}
