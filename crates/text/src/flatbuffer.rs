//! Reads the fields of a FlatBuffer's root table, by number.

#[derive(Clone, Copy)]
pub(crate) struct Table<'a>(pub(crate) &'a [u8]);

impl<'a> Table<'a> {
    fn bytes<const N: usize>(self, at: usize) -> Option<[u8; N]> {
        self.0.get(at..)?.first_chunk().copied()
    }

    fn word(self, at: usize) -> Option<usize> {
        Some(u32::from_le_bytes(self.bytes(at)?) as usize)
    }

    /// Where a field is, unless it has its default.
    fn place(self, field: usize) -> Option<usize> {
        let root = self.word(0)?;
        let layout = root.checked_add_signed((i32::from_le_bytes(self.bytes(root)?) as isize).checked_neg()?)?;
        let entry = 4 + 2 * field;
        let is_listed = entry < u16::from_le_bytes(self.bytes(layout)?).into();
        let offset = u16::from_le_bytes(self.bytes(layout + entry)?);
        (is_listed && offset != 0).then_some(root + usize::from(offset))
    }

    pub(crate) fn number(self, field: usize) -> u32 {
        self.place(field).and_then(|at| self.word(at)).unwrap_or(0) as u32
    }

    pub(crate) fn flag(self, field: usize) -> bool {
        self.place(field).and_then(|at| self.bytes(at)).is_some_and(|[byte]| byte != 0)
    }

    /// The start and length of the vector that the offset at `at` leads to.
    fn follow(self, at: usize) -> Option<(usize, usize)> {
        let vector = at.checked_add(self.word(at)?)?;
        Some((vector.checked_add(4)?, self.word(vector)?))
    }

    fn vector_at(self, at: usize, item_size: usize) -> Option<&'a [u8]> {
        let (start, len) = self.follow(at)?;
        self.0.get(start..)?.get(..len.checked_mul(item_size)?)
    }

    /// The bytes of a vector or string.
    pub(crate) fn vector(self, field: usize, item_size: usize) -> Option<&'a [u8]> {
        self.vector_at(self.place(field)?, item_size)
    }

    /// One of a vector of strings.
    pub(crate) fn string_at(self, field: usize, index: usize) -> Option<&'a [u8]> {
        let (start, _) = self.follow(self.place(field)?).filter(|&(_, len)| index < len)?;
        self.vector_at(start.checked_add(index.checked_mul(4)?)?, 1)
    }
}
