//! The kernels and shape functions of every family.

mod harness;
#[cfg(feature = "images")]
mod images;
mod naive;
mod recorded;
mod robust;
mod windows;
