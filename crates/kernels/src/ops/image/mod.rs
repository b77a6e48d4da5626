//! Pictures: their files, sizes, colours and the boxes found in them.

mod annotate;
mod colour;
mod crop;
#[cfg(feature = "images")]
mod files;
mod resample;
mod resize;
mod suppression;
mod warp;

use crate::registry::Registry;

pub(super) fn register(kernels: &mut Registry) {
    annotate::register(kernels);
    colour::register(kernels);
    crop::register(kernels);
    #[cfg(feature = "images")]
    files::register(kernels);
    resample::register(kernels);
    resize::register(kernels);
    suppression::register(kernels);
    warp::register(kernels);
}
