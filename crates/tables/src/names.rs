//! Finding columns by the names that people give them.

use std::collections::HashMap;

use arrow_schema::Schema;
use tfgraph_graph_ir::{Error, Result, error, invalid_argument, require, suggestion};

use crate::examples::is_record;

/// The columns of a table that have names for users.
pub(crate) struct Names<'a> {
    schema: &'a Schema,
    by_loose_name: HashMap<String, Vec<usize>>,
}

/// What is left of a name when the ways in which people retype it are set aside.
fn loose(name: &str) -> String {
    name.trim().to_lowercase().replace(|c: char| c == '-' || c.is_whitespace(), "_")
}

impl<'a> Names<'a> {
    pub(crate) fn new(schema: &'a Schema) -> Self {
        let mut names = Self { schema, by_loose_name: HashMap::new() };
        for column in names.all() {
            names.by_loose_name.entry(loose(schema.field(column).name())).or_default().push(column);
        }
        names
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = usize> + use<'a> {
        let schema = self.schema;
        (0..schema.fields().len()).filter(|&column| !is_record(schema.field(column)))
    }

    fn name(&self, column: usize) -> &'a str {
        self.schema.field(column).name()
    }

    /// The column with exactly this name, or else the only one with nearly this name.
    pub(crate) fn find(&self, name: &str) -> Result<Option<usize>> {
        let Some(near) = self.by_loose_name.get(&loose(name)) else { return Ok(None) };
        let exact: Vec<usize> = near.iter().copied().filter(|&column| self.name(column) == name).collect();
        match if exact.is_empty() { &near[..] } else { &exact[..] } {
            [only] => Ok(Some(*only)),
            several => {
                let places: Vec<_> = several.iter().map(|column| (column + 1).to_string()).collect();
                Err(invalid_argument!("{name:?} is ambiguous: columns {} all have that name", places.join(" and ")))
            }
        }
    }

    /// The columns for a list of names, patterns and ranges.
    pub(crate) fn select(&self, items: &[String]) -> Result<Vec<usize>> {
        let mut columns = Vec::new();
        for item in items {
            columns.extend(self.select_one(item)?);
        }
        Ok(columns)
    }

    fn select_one(&self, item: &str) -> Result<Vec<usize>> {
        if let Some(column) = self.find(item)? {
            return Ok(vec![column]);
        }
        if let Some((first, last)) = item.split_once("..") {
            let end = |name| self.find(name)?.ok_or_else(|| self.no_column(name));
            let (start, end) = (end(first)?, end(last)?);
            require!(start <= end, "the range {item:?} is empty, since {last:?} comes before {first:?}");
            return Ok(self.all().filter(|column| (start..=end).contains(column)).collect());
        }
        let pattern = loose(item);
        let matching: Vec<_> = self.all().filter(|&column| matches(&pattern, &loose(self.name(column)))).collect();
        if matching.is_empty() { Err(self.no_column(item)) } else { Ok(matching) }
    }

    fn no_column(&self, name: &str) -> Error {
        error!(NotFound, "there is no column {name:?}; {}", self.choices(name))
    }

    /// Lists the columns, for one who asked for `name` in vain.
    pub(crate) fn choices(&self, name: &str) -> String {
        let names = || self.all().map(|column| self.name(column));
        format!("the table has {}{}", listed(names()), suggestion(name, names()))
    }
}

/// Names in quotes, of which a wide table has too many to show.
pub(crate) fn listed<'a>(names: impl Iterator<Item = &'a str>) -> String {
    const MOST_SHOWN: usize = 20;
    let names: Vec<_> = names.collect();
    let shown: Vec<_> = names.iter().take(MOST_SHOWN).map(|name| format!("{:?}", shortened(name))).collect();
    match names.len() {
        0 => "none".into(),
        1..=MOST_SHOWN => shown.join(", "),
        count => format!("{} and {} more", shown.join(", "), count - MOST_SHOWN),
    }
}

/// Enough of a text to recognize it by.
pub(crate) fn shortened(text: &str) -> String {
    const MOST_CHARACTERS: usize = 80;
    match text.char_indices().nth(MOST_CHARACTERS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}

/// Whether a pattern that has a `*`, which stands for any text, covers the name.
fn matches(pattern: &str, name: &str) -> bool {
    let Some((prefix, rest)) = pattern.split_once('*') else { return false };
    let (middle, suffix) = rest.rsplit_once('*').unwrap_or(("", rest));
    let Some(between) = name.strip_prefix(prefix).and_then(|name| name.strip_suffix(suffix)) else { return false };
    middle.split('*').try_fold(between, |rest, part| Some(rest.split_once(part)?.1)).is_some()
}
