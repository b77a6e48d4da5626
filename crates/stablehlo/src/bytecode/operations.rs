//! The section that holds the operations, with their regions and values.

use tfgraph_graph_ir::{Result, invalid_argument, require};

use super::reader::{Reader, entry};
use super::tables::Tables;
use super::{Kind, flagged_since, since};
use crate::module::{Attribute, Operation, Region, Type, ValueId};

const MAX_DEPTH: usize = 32;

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

pub(super) struct Parser<'a> {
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
    pub(super) fn new(version: u64, kinds: Vec<Kind>, tables: Tables<'a>, properties: Vec<Reader<'a>>) -> Self {
        Self { version, kinds, tables, properties, scope: Vec::new(), next_id: 0 }
    }

    fn define(&mut self, type_index: usize) -> Result<(ValueId, Type)> {
        let region = self.scope.last_mut().filter(|region| region.defined.len() < region.declared);
        let region = region.ok_or_else(|| invalid_argument!("a region has more values than it declares"))?;
        let id = self.next_id;
        self.next_id += 1;
        region.defined.push(id);
        Ok((id, self.tables.read_type(type_index)?))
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

    pub(super) fn block(&mut self, reader: &mut Reader<'a>, depth: usize) -> Result<Region> {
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
    let list_count = if has_several { reader.count()? } else { 1 };
    for _ in 0..list_count {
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
