//! Pictures: their files, sizes, colours and the boxes found in them.

mod colour;
mod crop;
#[cfg(feature = "images")]
mod decode;
#[cfg(feature = "images")]
mod formats;
mod resample;
mod resize;
mod suppression;
mod warp;

use crate::registry::Registry;

pub(super) fn register(kernels: &mut Registry) {
    colour::register(kernels);
    crop::register(kernels);
    #[cfg(feature = "images")]
    decode::register(kernels);
    resample::register(kernels);
    resize::register(kernels);
    suppression::register(kernels);
    warp::register(kernels);
}
