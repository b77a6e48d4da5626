//! Single-thread speed of the kernels, at sizes from well-known networks. An element is a floating-point operation
//! of the direct method, so Gelem/s reads as GFLOP/s; for the vector functions it is one value.

use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use tfgraph_compute::*;

fn values(len: usize) -> Scratch {
    let mut values = Scratch::new(len);
    values.iter_mut().enumerate().for_each(|(index, value)| *value = (index % 17) as f32 * 0.01 - 0.08);
    values
}

/// One square image under a square filter, padded to keep its size.
fn window(side: usize, size: usize, stride: usize) -> Window {
    let padding = size.saturating_sub(stride) / 2;
    let axis = Axis { input: side, output: side.div_ceil(stride), size, stride, dilation: 1, padding };
    Window { batch: 1, rows: axis, columns: axis }
}

fn rectified(bias: &[f32]) -> Epilogue<'_> {
    Epilogue { bias: Some(bias), residual: None, activation: Some(Unary::Relu6) }
}

fn measure(criterion: &mut Criterion, group: &str, name: String, elements: usize, mut run: impl FnMut()) {
    let mut group = criterion.benchmark_group(group);
    group.throughput(Throughput::Elements(elements as u64)).bench_function(name, |bencher| bencher.iter(&mut run));
}

fn products(criterion: &mut Criterion) {
    for [rows, depth, columns] in [[256, 1024, 1024], [128, 64, 128], [3136, 64, 256], [1, 512, 1000]] {
        let (a, b, mut out) = (values(rows * depth), values(depth * columns), values(rows * columns));
        let (left, right) = (Matrix::new(&a, rows, depth), Matrix::new(&b, depth, columns));
        let (name, operations) = (format!("{rows}x{depth}x{columns}"), 2 * rows * depth * columns);
        let (packed, plain) = (PackedMatrix::new(right, None, &Serial), Epilogue::default());
        measure(criterion, "packed", name.clone(), operations, || {
            matmul_packed(left, &packed, plain, &mut out, &Serial)
        });
        measure(criterion, "unpacked", name, operations, || matmul(left, right, plain, &mut out, &Serial));
    }
}

/// Multiply-adds in registers alone, which no product of floats can beat.
fn peak(criterion: &mut Criterion) {
    const STEPS: usize = 10_000;

    #[inline(always)]
    fn chains<const N: usize>() {
        let (mut sums, factor) = (black_box([1f32; N]), black_box(0.5));
        for _ in 0..STEPS {
            sums.iter_mut().for_each(|sum| *sum = sum.mul_add(factor, factor));
        }
        black_box(sums);
    }

    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512f")]
        fn avx512() {
            chains::<192>();
        }
        #[target_feature(enable = "avx2,fma")]
        fn avx2() {
            chains::<96>();
        }
        let has_avx2 = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
        let levels =
            [("avx512", is_x86_feature_detected!("avx512f"), 192, avx512 as unsafe fn()), ("avx2", has_avx2, 96, avx2)];
        for (name, _, lanes, run) in levels.into_iter().filter(|level| level.1) {
            // SAFETY: the CPU has the instructions.
            measure(criterion, "dense peak", name.into(), 2 * STEPS * lanes, || unsafe { run() });
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    measure(criterion, "dense peak", "baseline".into(), 2 * STEPS * 96, chains::<96>);
}

/// The dense layers of transformers in each precision.
fn dense_layers(criterion: &mut Criterion) {
    let shapes = [
        [197, 768, 768],
        [197, 768, 2304],
        [197, 768, 3072],
        [197, 3072, 768],
        [35, 768, 3072],
        [13, 384, 1536],
        [1, 768, 50257],
    ];
    let named = shapes.map(|[rows, depth, columns]| (format!("{rows}x{depth}x{columns}"), [rows, depth, columns]));
    for (name, [rows, depth, columns]) in named {
        let (x, weights, mut out) = (values(rows * depth), values(depth * columns), values(rows * columns));
        let operations = 2 * rows * depth * columns;
        let packed = PackedMatrix::new(Matrix::new(&weights, depth, columns), None, &Serial);
        measure(criterion, "dense f32", name.clone(), operations, || {
            matmul_packed(Matrix::new(&x, rows, depth), &packed, Epilogue::default(), &mut out, &Serial);
        });

        let layout = narrow::Layout { taps: 1, channels: depth, columns, is_transposed: false };
        let levels = Vec::from_iter(weights.iter().map(|weight| (weight * 1000.0) as i8));
        let bytes = narrow::Weights::of_bytes(&levels, layout, &values(columns), &Serial);
        let halves = narrow::Weights::rounded(&weights, layout, None, &Serial);
        let floats = narrow::Input::Given(narrow::Values::Floats(&x));
        for (group, input, weights) in [
            ("dense bf16", floats, &halves),
            ("dense 8-bit weights", floats, &bytes),
            ("dense int8", narrow::Input::RoundedByRow(&x), &bytes),
        ] {
            measure(criterion, group, name.clone(), operations, || {
                narrow::matmul(input, rows, weights, Default::default(), narrow::Output::Floats(&mut out), &Serial);
            });
        }
    }
}

fn convolutions(criterion: &mut Criterion) {
    for [side, size, stride, inputs, outputs] in
        [[224, 7, 2, 3, 64], [56, 3, 1, 64, 64], [7, 3, 1, 512, 512], [35, 5, 1, 48, 64]]
    {
        let (window, cache, bias) = (window(side, size, stride), FilterCache::default(), values(outputs));
        let (x, weights) = (values(side * side * inputs), values(size * size * inputs * outputs));
        let filter = Filter { values: &weights, inputs, outputs, groups: 1, scale: None, cache: Some(&cache) };
        let mut out = values(window.output_pixels() * outputs);
        let name = format!("{side}px {size}x{size} stride {stride} {inputs} to {outputs}");
        measure(criterion, "conv", name, 2 * window.output_pixels() * weights.len(), || {
            conv2d(&x, &window, filter, rectified(&bias), &mut out, &Serial);
        });
    }
    for [side, size, stride, channels] in [[112, 3, 1, 32], [112, 3, 2, 96], [14, 5, 1, 672]] {
        let (window, bias) = (window(side, size, stride), values(channels));
        let (x, filter) = (values(side * side * channels), values(size * size * channels));
        let mut out = values(window.output_pixels() * channels);
        let name = format!("{side}px {size}x{size} stride {stride} {channels}");
        measure(criterion, "depthwise", name, 2 * window.output_pixels() * filter.len(), || {
            depthwise_conv2d(&x, &window, channels, &filter, rectified(&bias), &mut out, &Serial);
        });
    }
}

fn vectors(criterion: &mut Criterion) {
    let (x, mut out) = (values(4096), values(4096));
    for op in [Unary::Exp, Unary::Log, Unary::Tanh, Unary::Swish, Unary::Gelu] {
        measure(criterion, "vector", format!("{op:?}"), x.len(), || unary(op, &x, &mut out));
    }
    measure(criterion, "vector", "softmax".into(), x.len(), || softmax(&mut out, 128, &Serial));
    measure(criterion, "vector", "layer norm".into(), x.len(), || {
        layer_norm(&x, &x[..256], &x[..256], 1e-3, &mut out, &Serial)
    });
    measure(criterion, "vector", "transpose".into(), x.len(), || transpose(&x, 64, 64, &mut out, &Serial));
}

criterion_group!(benches, peak, products, dense_layers, convolutions, vectors);
criterion_main!(benches);
