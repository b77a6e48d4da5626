//! A StableHLO module as data.

use std::rc::Rc;

use hashbrown::HashMap;
use tfgraph_graph_ir::{DType, Result, Tensor, error, invalid_argument, require};

/// No attribute that lists axes or paddings has more numbers.
const MAX_LIST: usize = 256;

/// Names a value. Ids are unique within a module.
pub(crate) type ValueId = usize;

/// The functions of a module, by name.
pub(crate) struct Module {
    pub(crate) functions: HashMap<Rc<str>, Region>,
}

impl Module {
    pub(crate) fn function(&self, name: &str) -> Result<&Region> {
        self.functions.get(name).ok_or_else(|| invalid_argument!("the module has no function {name:?}"))
    }
}

/// One block of operations, the last of which returns.
#[derive(Default)]
pub(crate) struct Region {
    pub(crate) args: Vec<(ValueId, Type)>,
    pub(crate) operations: Vec<Operation>,
}

impl Region {
    pub(crate) fn returned(&self) -> Result<&[ValueId]> {
        match self.operations.last() {
            Some(last) if &*last.name == "return" => Ok(&last.operands),
            _ => Err(invalid_argument!("a region does not end with a return")),
        }
    }

    /// The operation of this region whose first result is `id`.
    pub(crate) fn definition(&self, id: ValueId) -> Option<&Operation> {
        self.operations.iter().find(|operation| operation.results.first().is_some_and(|(first, _)| *first == id))
    }

    /// Shows `visit` every operation, those of nested regions too.
    pub(crate) fn walk<'a>(&'a self, visit: &mut dyn FnMut(&'a Operation)) {
        for operation in &self.operations {
            visit(operation);
            for region in &operation.regions {
                region.walk(visit);
            }
        }
    }
}

#[derive(Clone)]
pub(crate) enum Type {
    /// A size that is none is known only in a run.
    Tensor(DType, Rc<[Option<i64>]>),
    Element(DType),
    Token,
    /// One that we cannot compute with.
    Other,
}

impl Type {
    pub(crate) fn tensor(&self) -> Result<(DType, &[Option<i64>])> {
        match self {
            Self::Tensor(dtype, sizes) => Ok((*dtype, sizes)),
            _ => Err(error!(
                Unimplemented,
                "a value is a tuple, is unranked, or has quantized or sub-byte elements, which tfgraph cannot hold"
            )),
        }
    }
}

#[derive(Clone)]
pub(crate) enum Attribute {
    /// Also a bool or an enum.
    Int(i64),
    Text(Rc<str>),
    /// A shape, and its elements or a scalar that all of them equal.
    Tensor(Rc<[usize]>, Tensor),
    List(Rc<[Attribute]>),
    Dictionary(Rc<[(Rc<str>, Attribute)]>),
    Other,
}

impl Attribute {
    /// An entry of a dictionary.
    pub(crate) fn entry(&self, key: &str) -> Option<&Self> {
        let Self::Dictionary(entries) = self else { return None };
        entries.iter().find(|(name, _)| &**name == key).map(|(_, value)| value)
    }
}

#[derive(Default)]
pub(crate) struct Operation {
    /// `add` for `vhlo.add_v1`; the whole name in another dialect.
    pub(crate) name: Rc<str>,
    pub(crate) attributes: Vec<(Rc<str>, Attribute)>,
    pub(crate) operands: Vec<ValueId>,
    pub(crate) results: Vec<(ValueId, Type)>,
    pub(crate) regions: Vec<Region>,
}

impl Operation {
    pub(crate) fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|(key, _)| &**key == name).map(|(_, value)| value)
    }

    pub(crate) fn int(&self, name: &str) -> Result<i64> {
        match self.attribute(name) {
            Some(Attribute::Int(value)) => small(*value),
            _ => Err(invalid_argument!("the attribute {name} must be a number")),
        }
    }

    /// A number in a dictionary attribute.
    pub(crate) fn setting(&self, dictionary: &str, key: &str) -> Result<i64> {
        match self.attribute(dictionary).and_then(|settings| settings.entry(key)) {
            Some(Attribute::Int(value)) => small(*value),
            _ => Err(invalid_argument!("{dictionary} must hold the number {key}")),
        }
    }

    pub(crate) fn text(&self, name: &str) -> Result<&str> {
        match self.attribute(name) {
            Some(Attribute::Text(text)) => Ok(text),
            _ => Err(invalid_argument!("the attribute {name} must be a string")),
        }
    }

    /// A list of numbers, which is empty in the versions of an operation that lack it.
    pub(crate) fn ints(&self, name: &str) -> Result<Vec<i64>> {
        let (shape, data) = match self.attribute(name) {
            None => return Ok(Vec::new()),
            Some(Attribute::Tensor(shape, data)) => (shape, data),
            Some(_) => return Err(invalid_argument!("the attribute {name} must be a tensor")),
        };
        let count = tfgraph_graph_ir::element_count(shape)?;
        require!(count <= MAX_LIST, "the attribute {name} has {count} numbers, beyond the limit of {MAX_LIST}");
        let values: Vec<i64> = match data.as_slice::<bool>() {
            Ok(flags) => flags.iter().map(|&flag| flag.into()).collect(),
            Err(_) => data.to_i64s()?.to_vec(),
        };
        values.into_iter().cycle().take(count).map(small).collect()
    }

    pub(crate) fn axis(&self, name: &str, rank: usize) -> Result<usize> {
        checked_axis(self.int(name)?, rank, name)
    }

    /// A list of distinct axes.
    pub(crate) fn axes(&self, name: &str, rank: usize) -> Result<Vec<usize>> {
        let mut axes = Vec::new();
        for axis in self.ints(name)? {
            let axis = checked_axis(axis, rank, name)?;
            require!(!axes.contains(&axis), "{name} names axis {axis} twice");
            axes.push(axis);
        }
        Ok(axes)
    }

    pub(crate) fn region(&self, index: usize) -> Result<&Region> {
        self.regions.get(index).ok_or_else(|| invalid_argument!("a region is missing"))
    }

    pub(crate) fn result(&self, index: usize) -> Result<(DType, &[Option<i64>])> {
        self.results.get(index).ok_or_else(|| invalid_argument!("a result is missing"))?.1.tensor()
    }

    /// The dtype of the first result.
    pub(crate) fn dtype(&self) -> Result<DType> {
        Ok(self.result(0)?.0)
    }
}

fn checked_axis(axis: i64, rank: usize, name: &str) -> Result<usize> {
    require!((0..rank as i64).contains(&axis), "{name} names axis {axis} of a tensor of rank {rank}");
    Ok(axis as usize)
}

/// Sizes are computed in 32 bits.
pub(crate) fn small(value: i64) -> Result<i64> {
    require!(i32::try_from(value).is_ok(), "the size or index {value} does not fit in 32 bits");
    Ok(value)
}
