//! Reading the Huffman codes of a sequential scan. Whatever is irregular gives `None`.

use libjpeg_turbo_rs::common::huffman_table::HuffmanTable;
use tfgraph_compute::jpeg::Lanes;

use crate::support::*;

/// A code and its value that have at most this many bits together take one look-up.
const QUICK_BITS: u32 = 11;
/// The step of the code that ends a block. No run of zeros gets as far.
const END_OF_BLOCK: u8 = 128;

/// The coefficients of blocks that lie side by side, and a row for what is read but belongs nowhere.
pub(super) type Coefficients = [Lanes; 65];

/// For each count of coefficients that a block has come to, the row of the last of them.
const ROWS: [u8; 256] = {
    let (mut rows, mut count, mut diagonal) = ([64; 256], 1, 0);
    while diagonal < 15 {
        let mut along = 0;
        while along <= diagonal {
            let row = if diagonal % 2 == 0 { diagonal - along } else { along };
            if row < 8 && diagonal - row < 8 {
                rows[count] = 8 * row + diagonal - row;
                count += 1;
            }
            along += 1;
        }
        diagonal += 1;
    }
    rows
};

/// A code with the value that follows it.
#[derive(Clone, Copy, Default)]
#[repr(C, align(4))]
struct Symbol {
    /// Zero if it is too long for the quick table.
    bits: u8,
    /// How many coefficients it stands for: zeros, and then the value.
    step: u8,
    value: i16,
}

pub(super) struct Codes<'a> {
    table: &'a HuffmanTable,
    is_dc: bool,
    quick: Box<[Symbol; 1 << QUICK_BITS]>,
}

impl<'a> Codes<'a> {
    pub(super) fn new(table: &'a HuffmanTable, is_dc: bool) -> Self {
        let mut codes = Self { table, is_dc, quick: Box::new([Symbol::default(); 1 << QUICK_BITS]) };
        let mut prefix = 0;
        while prefix < codes.quick.len() {
            let symbol = codes.parse((prefix as u64) << (64 - QUICK_BITS));
            let Some(symbol) = symbol.filter(|symbol| u32::from(symbol.bits) <= QUICK_BITS) else {
                prefix += 1;
                continue;
            };
            let end = codes.quick.len().min(prefix + (1 << (QUICK_BITS - u32::from(symbol.bits))));
            codes.quick[prefix..end].fill(symbol);
            prefix = end;
        }
        codes
    }

    /// The symbol at the top of these bits.
    #[inline(never)]
    fn parse(&self, bits: u64) -> Option<Symbol> {
        let (code, length) = self.table.lookup((bits >> 48) as u16).ok()?;
        let (zeros, size) = (code >> 4, code & 15);
        if !(1..=16).contains(&length) || self.is_dc && zeros > 0 {
            return None;
        }
        if size == 0 {
            return Some(Symbol { bits: length, step: if zeros == 15 { 16 } else { END_OF_BLOCK }, value: 0 });
        }
        let magnitude = ((bits << length) >> (64 - size)) as i32;
        let is_negative = magnitude >> (size - 1) == 0;
        let value = if is_negative { magnitude + 1 - (1 << size) } else { magnitude };
        Some(Symbol { bits: length + size, step: zeros + 1, value: value as i16 })
    }
}

/// A scan's bytes without stuffing and restart markers.
pub(super) struct Scan {
    /// With zeros at the end, so that a whole word can be read anywhere before.
    bytes: Vec<u8>,
    /// Where each restart interval ends.
    ends: Vec<usize>,
}

impl Scan {
    /// `rest` starts with the scan, which only the end of the image may follow.
    pub(super) fn new(mut rest: &[u8]) -> Option<Self> {
        let (mut bytes, mut ends) = (Vec::new(), Vec::new());
        bytes.reserve_fallibly(rest.len() + 16);
        loop {
            let at = memchr::memchr(0xff, rest)?;
            bytes.extend_from_slice(&rest[..at]);
            match *rest.get(at + 1)? {
                0 => bytes.push(0xff),
                marker if usize::from(marker) == 0xd0 + ends.len() % 8 => ends.push_fallibly(bytes.len()),
                marker if marker == super::END_OF_IMAGE[1] => break,
                _ => return None,
            }
            rest = &rest[at + 2..];
        }
        ends.push_fallibly(bytes.len());
        bytes.extend([0; 16]);
        Some(Self { bytes, ends })
    }

    pub(super) fn intervals(&self) -> usize {
        self.ends.len()
    }

    pub(super) fn interval(&self, index: usize) -> Option<Bits<'_>> {
        let start = if index == 0 { 0 } else { *self.ends.get(index - 1)? };
        let mut bits = Bits { bytes: &self.bytes, next: start, end: *self.ends.get(index)?, buffer: 0, count: 0 };
        bits.refill().map(|()| bits)
    }
}

/// A place in one restart interval.
#[derive(Clone, Copy)]
pub(super) struct Bits<'a> {
    bytes: &'a [u8],
    /// The first byte that is not wholly in the buffer.
    next: usize,
    end: usize,
    /// The next bits, from the top.
    buffer: u64,
    count: u32,
}

impl Bits<'_> {
    /// Brings the buffer to 56 bits or more, without a branch that depends on the data.
    #[inline(always)]
    fn refill(&mut self) -> Option<()> {
        self.buffer |= u64::from_be_bytes(*self.bytes.get(self.next..)?.first_chunk()?) >> self.count;
        self.next += (63 - self.count as usize) / 8;
        self.count |= 56;
        Some(())
    }

    #[inline(always)]
    fn symbol(&mut self, codes: &Codes<'_>) -> Option<Symbol> {
        // A symbol has at most 31 bits, so enough are left for the look-up, which then need not wait for the refill.
        let mut symbol = codes.quick[(self.buffer >> (64 - QUICK_BITS)) as usize];
        self.refill()?;
        if symbol.bits == 0 {
            symbol = codes.parse(self.buffer)?;
        }
        self.buffer <<= symbol.bits;
        self.count -= u32::from(symbol.bits);
        Some(symbol)
    }

    /// Reads a block into one lane of zeros. `mean` is the first coefficient of the component's block before.
    #[inline]
    pub(super) fn block(
        &mut self,
        [dc, ac]: [&Codes<'_>; 2],
        mean: &mut i16,
        out: &mut Coefficients,
        lane: usize,
    ) -> Option<()> {
        // A copy stays in registers.
        let (mut bits, mut count) = (*self, 1u8);
        *mean = mean.wrapping_add(bits.symbol(dc)?.value);
        out[0][lane] = *mean;
        while count < 64 {
            let symbol = bits.symbol(ac)?;
            count += symbol.step;
            out[usize::from(ROWS[usize::from(count)])][lane] = symbol.value;
        }
        *self = bits;
        (count == 64 || count > END_OF_BLOCK).then_some(())
    }

    /// Whether exactly the interval's bytes were read.
    pub(super) fn is_at_end(&self) -> bool {
        self.next - self.count as usize / 8 == self.end
    }
}
