//! A part of a product, for callers that use each block of results while it is in the cache.

use std::ops::Range;

use super::block::{Order, multiply_block};
use super::{Matrix, PackedMatrix};
use crate::epilogue::Destination;
use crate::size::product;

/// The columns of [`matmul_columns`] start at a multiple of this.
pub const COLUMN_BLOCK: usize = 384;

/// `out = left × weights`, for only these columns and on this thread.
///
/// # Panics
/// If the sizes do not agree, or the columns do not start at a multiple of [`COLUMN_BLOCK`].
pub fn matmul_columns(left: Matrix<'_>, weights: &PackedMatrix, columns: Range<usize>, out: &mut [f32]) {
    assert!(
        columns.start.is_multiple_of(COLUMN_BLOCK) && columns.end <= weights.columns(),
        "there are no such columns"
    );
    let fits = left.columns == weights.depth() && out.len() == product([left.rows, columns.len()]);
    assert!(fits, "the matrices do not fit each other");

    let right = weights.panels_from(columns.start);
    let to = Destination::plain(out.as_mut_ptr(), columns.len());
    let order = Order::choose(left.rows, columns.len(), left.columns);
    // SAFETY: the sizes agree, and the output is borrowed uniquely.
    unsafe { multiply_block(left.rows, columns.len(), left.rows_from(0), &right, &to, order) };
}
