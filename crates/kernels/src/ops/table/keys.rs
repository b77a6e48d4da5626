//! The row that a table has for each string.

use hashbrown::HashMap;

use crate::support::*;

/// A string of at most fifteen bytes, and its length in the last. Finding one follows no pointer and compares two words.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Short(u64, u64);

impl Short {
    /// Reads overlap, since a copy of any length would be a call.
    #[inline]
    fn of(text: &[u8]) -> Option<Self> {
        let len = text.len();
        let (low, high) = match len {
            0 => (0, 0),
            1..4 => {
                let byte = |at: usize| u64::from(text[at]) << (8 * at);
                (byte(0) | byte(len / 2) | byte(len - 1), 0)
            }
            4..=8 => {
                let [first, last] = [text.first_chunk()?, text.last_chunk()?].map(|&word| u32::from_le_bytes(word));
                (u64::from(first) | u64::from(last) << (8 * (len - 4)), 0)
            }
            9..16 => {
                let [first, last] = [text.first_chunk()?, text.last_chunk()?].map(|&word| u64::from_le_bytes(word));
                (first, last >> (8 * (16 - len)))
            }
            _ => return None,
        };
        Some(Self(low, high | (len as u64) << 56))
    }

    fn write(self, texts: &mut Texts) -> Result<()> {
        let bytes = (u128::from(self.1) << 64 | u128::from(self.0)).to_le_bytes();
        texts.write(&bytes[..usize::from(bytes[15])])
    }
}

#[derive(Default)]
pub(super) struct StringRows {
    pub(super) short: HashMap<Short, usize>,
    pub(super) long: HashMap<Bytes, usize>,
    /// The length of all long keys.
    long_bytes: usize,
}

impl StringRows {
    pub(super) fn count_short(keys: &[Bytes]) -> usize {
        keys.iter().filter(|key| Short::of(key).is_some()).count()
    }

    pub(super) fn len(&self) -> usize {
        self.short.len() + self.long.len()
    }

    pub(super) fn footprint(&self) -> usize {
        self.short.allocation_size() + self.long.allocation_size() + self.long_bytes
    }

    #[inline]
    pub(super) fn get(&self, key: &Bytes) -> Option<usize> {
        match Short::of(key) {
            Some(short) => self.short.get(&short).copied(),
            None => self.long.get(key).copied(),
        }
    }

    /// The key's row, which is `free()` if it is new.
    pub(super) fn get_or_insert(&mut self, key: &Bytes, free: impl FnOnce() -> usize) -> usize {
        match Short::of(key) {
            Some(short) => *self.short.entry(short).or_insert_with(free),
            None => *self.long.entry(key.clone()).or_insert_with(|| {
                self.long_bytes += key.len();
                free()
            }),
        }
    }

    pub(super) fn remove(&mut self, key: &Bytes) -> Option<usize> {
        match Short::of(key) {
            Some(short) => self.short.remove(&short),
            None => self.long.remove(key).inspect(|_| self.long_bytes -= key.len()),
        }
    }

    /// Every key with its row, in any order.
    pub(super) fn entries(&self, context: &Context<'_>) -> Result<Vec<(Bytes, usize)>> {
        let mut texts = Texts::new(context)?;
        for key in self.short.keys() {
            key.write(&mut texts)?;
            texts.end();
        }
        let short = texts.finish()?.into_iter().zip(self.short.values().copied());
        Ok(short.chain(self.long.iter().map(|(key, &row)| (key.clone(), row))).collect_fallibly())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Environment, FileAccess, Serial};

    #[test]
    fn keys_of_every_length_differ_in_every_byte() {
        let with_one = |len: usize, at: usize| (0..len).map(|index| u8::from(index == at) * 0xf1).collect::<Bytes>();
        let keys: Vec<Bytes> = (0..20).flat_map(|len| (0..=len).map(move |at| with_one(len, at))).collect();
        let mut rows = StringRows::default();
        for (row, key) in keys.iter().enumerate() {
            assert_eq!(rows.get_or_insert(key, || row), row);
        }

        let environment = Environment::new(FileAccess::default(), None);
        let entries = rows.entries(&Context::new(&environment, &Serial)).unwrap();
        assert!(entries.len() == keys.len() && entries.iter().all(|(key, row)| keys[*row] == *key));
        assert!(keys.iter().enumerate().all(|(row, key)| rows.remove(key) == Some(row) && rows.get(key).is_none()));
        assert_eq!(rows.long_bytes, 0);
    }
}
