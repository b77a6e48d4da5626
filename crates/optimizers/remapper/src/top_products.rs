//! Keeping only the greatest scores of a product.

use tfgraph_graph_ir::DType;
use tfgraph_graph_ir::fused::TopProducts;
use tfgraph_optimizer_core::{NodeRef, Patch, Rule, Skip};

pub(crate) const RULE: Rule = Rule::exact(
    "fuse-top-products",
    "TopK(MatMul(x, constant), k) => one kernel that keeps only the best scores",
    &["TopKV2"],
    fuse,
);

/// With fewer candidates, the scores stay in the cache anyway, and the threads are better divided by queries.
const LEAST_CANDIDATES: usize = 4096;

fn fuse(root: NodeRef<'_>) -> Result<Patch, Skip> {
    let product = root.input(0).solely_produced_by(&["MatMul"])?;
    Skip::unless(root.input(0).dtype() == DType::F32 && !product.attr("transpose_a")?)?;
    let is_transposed = product.attr("transpose_b")?;
    let weights = product.input(1).constant()?;
    let k = root.input(1).constant()?;

    let &[rows, columns] = weights.shape() else { return Err(Skip::NoMatch) };
    let candidates = if is_transposed { rows } else { columns };
    let k = usize::try_from(k.to_i64()?).ok().filter(|_| k.rank() == 0).ok_or(Skip::NoMatch)?;
    Skip::unless(candidates >= LEAST_CANDIDATES && (1..=candidates / 16).contains(&k))?;

    let mut patch = Patch::new();
    let node = TopProducts { k, is_transposed, index_dtype: root.output(1).dtype() }.to_node();
    let values = patch.node(node, product.operands());
    Ok(if root.output(1).is_used() { patch.finish_all([values, values.port(1)]) } else { patch.finish(values) })
}
