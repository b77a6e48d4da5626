//! Which constants of a sum must be added where the graph adds them.

use tfgraph_graph_ir::Tensor;

use crate::Skip;

/// A term of this size is likely there to cancel its like, as when a timestamp is centred. Whatever is added to
/// it before that loses ten bits or more.
const LARGE: f64 = 1024.0;

const REASON: &str = "a large offset would swallow a smaller term";

/// Refuses to move or merge float terms of which one is a large offset.
pub fn require_moderate(terms: impl IntoIterator<Item = f64>) -> Result<(), Skip> {
    Skip::require(terms.into_iter().all(|term| term.abs() < LARGE), REASON)
}

/// Refuses to regroup a float sum with these constants if one is large, or dwarfs another as in `1 - p + 1e-8`.
pub fn require_regroupable(constants: &[&Tensor]) -> Result<(), Skip> {
    let (mut least, mut most) = (f64::INFINITY, 0f64);
    for constant in constants.iter().filter(|constant| constant.dtype().is_float()) {
        for size in constant.to_f64s()?.into_iter().map(f64::abs).filter(|&size| size != 0.0) {
            (least, most) = (least.min(size), most.max(size));
        }
    }
    require_moderate([most])?;
    Skip::require(constants.len() < 2 || most < LARGE * least, REASON)
}
