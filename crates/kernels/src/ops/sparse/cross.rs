//! Feature crosses: for each row, every combination of one value from each column.

use std::ops::Range;

use siphasher::sip::SipHasher24;

use super::{Sparse, row_indices};
use crate::ops::text::hash;
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("SparseCross SparseCrossV2 SparseCrossHashed", sparse_cross);
    kernels.add("RaggedCross", ragged_cross);
}

/// Strings or integers, in rows.
struct Column<'a> {
    values: &'a Tensor,
    splits: Vec<usize>,
    is_dense: bool,
}

impl<'a> Column<'a> {
    fn sparse(context: &Context<'_>, indices: &Tensor, values: &'a Tensor, shape: &Tensor) -> Result<Self> {
        require_shape(shape, &[2], "the shape of a sparse column")?;
        let sparse = Sparse::new(indices, values, shape)?;
        let rows = sparse.entries().map(|place| place[0]);
        require!(rows.is_sorted(), "the entries of a sparse column must be ordered by row");
        let mut splits = repeated(context, 0, sparse.shape[0] + 1)?;
        for place in sparse.entries() {
            splits[place[0] + 1] += 1;
        }
        for row in 0..sparse.shape[0] {
            splits[row + 1] += splits[row];
        }
        Ok(Self { values: sparse.values, splits, is_dense: false })
    }

    fn dense(context: &Context<'_>, values: &'a Tensor) -> Result<Self> {
        let [rows, width] = sizes(values, "a dense column")?;
        let mut splits = room_for(context, rows + 1)?;
        splits.extend((0..=rows).map(|row| row * width));
        Ok(Self { values, splits, is_dense: true })
    }

    fn row(&self, row: usize) -> Range<usize> {
        self.splits[row]..self.splits[row + 1]
    }

    fn texts(&self, context: &Context<'_>) -> Result<Vec<Bytes>> {
        if self.values.dtype() == DType::String {
            return Ok(self.values.as_slice::<Bytes>()?.iter().cloned().collect_fallibly());
        }
        let mut texts = Texts::new(context)?;
        for value in self.values.as_slice::<i64>()? {
            texts.write(value.to_string())?;
            texts.end();
        }
        texts.finish()
    }

    fn hashes(&self, of_bytes: impl Fn(&[u8]) -> u64, of_int: impl Fn(i64) -> u64) -> Result<Vec<u64>> {
        match self.values.dtype() {
            DType::String => Ok(self.values.as_slice::<Bytes>()?.iter().map(|text| of_bytes(text)).collect_fallibly()),
            _ => Ok(self.values.as_slice()?.iter().copied().map(of_int).collect_fallibly()),
        }
    }
}

/// The row splits of all combinations.
fn crossed_splits(context: &Context<'_>, columns: &[Column<'_>]) -> Result<Vec<usize>> {
    let rows = columns.first().map_or(0, |column| column.splits.len() - 1);
    require!(columns.iter().all(|column| column.splits.len() == rows + 1), "every column must have {rows} rows");
    let (mut splits, mut total) = (room_for(context, rows + 1)?, 0usize);
    splits.push(0);
    for row in 0..rows {
        let count = columns.iter().map(|column| column.row(row).len()).fold(1, usize::saturating_mul);
        total = total.saturating_add(count);
        splits.push(total);
    }
    // Each value has two coordinates.
    room_for::<[i64; 2]>(context, total)?;
    Ok(splits)
}

/// Joins the texts of each combination, and returns them with their row splits.
fn joined_texts(context: &Context<'_>, columns: &[Column<'_>], separator: &[u8]) -> Result<(Tensor, Vec<usize>)> {
    let splits = crossed_splits(context, columns)?;
    let features = columns.iter().map(|column| column.texts(context)).collect::<Result<Vec<_>>>()?;
    let (mut texts, mut choice) = (Texts::new(context)?, Shape::from_elem(0, columns.len()));
    for row in 0..splits.len() - 1 {
        let lengths: Shape = columns.iter().map(|column| column.row(row).len()).collect();
        for _ in splits[row]..splits[row + 1] {
            let parts =
                (0..columns.len()).map(|column| &features[column][columns[column].splits[row] + choice[column]]);
            texts.join(parts, separator)?;
            texts.end();
            advance(&mut choice, &lengths);
        }
    }
    Ok((Tensor::vector(texts.finish()?), splits))
}

/// Folds the hashes of each combination, starting from `key` if there is one, and returns their buckets with their
/// row splits.
fn hashed(
    context: &Context<'_>,
    columns: &[Column<'_>],
    hashes: impl Fn(&Column<'_>) -> Result<Vec<u64>>,
    key: Option<u64>,
    buckets: i64,
) -> Result<(Tensor, Vec<usize>)> {
    let splits = crossed_splits(context, columns)?;
    let features = columns.iter().map(hashes).collect::<Result<Vec<_>>>()?;
    let mut values = context.allocate(DType::I64, &splits[splits.len() - 1..])?;
    let all = values.as_mut_slice::<i64>()?;
    for (row, bounds) in splits.windows(2).enumerate().filter(|(_, bounds)| bounds[0] < bounds[1]) {
        // Each column multiplies the folds so far. Going backwards, none is overwritten before it is read.
        let (out, mut count) = (&mut all[bounds[0]..bounds[1]], 1);
        out[0] = key.unwrap_or(0) as i64;
        for (index, (column, hashes)) in columns.iter().zip(&features).enumerate() {
            let (hashes, starts_fold) = (&hashes[column.row(row)], index == 0 && key.is_none());
            for earlier in (0..count).rev() {
                let folded = out[earlier] as u64;
                for (out, &hash) in out[earlier * hashes.len()..].iter_mut().zip(hashes) {
                    *out = if starts_fold { hash } else { hash::fingerprint_pair(folded, hash) } as i64;
                }
            }
            count *= hashes.len();
        }
    }
    for value in all {
        *value = bucket(*value as u64, buckets);
    }
    Ok((values, splits))
}

fn bucket(hash: u64, buckets: i64) -> i64 {
    let buckets = if buckets > 0 { buckets } else { i64::MAX };
    (hash % buckets as u64) as i64
}

/// The crossing that a node's attributes describe.
#[derive(Clone, Copy)]
enum Crossing {
    Joined,
    Hashed { key: u64, buckets: i64 },
}

impl Crossing {
    fn of(site: &Site<'_>, output: DType) -> Result<Self> {
        let hashed = site.attr("hashed_output").unwrap_or(false);
        require!(
            site.node.op() == "SparseCrossHashed" || hashed == (output == DType::I64),
            "hashed_output {hashed} does not give {output}"
        );
        if !hashed {
            return Ok(Self::Joined);
        }
        Ok(Self::Hashed { key: site.attr::<i64>("hash_key")? as u64, buckets: site.attr("num_buckets")? })
    }

    fn apply(self, context: &Context<'_>, columns: &[Column<'_>], separator: &[u8]) -> Result<(Tensor, Vec<usize>)> {
        let Self::Hashed { key, buckets } = self else { return joined_texts(context, columns, separator) };
        let hashes = |column: &Column<'_>| column.hashes(hash::fingerprint, |value| value as u64);
        hashed(context, columns, hashes, Some(key), buckets)
    }
}

/// A column's hashes in `SparseCrossHashed`: strong ones if there are keys, and otherwise fingerprints.
fn salted_hashes(column: &Column<'_>, keys: Option<[u64; 2]>) -> Result<Vec<u64>> {
    let of_bytes = |bytes: &[u8]| match keys {
        Some([first, second]) => SipHasher24::new_with_keys(first, second).hash(bytes),
        None => hash::fingerprint(bytes),
    };
    // TensorFlow hashes only the low four bytes of an integer, and not even those in a dense column.
    let keeps_integers = column.is_dense && keys.is_none();
    column.hashes(of_bytes, |value| if keeps_integers { value as u64 } else { of_bytes(&value.to_le_bytes()[..4]) })
}

const SEPARATOR: &[u8] = b"_X_";

/// The columns from `count` each of indices, values and shapes.
fn sparse_columns<'a>(context: &Context<'_>, inputs: &'a [Tensor], count: usize) -> Result<Vec<Column<'a>>> {
    (0..count).map(|at| Column::sparse(context, &inputs[at], &inputs[count + at], &inputs[2 * count + at])).collect()
}

fn type_count(site: &Site<'_>, attr: &str) -> Result<usize> {
    site.attr::<Vec<DType>>(attr).map(|dtypes| dtypes.len())
}

fn sparse_cross(site: &Site<'_>) -> Made {
    let sparse = type_count(site, "sparse_types")?;
    let dense = type_count(site, "dense_types")?;
    let crossing = Crossing::of(site, site.outputs[1].dtype)?;
    require!(
        site.attr::<usize>("N")? == sparse,
        "there must be indices and a shape for each of {sparse} sparse columns"
    );
    kernel_with_outputs(move |context, inputs, outputs| {
        let mut columns = sparse_columns(context, inputs, sparse)?;
        let (dense, settings) = inputs[3 * sparse..].split_at(dense);
        for values in dense {
            columns.push(Column::dense(context, values)?);
        }
        let (values, splits) = match settings {
            [separator] => crossing.apply(context, &columns, &scalar::<Bytes>(separator, "sep")?)?,
            [buckets, strong, salt] => {
                require_shape(salt, &[2], "salt")?;
                let buckets = scalar_int(buckets, "num_buckets")?;
                let is_strong = scalar::<bool>(strong, "strong_hash")?;
                let salt = salt.to_i64s()?;
                let keys = is_strong.then(|| [salt[0] as u64, salt[1] as u64]);
                hashed(context, &columns, |column| salted_hashes(column, keys), None, buckets)?
            }
            _ => crossing.apply(context, &columns, SEPARATOR)?,
        };
        let [indices, shape] = row_indices(&splits)?;
        outputs.extend([indices, values, shape]);
        Ok(())
    })
}

fn ragged_cross(site: &Site<'_>) -> Made {
    let ragged = type_count(site, "ragged_values_types")?;
    let sparse = type_count(site, "sparse_values_types")?;
    let counts_agree = type_count(site, "ragged_splits_types")? == ragged && site.attr::<usize>("Nsparse")? == sparse;
    require!(counts_agree, "every ragged column needs row splits, and every sparse one indices and a shape");
    let order: Bytes = site.attr("input_order")?;
    let crossing = Crossing::of(site, site.outputs[0].dtype)?;
    let splits_dtype = site.outputs[1].dtype;
    kernel_with_outputs(move |context, inputs, outputs| {
        let ragged_column = |at: usize| {
            Ok(Column {
                values: &inputs[at],
                splits: row_splits(&inputs[ragged + at], inputs[at].len(), "row splits")?,
                is_dense: false,
            })
        };
        let mut ragged_columns = (0..ragged).map(ragged_column);
        let mut sparse_columns = sparse_columns(context, &inputs[2 * ragged..], sparse)?.into_iter().map(Ok);
        let mut dense_columns = inputs[2 * ragged + 3 * sparse..].iter().map(|values| Column::dense(context, values));
        let columns = order.iter().map(|kind| match kind {
            b'R' => ragged_columns.next(),
            b'S' => sparse_columns.next(),
            b'D' => dense_columns.next(),
            _ => None,
        });
        let columns = columns
            .collect::<Option<Result<Vec<_>>>>()
            .ok_or_else(|| invalid_argument!("input_order {order:?} does not list the inputs"))??;
        let (values, splits) = crossing.apply(context, &columns, SEPARATOR)?;
        outputs.extend([values, index_vector(splits_dtype, &splits)?]);
        Ok(())
    })
}
