//! The kernels and shape functions of every family.

mod harness;
mod naive;
mod recorded;
mod robust;
