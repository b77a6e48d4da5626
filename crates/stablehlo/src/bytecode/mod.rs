//! Reads a portable artifact: MLIR's bytecode, in the VHLO dialect.

mod properties;
mod reader;
mod tables;

use std::rc::Rc;

use hashbrown::HashMap;
use tfgraph_graph_ir::{Result, error, invalid_argument, require};

use self::reader::{Reader, entry};
use self::tables::{Dialect, Tables, read_strings};
use crate::module::{Attribute, Module, Operation, Region, Type, ValueId};

const MAGIC: &[u8] = b"ML\xefR";
const MAX_DEPTH: usize = 32;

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

/// The bits that say which parts an operation has.
mod has {
    pub(super) const ATTRIBUTES: u8 = 0x01;
    pub(super) const RESULTS: u8 = 0x02;
    pub(super) const OPERANDS: u8 = 0x04;
    pub(super) const SUCCESSORS: u8 = 0x08;
    pub(super) const REGIONS: u8 = 0x10;
    pub(super) const USE_LISTS: u8 = 0x20;
    pub(super) const PROPERTIES: u8 = 0x40;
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
    let mut parser = Parser { version, kinds, tables, properties, scope: Vec::new(), next_id: 0 };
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

struct Parser<'a> {
    version: u64,
    kinds: Vec<Kind>,
    tables: Tables<'a>,
    properties: Vec<Reader<'a>>,
    /// The regions around this place, up to one that is isolated. An operand counts through them, outermost first.
    scope: Vec<RegionValues>,
    next_id: ValueId,
}

struct RegionValues {
    declared: usize,
    defined: Vec<ValueId>,
}

impl<'a> Parser<'a> {
    fn define(&mut self, type_index: usize) -> Result<(ValueId, Type)> {
        let region = self.scope.last_mut().filter(|region| region.defined.len() < region.declared);
        region
            .ok_or_else(|| invalid_argument!("a region has more values than it declares"))?
            .defined
            .push(self.next_id);
        self.next_id += 1;
        Ok((self.next_id - 1, self.tables.read_type(type_index)?))
    }

    fn operand(&self, mut index: usize) -> Result<ValueId> {
        for region in &self.scope {
            if index < region.declared {
                return entry(&region.defined, index, "value").copied();
            }
            index -= region.declared;
        }
        Err(invalid_argument!("an operand is no value of its function"))
    }

    fn region(&mut self, reader: &mut Reader<'a>, depth: usize) -> Result<Region> {
        require!(depth <= MAX_DEPTH, "regions are nested beyond the limit of {MAX_DEPTH}");
        match reader.unsigned()? {
            0 => return Ok(Region::default()),
            1 => {}
            blocks => return Err(invalid_argument!("a region has {blocks} blocks")),
        }
        self.scope.push(RegionValues { declared: reader.count()?, defined: Vec::new() });
        let region = self.block(reader, depth);
        self.scope.pop();
        region
    }

    fn block(&mut self, reader: &mut Reader<'a>, depth: usize) -> Result<Region> {
        let (operation_count, has_args) = reader.index_with_flag()?;
        let mut region = Region::default();
        if has_args {
            let always_located = self.version < since::OPTIONAL_LOCATIONS;
            for _ in 0..reader.count()? {
                let (type_index, has_location) = flagged_since(reader, !always_located)?;
                if has_location || always_located {
                    reader.index()?;
                }
                region.args.push(self.define(type_index)?);
            }
            if self.version >= since::USE_LISTS && reader.byte()? != 0 {
                skip_use_lists(reader, region.args.len())?;
            }
        }
        for _ in 0..operation_count {
            region.operations.push(self.operation(reader, depth)?);
        }
        Ok(region)
    }

    fn operation(&mut self, reader: &mut Reader<'a>, depth: usize) -> Result<Operation> {
        let kind = entry(&self.kinds, reader.index()?, "operation name")?.clone();
        let parts = reader.byte()?;
        let _location = reader.index()?;
        let mut operation = Operation { name: kind.name, ..Operation::default() };

        if parts & has::ATTRIBUTES != 0
            && let Attribute::Dictionary(entries) = self.tables.attribute(reader.index()?)?
        {
            operation.attributes = entries.to_vec();
        }
        if parts & has::PROPERTIES != 0 {
            let mut indices = *entry(&self.properties, reader.index()?, "properties")?;
            for name in kind.properties.iter() {
                operation.attributes.push((name.clone(), self.tables.attribute(indices.index()?)?));
            }
        }
        let mut result_types = Vec::new();
        if parts & has::RESULTS != 0 {
            result_types = (0..reader.count()?).map(|_| reader.index()).collect::<Result<_>>()?;
        }
        if parts & has::OPERANDS != 0 {
            operation.operands = (0..reader.count()?).map(|_| self.operand(reader.index()?)).collect::<Result<_>>()?;
        }
        require!(parts & has::SUCCESSORS == 0, "{:?} jumps to another block", operation.name);
        if parts & has::USE_LISTS != 0 {
            skip_use_lists(reader, result_types.len())?;
        }
        if parts & has::REGIONS != 0 {
            operation.regions = self.regions(reader, depth + 1)?;
        }
        operation.results = result_types.into_iter().map(|index| self.define(index)).collect::<Result<_>>()?;
        Ok(operation)
    }

    fn regions(&mut self, reader: &mut Reader<'a>, depth: usize) -> Result<Vec<Region>> {
        let (count, is_isolated) = reader.index_with_flag()?;
        if !is_isolated {
            return (0..count).map(|_| self.region(reader, depth)).collect();
        }
        let mut own_section = if self.version >= since::REGION_SECTIONS { Some(reader.section()?.1) } else { None };
        let reader = own_section.as_mut().unwrap_or(reader);
        let outer = std::mem::take(&mut self.scope);
        let regions = (0..count).map(|_| self.region(reader, depth)).collect();
        self.scope = outer;
        regions
    }
}

/// The order of a value's uses matters only to a compiler that must be repeatable.
fn skip_use_lists(reader: &mut Reader<'_>, value_count: usize) -> Result<()> {
    let has_several = value_count > 1;
    for _ in 0..if has_several { reader.count()? } else { 1 } {
        if has_several {
            reader.index()?;
        }
        let (len, _is_pairs) = reader.index_with_flag()?;
        for _ in 0..len {
            reader.index()?;
        }
    }
    Ok(())
}
