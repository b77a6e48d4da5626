//! The kernels and shape functions of the maths, array, state and text families.

mod harness;
mod naive;
mod recorded;
mod robust;
