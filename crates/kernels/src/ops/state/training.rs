//! The Apply ops: dense and sparse steps of an optimizer, on reference and resource variables.
//!
//! An op's signature says what its inputs are: first the variable and its slots, then by name.

use num_traits::Float;

use super::update_rules::{MOST_SETTINGS, MOST_SLOTS, Rule, Step};
use super::variables::own_value;
use crate::Variable;
use crate::ops::math::cast::cast;
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add(
        "ApplyGradientDescent ApplyProximalGradientDescent ApplyMomentum ApplyAdam ApplyAdaMax ApplyAdadelta \
         ApplyAdagrad ApplyAdagradV2 ApplyAdagradDA ApplyProximalAdagrad ApplyRMSProp ApplyCenteredRMSProp \
         ApplyFtrl ApplyFtrlV2 ApplyAddSign ApplyPowerSign \
         ResourceApplyGradientDescent ResourceApplyProximalGradientDescent ResourceApplyMomentum \
         ResourceApplyKerasMomentum ResourceApplyAdam ResourceApplyAdamWithAmsgrad ResourceApplyAdaMax \
         ResourceApplyAdadelta ResourceApplyAdagrad ResourceApplyAdagradV2 ResourceApplyAdagradDA \
         ResourceApplyProximalAdagrad ResourceApplyRMSProp ResourceApplyCenteredRMSProp \
         ResourceApplyFtrl ResourceApplyFtrlV2 ResourceApplyAddSign ResourceApplyPowerSign \
         SparseApplyProximalGradientDescent SparseApplyMomentum SparseApplyAdadelta SparseApplyAdagrad \
         SparseApplyAdagradV2 SparseApplyAdagradDA SparseApplyProximalAdagrad SparseApplyRMSProp \
         SparseApplyCenteredRMSProp SparseApplyFtrl SparseApplyFtrlV2 \
         ResourceSparseApplyProximalGradientDescent ResourceSparseApplyMomentum ResourceSparseApplyKerasMomentum \
         ResourceSparseApplyAdadelta ResourceSparseApplyAdagrad ResourceSparseApplyAdagradV2 \
         ResourceSparseApplyAdagradDA ResourceSparseApplyProximalAdagrad ResourceSparseApplyRMSProp \
         ResourceSparseApplyCenteredRMSProp ResourceSparseApplyFtrl ResourceSparseApplyFtrlV2",
        apply,
    );
}

struct Optimizer<T> {
    rule: Rule<T>,
    /// The value of the rule's one boolean attribute, if it has one.
    variant: bool,
    slots: usize,
    gradient: usize,
    indices: Option<usize>,
    settings: Vec<(usize, &'static str)>,
}

fn apply(site: &Site<'_>) -> Made {
    let returns_ref = !site.outputs.is_empty();
    typed!(computed_as(site.attr("T")?), T in FLOAT => {
        let optimizer = Optimizer::<T>::new(site)?;
        kernel_with_outputs(move |context, inputs, outputs| {
            optimizer.run(context, inputs)?;
            outputs.extend(returns_ref.then(|| take(&mut inputs[0])));
            Ok(())
        })
    })
}

impl<T: Float + Real> Optimizer<T> {
    fn new(site: &Site<'_>) -> Result<Self> {
        let unknown = || error!(Internal, "{} is not an optimizer", site.node.op());
        let names =
            || site.node.registered_op().into_iter().flat_map(|op| &op.signature().inputs).map(|arg| &*arg.name);
        let slots = site.inputs.iter().take_while(|port| port.is_ref || port.dtype == DType::Resource).count();
        let gradient = names().position(|name| matches!(name, "grad" | "delta")).ok_or_else(unknown)?;
        let indices = names().position(|name| name == "indices");
        Ok(Self {
            rule: site
                .node
                .op()
                .split_once("Apply")
                .and_then(|(_, name)| super::update_rules::named(name))
                .ok_or_else(unknown)?,
            variant: ["use_nesterov", "update_slots", "multiply_linear_by_lr"]
                .iter()
                .any(|name| site.attr(name) == Ok(true)),
            settings: names()
                .enumerate()
                .skip(slots)
                .filter(|&(at, _)| at != gradient && Some(at) != indices)
                .collect(),
            slots,
            gradient,
            indices,
        })
    }

    fn run(&self, context: &Context<'_>, inputs: &[Tensor]) -> Result<()> {
        let dtype = inputs[self.gradient].dtype();
        let mut settings = [T::zero(); MOST_SETTINGS];
        for (setting, &(at, name)) in settings.iter_mut().zip(&self.settings) {
            *setting = scalar(&cast(context, &inputs[at], T::DTYPE)?, name)?;
        }

        // Locks are taken in the order of addresses, so that two steps cannot wait for each other.
        let mut variables = SmallVec::<[(usize, &Variable); MOST_SLOTS]>::new();
        for (at, input) in inputs[..self.slots].iter().enumerate() {
            variables.push((at, input.object()?));
        }
        variables.sort_by_key(|&(_, variable)| std::ptr::from_ref(variable));
        require!(!variables.windows(2).any(|pair| std::ptr::eq(pair[0].1, pair[1].1)), "a variable is given twice");
        let mut guards: SmallVec<[_; MOST_SLOTS]> =
            variables.into_iter().map(|(at, variable)| (at, variable, variable.write())).collect();
        guards.sort_by_key(|guard| guard.0);
        let values = guards.iter_mut().map(|(_, variable, slot)| own_value(context, variable, slot, dtype));
        let mut values = values.collect::<Result<SmallVec<[_; MOST_SLOTS]>>>()?;

        if !is_half(dtype) {
            return self.step(context, &mut values, settings, &inputs[self.gradient], inputs);
        }
        let mut wide = values.iter().map(|value| cast(context, value, DType::F32)).collect::<Result<Vec<_>>>()?;
        let gradient = cast(context, &inputs[self.gradient], DType::F32)?;
        self.step(context, &mut wide.iter_mut().collect::<Vec<_>>(), settings, &gradient, inputs)?;
        values
            .into_iter()
            .zip(&wide)
            .try_for_each(|(value, wide)| cast(context, wide, dtype).map(|narrow| *value = narrow))
    }

    fn step(
        &self,
        context: &Context<'_>,
        values: &mut [&mut Tensor],
        settings: [T; MOST_SETTINGS],
        gradient: &Tensor,
        inputs: &[Tensor],
    ) -> Result<()> {
        /// The elements that one thread takes at a time.
        const BLOCK: usize = 4096;
        let shape = Shape::from_slice(values[0].shape());
        values.iter().try_for_each(|slot| require_shape(slot, &shape, "a slot, like the variable,"))?;
        let mut slots: [&mut [T]; MOST_SLOTS] = Default::default();
        for (slot, value) in slots.iter_mut().zip(values) {
            *slot = value.as_mut_slice()?;
        }

        let Some(indices) = self.indices.map(|at| &inputs[at]) else {
            require_shape(gradient, &shape, "the gradient, like the variable,")?;
            let mut chunks = slots.map(|slot| slot.chunks_mut(BLOCK));
            let blocks = gradient.as_slice::<T>()?.chunks(BLOCK).map(|gradient| Step {
                slots: chunks.each_mut().map(|chunks| chunks.next().unwrap_or_default()),
                gradient,
                settings,
                variant: self.variant,
            });
            let mut blocks: SmallVec<[_; 1]> = blocks.collect();
            for_each_part(context, &mut blocks, 1, BLOCK * self.slots * self.slots, &|_, part| {
                part.iter_mut().for_each(self.rule)
            });
            return Ok(());
        };
        require!(!shape.is_empty(), "the variable must have at least rank 1");
        require_rank(indices, 1, "indices")?;
        require_shape(gradient, &resized(&shape, 0, indices.len()), "the gradient")?;
        let width = product(&shape[1..]);
        for (row, gradient) in
            indices_below(indices, shape[0], "indices")?.into_iter().zip(gradient.as_slice::<T>()?.chunks(width.max(1)))
        {
            let slots = slots.each_mut().map(|slot| slot.get_mut(row * width..(row + 1) * width).unwrap_or_default());
            (self.rule)(&mut Step { slots, gradient, settings, variant: self.variant });
        }
        Ok(())
    }
}
