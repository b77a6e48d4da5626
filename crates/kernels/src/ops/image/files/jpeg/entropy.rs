//! Reading the Huffman codes of a sequential scan. Whatever is irregular gives `None`.

use libjpeg_turbo_rs::common::huffman_table::HuffmanTable;
use tfgraph_compute::jpeg::{BLOCKS, Lanes};

use crate::support::*;

/// A code and its value that have at most this many bits together take one look-up.
const QUICK_BITS: u32 = 11;
/// The step of the code that ends a block. No run of zeros gets as far, and modulo a block it leads to the next
/// coefficient, which its value leaves at zero.
const END_OF_BLOCK: u8 = 129;

/// The coefficients of blocks that lie side by side, in the order of the file.
pub(super) type Coefficients = [Lanes; 64];

/// A code with the value that follows it, in one word. Zero stands for one that is too long for the quick table.
#[derive(Clone, Copy, Default)]
struct Symbol(u32);

impl Symbol {
    fn new(bits: u8, step: u8, value: i32) -> Self {
        Self(u32::from(bits) | u32::from(step) << 8 | (value as u32) << 16)
    }

    fn bits(self) -> u32 {
        self.0 & 0x3f
    }

    /// How many coefficients it stands for: zeros, and then the value.
    fn step(self) -> usize {
        usize::from((self.0 >> 8) as u8)
    }

    fn value(self) -> i16 {
        (self.0 >> 16) as i16
    }
}

pub(super) struct Codes<'a> {
    table: &'a HuffmanTable,
    is_dc: bool,
    quick: [Symbol; 1 << QUICK_BITS],
}

impl<'a> Codes<'a> {
    pub(super) fn new(table: &'a HuffmanTable, is_dc: bool) -> Self {
        let mut codes = Self { table, is_dc, quick: [Symbol::default(); 1 << QUICK_BITS] };
        let mut prefix = 0;
        while prefix < codes.quick.len() {
            let symbol = codes.parse((prefix as u64) << (64 - QUICK_BITS));
            let Some(symbol) = symbol.filter(|symbol| symbol.bits() <= QUICK_BITS) else {
                prefix += 1;
                continue;
            };
            let end = codes.quick.len().min(prefix + (1 << (QUICK_BITS - symbol.bits())));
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
            return Some(Symbol::new(length, if zeros == 15 { 16 } else { END_OF_BLOCK }, 0));
        }
        let magnitude = ((bits << length) >> (64 - size)) as i32;
        let is_negative = magnitude >> (size - 1) == 0;
        let value = if is_negative { magnitude + 1 - (1 << size) } else { magnitude };
        Some(Symbol::new(length + size, zeros + 1, value))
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
        Some(Bits { bytes: &self.bytes, next: start, end: *self.ends.get(index)?, buffer: 0, count: 0 })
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

    /// Reads a symbol, for which at least [`QUICK_BITS`] are in the buffer, and takes no more than that from it.
    #[inline(always)]
    fn symbol(&mut self, codes: &Codes<'_>) -> Option<Symbol> {
        let symbol = codes.quick[(self.buffer >> (64 - QUICK_BITS)) as usize];
        if symbol.0 != 0 {
            self.skip(symbol);
            return Some(symbol);
        }
        self.refill()?;
        let symbol = codes.parse(self.buffer)?;
        self.skip(symbol);
        self.refill().map(|()| symbol)
    }

    #[inline(always)]
    fn skip(&mut self, symbol: Symbol) {
        self.buffer <<= symbol.bits();
        self.count -= symbol.bits();
    }

    /// Reads a block into one lane of zeros, counted round and round. `mean` is the first coefficient of the component's block before.
    #[inline(never)]
    pub(super) fn block(
        &mut self,
        [dc, ac]: [&Codes<'_>; 2],
        mean: &mut i16,
        out: &mut Coefficients,
        lane: usize,
    ) -> Option<()> {
        // A copy stays in registers.
        let (mut bits, mut last) = (*self, 0);
        let lane = lane % BLOCKS;
        bits.refill()?;
        *mean = mean.wrapping_add(bits.symbol(dc)?.value());
        out[0][lane] = *mean;
        'block: loop {
            bits.refill()?;
            for _ in 0..56 / QUICK_BITS {
                let symbol = bits.symbol(ac)?;
                last += symbol.step();
                out[last % 64][lane] = symbol.value();
                if last >= 63 {
                    break 'block;
                }
            }
        }
        *self = bits;
        (last == 63 || last >= END_OF_BLOCK.into()).then_some(())
    }

    /// Whether exactly the interval's bytes were read.
    pub(super) fn is_at_end(&self) -> bool {
        self.next - self.count as usize / 8 == self.end
    }
}
