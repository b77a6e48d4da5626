//! Rewrites RE2's syntax as the `regex` crate's.
//!
//! In RE2 the Perl classes are ASCII, classes do not nest, a brace that starts no repetition is literal, the names of
//! groups may repeat, and surrogates are characters like any other.

use std::fmt::Write;
use std::mem::take;
use std::ops::RangeInclusive;

const SURROGATES: RangeInclusive<u32> = 0xd800..=0xdfff;

/// None if the pattern has a bad escape, a bad range or an open class.
pub(super) fn translate(mut rest: &str) -> Option<String> {
    let mut out = String::new();
    while let Some(letter) = next(&mut rest) {
        match letter {
            '\\' if rest.starts_with('Q') => {
                let literal = until(&mut rest, r"\E").unwrap_or_else(|| take(&mut rest));
                out += &regex::escape(&literal[1..]);
            }
            '\\' => match escape(&mut rest)? {
                Atom::Literal(code) => Class::range(code, code).write(&mut out),
                Atom::Class(class) => class.write(&mut out),
                Atom::Syntax(syntax) => out += syntax,
            },
            '[' => bracketed(&mut rest)?.write(&mut out),
            // The dot stays, since flags decide whether it takes a newline.
            '.' => out += r"(?:.|(?-u:\xED[\xA0-\xBF][\x80-\xBF]))",
            '{' => out += if starts_counts(rest) { "{" } else { r"\{" },
            '(' => {
                skip_group_name(&mut rest);
                out.push('(');
            }
            _ => out.push(letter),
        }
    }
    Some(out)
}

/// A set of characters.
#[derive(Default)]
struct Class {
    /// All but the surrogates, as they are written between brackets.
    members: String,
    /// The crate has no such characters, so they are matched as bytes. A bit for each, in rows that share two bytes.
    surrogates: [u64; 32],
}

impl Class {
    fn of(members: impl Into<String>) -> Self {
        Self { members: members.into(), ..Self::default() }
    }

    fn range(first: u32, last: u32) -> Self {
        let mut class = Self::default();
        for (low, high) in [(first, last.min(SURROGATES.start() - 1)), (first.max(SURROGATES.end() + 1), last)] {
            if low <= high {
                class.members += &format!(r"\x{{{low:x}}}-\x{{{high:x}}}");
            }
        }
        for code in first.max(*SURROGATES.start())..=last.min(*SURROGATES.end()) {
            class.surrogates[(code - SURROGATES.start()) as usize / 64] |= 1 << (code % 64);
        }
        class
    }

    /// What `\p{name}` stands for.
    fn unicode(name: &str) -> Self {
        let with_surrogates = |members: &str| Self { members: members.into(), surrogates: [u64::MAX; 32] };
        match name {
            "Any" => with_surrogates(r"\p{Any}"),
            "Cs" => with_surrogates(""),
            // RE2 does not count unassigned code points among the others.
            "C" => with_surrogates(r"\p{Cc}\p{Cf}\p{Co}"),
            _ => Self::of(format!(r"\p{{{name}}}")),
        }
    }

    fn add(&mut self, other: &Self) {
        self.members += &other.members;
        for (row, other) in self.surrogates.iter_mut().zip(other.surrogates) {
            *row |= other;
        }
    }

    fn negated_if(self, negates: bool) -> Self {
        if !negates {
            return self;
        }
        Self { members: format!("[^{}]", self.members_or_none()), surrogates: self.surrogates.map(|row| !row) }
    }

    fn members_or_none(&self) -> &str {
        if self.members.is_empty() { r"\P{Any}" } else { &self.members }
    }

    fn write(&self, out: &mut String) {
        let mut forms = format!("[{}]", self.members_or_none());
        if self.surrogates == [u64::MAX; 32] {
            forms += r"|(?-u:\xED[\xA0-\xBF][\x80-\xBF])";
        } else {
            for (second, row) in (0xa0..).zip(self.surrogates).filter(|&(_, row)| row != 0) {
                let thirds = (0..64).filter(|bit| row >> bit & 1 == 1).map(|bit| format!(r"\x{:X}", 0x80 + bit));
                forms += &format!(r"|(?-u:\xED\x{second:X}[{}])", thirds.collect::<String>());
            }
        }
        let _ = write!(out, "(?:{forms})");
    }
}

/// What an escape or a member of a class stands for.
enum Atom {
    Literal(u32),
    Class(Box<Class>),
    /// What has no place in a class.
    Syntax(&'static str),
}

impl From<Class> for Atom {
    fn from(class: Class) -> Self {
        Self::Class(Box::new(class))
    }
}

fn next(rest: &mut &str) -> Option<char> {
    let letter = rest.chars().next()?;
    *rest = &rest[letter.len_utf8()..];
    Some(letter)
}

fn until<'a>(rest: &mut &'a str, end: &str) -> Option<&'a str> {
    let before;
    (before, *rest) = rest.split_once(end)?;
    Some(before)
}

/// Takes `prefix` off the front, if it is there.
fn eat(rest: &mut &str, prefix: &str) -> bool {
    let Some(after) = rest.strip_prefix(prefix) else { return false };
    *rest = after;
    true
}

/// Whether the text after a brace is `n}`, `n,}` or `n,m}`.
fn starts_counts(rest: &str) -> bool {
    let (counts, after) = rest.split_at(rest.bytes().take_while(|byte| matches!(byte, b'0'..=b'9' | b',')).count());
    let is_count = |text: &str| (1..=9).contains(&text.len()) && (text == "0" || !text.starts_with('0'));
    let (least, most) = counts.split_once(',').unwrap_or((counts, ""));
    after.starts_with('}') && is_count(least) && (most.is_empty() || is_count(most) && !most.contains(','))
}

/// A rewrite refers to groups only by their numbers.
fn skip_group_name(rest: &mut &str) {
    let Some(named) = rest.strip_prefix("?P<").or(rest.strip_prefix("?<")) else { return };
    let after = named.trim_start_matches(|letter: char| letter.is_alphanumeric() || letter == '_');
    if let Some(body) = after.strip_prefix('>').filter(|body| after.len() < named.len() && !body.starts_with('?')) {
        *rest = body;
    }
}

fn escape(rest: &mut &str) -> Option<Atom> {
    let letter = next(rest)?;
    let mut argument = |len: usize| match eat(rest, "{") {
        true => until(rest, "}").map(str::to_owned),
        false => (0..len).map(|_| next(rest)).collect(),
    };
    let perl_class = |members| Class::of(members).negated_if(letter.is_ascii_uppercase()).into();
    Some(match letter {
        'd' | 'D' => perl_class("0-9"),
        's' | 'S' => perl_class(r"\t\n\f\r\x20"),
        'w' | 'W' => perl_class("0-9A-Za-z_"),
        'b' => Atom::Syntax(r"(?-u:\b)"),
        'B' => Atom::Syntax(r"(?-u:\B)"),
        'C' => Atom::Syntax("(?s-u:.)"),
        'A' => Atom::Syntax(r"\A"),
        'z' => Atom::Syntax(r"\z"),
        'p' | 'P' => {
            let name = argument(1)?;
            Class::unicode(name.trim_start_matches('^')).negated_if((letter == 'P') != name.starts_with('^')).into()
        }
        'x' => Atom::Literal(u32::from_str_radix(&argument(2)?, 16).ok().filter(|&code| code <= char::MAX.into())?),
        '0'..='7' => {
            let more = rest.chars().take(2).take_while(|digit| digit.is_digit(8)).count();
            // One digit alone would be a reference to a group.
            if more == 0 && letter != '0' {
                return None;
            }
            let digits = format!("{letter}{}", &rest[..more]);
            *rest = &rest[more..];
            Atom::Literal(u32::from_str_radix(&digits, 8).ok()?)
        }
        _ if letter.is_ascii() && !letter.is_ascii_alphanumeric() => Atom::Literal(letter.into()),
        // These stand for the control characters from 7 on.
        _ => Atom::Literal(7 + "abtnvfr".find(letter)? as u32),
    })
}

fn member(rest: &mut &str) -> Option<Atom> {
    let starts_name = |text: &str| {
        let after = text.strip_prefix(':').map(|name| name.trim_start_matches(|c| matches!(c, 'a'..='z' | '^')));
        after.is_some_and(|after| after.starts_with(":]"))
    };
    match next(rest)? {
        '\\' => escape(rest),
        '[' if starts_name(rest) => {
            next(rest);
            let negates = eat(rest, "^");
            Some(Class::of(format!("[:{}:]", until(rest, ":]")?)).negated_if(negates).into())
        }
        letter => Some(Atom::Literal(letter.into())),
    }
}

/// The class after an opening bracket. Its first member may be a closing one.
fn bracketed(rest: &mut &str) -> Option<Class> {
    let negates = eat(rest, "^");
    let mut class = Class::default();
    loop {
        match member(rest)? {
            Atom::Literal(first) if !rest.starts_with("-]") && eat(rest, "-") => match member(rest)? {
                Atom::Literal(last) if first <= last => class.add(&Class::range(first, last)),
                _ => return None,
            },
            Atom::Literal(code) => class.add(&Class::range(code, code)),
            Atom::Class(members) => class.add(&members),
            Atom::Syntax(_) => return None,
        }
        if eat(rest, "]") {
            return Some(class.negated_if(negates));
        }
    }
}
