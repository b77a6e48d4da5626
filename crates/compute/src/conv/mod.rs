//! Convolutions of NHWC images.

pub(crate) mod depthwise;
pub(crate) mod direct;
mod first_layer;
mod separable;
mod sliced;
mod winograd;

use std::sync::OnceLock;

pub use depthwise::depthwise_conv2d;
pub use separable::{Depthwise, Pointwise, separable_conv2d};

use crate::epilogue::Destination;
use crate::parallel::{run_tasks, share, task_count};
use crate::size::product;
use crate::{
    Binary, Epilogue, Matrix, Operand, PackedMatrix, Parallel, Scratch, Serial, Window, binary, matmul_packed,
};

/// The weights of a convolution, as `[rows, columns, inputs, outputs]`. The window gives the first two.
#[derive(Clone, Copy, Debug)]
pub struct Filter<'a> {
    /// The weights.
    pub values: &'a [f32],
    /// The input channels of one group.
    pub inputs: usize,
    /// The output channels of all groups.
    pub outputs: usize,
    /// Into how many groups the channels fall; a group's outputs read only its inputs.
    pub groups: usize,
    /// A factor for each output channel's weights.
    pub scale: Option<&'a [f32]>,
    /// Where to keep the prepared weights, if the same ones will be used again.
    pub cache: Option<&'a FilterCache>,
}

/// One filter's weights in the forms that convolutions have needed so far.
#[derive(Debug, Default)]
pub struct FilterCache {
    groups: OnceLock<Vec<PackedMatrix>>,
    suits_winograd: OnceLock<bool>,
    /// By [`winograd::Form::slot`].
    winograd: [OnceLock<PackedMatrix>; 2],
}

/// Unlike `get_or_init`, never blocks: the thread that fills the cell may be waiting for this one's help.
fn filled<T>(cell: &OnceLock<T>, make: impl FnOnce() -> T) -> &T {
    cell.get().unwrap_or_else(|| {
        let value = make();
        cell.get_or_init(|| value)
    })
}

impl FilterCache {
    /// The memory that its forms take.
    pub fn byte_len(&self) -> usize {
        let transformed = self.winograd.iter().filter_map(OnceLock::get);
        self.groups.get().into_iter().flatten().chain(transformed).map(PackedMatrix::byte_len).sum()
    }

    /// The filter as one packed matrix for each group.
    fn packed(&self, filter: Filter<'_>, parallel: &dyn Parallel) -> &[PackedMatrix] {
        filled::<Vec<_>>(&self.groups, || {
            let shape = [filter.values.len() / filter.outputs.max(1), filter.outputs / filter.groups];
            let pack = |group: usize| {
                let first = group * shape[1];
                let weights = Matrix::strided(filter.values.get(first..).unwrap_or(&[]), shape, [filter.outputs, 1]);
                PackedMatrix::new(weights, filter.scale.map(|scale| &scale[first..first + shape[1]]), parallel)
            };
            (0..filter.groups).map(pack).collect()
        })
    }
}

/// `out = epilogue(x ⋆ filter)`, by Winograd's method where that is faster and differs only by rounding.
///
/// # Panics
/// If the sizes do not agree.
pub fn conv2d(
    x: &[f32],
    window: &Window,
    filter: Filter<'_>,
    epilogue: Epilogue<'_>,
    out: &mut [f32],
    parallel: &dyn Parallel,
) {
    convolve(x, window, filter, epilogue, out, parallel, true);
}

/// As [`conv2d`], but every output is the sum of its own window's products.
///
/// # Panics
/// If the sizes do not agree.
pub fn conv2d_direct(
    x: &[f32],
    window: &Window,
    filter: Filter<'_>,
    epilogue: Epilogue<'_>,
    out: &mut [f32],
    parallel: &dyn Parallel,
) {
    convolve(x, window, filter, epilogue, out, parallel, false);
}

fn convolve(
    x: &[f32],
    window: &Window,
    filter: Filter<'_>,
    epilogue: Epilogue<'_>,
    out: &mut [f32],
    parallel: &dyn Parallel,
    may_transform: bool,
) {
    let Filter { inputs, outputs, groups, .. } = filter;
    window.check([x.len(), out.len()], [inputs.saturating_mul(groups), outputs]);
    assert!(outputs.is_multiple_of(groups), "the groups do not divide the outputs");
    assert!(filter.values.len() == product([window.size(), inputs, outputs]), "the filter does not fit the window");
    assert!(filter.scale.is_none_or(|scale| scale.len() == outputs), "the scale does not fit the filter");
    if out.is_empty() {
        return;
    }
    if inputs == 1 && outputs == groups && groups > 1 {
        return by_channel(x, window, filter, epilogue, out, parallel);
    }
    if first_layer::suits(window, &filter) {
        return first_layer::convolve(x, window, filter, epilogue, out, parallel);
    }

    let temporary = FilterCache::default();
    let cache = filter.cache.unwrap_or(&temporary);
    let form = may_transform.then(|| winograd::Form::best(window, &filter)).flatten();
    let form = form.filter(|_| *filled(&cache.suits_winograd, || winograd::suits(filter.values, window.size())));
    let everything = 0..window.output_pixels();
    let doubtful;
    let runs = if let Some(form) = form {
        let weights = filled(&cache.winograd[form.slot], || winograd::transform_filter(form, filter, parallel));
        let to = Destination::new(out, outputs, outputs, epilogue);
        // SAFETY: the sizes agree, and the output is borrowed uniquely.
        doubtful = unsafe { winograd::convolve(form, x, window, weights, &to, parallel) };
        &doubtful
    } else {
        std::slice::from_ref(&everything)
    };
    if runs.is_empty() {
        return;
    }

    let packed = cache.packed(filter, parallel);
    assert!(packed.len() == groups && packed[0].columns() * groups == outputs, "the cache is another filter's");
    assert!(packed[0].depth() == window.size() * inputs, "the cache is another filter's");
    if groups == 1 && window.rows.is_pointwise() && window.columns.is_pointwise() {
        return matmul_packed(Matrix::new(x, window.input_pixels(), inputs), &packed[0], epilogue, out, parallel);
    }

    let to = Destination::new(out, outputs, outputs, epilogue);
    let tasks = task_count(parallel, runs.len().saturating_mul(4 * filter.values.len())).min(runs.len());
    // Many runs are short, and are shared out whole.
    let (tasks, within): (_, &dyn Parallel) =
        if runs.len() > parallel.threads() { (tasks, &Serial) } else { (1, parallel) };
    run_tasks(parallel, tasks, |task| {
        for pixels in &runs[share(runs.len(), tasks, task)] {
            // SAFETY: the sizes agree, the output is borrowed uniquely, and the runs do not overlap.
            unsafe { direct::convolve(x, window, inputs, packed, pixels.clone(), &to, within) };
        }
    });
}

/// A group for each channel makes the convolution depthwise.
fn by_channel(
    x: &[f32],
    window: &Window,
    filter: Filter<'_>,
    epilogue: Epilogue<'_>,
    out: &mut [f32],
    parallel: &dyn Parallel,
) {
    let mut scaled = Scratch::new(filter.scale.map_or(0, |_| filter.values.len()));
    if let Some(scale) = filter.scale {
        binary(Binary::Mul, Operand::Slice(filter.values), Operand::Slice(scale), &mut scaled);
    }
    let values = if filter.scale.is_some() { &scaled } else { filter.values };
    depthwise_conv2d(x, window, filter.outputs, values, epilogue, out, parallel);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Unary;
    use crate::testing::{Threads, assert_close, at_each_level, noise, reference_epilogue};

    /// Returns the Winograd tile that was used.
    fn check(window: Window, [inputs, outputs, groups]: [usize; 3], poisoned: bool) -> Option<usize> {
        let mut x = noise(window.input_pixels() * inputs * groups, 1.0);
        if poisoned {
            x[700] = f32::INFINITY;
        }
        let (values, scale) = (noise(window.size() * inputs * outputs, 1.0), noise(outputs, 1.0));
        let (bias, residual) = (noise(outputs, 1.0), noise(window.output_pixels() * outputs, 1.0));
        let activation = Some(if outputs % 2 == 0 { Unary::Relu } else { Unary::LeakyRelu(0.5) });
        let epilogue = Epilogue { bias: Some(&bias), residual: Some(&residual), activation };
        let one = |index: usize| {
            let (output, first) = (index % outputs, index % outputs / (outputs / groups) * inputs);
            let terms = window.reads(index / outputs).flat_map(|read| (0..inputs).map(move |input| (read, input)));
            let product = |((pixel, tap), input): ((usize, usize), usize)| {
                x[pixel * inputs * groups + first + input] * values[(tap * inputs + input) * outputs + output]
            };
            terms.map(product).sum::<f32>() * scale[output]
        };
        let mut want: Vec<f32> = (0..residual.len()).map(one).collect();
        reference_epilogue(&mut want, epilogue);
        let filter = |cache| Filter { values: &values, inputs, outputs, groups, scale: Some(&scale), cache };
        at_each_level(|| {
            let (cache, mut got) = (FilterCache::default(), vec![0.0; want.len()]);
            for _ in 0..2 {
                got.fill(f32::NAN);
                conv2d(&x, &window, Filter { cache: Some(&cache), ..filter(None) }, epilogue, &mut got, &Threads);
                assert_close(&got, &want, window);
            }
        });
        winograd::Form::best(&window, &Filter { cache: Some(&FilterCache::default()), ..filter(None) })
            .map(|it| it.tile[0].max(it.tile[1]))
    }

    #[test]
    fn direct_matches_naive() {
        let slides = [[1, 1, 1, 0], [1, 2, 1, 0], [1, 1, 1, 2], [3, 1, 1, 1], [7, 2, 1, 3], [3, 1, 2, 2], [2, 3, 1, 4]];
        for slide in slides {
            for channels in [[3, 40, 1], [5, 9, 3], [20, 7, 1], [0, 4, 1], [1, 19, 19], [4, 32, 8]] {
                assert_eq!(check(Window::square([2, 13, 17], slide), channels, false), None);
                check(Window::square([1, 2, 1], slide), channels, false);
            }
        }
    }

    #[test]
    fn first_layers_match_naive() {
        for slide in [[3, 1, 1, 1], [3, 2, 1, 0], [7, 2, 1, 3], [4, 4, 1, 0], [2, 1, 1, 5]] {
            for channels in [[1, 5, 1], [2, 16, 1], [3, 32, 1], [3, 57, 1], [4, 64, 1]] {
                check(Window::square([2, 9, 53], slide), channels, true);
                for narrow in [4, 6, 7, 11, 17] {
                    check(Window::square([2, 9, narrow], slide), channels, false);
                }
            }
        }
    }

    #[test]
    fn winograd_matches_naive() {
        assert_eq!(check(Window::square([2, 37, 30], [3, 1, 1, 1]), [35, 41, 1], false), Some(4));
        assert_eq!(check(Window::square([1, 17, 18], [3, 1, 1, 0]), [64, 112, 1], false), Some(4));
        assert_eq!(check(Window::square([1, 8, 7], [3, 1, 1, 1]), [128, 150, 1], false), Some(2));
        assert_eq!(check(Window::square([1, 28, 28], [3, 1, 1, 1]), [64, 16, 1], false), Some(4));
        assert_eq!(check(Window::square([1, 15, 18], [5, 1, 1, 2]), [35, 41, 1], false), Some(2));
        for (size, tile) in [(3, 4), (5, 4), (7, 2)] {
            let square = Window::square([2, 15, 19], [size, 1, 1, 1]);
            let flat = crate::Axis { padding: 1, output: 7, ..crate::Axis::pointwise(5) };
            assert_eq!(check(Window { rows: flat, ..square }, [99, 110, 1], false), Some(tile));
            assert_eq!(check(Window { columns: flat, ..square }, [99, 110, 1], false), Some(tile));
        }
    }

    #[test]
    fn winograd_leaves_an_infinity_where_it_belongs() {
        assert_eq!(check(Window::square([1, 24, 24], [3, 1, 1, 0]), [32, 33, 1], true), Some(4));
    }

    /// The results of both methods, for 32 channels in and out of a window that Winograd's would take.
    fn both_methods(window: Window, x: &[f32], values: &[f32]) -> [Vec<f32>; 2] {
        [conv2d, conv2d_direct].map(|method| {
            let cache = FilterCache::default();
            let filter = Filter { values, inputs: 32, outputs: 32, groups: 1, scale: None, cache: Some(&cache) };
            assert!(winograd::Form::best(&window, &filter).is_some());
            let mut out = vec![f32::NAN; window.output_pixels() * 32];
            method(x, &window, filter, Epilogue::default(), &mut out, &Threads);
            out
        })
    }

    #[test]
    fn counts_and_shifts_are_exact() {
        let window = Window::square([1, 24, 24], [3, 1, 1, 1]);
        let (x, weights) = (noise(24 * 24 * 32, 3.0), noise(9 * 32 * 32, 100.0));
        let rounded = |values: &[f32]| values.iter().map(|value| value.round()).collect::<Vec<_>>();
        let shift: Vec<f32> = (0..weights.len()).map(|at| if at == at / 32 * 33 { 0.3 } else { 0.0 }).collect();
        at_each_level(|| {
            for (x, weights) in
                [(rounded(&x), rounded(&weights)), (rounded(&x), vec![0.25; 9216]), (x.clone(), shift.clone())]
            {
                let [default, direct] = both_methods(window, &x, &weights);
                assert_eq!(default, direct);
            }
        });
    }

    #[test]
    fn taps_of_very_different_sizes_are_not_transformed() {
        let window = Window::square([1, 24, 24], [3, 1, 1, 1]);
        let weights: Vec<f32> = noise(9 * 32 * 32, 9.0).iter().map(|exponent| exponent.exp()).collect();
        let [default, direct] = both_methods(window, &noise(24 * 24 * 32, 1.0), &weights);
        assert_eq!(default, direct);
    }

    #[test]
    fn an_output_rounds_in_proportion_to_its_own_window() {
        let square = Window::square([2, 23, 26], [3, 1, 1, 1]);
        let flat = crate::Axis::pointwise(1);
        let long = Window::square([2, 130, 130], [5, 1, 1, 2]);
        let windows = [
            square,
            Window::square([2, 40, 41], [5, 1, 1, 2]),
            Window { rows: flat, ..long },
            Window { columns: flat, ..long },
        ];
        // By pixel: blank stripes, a blank half, a few pixels alone, and markers of missing data.
        let gains: [fn(usize) -> f32; 5] = [
            |pixel| if pixel % 26 > 12 { 0.0 } else { 10.0 },
            |pixel| if pixel > 149 { 0.0 } else { 1.0 },
            |pixel| if pixel % 97 == 0 { 1.0 } else { 0.0 },
            |pixel| if pixel % 101 == 57 { 1e30 } else { 1.0 },
            |pixel| if pixel % 101 == 57 { 1e5 } else { 1.0 },
        ];
        at_each_level(|| {
            for (window, gain) in windows.into_iter().flat_map(|window| gains.map(|gain| (window, gain))) {
                let mut x = noise(window.input_pixels() * 32, 1.0);
                x.iter_mut().enumerate().for_each(|(at, value)| *value *= gain(at / 32));
                let [default, direct] = both_methods(window, &x, &noise(window.size() * 32 * 32, 1.0));
                default.chunks(32).zip(direct.chunks(32)).for_each(|(got, want)| assert_close(got, want, window));
            }
        });
    }
}
