//! The function runtime, the op builder and gradients.

mod builder;
mod cleanup;
mod gradients;
mod runtime;
