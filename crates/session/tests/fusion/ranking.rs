//! Sparse embedding lookups, and the best scores of a product.

use super::convolutions::in_session;
use super::*;

/// As `safe_embedding_lookup_sparse` writes it. The inputs only keep it from being folded.
const LOOKUP: &str = r#"
    input zero: i64[]
    indices = AddV2(i64[6,2]{3, 0, 0, 0, 0, 1, 1, 0, 3, 1, 0, 2}, zero)
    ids = AddV2(i64[6]{4, 2, -1, -7, 4, 6}, zero)
    is_valid = GreaterEqual(ids, i64[]{0})
    places = Where(is_valid)
    kept = Reshape(places, [-1])
    kept_indices = GatherV2(indices, kept, 0)
    kept_ids = GatherV2(ids, kept, 0)
    filled = SparseFillEmptyRows(kept_indices, kept_ids, i64[2]{5, 3}, i64[]{0})
    rows = StridedSlice(filled, [0, 0], [0, 1], [1, 1]) begin_mask=1 end_mask=1 shrink_axis_mask=2
    distinct = Unique(filled:1)
    embedded = GatherV2(<7,19>, distinct, 0)
    combined = SparseSegmentMean(embedded, distinct:1, rows)
    column = Reshape(filled:2, [-1, 1])
    is_empty = Tile(column, [1, 19])
    zeros = ZerosLike(combined)
    fetch y = Select(is_empty, zeros, combined)
"#;

#[test]
fn a_safe_lookup_becomes_one_op() {
    for combiner in ["SparseSegmentSum", "SparseSegmentMean", "SparseSegmentSqrtN"] {
        let (ops, [got, want]) = in_session(&LOOKUP.replace("SparseSegmentMean", combiner));
        assert_eq!(ops, ["AddV2", "AddV2", "_EmbeddingBag"]);
        assert_eq!(got, want);
    }
}

#[test]
fn a_lookup_that_only_looks_alike_keeps_its_own_steps() {
    for (usual, other, kept) in [
        ("ids, i64[]{0}", "ids, i64[]{3}", "Where"),
        ("ZerosLike", "OnesLike", "SparseFillEmptyRows"),
        ("[1, 19]", "[1, 19])\n is_full = LogicalNot(is_empty", "SparseFillEmptyRows"),
    ] {
        let text = LOOKUP.replace(usual, other);
        let text = if text.contains("is_full") { text.replace("Select(is_empty", "Select(is_full") } else { text };
        let (ops, [got, want]) = in_session(&text);
        assert!(ops.iter().any(|op| op == kept), "{ops:?}");
        assert_eq!(got, want);
    }
}

#[test]
fn a_folded_width_does_not_keep_the_old_lookup_running() {
    let after_state = LOOKUP
        .replace("input zero: i64[]", "zero = RandomUniformInt(i32[0]{}, i64[]{0}, i64[]{1})")
        .replace("is_empty = Tile(column, [1, 19])", "width = [1, 19] ^combined\n is_empty = Tile(column, width)");
    let (ops, [got, want]) = in_session(&after_state);
    assert!(ops.iter().any(|op| op == "_EmbeddingBag") && !ops.iter().any(|op| op.starts_with("Sparse")), "{ops:?}");
    assert_eq!(got, want);
}

#[test]
fn a_dense_lookup_joins_its_mean_or_sum() {
    let text = "
        input zero: i32[]
        ids = AddV2(i32[2,1,3]{4, 0, 4, 6, 1, 2}, zero)
        embedded = GatherV2(<7,70>, ids, 0)
        fetch y = Mean(embedded, 2)
    ";
    check(Target::Session, text, "AddV2 _DenseEmbeddingBag");
    check(Target::Session, &text.replace("Mean(embedded, 2)", "Sum(embedded, [-2])"), "AddV2 _DenseEmbeddingBag");
    for other in ["embedded, 1)", "embedded, 3)", "embedded, [1, 2])", "embedded, 2) keep_dims=true"] {
        check(Target::Session, &text.replace("embedded, 2)", other), "AddV2 GatherV2 Mean");
    }
}

#[test]
fn the_best_products_are_those_of_the_whole_matrix() {
    // The samples are coarse, so every product is exact and many are tied.
    let text = "
        input x: f32[53,3]
        scores = MatMul(x, <5003,3>) transpose_b=true
        best = TopKV2(scores, 70)
        fetch values = Neg(best)
        fetch indices = Neg(best:1)
    ";
    for text in [text.to_owned(), text.replace("<5003,3>) transpose_b=true", "<3,4100>)")] {
        let (ops, [got, want]) = in_session(&text);
        assert_eq!(ops, ["Neg", "Neg", "_TopProducts"]);
        assert_eq!(got, want);
    }
    assert!(!fires("fuse-top-products", &text.replace("scores =", "fetch scores =")));
}
