//! Convolutions of `f32` images and volumes, and what is kept of their constant filters.

use std::sync::{Arc, Mutex};

use tfgraph_compute::{Epilogue, Filter, FilterCache, Window, conv2d, conv2d_direct, narrow};
use tfgraph_graph_ir::{Reservation, Sliding};

use super::bands::{Bands, Parts};
use super::conv::Sizes;
use crate::Precision;
use crate::prepared::Form;
use crate::support::*;

pub(super) fn convolve_images(
    context: &Context<'_>,
    x: &[f32],
    window: &Window,
    filter: Filter<'_>,
    epilogue: Epilogue<'_>,
    out: &mut [f32],
) {
    let method = if context.environment.is_strict { conv2d_direct } else { conv2d };
    method(x, window, filter, epilogue, out, context.parallel);
}

/// A filter, and its packed forms. Those depend on the images, so they are made when first needed.
pub(super) struct KeptFilter {
    pub(super) values: Tensor,
    /// The input's channels decide into how many groups the filter falls.
    by_groups: Mutex<Vec<(usize, Arc<FilterCache>)>>,
    memory: Mutex<Reservation>,
}

impl KeptFilter {
    pub(super) fn new(context: &Context<'_>, values: Tensor) -> Result<Self> {
        let memory = Mutex::new(context.environment.buffers().reserve(0)?);
        Ok(Self { values, by_groups: Mutex::default(), memory })
    }

    pub(super) fn cache(&self, groups: usize) -> Arc<FilterCache> {
        let mut caches = locked(&self.by_groups);
        if let Some((_, cache)) = caches.iter().find(|(known, _)| *known == groups) {
            return cache.clone();
        }
        caches.push_mut((groups, Arc::default())).1.clone()
    }

    /// Charges for the forms that were made. If that passes the limit, they are dropped.
    pub(super) fn settle(&self) -> Result<()> {
        let mut caches = locked(&self.by_groups);
        let mut memory = locked(&self.memory);
        let charged = memory.resize(caches.iter().map(|(_, cache)| cache.byte_len()).sum());
        if charged.is_err() {
            caches.clear();
            memory.resize(0)?;
        }
        charged
    }
}

/// A volume's filter with its layers moved next to its inputs, as [`Bands`] stacks them. It keeps its shape, to be
/// checked against the input.
fn stacked(context: &Context<'_>, filter: &Tensor) -> Result<Tensor> {
    match filter.rank() {
        5 => transposed(context, filter, &[1, 2, 0, 3, 4])?.reshaped(filter.shape()),
        _ => Ok(filter.clone()),
    }
}

/// Floats are faster where Winograd's method or the loop for first layers applies.
fn gains_from_bfloats(filter: &[usize], sliding: &Sliding) -> bool {
    let is_dense = sliding.strides.iter().chain(&sliding.dilations).all(|&step| step == 1);
    !matches!(filter, [3, 3, ..] if is_dense) && filter[2] > 4
}

/// The convolution of one node.
pub(crate) struct Convolution {
    sliding: Sliding,
    scale: Option<Tensor>,
    constant: Option<Arc<KeptFilter>>,
    /// The constant filter of images, if it is to be multiplied in `bfloat16`.
    rounded: Option<Arc<narrow::Weights>>,
}

impl Convolution {
    /// For a node whose input 1 is the filter.
    pub(crate) fn new(site: &Site<'_>, sliding: Sliding, scale: Option<Tensor>) -> Result<Self> {
        let mut rounded = None;
        if let Some(filter) = site.constant(1).filter(|filter| filter.dtype() == DType::F32)
            && let &[rows, columns, channels @ (2..), outputs] = filter.shape()
            && (site.context.environment.precision == Precision::Bfloat16
                || gains_from_bfloats(filter.shape(), &sliding))
        {
            let layout = narrow::Layout { taps: rows * columns, channels, columns: outputs, is_transposed: false };
            rounded = site.bfloats(1, layout, scale.as_ref())?;
        }
        Ok(Self { rounded, ..Self::in_floats(site, sliding, scale)? })
    }

    /// As [`new`](Self::new), whatever the session's precision. [`run_on_parts`](Self::run_on_parts) needs no more.
    pub(crate) fn in_floats(site: &Site<'_>, sliding: Sliding, scale: Option<Tensor>) -> Result<Self> {
        let mut constant = None;
        if site.constant(1).is_some_and(|filter| filter.dtype() == DType::F32) {
            let form = Form::new("filter").with("scale", Vec::from_iter(scale.clone()));
            let make = |values: &Tensor| KeptFilter::new(&site.context, stacked(&site.context, values)?);
            constant = Some(site.prepared_taking(1, form, 0, make)?);
            site.release(1);
        }
        Ok(Self { sliding, scale, constant, rounded: None })
    }

    fn sizes(&self, input: &[usize], filter: &Tensor) -> Result<Sizes> {
        let filter = self.constant.as_ref().map_or(filter, |constant| &constant.values);
        Sizes::new(&self.sliding, input, filter.shape())
    }

    pub(crate) fn output_shape(&self, x: &Tensor, filter: &Tensor) -> Result<Shape> {
        self.sizes(x.shape(), filter).map(|sizes| sizes.geometry.output_shape(sizes.outputs))
    }

    /// `out` has the length of [`Self::output_shape`], and the epilogue fits it.
    pub(crate) fn run(
        &self,
        context: &Context<'_>,
        x: &Tensor,
        filter: &Tensor,
        epilogue: Epilogue<'_>,
        out: &mut [f32],
    ) -> Result<()> {
        let sizes = self.sizes(x.shape(), filter)?;
        if let Some(weights) = self.rounded.as_ref().filter(|_| sizes.groups == 1) {
            context.count(out.len(), sizes.depth());
            let (x, out) = (narrow::Values::Floats(x.as_slice()?), narrow::Output::Floats(out));
            narrow::conv2d(x, &sizes.geometry.window(), weights, epilogue.into(), out, context.parallel);
            return Ok(());
        }
        self.with_filter(context, &sizes, filter, |filter| {
            if x.rank() == 5 {
                let parts = Parts { tensors: &[x], map: None };
                return Bands::new(sizes.geometry, parts, filter, epilogue, &[])?.run(context, out);
            }
            convolve_images(context, x.as_slice()?, &sizes.geometry.window(), filter, epilogue, out);
            Ok(())
        })
    }

    /// Convolves an input that is put together on the way, and takes the greatest of each `pool` of pixels. The
    /// epilogue has no residual.
    pub(crate) fn run_on_parts(
        &self,
        context: &Context<'_>,
        parts: Parts<'_>,
        filter: &Tensor,
        epilogue: Epilogue<'_>,
        pool: &[usize],
    ) -> Result<Tensor> {
        let sizes = self.sizes(&parts.shape()?, filter)?;
        let outputs = sizes.outputs;
        require!(epilogue.bias.is_none_or(|bias| bias.len() == outputs), "the bias must have {outputs} values");
        let mut shape = sizes.geometry.output_shape(outputs);
        for (len, size) in shape[1..].iter_mut().zip(pool) {
            *len /= size;
        }

        let mut out = context.allocate(DType::F32, &shape)?;
        self.with_filter(context, &sizes, filter, |filter| {
            Bands::new(sizes.geometry, parts, filter, epilogue, pool)?.run(context, out.as_mut_slice()?)
        })?;
        Ok(out)
    }

    /// Lends `convolve` the filter, with its layers stacked if it has any.
    fn with_filter(
        &self,
        context: &Context<'_>,
        sizes: &Sizes,
        filter: &Tensor,
        convolve: impl FnOnce(Filter<'_>) -> Result<()>,
    ) -> Result<()> {
        let Sizes { geometry, inputs, outputs, groups } = *sizes;
        let scale = self.scale.as_ref().map(Tensor::as_slice).transpose()?;
        require!(scale.is_none_or(|scale| scale.len() == outputs), "the scale must have {outputs} values");
        let values = match &self.constant {
            Some(constant) => constant.values.clone(),
            None => stacked(context, filter)?,
        };
        let cache = self.constant.as_ref().map(|constant| constant.cache(groups));
        let cached_bytes = || cache.as_deref().map(FilterCache::byte_len);
        let before = cached_bytes();

        context.count((geometry.batch * geometry.outputs()).saturating_mul(outputs), sizes.depth());
        let inputs = inputs * geometry.axes[0].size;
        convolve(Filter { values: values.as_slice()?, inputs, outputs, groups, scale, cache: cache.as_deref() })?;
        match &self.constant {
            Some(constant) if cached_bytes() != before => constant.settle(),
            _ => Ok(()),
        }
    }
}
