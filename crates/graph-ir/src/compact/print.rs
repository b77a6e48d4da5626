//! Printing of the compact text form. A formatter's precision limits the elements shown of each tensor.

use std::fmt::{self, Debug, Display, Formatter, Write};

use bytes::Bytes;
use hashbrown::HashSet;

use super::lexer::is_word_char;
use super::values::is_literal_word;
use super::{Listing, literal_name};
use crate::{
    Arg, ArgType, AttrDef, AttrValue, Attrs, Complex32, Complex64, DType, Element, Function, GRAPH_DEF_VERSION, Graph,
    Node, NodeId, PartialShape, Signature, Tensor, Use, bf16, f16, join, split_tensor_name,
};

/// A name, in backquotes if it would not read back bare.
struct Word<'a>(&'a str);

impl Display for Word<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if !self.0.is_empty() && self.0.chars().all(is_word_char) && !is_literal_word(self.0) {
            return f.write_str(self.0);
        }
        write!(f, "`{}`", self.0.as_bytes().escape_ascii().to_string().replace('`', "\\`"))
    }
}

fn separated<T>(
    f: &mut Formatter<'_>,
    [open, close]: [&str; 2],
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut Formatter<'_>, T) -> fmt::Result,
) -> fmt::Result {
    f.write_str(open)?;
    for (index, item) in items.into_iter().enumerate() {
        f.write_str(if index == 0 { "" } else { ", " })?;
        write(f, item)?;
    }
    f.write_str(close)
}

fn write_string(f: &mut Formatter<'_>, bytes: &[u8]) -> fmt::Result {
    write!(f, "\"{}\"", bytes.escape_ascii())
}

fn write_elements(f: &mut Formatter<'_>, tensor: &Tensor, brackets: [&str; 2], count: usize) -> fmt::Result {
    fn each<T: Element>(
        (f, tensor, brackets, count): (&mut Formatter<'_>, &Tensor, [&str; 2], usize),
        write: fn(&mut Formatter<'_>, &T) -> fmt::Result,
    ) -> fmt::Result {
        separated(f, brackets, tensor.as_slice().unwrap_or_default().iter().take(count), write)
    }
    fn plain(f: &mut Formatter<'_>, value: &impl Debug) -> fmt::Result {
        write!(f, "{value:?}")
    }
    let job = (f, tensor, brackets, count);
    macro_rules! by_dtype {
        ($($dtype:ident: $type:ty),*) => {
            match tensor.dtype().storage() {
                $(DType::$dtype => each::<$type>(job, plain),)*
                DType::C64 => each::<Complex32>(job, |f, z| plain(f, &(z.re, z.im))),
                DType::C128 => each::<Complex64>(job, |f, z| plain(f, &(z.re, z.im))),
                _ => each::<Bytes>(job, |f, text| write_string(f, text)),
            }
        };
    }
    by_dtype!(
        F16: f16, BF16: bf16, F32: f32, F64: f64, Bool: bool,
        I8: i8, I16: i16, I32: i32, I64: i64, U8: u8, U16: u16, U32: u32, U64: u64
    )
}

pub(crate) fn write_tensor(f: &mut Formatter<'_>, tensor: &Tensor, most: usize) -> fmt::Result {
    f.write_str(&tensor.describe())?;
    match tensor.len() {
        _ if tensor.is_splat() => write_elements(f, tensor, ["{", "}"], 1),
        len => write_elements(f, tensor, ["{", if len > most { ", ...}" } else { "}" }], most),
    }
}

/// The bare form, where it reads back as the same dtype and shape.
fn write_literal(f: &mut Formatter<'_>, tensor: &Tensor) -> fmt::Result {
    const LONGEST_BARE: usize = 8;
    let is_default = matches!(tensor.dtype(), DType::I32 | DType::F32 | DType::Bool | DType::String);
    match *tensor.shape() {
        [] if is_default => write_elements(f, tensor, ["", ""], 1),
        [len @ 1..=LONGEST_BARE] if is_default => write_elements(f, tensor, ["[", "]"], len),
        _ => Display::fmt(tensor, f),
    }
}

/// Larger unexpanded constants are printed encoded.
const LARGEST_EXPANDED: usize = 1 << 24;

impl Display for AttrValue {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let encoded = |f: &mut Formatter<'_>| {
            f.write_str("encoded ")?;
            write_string(f, &self.encode().unwrap_or_default())
        };
        match self {
            Self::String(bytes) => write_string(f, bytes),
            Self::Int(number) => write!(f, "{number}"),
            Self::Float(number) => write!(f, "{:?}", number.0),
            Self::Bool(flag) => write!(f, "{flag}"),
            Self::Type(dtype) => write!(f, "{dtype}"),
            Self::Shape(shape) => write!(f, "shape{shape}"),
            Self::Tensor(constant) => match constant.tensor_within(LARGEST_EXPANDED) {
                Some(tensor) => Display::fmt(tensor, f),
                None => encoded(f),
            },
            Self::Func(func) if func.attrs.is_empty() => write!(f, "@{}", Word(&func.name)),
            Self::Func(func) => write!(f, "@{}", Word(&func.name)).and_then(|()| Display::fmt(&func.attrs, f)),
            Self::List(items) => separated(f, ["[", "]"], items.iter(), |f, item| Display::fmt(item, f)),
            Self::Placeholder(name) => write!(f, "${}", Word(name)),
            Self::Opaque(_) => encoded(f),
        }
    }
}

fn write_attr(f: &mut Formatter<'_>, name: &str, value: &AttrValue) -> fmt::Result {
    write!(f, "{}=", Word(name))?;
    Display::fmt(value, f)
}

impl Display for Attrs {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        separated(f, ["(", ")"], self.iter(), |f, (name, value)| write_attr(f, name, value))
    }
}

impl Display for Arg {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", Word(&self.name), if self.is_ref { "&" } else { "" })?;
        self.count.iter().try_for_each(|count| write!(f, "{}*", Word(count)))?;
        match &self.dtype {
            ArgType::Fixed(dtype) => write!(f, "{dtype}"),
            ArgType::Attr(name) | ArgType::List(name) if DType::from_name(name).is_some() => write!(f, "`{name}`"),
            ArgType::Attr(name) | ArgType::List(name) => write!(f, "{}", Word(name)),
        }
    }
}

impl Display for AttrDef {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let kind = match self.allowed[..] {
            [] => Word(self.item_kind().unwrap_or(&self.kind)).to_string(),
            _ => format!("{{{}}}", join(&self.allowed, ", ")),
        };
        write!(f, "{}: ", Word(&self.name))?;
        if self.item_kind().is_some() { write!(f, "list({kind})") } else { f.write_str(&kind) }?;
        self.minimum.iter().try_for_each(|minimum| write!(f, " >= {minimum}"))?;
        self.default.iter().try_for_each(|default| write!(f, " = {default}"))
    }
}

impl Display for Signature {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}({})", Word(&self.name), join(&self.inputs, ", "))?;
        if !self.outputs.is_empty() {
            write!(f, " -> ({})", join(&self.outputs, ", "))?;
        }
        if !self.attrs.is_empty() {
            write!(f, " [{}]", join(&self.attrs, ", "))?;
        }
        let flags = [
            (self.is_stateful, " stateful"),
            (self.is_commutative, " commutative"),
            (self.is_aggregate, " aggregate"),
            (self.allows_uninitialized_input, " uninitialized"),
        ];
        flags.iter().filter(|(is_set, _)| *is_set).try_for_each(|(_, flag)| f.write_str(flag))
    }
}

enum Operand<'a> {
    Reference(String),
    Literal(&'a Tensor),
}

/// The value of a `Const` that a literal would give back.
fn literal_of(node: &Node) -> Option<&Tensor> {
    let tensor = node.const_value()?.tensor_within(LARGEST_EXPANDED)?;
    (node.attr("dtype").ok() == Some(tensor.dtype())).then_some(tensor)
}

fn write_node<'a>(
    f: &mut Formatter<'_>,
    node: &Node,
    operands: &[Operand<'_>],
    controls: impl Iterator<Item = &'a str>,
    is_implied: impl Fn(&str) -> bool,
) -> fmt::Result {
    let name = Word(node.name());
    let placeholder = node.attr::<DType>("dtype").ok().zip(node.attr::<PartialShape>("shape").ok());
    let shown: &[&str] = match (literal_of(node), placeholder) {
        (Some(tensor), _) if operands.is_empty() => {
            write!(f, "{name} = ")?;
            write_literal(f, tensor)?;
            &["dtype", "value"]
        }
        (_, Some((dtype, shape))) if operands.is_empty() && node.op() == "Placeholder" => {
            write!(f, "input {name}: {dtype}{}", shape.rank().map_or(String::new(), |_| shape.to_string()))?;
            &["dtype", "shape"]
        }
        _ => {
            write!(f, "{name} = {}", Word(node.op()))?;
            separated(f, ["(", ")"], operands, |f, operand| match operand {
                Operand::Reference(reference) => f.write_str(reference),
                Operand::Literal(tensor) => write_literal(f, tensor),
            })?;
            &[]
        }
    };
    for (name, value) in node.non_default_attrs().filter(|(name, _)| !shown.contains(&&***name) && !is_implied(name)) {
        f.write_char(' ')?;
        write_attr(f, name, value)?;
    }
    let mut controls: Vec<_> = controls.collect();
    controls.sort_unstable();
    controls.into_iter().try_for_each(|control| write!(f, " ^{}", Word(control)))?;
    node.device.iter().try_for_each(|device| write!(f, " on \"{}\"", device.as_bytes().escape_ascii()))?;
    f.write_char('\n')
}

fn spelled(reference: &str) -> String {
    join(
        reference.split(':').enumerate().map(|(position, part)| {
            if position > 0 && part.parse::<u32>().is_ok() { part.to_owned() } else { Word(part).to_string() }
        }),
        ":",
    )
}

/// Whether a reference, which is then malformed, would be read as a shorthand for another.
fn has_short_references(function: &Function) -> bool {
    let mut nodes: HashSet<&str> = function.body.iter().map(|item| &**item.node.name()).collect();
    for argument in &function.signature.inputs {
        nodes.remove(&*argument.name);
    }
    let mut references = function.body.iter().flat_map(|item| &item.inputs).chain(function.returns.values());
    references.any(|reference| nodes.contains(split_tensor_name(reference).0))
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "function {}", self.signature)?;
        if !self.attrs.is_empty() {
            write!(f, " with {}", self.attrs)?;
        }
        f.write_str(" {\n")?;
        if has_short_references(self) {
            f.write_str("  verbatim\n")?;
        }
        self.arg_attrs.iter().try_for_each(|(position, attrs)| writeln!(f, "  argument {position} {attrs}"))?;
        for item in &self.body {
            let data = item.inputs.iter().filter(|input| !input.starts_with('^'));
            let operands: Vec<_> = data.map(|input| Operand::Reference(spelled(input))).collect();
            f.write_str("  ")?;
            write_node(
                f,
                &item.node,
                &operands,
                item.inputs.iter().filter_map(|input| input.strip_prefix('^')),
                |_| false,
            )?;
        }
        self.returns
            .iter()
            .try_for_each(|(name, tensor)| writeln!(f, "  return {} = {}", Word(name), spelled(tensor)))?;
        self.control_returns
            .iter()
            .try_for_each(|(name, node)| writeln!(f, "  return ^{} = {}", Word(name), Word(node)))?;
        f.write_str("}\n")
    }
}

fn write_graph(f: &mut Formatter<'_>, graph: &Graph, feeds: &[NodeId], fetches: &[NodeId]) -> fmt::Result {
    if graph.producer_version != GRAPH_DEF_VERSION {
        writeln!(f, "version {}", graph.producer_version)?;
    }
    graph.library.functions().try_for_each(|function| Display::fmt(function, f))?;
    graph
        .library
        .gradients()
        .try_for_each(|(of, gradient)| writeln!(f, "gradient {} = {}", Word(of), Word(gradient)))?;
    let [feeds, fetches] = [feeds, fetches].map(HashSet::<&NodeId>::from_iter);
    let inline_value = |id: NodeId| {
        let node = &graph[id];
        let &[input @ Use { node: consumer, slot }] = node.uses() else { return None };
        let is_plain = node.predecessors().count() + node.control_users().len() == 0
            && (node.device.is_none() && node.attrs.iter().count() == 2 && graph.source(input).port == 0)
            && !(feeds.contains(&id) || fetches.contains(&id));
        literal_of(node).filter(|_| is_plain && **node.name() == literal_name(graph[consumer].name(), slot as usize))
    };
    for (id, node) in graph.nodes().filter(|&(id, _)| inline_value(id).is_none()) {
        f.write_str(if feeds.contains(&id) { "feed " } else { "" })?;
        f.write_str(if fetches.contains(&id) { "fetch " } else { "" })?;
        let (mut operands, mut dtypes) = (Vec::new(), Vec::new());
        for &input in node.inputs() {
            let (name, literal) = (Word(graph[input.node].name()), inline_value(input.node));
            let reference = || if input.port == 0 { name.to_string() } else { format!("{name}:{}", input.port) };
            operands.push(literal.map_or_else(|| Operand::Reference(reference()), Operand::Literal));
            dtypes.push(graph.dtype(input).filter(|_| input.node < id || literal.is_some()));
        }
        let implied = implied_attrs(graph, node, &dtypes);
        let controls = node.controls().iter().map(|&control| &**graph[control].name());
        write_node(f, node, &operands, controls, |name| implied.get(name).is_some())?;
    }
    Ok(())
}

/// The attributes that the parser will infer from the inputs above the node; none if it would get any wrong.
fn implied_attrs(graph: &Graph, node: &Node, dtypes: &[Option<DType>]) -> Attrs {
    let mut implied = Attrs::default();
    graph.signature(node).iter().for_each(|signature| signature.infer_attrs(dtypes, &mut implied));
    let all_right = implied.iter().all(|(name, value)| node.attr_value(name) == Some(value));
    if all_right { implied } else { Attrs::default() }
}

impl Display for Graph {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write_graph(f, self, &[], &[])
    }
}

impl Display for Listing {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write_graph(f, &self.graph, &self.feeds, &self.fetches)
    }
}
