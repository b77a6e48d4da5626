//! The numbers and sections that MLIR's bytecode is made of.

use tfgraph_graph_ir::{Result, invalid_argument, require};

const HAS_ALIGNMENT: u8 = 0x80;

#[derive(Clone, Copy, Default)]
pub(super) struct Reader<'a> {
    rest: &'a [u8],
    /// Where `rest` begins in the file, which alignments refer to.
    position: usize,
}

impl<'a> Reader<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, position: 0 }
    }

    pub(super) fn rest(&self) -> &'a [u8] {
        self.rest
    }

    pub(super) fn part(&mut self, len: usize) -> Result<Self> {
        let (rest, after) = self.rest.split_at_checked(len).ok_or_else(|| invalid_argument!("it is cut off"))?;
        let part = Self { rest, position: self.position };
        *self = Self { rest: after, position: self.position + len };
        Ok(part)
    }

    pub(super) fn byte(&mut self) -> Result<u8> {
        Ok(self.part(1)?.rest[0])
    }

    /// The trailing zeros of the first byte count the bytes that follow.
    pub(super) fn unsigned(&mut self) -> Result<u64> {
        let first = self.byte()?;
        let more = first.trailing_zeros() as usize;
        let mut bytes = [0; 8];
        if more == 8 {
            bytes.copy_from_slice(self.part(8)?.rest);
            return Ok(u64::from_le_bytes(bytes));
        }
        bytes[0] = first;
        bytes[1..=more].copy_from_slice(self.part(more)?.rest);
        Ok(u64::from_le_bytes(bytes) >> (more + 1))
    }

    pub(super) fn signed(&mut self) -> Result<i64> {
        let zigzag = self.unsigned()?;
        Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    pub(super) fn index(&mut self) -> Result<usize> {
        Ok(usize::try_from(self.unsigned()?).unwrap_or(usize::MAX))
    }

    pub(super) fn index_with_flag(&mut self) -> Result<(usize, bool)> {
        let both = self.index()?;
        Ok((both >> 1, both & 1 == 1))
    }

    /// The length of a list, each of whose items takes a byte at least.
    pub(super) fn count(&mut self) -> Result<usize> {
        let count = self.index()?;
        require!(count <= self.rest.len(), "a list of {count} items is cut off");
        Ok(count)
    }

    pub(super) fn blob(&mut self) -> Result<Self> {
        let len = self.index()?;
        self.part(len)
    }

    /// A section's id and content.
    pub(super) fn section(&mut self) -> Result<(u8, Self)> {
        let id = self.byte()?;
        let len = self.index()?;
        if id & HAS_ALIGNMENT != 0 {
            let alignment = self.index()?;
            require!(alignment.is_power_of_two(), "a section is aligned to {alignment}");
            self.part(self.position.wrapping_neg() & (alignment - 1))?;
        }
        Ok((id & !HAS_ALIGNMENT, self.part(len)?))
    }
}

/// An entry of one of the file's tables.
pub(super) fn entry<'t, T>(table: &'t [T], index: usize, what: &str) -> Result<&'t T> {
    table.get(index).ok_or_else(|| invalid_argument!("it refers to {what} {index} of {}", table.len()))
}
