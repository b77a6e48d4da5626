//! Gamma, Poisson and truncated normal draws. They have TensorFlow's distributions, but not its streams.

use super::draws::Draws;
use super::random::Source;
use crate::ops::math::cast::cast;
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("RandomGamma StatelessRandomGammaV2 StatelessRandomGammaV3", |site| of_one_parameter(site, gamma));
    kernels.add("RandomPoisson RandomPoissonV2 StatelessRandomPoisson", |site| of_one_parameter(site, poisson));
    kernels.add("ParameterizedTruncatedNormal StatelessParameterizedTruncatedNormal", truncated_normals);
}

/// The cost of a draw, in additions.
const DRAW_WORK: usize = 512;

/// Each element has a stream of its own, so that threads do not change the results.
fn drawn(
    context: &Context<'_>,
    (source, inputs): (&Source, &[Tensor]),
    shape: &[usize],
    dtype: DType,
    draw: impl Fn(&mut Draws, usize) -> f64 + Sync,
) -> Result<Tensor> {
    let mut out = context.allocate(DType::F64, shape)?;
    let mut seeds = Draws::new(source.reserve(inputs, 1)?);
    let root = Draws::seeded(seeds.below(1 << 62) as i64 + 1, seeds.below(1 << 62) as i64);
    for_each_part(context, out.as_mut_slice::<f64>()?, 1, DRAW_WORK, &|first, part| {
        for (index, value) in (first..).zip(part) {
            *value = draw(&mut root.fork(index as u64), index);
        }
    });
    cast(context, &out, dtype)
}

/// A stateful op appends the parameter's shape to the one that it is given; a stateless one's ends with it.
fn of_one_parameter(site: &Site<'_>, draw: fn(&mut Draws, f64) -> f64) -> Made {
    let (source, dtype) = (Source::of(site)?, site.outputs[0].dtype);
    kernel(move |context, inputs| {
        let parameters = &inputs[inputs.len() - 1];
        let mut shape = shape_vector(&inputs[0], "shape")?;
        if inputs.len() == 2 {
            shape.extend_from_slice(parameters.shape());
        }
        require!(shape.ends_with(parameters.shape()), "the shape {shape:?} must end with {:?}", parameters.shape());
        let parameters = parameters.to_f64s()?;
        drawn(context, (&source, inputs), &shape, dtype, |draws, index| {
            draw(draws, parameters[index % parameters.len()])
        })
    })
}

/// Marsaglia and Tsang's method.
fn gamma(draws: &mut Draws, alpha: f64) -> f64 {
    if !(alpha > 0.0 && alpha.is_finite()) {
        return if alpha >= 0.0 { alpha } else { f64::NAN };
    }
    if alpha < 1.0 {
        return gamma(draws, alpha + 1.0) * draws.uniform().powf(alpha.recip());
    }
    let centre = alpha - 1.0 / 3.0;
    loop {
        let x = draws.normal();
        let v = (1.0 + x / (9.0 * centre).sqrt()).powi(3);
        if v > 0.0 && draws.uniform().ln() < 0.5 * x * x + centre * (1.0 - v + v.ln()) {
            return centre * v;
        }
    }
}

/// Knuth's method for small rates, and Hörmann's transformed rejection for others.
fn poisson(draws: &mut Draws, rate: f64) -> f64 {
    if !rate.is_finite() {
        return rate;
    }
    if rate < 10.0 {
        let (mut count, mut product) = (0.0, draws.uniform());
        while product > (-rate).exp() {
            count += 1.0;
            product *= draws.uniform();
        }
        return count;
    }

    let b = 0.931 + 2.53 * rate.sqrt();
    let a = -0.059 + 0.02483 * b;
    let (scale, sure) = (1.1239 + 1.1328 / (b - 3.4), 0.9277 - 3.6224 / (b - 2.0));
    loop {
        let (u, v) = (draws.uniform() - 0.5, draws.uniform());
        let margin = 0.5 - u.abs();
        let count = ((2.0 * a / margin + b) * u + rate + 0.43).floor();
        let log_chance = || count * rate.ln() - rate - libm::lgamma(count + 1.0);
        let is_likely = || (v * scale / (a / (margin * margin) + b)).ln() <= log_chance();
        if margin >= 0.07 && v <= sure || count >= 0.0 && (margin >= 0.013 || v <= margin) && is_likely() {
            return count;
        }
    }
}

/// A standard normal between two bounds, by whichever of Robert's proposals is accepted often.
fn truncated_normal(draws: &mut Draws, low: f64, high: f64) -> f64 {
    if high < 0.0 {
        return -truncated_normal(draws, -high, -low);
    }
    let nearest = low.max(0.0);
    // Bounds so far out are the only value that an f64 can tell.
    if nearest > 1e9 || low >= high {
        return low;
    }
    let rate = (nearest + nearest.hypot(2.0)) / 2.0;
    loop {
        let (x, log_chance) = if (high - low) * rate < 2.0 {
            let x = low + (high - low) * draws.uniform();
            (x, (nearest - x) * (nearest + x) / 2.0)
        } else if low > 0.0 {
            let x = low - (1.0 - draws.uniform()).ln() / rate;
            (x, -(x - rate).powi(2) / 2.0)
        } else {
            (draws.normal(), 0.0)
        };
        if (low..=high).contains(&x) && draws.uniform().ln() <= log_chance {
            return x;
        }
    }
}

/// The stateful op has a parameter for each row, or one for all; the stateless one's broadcast.
fn truncated_normals(site: &Site<'_>) -> Made {
    let (source, dtype) = (Source::of(site)?, site.outputs[0].dtype);
    kernel(move |context, inputs| {
        let shape = shape_vector(&inputs[0], "shape")?;
        let is_by_row = inputs.len() == 5;
        let mut parameters = Vec::new();
        for given in &inputs[inputs.len() - 4..] {
            let mut own = Shape::from_slice(given.shape());
            if is_by_row {
                require!(
                    own.len() <= 1 && !shape.is_empty(),
                    "a parameter must be a scalar or have a value for each row"
                );
                own.resize(shape.len(), 1);
            }
            parameters.push(broadcast_to(context, &given.clone().reshaped(&own)?, &shape)?.to_f64s()?);
        }
        let at = |index: usize| [0, 1, 2, 3].map(|parameter| parameters[parameter][index]);
        for [mean, deviation, low, high] in (0..parameters[0].len()).map(at) {
            let is_valid = mean.is_finite() && deviation.is_finite() && deviation > 0.0 && low < high;
            require!(is_valid, "cannot draw between {low} and {high} with mean {mean} and deviation {deviation}");
        }
        drawn(context, (&source, inputs), &shape, dtype, |draws, index| {
            let [mean, deviation, low, high] = at(index);
            let x = truncated_normal(draws, (low - mean) / deviation, (high - mean) / deviation);
            (mean + deviation * x).clamp(low, high)
        })
    })
}
