//! Attention: two products with a scaled and masked softmax between them.

use tfgraph_graph_ir::fused::Attention;
use tfgraph_graph_ir::{DType, Equation};
use tfgraph_optimizer_core::{NodeRef, Patch, Rule, Skip, Value};

use crate::product::scalar;

pub(crate) const RULE: Rule = Rule::rounding(
    "fuse-attention",
    "Softmax(mask(q × k * s)) × v => one kernel that holds no whole scores",
    PRODUCTS,
    fuse,
);

pub(crate) const TRANSPOSED_INPUTS: Rule = Rule::exact(
    "attend-through-transposes",
    "attention(Transpose(x), ...) => attention that reads x where it lies",
    &["_Attention"],
    read_through_transposes,
);
pub(crate) const TRANSPOSED_OUTPUT: Rule = Rule::exact(
    "attend-into-transpose",
    "Transpose(attention(...)) => attention that writes in that order",
    &["Transpose"],
    write_transposed,
);
pub(crate) const CACHE: Rule = Rule::rounding(
    "attend-to-cache",
    "attention(q, Concat(old keys, new keys), Concat(old values, new values)) => attention that reads the pieces",
    &["_Attention"],
    read_in_pieces,
);

const PRODUCTS: &[&str] = &["BatchMatMulV2", "BatchMatMulV3", "Einsum"];

/// A product's operands and output, each with the label of every axis.
struct Labelled<'a> {
    operands: [(Value<'a>, Vec<usize>); 2],
    output: Vec<usize>,
}

impl<'a> Labelled<'a> {
    fn of(product: NodeRef<'a>) -> Result<Self, Skip> {
        Skip::unless(product.inputs().len() == 2 && product.operands().all(|value| value.dtype() == DType::F32))?;
        let ranks =
            product.operands().map(|value| value.shape().rank()).collect::<Option<Vec<_>>>().ok_or(Skip::NoMatch)?;
        let side = |name: &str, plain: &'static str, flipped| {
            product.attr(name).map(|flips| if flips { flipped } else { plain })
        };
        let text = match product.op() {
            "Einsum" => product.attr("equation")?,
            _ => format!("...{},...{}->...ik", side("adj_x", "ij", "ji")?, side("adj_y", "jk", "kj")?),
        };
        let Equation { mut inputs, output, .. } = Equation::resolve(&text, &ranks)?;
        Ok(Self { operands: [0, 1].map(|slot| (product.input(slot), std::mem::take(&mut inputs[slot]))), output })
    }
}

/// Spells labels in the letters of `_Attention`: those in `scores` as `letters` has them, and one other as `own`.
fn spell(labels: &[usize], scores: &[usize], letters: &[u8], own: char) -> Result<String, Skip> {
    let letter = |label| scores.iter().position(|other| other == label).map_or(own, |axis| letters[axis].into());
    let text: String = labels.iter().map(letter).collect();
    let are_distinct = text.chars().all(|letter| text.matches(letter).count() == 1);
    Skip::unless(are_distinct)?;
    Ok(text)
}

/// The letters of the axes that an equation names, which do not broadcast.
fn named(labels: &[usize], letters: &str) -> String {
    let axes = labels.iter().zip(letters.chars());
    axes.filter(|&(&label, _)| label < Equation::ELLIPSIS).map(|(_, letter)| letter).collect()
}

/// The scores before their scale and mask.
struct Logits<'a> {
    product: NodeRef<'a>,
    scale: f32,
    mask: Option<Value<'a>>,
    filler: f32,
}

impl<'a> Logits<'a> {
    fn of(value: Value<'a>) -> Result<Self, Skip> {
        let Ok(masked) = value.solely_produced_by(&["Add", "AddV2", "SelectV2"]) else { return Self::scaled(value) };
        if masked.op() == "SelectV2" {
            let filler = scalar(masked.input(2)).ok_or(Skip::NoMatch)?;
            return Ok(Self { mask: Some(masked.input(0)), filler, ..Self::scaled(masked.input(1))? });
        }
        masked.either_order(|scores, mask| Ok(Self { mask: Some(mask), ..Self::scaled(scores)? }))
    }

    fn scaled(value: Value<'a>) -> Result<Self, Skip> {
        let of = |scores: Value<'a>, scale: Option<f32>| {
            let scale = scale.filter(|scale| scale.is_normal()).ok_or(Skip::NoMatch)?;
            Ok(Self { product: scores.solely_produced_by(PRODUCTS)?, scale, mask: None, filler: 0.0 })
        };
        match value.solely_produced_by(&["Mul", "RealDiv"]) {
            Ok(node) if node.op() == "Mul" => node.either_order(|scores, factor| of(scores, scalar(factor))),
            Ok(node) => of(node.input(0), scalar(node.input(1)).map(f32::recip)),
            Err(_) => of(value, Some(1.0)),
        }
    }
}

/// Whether these letters have just those of the four roles `T`, `S`, `H` and `V`.
fn has_roles(letters: &str, roles: &str) -> bool {
    "TSHV".chars().all(|role| letters.contains(role) == roles.contains(role))
}

fn fuse(root: NodeRef<'_>) -> Result<Patch, Skip> {
    let slot = root.operands().position(|value| value.op() == "Softmax").ok_or(Skip::NoMatch)?;
    let softmax = root.input(slot).solely_produced_by(&["Softmax"])?;
    let Logits { product, scale, mask, filler } = Logits::of(softmax.input(0))?;

    let Labelled { mut operands, output: scores } = Labelled::of(product)?;
    let second = Labelled::of(root)?;
    let odds = &second.operands[slot].1;
    let rank = scores.len();
    Skip::unless((2..=8).contains(&rank) && odds.len() == rank)?;

    // The keys are the operand that has the axis of the softmax.
    if operands[0].1.contains(&scores[rank - 1]) {
        operands.reverse();
    }
    let [(queries, query_axes), (keys, key_axes)] = operands;
    let (values, value_axes) = &second.operands[1 - slot];

    let letters = [&b"abcdef"[..rank - 2], b"TS"].concat();
    let mut labels = vec![
        spell(&query_axes, &scores, &letters, 'H')?,
        spell(&key_axes, &scores, &letters, 'H')?,
        spell(value_axes, odds, &letters, 'V')?,
    ];
    let output = spell(&second.output, odds, &letters, 'V')?;

    let summed = |axes: &[usize]| axes.iter().copied().find(|label| !scores.contains(label));
    let inputs_fit = labels.iter().zip(["TH", "SH", "SV"]).all(|(text, roles)| has_roles(text, roles));
    let output_fits = has_roles(&output, "TV") && output.len() == rank && output.ends_with('V');
    Skip::unless(inputs_fit && output_fits && summed(&query_axes) == summed(&key_axes))?;

    let matched = [named(&query_axes, &labels[0]), named(value_axes, &labels[2])];
    if let Some(mask) = mask {
        let own = mask.shape().rank().filter(|&own| own <= rank).ok_or(Skip::NoMatch)?;
        labels.push(String::from_utf8_lossy(&letters[rank - own..]).into_owned());
    }
    let attention =
        Attention { labels, output, matched, scale, mask: mask.map(Value::dtype), filler, has_earlier: false };
    Ok(Patch::new().finish_with(attention.to_node(), [queries, keys, *values].into_iter().chain(mask)))
}

fn read_through_transposes(node: NodeRef<'_>) -> Result<Patch, Skip> {
    let mut attention = Attention::read(&node)?;
    let mut inputs = Vec::from_iter(node.operands());
    let movable = if attention.has_earlier { 1 } else { 3 };
    for (input, labels) in inputs.iter_mut().zip(&mut attention.labels).take(movable) {
        let Ok(transpose) = input.produced_by(&["Transpose"]) else { continue };
        let Some(order) = transpose.permutation().ok().filter(|order| order.len() == labels.len()) else { continue };
        let mut letters: Vec<(usize, char)> = order.into_iter().zip(labels.chars()).collect();
        letters.sort_unstable();
        let letters: String = letters.into_iter().map(|(_, letter)| letter).collect();
        // Matrices are read fast only along their rows or columns.
        if letters.ends_with(['T', 'S', 'H', 'V']) {
            *input = transpose.input(0);
            *labels = letters;
        }
    }
    Skip::unless(!inputs.iter().copied().eq(node.operands()))?;
    Ok(Patch::new().finish_with(attention.to_node(), inputs))
}

fn write_transposed(transpose: NodeRef<'_>) -> Result<Patch, Skip> {
    let node = transpose.input(0).solely_produced_by(&["_Attention"])?;
    let mut attention = Attention::read(&node)?;
    let order = transpose.permutation()?;
    let letters = attention.output.as_bytes();
    Skip::unless(order.len() == letters.len())?;
    attention.output = order.into_iter().map(|axis| char::from(letters[axis])).collect();
    Skip::unless(attention.output.ends_with('V'))?;
    Ok(Patch::new().finish_with(attention.to_node(), node.operands()))
}

fn read_in_pieces(node: NodeRef<'_>) -> Result<Patch, Skip> {
    let mut attention = Attention::read(&node)?;
    let mut inputs = Vec::from_iter(node.operands());
    Skip::unless(!attention.has_earlier)?;

    let mut lengths = Vec::new();
    for slot in [1, 2] {
        let concat = node.input(slot).solely_produced_by(&["ConcatV2"])?;
        let labels = &attention.labels[slot];
        Skip::unless(concat.inputs().len() == 3)?;
        let axis = tfgraph_graph_ir::resolve_axis(concat.input(2).constant()?.to_i64()?, labels.len())?;
        Skip::unless(labels.find('S') == Some(axis))?;
        lengths.push([0, 1].map(|piece| concat.input(piece).shape().dim(axis as i64)));
        inputs[slot] = concat.input(1);
        inputs.push(concat.input(0));
    }

    // The keys and values must be cut at one place.
    let are_alike = (0..2).any(|piece| lengths[0][piece].same_as(lengths[1][piece]));
    Skip::unless(are_alike && attention.matched[1].contains('S'))?;
    attention.has_earlier = true;
    Ok(Patch::new().finish_with(attention.to_node(), inputs))
}
