//! The function runtime, the op builder and gradients.

mod builder;
mod cleanup;
mod control_flow;
mod gradients;
mod runtime;
