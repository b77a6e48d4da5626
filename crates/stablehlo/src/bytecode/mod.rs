//! Reads a portable artifact: MLIR's bytecode, in the VHLO dialect.

mod operations;
mod properties;
mod reader;
mod tables;

use std::rc::Rc;

use hashbrown::HashMap;
use tfgraph_graph_ir::{Result, error, invalid_argument, require};

use self::operations::Parser;
use self::reader::{Reader, entry};
use self::tables::{Dialect, Tables, read_strings};
use crate::module::Module;

const MAGIC: &[u8] = b"ML\xefR";

/// The versions of the format that brought each feature.
mod since {
    pub(super) const DIALECT_VERSIONS: u64 = 1;
    pub(super) const REGION_SECTIONS: u64 = 2;
    pub(super) const USE_LISTS: u64 = 3;
    pub(super) const OPTIONAL_LOCATIONS: u64 = 4;
    pub(super) const PROPERTIES: u64 = 5;
    pub(super) const NEWEST: u64 = 6;
}

mod section {
    pub(super) const STRINGS: usize = 0;
    pub(super) const DIALECTS: usize = 1;
    pub(super) const ATTRIBUTES: usize = 2;
    pub(super) const ATTRIBUTE_SIZES: usize = 3;
    pub(super) const OPERATIONS: usize = 4;
    pub(super) const PROPERTIES: usize = 8;
}

pub(crate) fn parse(bytes: &[u8]) -> Result<Module> {
    let mut file = Reader::new(bytes);
    let is_bytecode = file.part(MAGIC.len()).is_ok_and(|magic| magic.rest() == MAGIC);
    require!(is_bytecode, "the module is not MLIR bytecode");
    read(file).map_err(|error| error.about("reading the StableHLO module"))
}

fn read(mut file: Reader<'_>) -> Result<Module> {
    let version = file.unsigned()?;
    if version > since::NEWEST {
        return Err(error!(
            Unimplemented,
            "its bytecode has version {version}, and the newest known is {}",
            since::NEWEST
        ));
    }
    // The producer's name.
    while file.byte()? != 0 {}
    let mut sections = [Reader::default(); section::PROPERTIES + 1];
    while !file.rest().is_empty() {
        let (id, content) = file.section()?;
        *sections.get_mut(usize::from(id)).ok_or_else(|| invalid_argument!("it has a section {id}"))? = content;
    }

    let strings = read_strings(sections[section::STRINGS])?;
    let (dialects, kinds) = read_dialects(sections[section::DIALECTS], version, &strings)?;
    let tables = Tables::read(strings, &dialects, sections[section::ATTRIBUTE_SIZES], sections[section::ATTRIBUTES])?;
    let properties = read_properties(sections[section::PROPERTIES])?;
    let mut parser = Parser::new(version, kinds, tables, properties);
    let top = parser.block(&mut sections[section::OPERATIONS], 0)?;

    let mut functions = HashMap::new();
    let members = top.operations.into_iter().flat_map(|module| module.regions).flat_map(|region| region.operations);
    for mut function in members.filter(|member| &*member.name == "func") {
        let name = Rc::from(function.text("sym_name")?);
        functions.insert(name, function.regions.pop().unwrap_or_default());
    }
    Ok(Module { functions })
}

/// What the operations of one name share.
#[derive(Clone)]
struct Kind {
    name: Rc<str>,
    properties: Rc<[Rc<str>]>,
}

fn read_dialects(mut section: Reader<'_>, version: u64, strings: &[Rc<str>]) -> Result<(Vec<Dialect>, Vec<Kind>)> {
    let mut names = Vec::new();
    for _ in 0..section.count()? {
        let (name, has_version) = flagged_since(&mut section, version >= since::DIALECT_VERSIONS)?;
        if has_version {
            section.section()?;
        }
        names.push(&**entry(strings, name, "string")?);
    }
    if version >= since::OPTIONAL_LOCATIONS {
        // The number of kinds.
        section.unsigned()?;
    }

    let mut kinds = Vec::new();
    while !section.rest().is_empty() {
        let dialect = *entry(&names, section.index()?, "dialect")?;
        for _ in 0..section.count()? {
            let (name, _is_registered) = flagged_since(&mut section, version >= since::PROPERTIES)?;
            let name = entry(strings, name, "string")?;
            require!(dialect.len() + name.len() < 128, "an operation's name has {} bytes", name.len());
            kinds.push(match dialect {
                "vhlo" => Kind {
                    name: properties::without_version(name).into(),
                    properties: properties::names(name).split_ascii_whitespace().map(Rc::from).collect(),
                },
                _ => Kind { name: format!("{dialect}.{name}").into(), properties: Rc::default() },
            });
        }
    }
    let dialect = |name| match name {
        "builtin" => Dialect::Builtin,
        "vhlo" => Dialect::Vhlo,
        _ => Dialect::Other,
    };
    Ok((names.into_iter().map(dialect).collect(), kinds))
}

/// An index, which has a flag in later versions.
fn flagged_since(reader: &mut Reader<'_>, has_flag: bool) -> Result<(usize, bool)> {
    if has_flag { reader.index_with_flag() } else { Ok((reader.index()?, false)) }
}

fn read_properties(mut section: Reader<'_>) -> Result<Vec<Reader<'_>>> {
    if section.rest().is_empty() {
        return Ok(Vec::new());
    }
    (0..section.count()?).map(|_| section.blob()).collect()
}
