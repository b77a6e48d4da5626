use super::encode::to_bfloat;
use super::*;
use crate::testing::{Threads, assert_close, noise, reference_unary, with_each_kernel};
use crate::{Serial, Window};

const UNIT: Grid = Grid { step: 1.0, levels_per_unit: 1.0, zero: 0, lowest: 0 };

fn bytes(len: usize) -> Vec<u8> {
    noise(len, 128.0).iter().map(|value| (value + 128.0) as u8).collect()
}

fn signed(bytes: &[u8]) -> Vec<i8> {
    bytes.iter().map(|byte| byte.cast_signed()).collect()
}

fn dense(channels: usize, columns: usize, is_transposed: bool) -> Layout {
    Layout { taps: 1, channels, columns, is_transposed }
}

/// Products of whole numbers are exact in double precision.
fn naive(left: &[f32], weights: &[f32], rows: usize, layout: Layout) -> Vec<f32> {
    let Layout { channels, columns, is_transposed, .. } = layout;
    let weight = |at, column| weights[if is_transposed { column * channels + at } else { at * columns + column }];
    let term = |row, at, column| f64::from(left[row * channels + at]) * f64::from(weight(at, column));
    let sum = |row, column| (0..channels).map(|at| term(row, at, column)).sum::<f64>() as f32;
    (0..rows * columns).map(|index| sum(index / columns, index % columns)).collect()
}

fn floats<T: Copy + Into<f32>>(values: &[T], zero: u8) -> Vec<f32> {
    values.iter().map(|&value| value.into() - f32::from(zero)).collect()
}

fn product(input: Input<'_>, rows: usize, weights: &Weights) -> Vec<f32> {
    let mut out = vec![f32::NAN; rows * weights.layout().columns];
    matmul(input, rows, weights, Epilogue::default(), Output::Floats(&mut out), &Threads);
    out
}

/// Rows, columns and depth: every size of tile, and blocks of both orders.
fn sizes() -> impl Iterator<Item = [usize; 3]> {
    let small = (1..=7).flat_map(|rows| [1, 8, 16, 25, 57, 112].map(|columns| [rows, columns, 3 * rows + columns % 7]));
    small.chain([[1, 700, 260], [70, 290, 804], [500, 24, 16], [4, 5, 0], [0, 3, 2], [3, 0, 2]])
}

#[test]
fn every_kernel_gives_the_exact_integers() {
    for (index, [rows, columns, depth]) in sizes().enumerate() {
        let (layout, zero) = (dense(depth, columns, index % 2 == 1), [0, 128, 37, 255][index % 4]);
        let (x, levels) = (bytes(rows * depth), signed(&bytes(depth * columns)));
        let want = naive(&floats(&x, zero), &floats(&levels, 0), rows, layout);
        with_each_kernel(|| {
            let weights = Weights::of_bytes(&levels, layout, &vec![1.0; columns], &Threads);
            assert_eq!(product(Input::Given(Values::Levels(&x, Grid { zero, ..UNIT })), rows, &weights), want);
            let mut unpacked = vec![0; levels.len()];
            weights.unpack(&mut unpacked);
            assert_eq!(unpacked, levels);
        });
    }
}

#[test]
fn extremes_do_not_saturate_or_overflow() {
    with_each_kernel(|| {
        for (level, zero, weight) in [(255, 0, -128), (255, 0, 127), (0, 255, -128), (0, 128, 127), (255, 255, 127)] {
            for [rows, columns, depth] in [[6, 112, 64], [2, 3, DEEPEST]] {
                let (layout, steps) = (dense(depth, columns, false), vec![1.0; columns]);
                let weights = Weights::of_bytes(&vec![weight; depth * columns], layout, &steps, &Serial);
                let x = vec![level; rows * depth];
                let want = (i64::from(level) - i64::from(zero)) * i64::from(weight) * depth as i64;
                let got = product(Input::Given(Values::Levels(&x, Grid { zero, ..UNIT })), rows, &weights);
                assert_eq!(got, vec![want as f32; rows * columns]);
            }
        }
    });
}

#[test]
fn floats_meet_weights_of_both_widths() {
    let rounded = |values: Vec<f32>| Vec::from_iter(values.iter().map(|&it| f32::from_bits(to_bfloat(it) << 16)));
    for (index, [rows, columns, depth]) in sizes().enumerate() {
        let (layout, x) = (dense(depth, columns, index % 2 == 1), rounded(noise(rows * depth, 1.0)));
        let (levels, values, scale) =
            (signed(&bytes(depth * columns)), noise(depth * columns, 1.0), noise(columns, 1.0));
        let scaled = |sums: Vec<f32>| Vec::from_iter(sums.iter().zip(scale.iter().cycle()).map(|(sum, by)| sum * by));
        let of_bytes = scaled(naive(&x, &floats(&levels, 0), rows, layout));
        let of_halves = scaled(naive(&x, &rounded(values.clone()), rows, layout));
        with_each_kernel(|| {
            let (input, what) = (Input::Given(Values::Floats(&x)), [rows, columns, depth]);
            assert_close(&product(input, rows, &Weights::of_bytes(&levels, layout, &scale, &Serial)), &of_bytes, what);
            let halves = Weights::rounded(&values, layout, Some(&scale), &Threads);
            assert_close(&product(input, rows, &halves), &of_halves, what);
        });
    }
}

#[test]
fn bfloats_round_to_even_and_keep_nan() {
    let bits = [0x3f80_8000, 0x3f81_8000, 0x3f80_8001, 0x7f80_0001, 0xffff_ffff, 0xff80_0000];
    assert_eq!(bits.map(|bits| to_bfloat(f32::from_bits(bits))), [0x3f80, 0x3f82, 0x3f81, 0x7fc0, 0xffff, 0xff80]);
}

#[test]
fn each_row_has_its_own_range() {
    let (rows, layout) = (40, dense(51, 70, false));
    let (mut x, levels) = (noise(rows * 51, 1.0), signed(&bytes(51 * 70)));
    x[..51].fill(0.0);
    (x[60], x[110], x[160]) = (1e20, f32::NAN, f32::INFINITY);
    let round = |row: &[f32]| {
        let top = row.iter().fold(0f32, |top, value| top.max(value.abs()));
        let scale = (127.0 / top).min(f32::MAX);
        Vec::from_iter(row.iter().map(|value| (value * scale).round_ties_even() * (top / 127.0)))
    };
    let want = naive(&Vec::from_iter(x.chunks(51).flat_map(round)), &floats(&levels, 0), rows, layout);
    with_each_kernel(|| {
        let got = product(Input::RoundedByRow(&x), rows, &Weights::of_bytes(&levels, layout, &[1.0; 70], &Serial));
        got.chunks(70).zip(want.chunks(70)).for_each(|(got, want)| assert_close(got, want, "by row"));
    });
}

#[test]
fn convolutions_pad_with_the_level_of_zero_and_finish_in_bytes() {
    let grid = |step: f32, zero| Grid { step, levels_per_unit: 1.0 / step, zero, lowest: 0 };
    let (from, beside, to) = (grid(0.5, 90), grid(0.25, 128), grid(0.125, 20));
    let slides = [[1, 1, 1, 0], [1, 2, 1, 0], [3, 1, 1, 1], [7, 2, 1, 3], [3, 1, 2, 2], [2, 3, 1, 4]];
    for (index, slide) in slides.into_iter().enumerate() {
        for (channels, columns, is_depthwise) in [(3, 40, false), (20, 70, false), (83, 83, true)] {
            let window = Window::square([2, 9, 11], slide);
            let inputs = if is_depthwise { 1 } else { channels };
            let (x, levels) =
                (bytes(window.input_pixels() * channels), signed(&bytes(window.size() * inputs * columns)));
            let (steps, bias, residual) =
                (noise(columns, 0.002), noise(columns, 9.0), bytes(window.output_pixels() * columns));
            let activation = [Some(Unary::Relu6), Some(Unary::LeakyRelu(0.5)), None][index % 3];
            let epilogue =
                Epilogue { bias: Some(&bias), residual: Some(Values::Levels(&residual, beside)), activation };

            let (centred, filter) = (floats(&x, from.zero), floats(&levels, 0));
            let one = |at: usize| {
                let (column, mut sum) = (at % columns, 0.0);
                for (pixel, tap) in window.reads(at / columns) {
                    for input in 0..inputs {
                        let value = centred[pixel * channels + if is_depthwise { column } else { input }];
                        sum += value * filter[(tap * inputs + input) * columns + column];
                    }
                }
                let value = sum * (steps[column] * from.step) + bias[column] + (f32::from(residual[at]) - 128.0) * 0.25;
                let value = activation.map_or(value, |op| reference_unary(op, value));
                ((value * 8.0).round_ties_even() + 20.0) as u8
            };
            let want: Vec<u8> = (0..residual.len()).map(one).collect();

            with_each_kernel(|| {
                let mut got = vec![0; want.len()];
                let out = Output::Levels(&mut got, to);
                if is_depthwise {
                    depthwise_conv2d((&x, from), &window, (&filter, &steps), epilogue, out, &Threads);
                } else {
                    let layout = Layout { taps: window.size(), channels, columns, is_transposed: false };
                    let weights = Weights::of_bytes(&levels, layout, &steps, &Serial);
                    conv2d(Values::Levels(&x, from), &window, &weights, epilogue, out, &Threads);
                }
                assert_eq!(got, want, "{window:?}");
            });
        }
    }
}

#[test]
fn grids_round_to_even_and_clamp() {
    let grid = Grid { step: 0.5, levels_per_unit: 2.0, zero: 128, lowest: 1 };
    let values = [0.25, 0.75, -0.25, -1e30, f32::INFINITY, 63.4, -0.0].repeat(5);
    with_each_kernel(|| {
        let (mut levels, mut back) = (vec![0; values.len()], vec![0.0; values.len()]);
        assert!(grid.to_levels(&[1e30; 35], &mut levels, &Serial));
        assert!(!grid.to_levels(&values, &mut levels, &Serial));
        grid.to_values(&levels, &mut back, &Serial);
        assert_eq!(back, [0.0, 1.0, 0.0, -63.5, 63.5, 63.5, 0.0].repeat(5));
    });
}

#[test]
fn a_single_row_is_as_exact_as_floats_whatever_it_holds() {
    let (layout, mut levels) = (dense(301, 70, false), signed(&bytes(301 * 70)));
    levels[..70].fill(0);
    let mask = Vec::from_iter((0..301).map(|at| f32::from(at % 3 == 0)));
    // The first value meets only zeros, so it must not make the others coarser.
    let with_first = |first: f32| [vec![first], noise(300, 1.0)].concat();
    let firsts = [1.0, -300.0, 1e6, 1e30, f32::INFINITY, f32::NAN].map(with_first);
    for x in [vec![0.0; 301], mask, noise(301, 1e-20), noise(301, 1e30), noise(602, 5.0)].into_iter().chain(firsts) {
        let rows = x.len() / 301;
        let want = naive(&x, &floats(&levels, 0), rows, layout);
        with_each_kernel(|| {
            let weights = Weights::of_bytes(&levels, layout, &[1.0; 70], &Serial);
            assert_close(&product(Input::Given(Values::Floats(&x)), rows, &weights), &want, x[0]);
        });
    }
}
