//! What real tensors hold and random numbers lack.

use fastrand::Rng;
use tfgraph_graph_ir::{DType, Tensor};

#[derive(Clone, Copy)]
enum Style {
    Random,
    SmallIntegers,
    Mask,
    MostlyZeros,
    AllEqual,
    LargeOffset,
    WideRange,
}

fn floats(rng: &mut Rng, count: usize) -> Vec<f64> {
    use Style::*;
    let styles = [Random, Random, Random, Random, SmallIntegers, Mask, MostlyZeros, AllEqual, LargeOffset, WideRange];
    let style = styles[rng.usize(..styles.len())];
    let shared = [0.0, 1.0, -1.0, 0.1, 3.0][rng.usize(..5)];
    let offset = [30.0, -1000.0, 10_000.0][rng.usize(..3)];

    let mut value = || {
        let random = 4.0 * rng.f64() - 2.0;
        match style {
            Random => random,
            SmallIntegers => rng.i32(-3..=4).into(),
            Mask => rng.u8(..2).into(),
            MostlyZeros if rng.u8(..4) > 0 => 0.0,
            MostlyZeros => random,
            AllEqual => shared,
            LargeOffset => offset + random,
            WideRange => random * 10f64.powi(rng.i32(-4..=3)),
        }
    };
    (0..count).map(|_| value()).collect()
}

fn tensor(dtype: DType, shape: &[usize], values: &[f64]) -> Tensor {
    Tensor::from_f64s(dtype, shape, values).expect("idioms use only numbers and flags")
}

pub(crate) fn weights(rng: &mut Rng, shape: &[usize]) -> Tensor {
    tensor(DType::F32, shape, &floats(rng, shape.iter().product()))
}

pub(crate) fn positive_weights(rng: &mut Rng, shape: &[usize]) -> Tensor {
    let values: Vec<f64> = floats(rng, shape.iter().product()).iter().map(|value| value.abs() + 0.25).collect();
    tensor(DType::F32, shape, &values)
}

pub(crate) fn bytes(rng: &mut Rng, shape: &[usize]) -> Tensor {
    let limit = [127, 127, 1][rng.usize(..3)];
    let levels: Vec<u8> = (0..shape.iter().product()).map(|_| rng.i8(-limit..=limit) as u8).collect();
    Tensor::from_bytes(DType::QI8, shape, levels).expect("there is one byte for each element")
}

pub(crate) fn feed(rng: &mut Rng, dtype: DType, shape: &[usize]) -> Tensor {
    let count = shape.iter().product();
    let mut values = match dtype {
        DType::Bool => {
            let share = [0.0, 0.5, 0.5, 0.8, 1.0][rng.usize(..5)];
            (0..count).map(|_| f64::from(rng.f64() < share)).collect()
        }
        _ if dtype.is_float() => floats(rng, count),
        _ => (0..count).map(|_| rng.i32(-3..=9).into()).collect(),
    };
    if count > 0 && dtype != DType::Bool && rng.u8(..8) == 0 {
        // As integers, the infinities become the extremes.
        for _ in 0..rng.u8(1..=2) {
            values[rng.usize(..count)] = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0][rng.usize(..4)];
        }
    }
    tensor(dtype, shape, &values)
}
