//! Diagonals and bands of matrices.

use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("Diag", |_| kernel(diag));
    kernels.add("DiagPart", |_| kernel(diag_part));
    kernels.add("MatrixDiag MatrixDiagV2 MatrixDiagV3", matrix_diag);
    kernels.add("MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3", matrix_diag_part);
    kernels.add("MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3", matrix_set_diag);
    kernels.add("MatrixBandPart", |_| kernel(band_part));
}

fn main_diagonal(len: usize) -> View {
    View::of(&[len * len]).stepped(0, 0, len, len as isize + 1)
}

fn diag(context: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let x = &inputs[0];
    require_min_rank(x, 1, "the diagonal")?;
    let mut out = context.zeros(x.dtype(), &joined(&[x.shape(), x.shape()]))?;
    copy_view(context, x, &View::of(&[x.len()]), &mut out, &main_diagonal(x.len())).map(|()| out)
}

fn diag_part(context: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let x = &inputs[0];
    let (first, second) = x.shape().split_at(x.rank() / 2);
    require!(x.rank() > 0 && first == second, "shape {:?} is not two equal halves", x.shape());
    read_view(context, x, &main_diagonal(product(first)), first)
}

/// The diagonals `low..=high`, packed as rows of one length from the highest down.
#[derive(Clone, Copy)]
struct Band {
    low: i64,
    high: i64,
    /// Whether short diagonals above and below the main one start at the left.
    left_aligned: [bool; 2],
}

impl Band {
    fn of(site: &Site<'_>) -> Self {
        let align = site.attr::<&str>("align").unwrap_or("LEFT_LEFT");
        Self { low: 0, high: 0, left_aligned: [align.starts_with("LEFT"), align.ends_with("LEFT")] }
    }

    fn with(self, k: Option<&Tensor>) -> Result<Self> {
        let Some(k) = k else { return Ok(self) };
        match *k.to_i64s()? {
            [only] => Ok(Self { low: only, high: only, ..self }),
            [low, high] if low <= high => Ok(Self { low, high, ..self }),
            _ => Err(invalid_argument!("k must be one diagonal or a rising pair, but is {k:.8}")),
        }
    }

    /// The length of the longest diagonal from `low` to `high`.
    fn longest(low: i64, high: i64, [rows, columns]: [usize; 2]) -> usize {
        (rows as i64 + high.min(0)).min(columns as i64 - low.max(0)).max(0) as usize
    }

    /// The shape of the packed diagonals of matrices of `shape`.
    fn packed_shape(self, shape: &[usize]) -> Result<Shape> {
        let (batch, &[rows, columns]) = matrices(shape)?;
        let inside = |k: i64| k == 0 || (-(rows as i64) < k && k < columns as i64);
        require!(
            inside(self.low) && inside(self.high),
            "diagonals {} to {} are outside {rows}x{columns} matrices",
            self.low,
            self.high
        );
        let count = [(self.high - self.low) as usize + 1];
        Ok(joined(&[
            batch,
            if self.low < self.high { &count } else { &[] },
            &[Self::longest(self.low, self.high, [rows, columns])],
        ]))
    }

    /// For each packed element, its index in the matrices, or [`NO_ROW`] for padding.
    fn places(self, context: &Context<'_>, shape: &[usize]) -> Result<Vec<usize>> {
        let (_, &size @ [rows, columns]) = matrices(shape)?;
        let mut places = repeated(context, NO_ROW, element_count(&self.packed_shape(shape)?)?)?;
        let (longest, count) = (Self::longest(self.low, self.high, size), (self.high - self.low) as usize + 1);
        for (index, packed) in places.chunks_exact_mut(longest.max(1)).enumerate() {
            let k = self.high - (index % count) as i64;
            let len = Self::longest(k, k, size);
            let is_left = (k >= 0 && self.left_aligned[0]) || (k <= 0 && self.left_aligned[1]);
            let first = index / count * rows * columns + if k >= 0 { k as usize } else { -k as usize * columns };
            let packed = &mut packed[if is_left { 0 } else { longest - len }..][..len];
            packed.iter_mut().enumerate().for_each(|(step, place)| *place = first + step * (columns + 1));
        }
        Ok(places)
    }

    fn write(self, context: &Context<'_>, packed: &Tensor, mut matrices: Tensor) -> Result<Tensor> {
        require_shape(packed, &self.packed_shape(matrices.shape())?, "the diagonal")?;
        let places = self.places(context, matrices.shape())?;
        update_rows(&mut matrices, &places, 1, packed, Update::Assign).map(|()| matrices)
    }
}

fn matrices(shape: &[usize]) -> Result<(&[usize], &[usize; 2])> {
    shape
        .split_last_chunk()
        .ok_or_else(|| invalid_argument!("the input must have at least rank 2, but has shape {shape:?}"))
}

fn padding(inputs: &[Tensor], index: usize) -> Result<Tensor> {
    let Some(value) = inputs.get(index) else { return Tensor::zeros(inputs[0].dtype(), &[]) };
    require_rank(value, 0, "padding_value").map(|()| value.clone())
}

fn matrix_diag(site: &Site<'_>) -> Made {
    let band = Band::of(site);
    kernel(move |context, inputs| {
        let (packed, band) = (&inputs[0], band.with(inputs.get(1))?);
        let own_axes = 1 + usize::from(band.low < band.high);
        require_min_rank(packed, own_axes, "the diagonal")?;
        let longest = packed.shape()[packed.rank() - 1];
        let least = [-band.high.min(0), band.low.max(0)].map(|shift| longest + shift as usize);
        let given = |index: usize| {
            inputs.get(index).map_or(Ok(-1), |size| scalar_int(size, "a size")).map(|size| usize::try_from(size).ok())
        };
        let size = match (given(2)?, given(3)?) {
            (None, None) => [least[0].max(least[1]); 2],
            (rows, columns) => [rows.unwrap_or(least[0]), columns.unwrap_or(least[1])],
        };
        let shape = joined(&[&packed.shape()[..packed.rank() - own_axes], &size]);
        band.write(context, packed, filled(context, &shape, &padding(inputs, 4)?)?)
    })
}

fn matrix_diag_part(site: &Site<'_>) -> Made {
    let band = Band::of(site);
    kernel(move |context, inputs| {
        let (x, band) = (&inputs[0], band.with(inputs.get(1))?);
        take_rows_or(
            context,
            x,
            &band.places(context, x.shape())?,
            &band.packed_shape(x.shape())?,
            &padding(inputs, 2)?,
        )
    })
}

fn matrix_set_diag(site: &Site<'_>) -> Made {
    let band = Band::of(site);
    kernel(move |context, inputs| {
        let matrices = context.writable(take(&mut inputs[0]))?;
        band.with(inputs.get(2))?.write(context, &inputs[1], matrices)
    })
}

fn band_part(context: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let mut x = context.writable(take(&mut inputs[0]))?;
    let [rows, columns] = *matrices(x.shape())?.1;
    let (lower, upper) = (scalar_int(&inputs[1], "num_lower")?, scalar_int(&inputs[2], "num_upper")?);
    require!(
        lower <= rows as i64 && upper <= columns as i64,
        "a band of {lower} below and {upper} above does not fit {rows}x{columns} matrices"
    );
    let [lower, upper] = [lower, upper].map(|count| usize::try_from(count).unwrap_or(usize::MAX));
    let zero = Tensor::zeros(x.dtype(), &[])?;
    by_size!(x.dtype(), T => {
        let zero = &T::of(&zero)?[0];
        for_each_part(context, T::of_mut(&mut x)?, columns, columns, &|first, part| {
            for (row, cells) in (0..rows).cycle().skip(first % rows).zip(part.chunks_exact_mut(columns)) {
                cells[..row.saturating_sub(lower).min(columns)].fill(T::clone(zero));
                cells[(row + 1).saturating_add(upper).min(columns)..].fill(T::clone(zero));
            }
        });
    });
    Ok(x)
}
