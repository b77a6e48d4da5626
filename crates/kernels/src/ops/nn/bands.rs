//! A convolution in bands of rows, whose input is put together and whose output is pooled in one core's cache.
//!
//! A volume becomes images: the layers that an output layer reads are stacked as its channels.

use std::ops::Range;

use tfgraph_compute::{Axis, ChannelMap, Epilogue, Filter, Pooling, Scratch, Window, copy_channels, pool3d};

use super::geometry::{Geometry, narrowed};
use super::tuned::convolve_images;
use crate::support::*;

/// The values of a band's input and output, which share the L2 cache with weights and transforms.
const BAND_VALUES: usize = 64 << 10;
/// Each band loads all the weights, which must be used this often: for a pointwise filter, and for any other.
const LEAST_PIXELS: [usize; 2] = [96, 384];
/// The height of Winograd's larger tiles.
const ROW_MULTIPLE: usize = 4;

/// Tensors to be joined along their channels.
#[derive(Clone, Copy)]
pub(crate) struct Parts<'a> {
    pub(crate) tensors: &'a [&'a Tensor],
    /// For all channels.
    pub(crate) map: Option<ChannelMap<'a>>,
}

impl<'a> Parts<'a> {
    /// The shape of the joined tensor.
    pub(super) fn shape(&self) -> Result<Shape> {
        require_min_rank(self.tensors[0], 1, "the input")?;
        let first = self.tensors[0].shape();
        let (axis, mut channels) = (first.len() - 1, 0usize);
        for (index, shape) in self.tensors.iter().map(|part| part.shape()).enumerate() {
            let fits = shape.len() == first.len() && shape[..axis] == first[..axis];
            require!(
                fits,
                "shapes may differ only in axis {axis}, but input 0 has {first:?} and input {index} has {shape:?}"
            );
            channels = channels.saturating_add(shape[axis]);
        }
        let fits = self.map.is_none_or(|map| map.scale.len() == channels && map.shift.len() == channels);
        require!(fits, "the input's scale and shift must have {channels} values");
        Ok(resized(first, axis, channels))
    }

    /// Cuts the parts where a group of `group` channels ends. Stacked, each group takes `stacked_group` channels.
    fn pieces(&self, group: usize, stacked_group: usize) -> Result<Vec<Piece<'a>>> {
        let mut pieces = Vec::new();
        let mut channel = 0;
        for part in self.tensors {
            let values = part.as_slice::<f32>()?;
            let stride = part.shape()[part.rank() - 1];
            let (start, end) = (channel, channel + stride);
            while channel < end {
                let own = channel..end.min((channel + 1).next_multiple_of(group));
                let narrow = |map: ChannelMap<'a>| ChannelMap {
                    scale: &map.scale[own.clone()],
                    shift: &map.shift[own.clone()],
                    ..map
                };
                pieces.push_fallibly(Piece {
                    values: values.get(channel - start..).unwrap_or_default(),
                    stride,
                    channels: own.len(),
                    offset: channel / group * stacked_group + channel % group,
                    map: self.map.map(narrow),
                });
                channel = own.end;
            }
        }
        Ok(pieces)
    }
}

/// Channels of one part that stay next to each other in the stacked input.
struct Piece<'a> {
    /// From the first pixel's on.
    values: &'a [f32],
    /// From one pixel to the next.
    stride: usize,
    channels: usize,
    /// Where the first layer's lie within a stacked pixel.
    offset: usize,
    map: Option<ChannelMap<'a>>,
}

/// A part of the output: some rows of one plane, or whole planes. Planes are numbered through the batch.
struct Band {
    planes: Range<usize>,
    rows: Range<usize>,
}

pub(super) struct Bands<'a> {
    batch: usize,
    /// Layers, rows and columns.
    axes: [Axis; 3],
    pool: [usize; 3],
    pieces: Vec<Piece<'a>>,
    filter: Filter<'a>,
    epilogue: Epilogue<'a>,
}

impl<'a> Bands<'a> {
    /// The filter is stacked. `pool` has a size for each spatial axis, or none.
    pub(super) fn new(
        geometry: Geometry,
        parts: Parts<'a>,
        filter: Filter<'a>,
        epilogue: Epilogue<'a>,
        pool: &[usize],
    ) -> Result<Self> {
        let Geometry { mut batch, mut axes, .. } = geometry;
        let pieces = parts.pieces(filter.inputs / axes[0].size, filter.inputs)?;

        if pool.is_empty() && axes.iter().all(|axis| *axis == Axis::pointwise(axis.input)) {
            // Pixels that do not mix can be cut anywhere.
            axes = [1, batch * geometry.inputs(), 1].map(Axis::pointwise);
            batch = 1;
        }
        let mut sizes = [1; 3];
        sizes[3 - pool.len()..].copy_from_slice(pool);
        Ok(Self { batch, axes, pool: sizes, pieces, filter, epilogue })
    }

    /// The layers, rows and columns of the output.
    fn pooled(&self) -> [usize; 3] {
        [0, 1, 2].map(|axis| self.axes[axis].output / self.pool[axis])
    }

    fn stacked_channels(&self) -> usize {
        self.filter.inputs * self.filter.groups
    }

    /// The scratch values that one row of the output takes.
    fn row_values(&self) -> usize {
        let [_, rows, columns] = self.axes;
        let input = columns.input.saturating_mul(rows.stride).saturating_mul(self.stacked_channels());
        input.saturating_add(columns.output * self.filter.outputs).saturating_mul(self.pool[0] * self.pool[1])
    }

    /// Cuts the output into bands, in order. A single one is to share its own work among the threads.
    fn cut(&self, threads: usize) -> Vec<Band> {
        let [layers, rows, _] = self.pooled();
        let planes = self.batch * layers;
        let row_pixels = self.pool[0] * self.pool[1] * self.axes[2].output;
        let least_pixels = LEAST_PIXELS[usize::from(self.axes[1].size * self.axes[2].size > 1)];
        let rows_each = (BAND_VALUES / self.row_values()).max(least_pixels.div_ceil(row_pixels));
        let wanted = (planes * rows).div_ceil(rows_each);
        if wanted < threads {
            return vec![Band { planes: 0..planes, rows: 0..rows }];
        }

        let wanted = wanted - wanted % threads;
        if wanted <= planes {
            let band = |index| Band { planes: share(planes, wanted, index), rows: 0..rows };
            return (0..wanted).map(band).collect_fallibly();
        }
        let unit = (1..ROW_MULTIPLE).find(|unit| (unit * self.pool[1]).is_multiple_of(ROW_MULTIPLE));
        let unit = unit.unwrap_or(ROW_MULTIPLE);
        let units = rows.div_ceil(unit);
        let per_plane = wanted.div_ceil(planes).min(units);
        let band = |index: usize| {
            let (plane, own) = (index / per_plane, share(units, per_plane, index % per_plane));
            Band { planes: plane..plane + 1, rows: own.start * unit..rows.min(own.end * unit) }
        };
        (0..planes * per_plane).map(band).collect_fallibly()
    }

    pub(super) fn run(&self, context: &Context<'_>, out: &mut [f32]) -> Result<()> {
        if out.is_empty() {
            return Ok(());
        }
        let bands = self.cut(context.parallel.threads());
        let [_, rows, columns] = self.pooled();
        let line = columns * self.filter.outputs;
        let largest = bands.iter().map(|band| band.planes.len() * band.rows.len()).max().unwrap_or(0);
        context.environment.buffers().admit(largest.saturating_mul(self.row_values().min(self.plane_values())))?;

        let inner = if bands.len() == 1 { *context } else { context.serial() };
        let lengths = bands.iter().map(|band| band.planes.len() * band.rows.len() * line);
        for_each_run(context, out, lengths, &|index, out| {
            let band = &bands[index];
            let first = (band.planes.start * rows + band.rows.start) * line;
            let residual = self.epilogue.residual.map(|residual| &residual[first..][..out.len()]);
            self.run_band(&inner, band, Epilogue { residual, ..self.epilogue }, out);
        });
        Ok(())
    }

    /// The values of one stacked plane. A stride may reach far beyond it.
    fn plane_values(&self) -> usize {
        (self.axes[1].input * self.axes[2].input).saturating_mul(self.stacked_channels())
    }

    fn run_band(&self, context: &Context<'_>, band: &Band, epilogue: Epilogue<'_>, out: &mut [f32]) {
        let [layers, all_rows, columns] = self.axes;
        let (input_rows, rows) = narrowed(all_rows, band.rows.start * self.pool[1]..band.rows.end * self.pool[1]);
        let window = Window { batch: band.planes.len() * self.pool[0], rows, columns };
        let len = window.input_pixels().saturating_mul(self.stacked_channels());

        let is_plain = layers == Axis::pointwise(layers.input) && self.pool[0] == 1;
        let is_contiguous = band.planes.len() == 1 || rows.input == all_rows.input;
        let mut gathered;
        let x = match &self.pieces[..] {
            [Piece { values, stride, map: None, .. }] if is_plain && is_contiguous => {
                &values[(band.planes.start * all_rows.input + input_rows.start) * columns.input * stride..][..len]
            }
            _ => {
                gathered = Scratch::new(len);
                self.gather(context, band, input_rows, &mut gathered);
                &gathered
            }
        };
        if self.pool == [1; 3] {
            return convolve_images(context, x, &window, self.filter, epilogue, out);
        }

        let mut convolved = Scratch::new(window.output_pixels().saturating_mul(self.filter.outputs));
        convolve_images(context, x, &window, self.filter, epilogue, &mut convolved);
        let pooling =
            |input: usize, size: usize| Axis { output: input / size, size, stride: size, ..Axis::pointwise(input) };
        let layers = pooling(window.batch, self.pool[0]);
        let window = Window {
            batch: 1,
            rows: pooling(rows.output, self.pool[1]),
            columns: pooling(columns.output, self.pool[2]),
        };
        pool3d(Pooling::Max, &convolved, (&layers, &window), self.filter.outputs, out, context.parallel);
    }

    /// Writes these input rows for each plane that the band convolves.
    fn gather(&self, context: &Context<'_>, band: &Band, input_rows: Range<usize>, to: &mut [f32]) {
        /// All pieces are written to so many values before the next, which keeps those in the L1 cache.
        const CHUNK_VALUES: usize = 4 << 10;
        let [layers, rows, columns] = self.axes;
        let (width, plane_pixels) = (self.stacked_channels(), input_rows.len() * columns.input);
        let pooled_layers = self.pooled()[0];
        let chunk_pixels = (CHUNK_VALUES / width).max(16);

        for_each_part(context, to, width, width, &|mut pixel, mut to| {
            while !to.is_empty() {
                let (plane, within) = (pixel / plane_pixels, pixel % plane_pixels);
                let count = chunk_pixels.min(plane_pixels - within).min(to.len() / width);
                let pooled_plane = band.planes.start + plane / self.pool[0];
                let volume = pooled_plane / pooled_layers;
                let layer = pooled_plane % pooled_layers * self.pool[0] + plane % self.pool[0];
                let first_pixel = |source: usize| {
                    ((volume * layers.input + source) * rows.input + input_rows.start) * columns.input + within
                };

                let chunk;
                (chunk, to) = to.split_at_mut(count * width);
                if layers.taps(layer).len() < layers.size {
                    chunk.fill(0.0);
                }
                for tap in layers.taps(layer) {
                    if let Some(source) = layers.source(layer, tap) {
                        self.copy_layer(first_pixel(source), tap, chunk);
                    }
                }
                pixel += count;
            }
        });
    }

    /// Copies input pixels from `first` on to the channels that a tap has in `chunk`.
    fn copy_layer(&self, first: usize, tap: usize, chunk: &mut [f32]) {
        let (width, group) = (self.stacked_channels(), self.filter.inputs / self.axes[0].size);
        let pixels = chunk.len() / width;
        for piece in &self.pieces {
            let (from, to) = (&piece.values[first * piece.stride..], &mut chunk[piece.offset + tap * group..]);
            copy_channels(from, to, [pixels, piece.channels], [piece.stride, width], piece.map);
        }
    }
}
