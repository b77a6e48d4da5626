//! The row that a table has for each string.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashMap, HashTable};
use tfgraph_compute::prefetch;

use super::contents::{admit_keys, no_room_for_keys, reserve_keys};
use crate::support::*;

/// A string of at most fifteen bytes, and its length in the last. Finding one follows no pointer and compares two words.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Short(u64, u64);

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
    short: HashTable<(Short, usize)>,
    hasher: DefaultHashBuilder,
    long: HashMap<Bytes, usize>,
    /// The length of all long keys.
    long_bytes: usize,
}

impl StringRows {
    /// Makes sure that these keys can be added without allocating.
    pub(super) fn reserve(&mut self, context: &Context<'_>, keys: &[Bytes]) -> Result<()> {
        let more = keys.iter().filter(|key| Short::of(key).is_some()).count();
        let count = self.short.len() + more;
        if count > self.short.capacity() {
            admit_keys::<Short>(context, count)?;
        }
        self.short.try_reserve(more, |(key, _)| self.hasher.hash_one(key)).map_err(|_| no_room_for_keys(count))?;
        reserve_keys(context, &mut self.long, keys.len() - more)
    }

    pub(super) fn len(&self) -> usize {
        self.short.len() + self.long.len()
    }

    pub(super) fn footprint(&self) -> usize {
        self.short.allocation_size() + self.long.allocation_size() + self.long_bytes
    }

    /// Writes the row of each key, or [`NO_ROW`].
    pub(super) fn find(&self, keys: &[Bytes], rows: &mut [usize]) {
        /// The entries of so many keys are asked for before any is read, so that their cache misses overlap.
        const BATCH: usize = 32;
        let mut hashed = [None; BATCH];
        for (keys, rows) in keys.chunks(BATCH).zip(rows.chunks_mut(BATCH)) {
            for (hashed, key) in hashed.iter_mut().zip(keys) {
                *hashed = Short::of(key).map(|short| (short, self.hasher.hash_one(short)));
                if let Some(likely) = hashed.and_then(|(_, hash)| self.short.iter_hash(hash).next()) {
                    prefetch(std::slice::from_ref(likely));
                }
            }
            for ((row, key), hashed) in rows.iter_mut().zip(keys).zip(&hashed) {
                let found = match hashed {
                    Some((short, hash)) => self.short.find(*hash, |(other, _)| other == short).map(|(_, row)| row),
                    None => self.long.get(key),
                };
                *row = *found.unwrap_or(&NO_ROW);
            }
        }
    }

    /// The key's row, which is `free()` if it is new.
    pub(super) fn get_or_insert(&mut self, key: &Bytes, free: impl FnOnce() -> usize) -> usize {
        match Short::of(key) {
            Some(short) => {
                let hash = |key: Short| self.hasher.hash_one(key);
                let entry = self.short.entry(hash(short), |(other, _)| *other == short, |&(other, _)| hash(other));
                entry.or_insert_with(|| (short, free())).get().1
            }
            None => *self.long.entry(key.clone()).or_insert_with(|| {
                self.long_bytes += key.len();
                free()
            }),
        }
    }

    pub(super) fn remove(&mut self, key: &Bytes) -> Option<usize> {
        match Short::of(key) {
            Some(short) => {
                let entry = self.short.find_entry(self.hasher.hash_one(short), |(other, _)| *other == short).ok()?;
                let ((_, row), _) = entry.remove();
                Some(row)
            }
            None => self.long.remove(key).inspect(|_| self.long_bytes -= key.len()),
        }
    }

    /// Every key with its row, in any order.
    pub(super) fn entries(&self, context: &Context<'_>) -> Result<Vec<(Bytes, usize)>> {
        let mut texts = Texts::new(context)?;
        for (key, _) in &self.short {
            key.write(&mut texts)?;
            texts.end();
        }
        let short = texts.finish()?.into_iter().zip(self.short.iter().map(|&(_, row)| row));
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

        let mut found = vec![0; keys.len()];
        rows.find(&keys, &mut found);
        assert!(found.iter().copied().eq(0..keys.len()));
        assert!(keys.iter().enumerate().all(|(row, key)| rows.remove(key) == Some(row)));
        rows.find(&keys, &mut found);
        assert!(found.iter().all(|&row| row == NO_ROW));
        assert_eq!(rows.long_bytes, 0);
    }
}
