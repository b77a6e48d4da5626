//! Sources, identities and dataflow control flow.

use crate::infer::{Fact, Inference};
use crate::op::Registry;
use crate::{Constant, PartialShape, Properties, Result};

pub(super) fn register(ops: &mut Registry) {
    ops.shape("Const HostConst", constant);
    ops.shape("Placeholder PlaceholderV2", |c| c.set(0, c.attr::<PartialShape>("shape")?));
    ops.shape("PlaceholderWithDefault", placeholder_with_default);
    ops.shape("_Arg", argument);
    ops.shape("XlaCallModule", |c| {
        c.attr::<Vec<PartialShape>>("Sout")?.into_iter().enumerate().try_for_each(|(port, shape)| c.set(port, shape))
    });
    ops.shape("DeviceIndex", |c| c.set(0, PartialShape::scalar()));

    const IDENTITIES: &str = "Identity RefIdentity StopGradient PreventGradient Snapshot DebugGradientIdentity";
    ops.shape(IDENTITIES, |c| c.set(0, c.input(0).clone()));
    ops.properties(IDENTITIES, Properties::KEEPS_ORDER);
    ops.shape("IdentityN _ListToArray _ArrayToList XlaOptimizationBarrier XlaSharding", |c| {
        (0..c.output_count()).try_for_each(|i| c.set(i, c.input(i).clone()))
    });

    ops.properties(
        "Switch RefSwitch _SwitchN Merge RefMerge Enter RefEnter Exit RefExit NextIteration RefNextIteration \
         LoopCond ControlTrigger",
        Properties::CONTROL_FLOW,
    );
    ops.shape("Switch RefSwitch _SwitchN", switch);
    ops.shape("Merge RefMerge", merge);
    ops.shape("Enter RefEnter Exit RefExit NextIteration RefNextIteration", |c| c.set(0, c.input(0).clone()));
    ops.shape("LoopCond", |c| c.set(0, c.shape(0).with_rank(0)?));

    // Whether a call has effects depends on its functions; a placeholder's value is not in the graph.
    ops.properties(
        "PartitionedCall StatelessIf StatelessWhile StatelessCase SymbolicGradient For \
         Placeholder PlaceholderV2",
        Properties::IMPURE,
    );
    ops.properties(
        "Placeholder PlaceholderV2 Variable VariableV2 IsVariableInitialized VarHandleOp VarIsInitializedOp \
         ReadVariableOp VariableShape ResourceGather ResourceGatherNd HashTableV2 LookupTableFindV2 LookupTableSizeV2 \
         RandomUniform RandomUniformInt RandomStandardNormal TruncatedNormal",
        Properties::ONLY_READS,
    );
}

fn constant(c: &mut Inference<'_>) -> Result<()> {
    const LARGEST_EXPANDED: usize = 1 << 16;
    let constant: &Constant = c.attr("value")?;
    match constant.tensor_within(LARGEST_EXPANDED) {
        Some(value) => c.set(0, Fact::constant(value.clone())),
        None => c.set(0, PartialShape::from(&constant.header()?.1[..])),
    }
}

fn placeholder_with_default(c: &mut Inference<'_>) -> Result<()> {
    let declared: PartialShape = c.attr("shape")?;
    declared.merge(c.shape(0))?;
    // No kernel checks the default against the declared shape.
    c.set(0, declared.relax(c.shape(0)))
}

/// A session states the shapes that it is fed in `_shape`. In a function, they may have the caller's symbols.
fn argument(c: &mut Inference<'_>) -> Result<()> {
    let mut shape = c.attr::<PartialShape>("_shape").unwrap_or_default();
    shape.dims_mut().into_iter().flatten().for_each(|size| *size = c.sizes().outer(*size));
    c.set(0, shape)
}

fn switch(c: &mut Inference<'_>) -> Result<()> {
    c.shape(1).with_rank(0)?;
    c.set_all(c.input(0).clone())
}

fn merge(c: &mut Inference<'_>) -> Result<()> {
    let either = (0..c.input_count()).fold(c.input(0).clone(), |either, index| either.relax(c.input(index)));
    c.set(0, either)?;
    c.set(1, PartialShape::scalar())
}
