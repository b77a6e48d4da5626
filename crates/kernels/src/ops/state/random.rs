//! Random numbers. A seeded stream is TensorFlow's own, value for value.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};

use tfgraph_graph_ir::STREAM_ATTR;

use super::philox::{Philox, join, normals_f32, normals_f64, unit_f32, unit_f64};
use super::variables::own_value;
use crate::Variable;
use crate::ops::math::cast::cast;
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("RandomUniform StatelessRandomUniform StatelessRandomUniformV2", |site| sampler(site, uniform));
    kernels.add("RandomStandardNormal StatelessRandomNormal StatelessRandomNormalV2", |site| sampler(site, normal));
    kernels.add("TruncatedNormal StatelessTruncatedNormal StatelessTruncatedNormalV2", |site| {
        sampler(site, truncated_normal)
    });
    kernels.add("RandomUniformInt StatelessRandomUniformInt StatelessRandomUniformIntV2", |site| {
        sampler(site, uniform_int)
    });
    kernels.add("StatelessRandomUniformFullInt StatelessRandomUniformFullIntV2", |site| sampler(site, full_int));
    kernels.add("RandomShuffle StatelessShuffle", shuffle);
    kernels.add("Multinomial StatelessMultinomial", multinomial);
    kernels.add("StatelessRandomGetAlg", |_| kernel(|_, _| Ok(Tensor::scalar(PHILOX))));
    kernels.add("StatelessRandomGetKeyCounter StatelessRandomGetKeyCounterAlg", |site| {
        let count = site.outputs.len();
        kernel_with_outputs(move |_, inputs, outputs| {
            let Philox { key, counter } = from_seed(&inputs[0])?;
            outputs.extend(
                [[key].into(), [counter as u64, (counter >> 64) as u64].into(), PHILOX.into()].into_iter().take(count),
            );
            Ok(())
        })
    });
    kernels.add("RngReadAndSkip RngSkip", skip);
}

/// Values of the `alg` input.
const PHILOX: i32 = 1;
const AUTO_SELECT: i32 = 3;

/// The blocks that a stateful op sets aside for each result, since some are rejected.
const BLOCKS_PER_RESULT: u128 = 256;

/// Where an op gets its stream from.
pub(super) enum Source {
    /// It goes on from run to run, whichever plan the node is in.
    Stateful(Arc<Mutex<Philox>>),
    /// The input with this index holds two seeds.
    Seed(usize),
    /// Inputs 1 to 3 are a key, a counter and an algorithm.
    Counter,
}

fn from_seed(seed: &Tensor) -> Result<Philox> {
    require_shape(seed, &[2], "seed")?;
    seed.to_i64s().map(|seeds| Philox::scrambled(seeds[0] as u64, seeds[1] as u64))
}

impl Source {
    pub(super) fn of(site: &Site<'_>) -> Result<Self> {
        let (Ok(seed), Ok(seed2)) = (site.attr::<i64>("seed"), site.attr::<i64>("seed2")) else {
            let mut inputs = site.node.registered_op().into_iter().flat_map(|op| &op.signature().inputs);
            return Ok(inputs.position(|arg| &*arg.name == "seed").map_or(Self::Counter, Self::Seed));
        };
        if (seed, seed2) == (0, 0) {
            let entropy = RandomState::new();
            return Ok(Self::Stateful(Arc::new(Mutex::new(Philox::seeded(entropy.hash_one(0), entropy.hash_one(1))))));
        }
        let start = || Mutex::new(Philox::seeded(seed as u64, seed2 as u64));
        let name = site.attr(STREAM_ATTR).unwrap_or(&**site.node.name());
        site.context.environment.resource(&format!("random:{seed}:{seed2}"), name, start).map(Self::Stateful)
    }

    /// A stream of which so many blocks are this run's own.
    pub(super) fn reserve(&self, inputs: &[Tensor], blocks: u128) -> Result<Philox> {
        match self {
            Self::Stateful(stream) => {
                let mut stream = locked(stream);
                let rest = stream.skipped(blocks);
                Ok(std::mem::replace(&mut stream, rest))
            }
            Self::Seed(input) => from_seed(&inputs[*input]),
            Self::Counter => {
                match (inputs[1].as_slice::<u64>()?, inputs[2].as_slice::<u64>()?, scalar(&inputs[3], "alg")?) {
                    (&[key], &[low, high, ..], PHILOX | AUTO_SELECT) => {
                        Ok(Philox { key, counter: u128::from(high) << 64 | u128::from(low) })
                    }
                    (_, _, PHILOX | AUTO_SELECT) => {
                        Err(invalid_argument!("the key must have 1 element, and the counter at least 2"))
                    }
                    (_, _, other) => {
                        Err(invalid_argument!("algorithm {other} is not supported on the CPU; Philox ({PHILOX}) is"))
                    }
                }
            }
        }
    }
}

/// Fills a tensor of the computing dtype, for the dtype that was asked for; it also gets the op's inputs.
type Distribution = fn(&Context<'_>, Philox, &mut Tensor, DType, &[Tensor]) -> Result<()>;

fn sampler(site: &Site<'_>, distribution: Distribution) -> Made {
    let (source, dtype) = (Source::of(site)?, site.outputs[0].dtype);
    kernel(move |context, inputs| {
        require_rank(&inputs[0], 1, "shape")?;
        let mut out = context.allocate(computed_as(dtype), &inputs[0].to_shape()?)?;
        let stream = source.reserve(inputs, out.len() as u128 * BLOCKS_PER_RESULT)?;
        distribution(context, stream, &mut out, dtype, inputs)?;
        cast(context, &out, dtype)
    })
}

/// Makes each group of `N` results from its index, so that threads do not change the stream.
fn fill<T: Copy + Send, const N: usize>(
    context: &Context<'_>,
    out: &mut [T],
    work: usize,
    group: impl Fn(u128) -> [T; N] + Sync,
) {
    for_each_part(context, out, N, work, &|first, part| {
        let (groups, tail) = part.as_chunks_mut();
        groups.iter_mut().enumerate().for_each(|(index, out)| *out = group((first + index) as u128));
        if !tail.is_empty() {
            tail.copy_from_slice(&group((first + groups.len()) as u128)[..tail.len()]);
        }
    });
}

/// The costs of a block, in additions.
const UNIFORM_WORK: usize = 64;
const NORMAL_WORK: usize = 256;

fn wide_words([a, b, c, d]: [u32; 4]) -> [u64; 2] {
    [join(a, b), join(c, d)]
}

fn uniform(context: &Context<'_>, stream: Philox, out: &mut Tensor, dtype: DType, _: &[Tensor]) -> Result<()> {
    if dtype == DType::F64 {
        fill(context, out.as_mut_slice()?, UNIFORM_WORK, |index| {
            let [a, b, c, d] = stream.skipped(index).block();
            [unit_f64(a, b), unit_f64(c, d)]
        });
        return Ok(());
    }
    let bits = match dtype {
        DType::F16 => 10,
        DType::BF16 => 7,
        _ => 23,
    };
    fill(context, out.as_mut_slice()?, UNIFORM_WORK, |index| {
        stream.skipped(index).block().map(|word| unit_f32(word, bits))
    });
    Ok(())
}

fn normal(context: &Context<'_>, stream: Philox, out: &mut Tensor, dtype: DType, _: &[Tensor]) -> Result<()> {
    match dtype {
        DType::F64 => {
            fill(context, out.as_mut_slice()?, NORMAL_WORK, |index| normals_f64(stream.skipped(index).block()))
        }
        _ => fill(context, out.as_mut_slice()?, NORMAL_WORK, |index| normals_f32(stream.skipped(index).block())),
    }
    Ok(())
}

fn truncated_normal(context: &Context<'_>, stream: Philox, out: &mut Tensor, dtype: DType, _: &[Tensor]) -> Result<()> {
    fn group<T: Copy + Default + Into<f64>, const N: usize>(
        stream: Philox,
        index: u128,
        normals: fn([u32; 4]) -> [T; N],
    ) -> [T; N] {
        let own = stream.skipped(index * N as u128 * BLOCKS_PER_RESULT / 4);
        let mut accepted = own.blocks().flat_map(normals).filter(|&x| x.into().abs() < 2.0);
        std::array::from_fn(|_| accepted.next().unwrap_or_default())
    }
    match dtype {
        DType::F64 => fill(context, out.as_mut_slice()?, NORMAL_WORK, |index| group(stream, index, normals_f64)),
        _ => fill(context, out.as_mut_slice()?, NORMAL_WORK, |index| group(stream, index, normals_f32)),
    }
    Ok(())
}

fn uniform_int(context: &Context<'_>, stream: Philox, out: &mut Tensor, dtype: DType, inputs: &[Tensor]) -> Result<()> {
    let low = scalar_int(&inputs[inputs.len() - 2], "minval")?;
    let high = scalar_int(&inputs[inputs.len() - 1], "maxval")?;
    require!(low < high || out.is_empty(), "minval must be below maxval, but they are {low} and {high}");
    let (range, block) = (high.abs_diff(low), |index| stream.skipped(index).block());
    match dtype {
        DType::I64 => fill(context, out.as_mut_slice()?, UNIFORM_WORK, |index| {
            wide_words(block(index)).map(|word| low.wrapping_add_unsigned(word % range))
        }),
        _ => fill(context, out.as_mut_slice()?, UNIFORM_WORK, |index| {
            block(index).map(|word| (low as i32).wrapping_add_unsigned(word % range as u32))
        }),
    }
    Ok(())
}

fn full_int(context: &Context<'_>, stream: Philox, out: &mut Tensor, dtype: DType, _: &[Tensor]) -> Result<()> {
    match dtype.size() {
        8 => fill(context, u64::of_mut(out)?, UNIFORM_WORK, |index| wide_words(stream.skipped(index).block())),
        _ => fill(context, u32::of_mut(out)?, UNIFORM_WORK, |index| stream.skipped(index).block()),
    }
    Ok(())
}

fn shuffle(site: &Site<'_>) -> Made {
    let source = Source::of(site)?;
    kernel(move |context, inputs| {
        let x = &inputs[0];
        if x.len() <= 1 {
            return Ok(x.clone());
        }
        let len = x.shape()[0];
        let mut rows: Vec<_> = (0..len).collect_fallibly();
        let words = source.reserve(inputs, (len - 1).div_ceil(4) as u128)?.blocks().flatten();
        (0..len - 1).zip(words).for_each(|(at, word)| rows.swap(at, at + word as usize % (len - at)));
        take_rows(context, x, &rows, x.shape())
    })
}

fn multinomial(site: &Site<'_>) -> Made {
    let (source, dtype) = (Source::of(site)?, site.outputs[0].dtype);
    kernel(move |context, inputs| {
        let [rows, classes] = sizes(&inputs[0], "logits")?;
        let count = scalar_size(&inputs[1], "num_samples")?;
        require!(classes > 0, "there must be at least one class");
        let mut samples = room_for(context, rows.saturating_mul(count))?;
        let reserved = rows * count.next_multiple_of(4) * if inputs[0].dtype() == DType::F64 { 2 } else { 1 };
        let blocks = source.reserve(inputs, reserved as u128 * BLOCKS_PER_RESULT)?.blocks();
        let mut draws = blocks.flat_map(|[a, b, c, d]| [unit_f64(a, b), unit_f64(c, d)]);
        for row in inputs[0].to_f64s()?.chunks_exact_mut(classes) {
            let peak = row.iter().copied().filter(|logit| logit.is_finite()).fold(f64::MIN, f64::max);
            let mut total = 0.0;
            for logit in row.iter_mut() {
                total += if logit.is_finite() { (*logit - peak).exp() } else { 0.0 };
                *logit = total;
            }
            samples
                .extend(draws.by_ref().take(count).map(|draw| row.partition_point(|&so_far| so_far <= draw * total)));
        }
        index_tensor(dtype, &[rows, count], &samples)
    })
}

/// Advances the state of a `tf.random.Generator`: a variable that holds a counter and a key.
fn skip(site: &Site<'_>) -> Made {
    let returns_state = !site.outputs.is_empty();
    kernel_with_outputs(move |context, inputs, outputs| {
        let algorithm = scalar_int(&inputs[1], "alg")?;
        let results = scalar_int(&inputs[2], "delta")? as u64;
        let is_philox = algorithm == PHILOX.into() || algorithm == AUTO_SELECT.into();
        require!(is_philox, "algorithm {algorithm} is not supported on the CPU; Philox ({PHILOX}) is");
        let variable: &Variable = inputs[0].object()?;
        let mut slot = variable.write();
        let [low, high, key, ..] = own_value(context, variable, &mut slot, DType::I64)?.as_mut_slice::<i64>()? else {
            return Err(invalid_argument!("the state of a generator must have at least 3 elements"));
        };
        outputs.extend(returns_state.then(|| [*low, *high, *key].into()));
        let counter = (i128::from(*high) << 64 | i128::from(*low as u64))
            .wrapping_add(results.wrapping_mul(BLOCKS_PER_RESULT as u64).into());
        (*low, *high) = (counter as i64, (counter >> 64) as i64);
        Ok(())
    })
}
