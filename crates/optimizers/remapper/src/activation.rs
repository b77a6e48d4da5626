//! Activations that graphs spell out in several ops.

use std::f64::consts::FRAC_1_SQRT_2;

use tfgraph_graph_ir::DType;
use tfgraph_optimizer_core::{NodeRef, Patch, Rule, Skip, Value};

use crate::chain::Program;
use crate::product::{Product, scalar};

pub(crate) const SWISH: Rule = Rule::rounding("fuse-swish", "x * Sigmoid(x) => Swish(x)", &["Mul"], swish);
pub(crate) const HARD_SWISH: Rule =
    Rule::rounding("fuse-hard-swish", "x * Relu6(x + 3) / 6 => HardSwish(x)", &["Mul", "RealDiv"], hard_swish);
pub(crate) const GELU: Rule = Rule::rounding("fuse-gelu", "x / 2 * Erfc(-x / √2) => Gelu(x)", &["Mul"], gelu);

fn swish(root: NodeRef<'_>) -> Result<Patch, Skip> {
    root.either_order(|x, gate| {
        let sigmoid = gate.solely_produced_by(&["Sigmoid"])?;
        Skip::unless(x.dtype() == DType::F32 && Product::of(sigmoid.input(0), Some(x)).is(1.0, &[x]))?;
        Ok(Program::unary("Swish", x).into_patch())
    })
}

fn hard_swish(root: NodeRef<'_>) -> Result<Patch, Skip> {
    let whole = root.output(0);
    Skip::unless(whole.dtype() == DType::F32)?;
    let gate = Product::of(whole, None).factors.into_iter().find(|factor| factor.op() == "Relu6");
    let gate = gate.ok_or(Skip::NoMatch)?;
    gate.solely_produced_by(&["Relu6"])?.input(0).solely_produced_by(&["Add", "AddV2"])?.either_order(|x, three| {
        Skip::unless(scalar(three) == Some(3.0) && Product::of(whole, Some(x)).is(1.0 / 6.0, &[x, gate]))?;
        Ok(Program::unary("HardSwish", x).into_patch())
    })
}

fn gelu(root: NodeRef<'_>) -> Result<Patch, Skip> {
    let is_candidate = |value: Value<'_>| matches!(value.op(), "Erfc" | "Add" | "AddV2" | "Mul");
    Skip::unless(root.operands().any(is_candidate) && root.input(0).dtype() == DType::F32)?;
    let product = Product::of_inputs(root, None);
    let &[a, b] = &product.factors[..] else { return Err(Skip::NoMatch) };
    Skip::unless(product.is(0.5, &[a, b]))?;
    let x = [(a, b), (b, a)].into_iter().find(|&(x, other)| is_twice_phi(other, x).is_ok()).ok_or(Skip::NoMatch)?.0;
    Ok(Program::unary("Gelu", x).into_patch())
}

/// Whether `value` is `Erfc(-x / √2)` or `1 + Erf(x / √2)`.
fn is_twice_phi<'a>(value: Value<'a>, x: Value<'a>) -> Result<(), Skip> {
    let is_scaled = |node: NodeRef<'a>, factor: f64| Skip::unless(Product::of(node.input(0), Some(x)).is(factor, &[x]));
    if let Ok(erfc) = value.solely_produced_by(&["Erfc"]) {
        return is_scaled(erfc, -FRAC_1_SQRT_2);
    }
    value.solely_produced_by(&["Add", "AddV2"])?.either_order(|one, erf| {
        Skip::unless(scalar(one) == Some(1.0))?;
        is_scaled(erf.produced_by(&["Erf"])?, FRAC_1_SQRT_2)
    })
}
