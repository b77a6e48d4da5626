//! Fused LSTM and GRU cells.

use crate::PartialShape;
use crate::op::Registry;

pub(super) fn register(ops: &mut Registry) {
    ops.shape("LSTMBlockCell GRUBlockCell", |c| c.set_all(c.shape(1).with_rank(2)?));
    ops.shape("BlockLSTM BlockLSTMV2", |c| {
        c.set_all(PartialShape::from_iter([c.shape(1).dim(0), c.shape(1).dim(1), c.shape(2).dim(1)]))
    });
}
