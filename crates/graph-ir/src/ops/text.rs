//! Strings, parsing, tables, and sparse and ragged tensors.

use super::dims::{chained, prefixed, suffix, vector};
use super::math::reduced;
use super::reshape::stated_shape;
use crate::infer::{Fact, Inference};
use crate::op::Registry;
use crate::{DType, Dim, PartialShape, Result};

pub(super) fn register(ops: &mut Registry) {
    ops.shape(
        "StringLength StringLower StringUpper StringStrip StringToHashBucket StringToHashBucketFast \
         StringToHashBucketStrong AsString StringToNumber EncodeBase64 DecodeBase64 RegexFullMatch RegexReplace \
         StaticRegexFullMatch StaticRegexReplace UnicodeTranscode DecodeCSV",
        |c| c.set_all(c.shape(0).clone()),
    );
    ops.shape("StringFormat SerializeTensor LookupTableSize LookupTableSizeV2", |c| c.set(0, PartialShape::scalar()));
    ops.shape("Substr", |c| c.set(0, c.shape(0).broadcast(c.shape(1))?));
    ops.shape("StringJoin", |c| {
        c.set(0, (0..c.input_count()).try_fold(PartialShape::scalar(), |shape, input| shape.broadcast(c.shape(input)))?)
    });
    ops.shape("ReduceJoin", |c| c.set(0, reduced(c)?));
    ops.shape("Fingerprint", |c| c.set(0, matrix(c.shape(0).dim(0), Dim::Known(8))));
    ops.shape("DecodeRaw DecodePaddedRaw", |c| c.set(0, chained(c.shape(0), &vector(Dim::Unknown))));
    ops.shape("UnicodeDecode UnicodeDecodeWithOffsets UnicodeEncode StringNGrams RaggedRange RaggedCross", |c| {
        c.set_all(vector(Dim::Unknown))
    });
    ops.shape("StringSplit StringSplitV2 SparseCross SparseCrossV2 SparseCrossHashed", |c| {
        sparse(c, [0, 1, 2], Dim::Known(2))
    });
    ops.shape("ParseExample ParseExampleV2 ParseSingleExample", parse_example);

    ops.shape(
        "HashTableV2 MutableHashTableV2 MutableHashTableOfTensorsV2 MutableDenseHashTableV2 AnonymousHashTable \
         AnonymousMutableHashTable AnonymousMutableHashTableOfTensors AnonymousMutableDenseHashTable",
        table,
    );
    ops.shape("LookupTableFindV2", |c| match c.input(0).held() {
        [(_, key), (_, value)] if key.rank() == Some(0) => c.set(0, chained(c.shape(1), value)),
        _ => Ok(()),
    });

    ops.shape("SparseToDense", |c| c.set(0, stated_shape(c.input(1))?));
    ops.shape("SparseReshape", |c| {
        c.set(0, matrix(c.shape(0).dim(0), c.shape(2).dim(0)))?;
        c.set(1, c.shape(2).with_rank(1)?)
    });
    ops.shape("SparseReorder", |c| (0..2).try_for_each(|port| c.set(port, c.shape(port).clone())));
    ops.shape("SparseFillEmptyRows", |c| {
        c.set_all(vector(Dim::Unknown))?;
        c.set(0, matrix(Dim::Unknown, c.shape(0).dim(1)))?;
        c.set(3, c.shape(1).with_rank(1)?)
    });
    ops.shape("SparseSlice SparseConcat SparseAdd", |c| sparse(c, [0, 1, 2], c.shape(0).dim(1)));
    ops.shape("SparseDenseCwiseAdd SparseDenseCwiseMul SparseDenseCwiseDiv SparseSoftmax", |c| {
        c.set(0, c.shape(1).with_rank(1)?)
    });
    ops.shape("SparseTensorDenseAdd", |c| c.set(0, c.shape(3).clone()));
    ops.shape("SparseTensorDenseMatMul", |c| {
        let (a, b) = (c.input(2).as_shape(), c.shape(3).with_rank(2)?);
        c.set(0, matrix(a.dim(c.attr::<bool>("adjoint_a")?.into()), b.dim((!c.attr::<bool>("adjoint_b")?).into())))
    });

    ops.shape(
        "RaggedTensorToSparse DenseToDenseSetOperation DenseToSparseSetOperation SparseToSparseSetOperation",
        |c| sparse(c, [0, 1, 2], Dim::Unknown),
    );
    ops.shape("RaggedTensorToTensor", ragged_to_dense);
    ops.shape("RaggedGather", |c| {
        c.set_all(vector(Dim::Unknown))?;
        let values = suffix(c.shape(c.input_count().saturating_sub(2)), Some(1))?;
        c.set(c.output_count().saturating_sub(1), prefixed(&[Dim::Unknown], &values))
    });
}

fn matrix(rows: Dim, columns: Dim) -> PartialShape {
    PartialShape::from_iter([rows, columns])
}

/// Sets the outputs that hold a sparse tensor's indices, values and shape.
fn sparse(c: &mut Inference<'_>, [indices, values, shape]: [usize; 3], rank: Dim) -> Result<()> {
    c.set(indices, matrix(Dim::Unknown, rank))?;
    c.set(values, vector(Dim::Unknown))?;
    c.set(shape, vector(rank))
}

fn parse_example(c: &mut Inference<'_>) -> Result<()> {
    let batch = match c.node.op() {
        "ParseExample" => c.shape(0).with_rank(1)?,
        "ParseSingleExample" => PartialShape::scalar(),
        _ => c.shape(0).clone(),
    };
    let (count, rank) =
        (c.attr::<Vec<DType>>("sparse_types")?.len(), batch.rank().map_or(Dim::Unknown, |rank| Dim::from(rank + 1)));
    c.set_all(vector(Dim::Unknown))?;
    (0..count).try_for_each(|at| sparse(c, [at, count + at, 2 * count + at], rank))?;
    let dense: Vec<PartialShape> = c.attr("dense_shapes")?;
    dense.iter().enumerate().try_for_each(|(at, shape)| c.set(3 * count + at, chained(&batch, shape)))
}

fn table(c: &mut Inference<'_>) -> Result<()> {
    let key = if c.input_count() > 0 { c.shape(0).clone() } else { PartialShape::scalar() };
    let value = c.attr("value_shape").unwrap_or(PartialShape::scalar());
    c.set(0, Fact::handle([(c.attr("key_dtype")?, key), (c.attr("value_dtype")?, value)]))
}

fn ragged_to_dense(c: &mut Inference<'_>) -> Result<()> {
    let ragged_rank =
        c.attr::<Vec<&str>>("row_partition_types")?.into_iter().filter(|&kind| kind != "FIRST_DIM_SIZE").count();
    let found = chained(&PartialShape::of_rank(ragged_rank + 1), &suffix(c.shape(1), Some(1))?);
    c.set(0, found.merge(&c.input(0).as_shape())?)
}
