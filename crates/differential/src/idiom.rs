//! From an idiom's template to compact text. The README lists what a template may hold.

use std::collections::HashMap;
use std::sync::LazyLock;

use fastrand::Rng;

use crate::values;

const FILES: [&str; 9] = [
    include_str!("../idioms/arithmetic.txt"),
    include_str!("../idioms/arrays.txt"),
    include_str!("../idioms/attention.txt"),
    include_str!("../idioms/bytes.txt"),
    include_str!("../idioms/control.txt"),
    include_str!("../idioms/layers.txt"),
    include_str!("../idioms/ranking.txt"),
    include_str!("../idioms/state.txt"),
    include_str!("../idioms/traps.txt"),
];

/// Each starts with its name.
pub(crate) static TEMPLATES: LazyLock<Vec<&str>> =
    LazyLock::new(|| FILES.iter().flat_map(|file| file.split("\n\n")).collect());

/// A tensor that later idioms may read. A size is a number or `?`.
#[derive(Clone)]
pub(crate) struct Value {
    pub(crate) name: String,
    pub(crate) dtype: String,
    pub(crate) sizes: Vec<String>,
}

pub(crate) struct Idiom {
    pub(crate) text: String,
    pub(crate) is_sealed: bool,
}

/// The texts that `%NAME`s stand for.
type Bindings = HashMap<String, String>;

struct Writer<'a> {
    rng: &'a mut Rng,
    earlier: &'a [Value],
    bindings: Bindings,
    /// What each of the template's names is called in the program.
    names: HashMap<String, String>,
    id: usize,
}

/// The idiom's own names end in `_id`.
pub(crate) fn write(rng: &mut Rng, template: &str, id: usize, earlier: &[Value]) -> Idiom {
    let is_sealed = template.lines().any(|line| line == "sealed");
    let bindings = [("ID".into(), id.to_string())].into();
    let mut writer = Writer { rng, earlier, bindings, names: HashMap::new(), id };

    let mut lines = Vec::new();
    for line in template.lines().skip(1).filter(|line| *line != "sealed") {
        let line = choose(writer.rng, line);
        if let Some(operand) = line.strip_prefix("take ") {
            lines.extend(writer.take(operand));
        } else if let Some((name, text)) = line.strip_prefix("let ").and_then(|rest| rest.split_once(" = ")) {
            let text = writer.substitute(text);
            writer.bindings.insert(name.into(), text);
        } else {
            let line = writer.substitute(&line);
            writer.declare_names(&line);
            lines.push(line);
        }
    }
    if !is_sealed && writer.rng.u8(..5) == 0 {
        let index = writer.rng.usize(..lines.len());
        lines[index] = near_miss(writer.rng, &lines[index]);
    }
    let text = writer.renamed(&lines.join("\n"));
    Idiom { text: with_constants(rng, &text) + "\n", is_sealed }
}

/// Settles each `«a|b»`, the innermost first.
fn choose(rng: &mut Rng, line: &str) -> String {
    let mut line = line.to_owned();
    while let Some((before, after)) = line.split_once('»') {
        let (before, options) = before.rsplit_once('«').expect("the brackets match");
        let options: Vec<&str> = options.split('|').collect();
        line = [before, options[rng.usize(..options.len())], after].concat();
    }
    line
}

fn size(rng: &mut Rng) -> String {
    // The rare ones lie around the widths of vectors.
    let sizes: &[u8] = if rng.u8(..8) == 0 { &[8, 9, 16, 17, 33] } else { &[1, 2, 2, 3, 3, 4, 5, 7] };
    sizes[rng.usize(..sizes.len())].to_string()
}

fn batch_size(rng: &mut Rng) -> String {
    if rng.bool() { "?".into() } else { rng.u8(1..=3).to_string() }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').filter(|item| !item.is_empty())
}

/// The bindings under which `sizes` fit `pattern`, if there are any.
fn matched(pattern: &[&str], sizes: &[String], mut bindings: Bindings) -> Option<Bindings> {
    let mut bind = |name: &str, text: String| *bindings.entry(name.into()).or_insert(text.clone()) == text;
    let (pattern, sizes) = match pattern.first().and_then(|first| first.strip_prefix('*')) {
        Some(name) => {
            let (leading, rest) = sizes.split_at(sizes.len().checked_sub(pattern.len() - 1)?);
            bind(name, leading.join(",")).then_some((&pattern[1..], rest))?
        }
        None => (pattern, sizes),
    };
    let fits = |(item, size): (&&str, &String)| match item.strip_prefix('%') {
        Some(name) => (name == "B" || size != "?") && bind(name, size.clone()),
        None => item == size,
    };
    (pattern.len() == sizes.len() && pattern.iter().zip(sizes).all(fits)).then_some(bindings)
}

impl Writer<'_> {
    /// For `x: f32[*S,%C]`. Gives the line that declares a new input, if no earlier value is taken.
    fn take(&mut self, operand: &str) -> Option<String> {
        let (name, kind) = operand.split_once(": ").expect("an operand has a type");
        let (dtype, pattern) = kind.trim_end_matches(']').split_once('[').expect("an operand has a shape");
        let dtype = self.substitute(dtype);
        let pattern = Vec::from_iter(items(pattern));

        for value in self.earlier.iter().rev().filter(|value| value.dtype == dtype) {
            if let Some(bindings) =
                matched(&pattern, &value.sizes, self.bindings.clone()).filter(|_| self.rng.u8(..5) > 0)
            {
                self.bindings = bindings;
                self.names.insert(name.into(), value.name.clone());
                return None;
            }
        }
        if let Some(leading) = pattern.first().and_then(|first| first.strip_prefix('*')) {
            let rank = self.rng.usize(..=(4 - pattern.len()).min(3));
            let sizes: Vec<_> =
                (0..rank).map(|axis| if axis == 0 { batch_size(self.rng) } else { size(self.rng) }).collect();
            self.bindings.entry(leading.into()).or_insert(sizes.join(","));
        }
        let sizes = self.substitute(&pattern.join(",").replace('*', "%"));
        self.names.insert(name.into(), format!("{name}_{}", self.id));
        Some(format!("input {name}: {dtype}[{}]", Vec::from_iter(items(&sizes)).join(",")))
    }

    fn substitute(&mut self, text: &str) -> String {
        let mut pieces = text.split('%');
        let mut out = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (name, rest) = piece.split_at(piece.find(|c: char| !c.is_ascii_uppercase()).unwrap_or(piece.len()));
            let draw = if name == "B" { batch_size } else { size };
            out += self.bindings.entry(name.into()).or_insert_with(|| draw(self.rng));
            out += rest;
        }
        out
    }

    /// The names within a function stay its own.
    fn declare_names(&mut self, line: &str) {
        let declared: Vec<&str> = match line.strip_prefix("function ") {
            Some(function) => function.split('(').take(1).collect(),
            None => line.split("; ").filter_map(declared_by).collect(),
        };
        self.names.extend(declared.into_iter().map(|name| (name.into(), format!("{name}_{}", self.id))));
    }

    /// Leaves quoted text and the names of attributes as they are.
    fn renamed(&self, text: &str) -> String {
        let is_letter = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let mut out = String::new();
        let mut is_quoted = false;
        for piece in text.split_inclusive(|c| !is_letter(c)) {
            let word = piece.trim_end_matches(|c| !is_letter(c));
            let ending = &piece[word.len()..];
            let name = self.names.get(word).filter(|_| !is_quoted && ending != "=");
            out += name.map_or(word, String::as_str);
            out += ending;
            is_quoted ^= ending == "\"";
        }
        out
    }
}

fn declared_by(statement: &str) -> Option<&str> {
    let (name, _) = match statement.strip_prefix("input ") {
        Some(input) => input.split_once(':')?,
        None => statement.split_once(" = ")?,
    };
    Some(name)
}

/// The line with two operands swapped, or with a number changed.
fn near_miss(rng: &mut Rng, line: &str) -> String {
    let mut pieces: Vec<&str> = line.split_inclusive(['(', ')', '[', ']', ',', ' ', '=']).collect();
    let word = |piece: &'_ str| piece[..piece.len() - 1].to_owned();
    let swaps = (0..pieces.len().saturating_sub(3))
        .filter(|&at| pieces[at].ends_with('(') && pieces[at + 1].ends_with(',') && pieces[at + 3].ends_with(')'));
    let numbers = (0..pieces.len()).filter(|&at| word(pieces[at]).parse::<f32>().is_ok() && !line.starts_with("input"));

    let swap = rng.choice(Vec::from_iter(swaps));
    let number = rng.choice(Vec::from_iter(numbers));
    if let Some(at) = swap.filter(|_| number.is_none() || rng.bool()) {
        let swapped = format!("{}, {})", word(pieces[at + 3]), word(pieces[at + 1]));
        return [&pieces[..=at].concat(), &*swapped, &pieces[at + 4..].concat()].concat();
    }
    let Some(at) = number else { return line.into() };
    let others: &[&str] =
        if word(pieces[at]).parse::<i64>().is_ok() { &["0", "1", "2", "-1"] } else { &["0.0", "1.0", "-0.5", "6.0"] };
    let changed = [others[rng.usize(..others.len())], &pieces[at][pieces[at].len() - 1..]].concat();
    pieces[at] = &changed;
    pieces.concat()
}

/// Replaces each `<2,3>` by a constant.
fn with_constants(rng: &mut Rng, text: &str) -> String {
    let mut pieces = text.split('<');
    let mut out = pieces.next().unwrap_or_default().to_owned();
    for (inner, rest) in pieces.filter_map(|piece| piece.split_once('>')) {
        let sizes = inner.trim_start_matches("qi8:").trim_start_matches('+');
        let shape: Vec<usize> = items(sizes).map(|size| size.parse().unwrap_or(1)).collect();
        let constant = match &inner[..inner.len() - sizes.len()] {
            "qi8:" => values::bytes(rng, &shape),
            "+" => values::positive_weights(rng, &shape),
            _ => values::weights(rng, &shape),
        };
        out += &format!("{constant}{rest}");
    }
    out
}
