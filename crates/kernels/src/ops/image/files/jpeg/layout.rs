//! What the markers of a JPEG file say that the decoder does not pass on.

pub(super) const END_OF_IMAGE: [u8; 2] = [0xff, 0xd9];
const START_OF_SCAN: u8 = 0xda;
const ADOBE: u8 = 0xee;

pub(super) struct Layout {
    pub(super) is_from_adobe: bool,
    /// Whether the file ends before its end marker.
    pub(super) is_cut_off: bool,
}

impl Layout {
    /// Segments are skipped by their lengths, since one may hold a thumbnail with markers of its own.
    pub(super) fn of(mut rest: &[u8]) -> Self {
        let (mut is_from_adobe, mut has_scan) = (false, false);
        while let Some(at) = memchr::memchr(0xff, rest) {
            rest = &rest[at + 1..];
            match *rest {
                [code, ..] if code == END_OF_IMAGE[1] => return Self { is_from_adobe, is_cut_off: false },
                // A stuffed byte, padding, or a marker without a segment.
                [0x00 | 0x01 | 0xd0..=0xd8 | 0xff, ..] => {}
                // No segment has such a code: it is damage within a scan.
                [0x02..0xc0, ..] => {}
                [code, high, low, ref body @ ..] => {
                    is_from_adobe |= code == ADOBE && !has_scan && body.starts_with(b"Adobe");
                    has_scan |= code == START_OF_SCAN;
                    rest = rest.get(1 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
                }
                _ => break,
            }
        }
        Self { is_from_adobe, is_cut_off: true }
    }
}
