//! Copying some channels of each pixel, as joining or stacking images does.

use crate::simd::multiversion;

/// What becomes of each channel on the way: `x * scale + shift`, and then perhaps a ReLU.
#[derive(Clone, Copy, Debug)]
pub struct ChannelMap<'a> {
    /// A factor for each channel.
    pub scale: &'a [f32],
    /// A term for each channel.
    pub shift: &'a [f32],
    /// Whether negative results become zero.
    pub rectifies: bool,
}

/// For each of `pixels`, copies `channels` values. `strides` lead from one pixel to the next in `from` and in `to`.
///
/// # Panics
/// If a slice is too short.
pub fn copy_channels(
    from: &[f32],
    to: &mut [f32],
    [pixels, channels]: [usize; 2],
    strides: [usize; 2],
    map: Option<ChannelMap<'_>>,
) {
    if pixels == 0 || channels == 0 {
        return;
    }
    let extent = |stride: usize| (pixels - 1).saturating_mul(stride).saturating_add(channels);
    assert!(extent(strides[0]) <= from.len() && extent(strides[1]) <= to.len(), "the pixels do not fit their slice");
    let (from, to, sizes) = (from.as_ptr(), to.as_mut_ptr(), [pixels, channels]);
    let Some(map) = map else {
        let nothing = ChannelMap { scale: &[], shift: &[], rectifies: false };
        // SAFETY: both slices hold every pixel.
        return unsafe { copy::<false>(from, to, sizes, strides, nothing) };
    };
    assert!(map.scale.len() == channels && map.shift.len() == channels, "the map does not fit the channels");
    // SAFETY: both slices hold every pixel, and the map every channel.
    unsafe { copy::<true>(from, to, sizes, strides, map) }
}

multiversion! {
    /// # Safety
    /// Both pointers reach all pixels, and with `MAPS` the map has every channel.
    unsafe fn copy<V, const MAPS: bool>(
        from: *const f32,
        to: *mut f32,
        sizes: [usize; 2],
        strides: [usize; 2],
        map: ChannelMap<'_>,
    ) {
        /// A vector of channels goes through this many pixels at a time, which keeps its map in registers.
        const RUN: usize = 8;
        let [pixels, channels] = sizes;
        let floor = V::splat(if map.rectifies { 0.0 } else { f32::NEG_INFINITY });
        let run = if channels <= V::LANES { pixels } else { RUN };
        for first in (0..pixels).step_by(run) {
            for channel in (0..channels).step_by(V::LANES) {
                let count = channels - channel;
                let (mut scale, mut shift) = (V::zero(), V::zero());
                if MAPS {
                    (scale, shift) = (V::read(&map.scale[channel..]), V::read(&map.shift[channel..]));
                }
                for pixel in first..pixels.min(first + run) {
                    // SAFETY: the caller's promise; no access passes the pixel's channels.
                    unsafe {
                        let mut values = V::load_up_to(from.add(pixel * strides[0] + channel), count);
                        if MAPS {
                            values = values.mul_add(scale, shift).at_least(floor);
                        }
                        values.store_up_to(to.add(pixel * strides[1] + channel), count);
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{assert_close, at_each_level, noise};

    #[test]
    fn only_the_chosen_channels_are_written() {
        for (channels, rectifies) in [(1, None), (3, Some(true)), (16, Some(false)), (41, Some(true)), (41, None)] {
            let (pixels, strides) = (19, [channels + 2, channels + 5]);
            let mut from = noise(pixels * strides[0], 2.0);
            (from[0], from[strides[0]], from[2 * strides[0]]) = (f32::NAN, f32::NEG_INFINITY, 0.0);
            let (scale, shift) = (noise(channels, 1.0), noise(channels, 1.0));
            let mut want = vec![7.0; pixels * strides[1]];
            for (pixel, channel) in (0..pixels * channels).map(|at| (at / channels, at % channels)) {
                let x = from[pixel * strides[0] + channel];
                let y = if rectifies.is_some() { x * scale[channel] + shift[channel] } else { x };
                want[pixel * strides[1] + channel] = if rectifies == Some(true) && y < 0.0 { 0.0 } else { y };
            }
            at_each_level(|| {
                let mut got = vec![7.0; want.len()];
                let map = rectifies.map(|rectifies| ChannelMap { scale: &scale, shift: &shift, rectifies });
                copy_channels(&from, &mut got, [pixels, channels], strides, map);
                assert_close(&got, &want, channels);
            });
        }
    }
}
