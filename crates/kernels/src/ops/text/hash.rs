//! The string hashes whose values models depend on: FarmHash's `Fingerprint64` and MurmurHash64A.

use std::num::Wrapping;

type Word = Wrapping<u64>;

const K0: Word = Wrapping(0xc3a5_c85c_97cb_3127);
const K1: Word = Wrapping(0xb492_b66f_be98_f273);
const K2: Word = Wrapping(0x9ae1_6a3b_2f90_404f);
const MURMUR: Word = Wrapping(0xc6a4_a793_5bd1_e995);

fn little_endian(bytes: &[u8]) -> Word {
    let mut word = [0; 8];
    word[..bytes.len()].copy_from_slice(bytes);
    Wrapping(u64::from_le_bytes(word))
}

fn rotate(word: Word, bits: u32) -> Word {
    Wrapping(word.0.rotate_right(bits))
}

fn shift_mix(word: Word) -> Word {
    word ^ (word >> 47)
}

fn mix(u: Word, v: Word, multiplier: Word) -> Word {
    shift_mix((v ^ shift_mix((u ^ v) * multiplier)) * multiplier) * multiplier
}

pub(crate) fn fingerprint(bytes: &[u8]) -> u64 {
    let len = bytes.len();
    let word = |at: usize| little_endian(&bytes[at..at + 8]);
    let count = Wrapping(len as u64);
    let multiplier = K2 + count + count;
    let hash = match len {
        0 => K2,
        1..4 => {
            let y = little_endian(&[bytes[0], bytes[len / 2]]);
            let z = count + (little_endian(&bytes[len - 1..]) << 2);
            shift_mix((y * K2) ^ (z * K0)) * K2
        }
        4..8 => mix(count + (little_endian(&bytes[..4]) << 3), little_endian(&bytes[len - 4..]), multiplier),
        8..=16 => {
            let (a, b) = (word(0) + K2, word(len - 8));
            mix(rotate(b, 37) * multiplier + a, (rotate(a, 25) + b) * multiplier, multiplier)
        }
        17..=64 => {
            let (a, b) = (word(0) * if len <= 32 { K1 } else { K2 }, word(8));
            let c = word(len - 8) * multiplier;
            let y = rotate(a + b, 43) + rotate(c, 30) + word(len - 16) * K2;
            let z = mix(y, a + rotate(b + K2, 18) + c, multiplier);
            if len <= 32 {
                return z.0;
            }
            let (e, f) = (word(16) * multiplier, word(24));
            let (g, h) = ((y + word(len - 32)) * multiplier, (z + word(len - 24)) * multiplier);
            mix(rotate(e + f, 43) + rotate(g, 30) + h, e + rotate(f + a, 18) + g, multiplier)
        }
        _ => long_fingerprint(bytes),
    };
    hash.0
}

#[derive(Default)]
struct State {
    x: Word,
    y: Word,
    z: Word,
    v: [Word; 2],
    w: [Word; 2],
}

impl State {
    fn absorb(&mut self, block: &[u8], multiplier: Word, weight: Word) {
        let words: [Word; 8] = std::array::from_fn(|i| little_endian(&block[8 * i..8 * i + 8]));
        let half = |words: &[Word], a: Word, b: Word| {
            let first = a + words[0];
            let sum = first + words[1] + words[2];
            [sum + words[3], rotate(b + first + words[3], 21) + rotate(sum, 44) + first]
        };
        let Self { x, y, z, v, w } = *self;
        let x = (rotate(x + y + v[0] + words[1], 37) * multiplier) ^ (w[1] * weight);
        let y = rotate(y + v[1] + words[6], 42) * multiplier + v[0] * weight + words[5];
        let z = rotate(z + w[0], 33) * multiplier;
        let v = half(&words[..4], v[1] * multiplier, x + w[0]);
        let w = half(&words[4..], z + w[1], y + words[2]);
        *self = Self { x: z, y, z: x, v, w };
    }
}

fn long_fingerprint(bytes: &[u8]) -> Word {
    let (len, seed, offset) = (bytes.len(), Wrapping(81), Wrapping(113));
    let y = seed * K1 + offset;
    let mut state =
        State { x: seed * K2 + little_endian(&bytes[..8]), y, z: shift_mix(y * K2 + offset) * K2, ..State::default() };
    for block in bytes[..len - 1].chunks_exact(64) {
        state.absorb(block, K1, Wrapping(1));
    }
    let multiplier = K1 + Wrapping((state.z.0 & 0xff) << 1);
    state.w[0] += (len as u64 - 1) % 64;
    state.v[0] += state.w[0];
    state.w[0] += state.v[0];
    state.absorb(&bytes[len - 64..], multiplier, Wrapping(9));
    let State { x, y, z, v, w } = state;
    mix(mix(v[0], w[0], multiplier) + shift_mix(y) * K0 + z, mix(v[1], w[1], multiplier) + x, multiplier)
}

/// Combines two fingerprints, in order.
pub(crate) fn fingerprint_pair(first: u64, second: u64) -> u64 {
    let mixed = (Wrapping(first) ^ MURMUR ^ (shift_mix(Wrapping(second) * MURMUR) * MURMUR)) * MURMUR;
    shift_mix(shift_mix(mixed) * MURMUR).0
}

pub(crate) fn murmur(bytes: &[u8]) -> u64 {
    let mut hash = Wrapping(0xde_cafc_affe) ^ (Wrapping(bytes.len() as u64) * MURMUR);
    for chunk in bytes.chunks(8) {
        let word = little_endian(chunk);
        hash = (hash ^ if chunk.len() == 8 { shift_mix(word * MURMUR) * MURMUR } else { word }) * MURMUR;
    }
    shift_mix(shift_mix(hash) * MURMUR).0
}
