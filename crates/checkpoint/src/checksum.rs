//! The form in which checkpoints store a CRC-32C.

/// Scrambles a checksum, so that data which embeds checksums does not weaken the one taken over it.
pub(crate) fn mask(crc: u32) -> u32 {
    crc.rotate_right(15).wrapping_add(0xa282_ead8)
}
