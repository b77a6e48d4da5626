//! Matrix products, convolutions and vector maths over slices.

mod denormals;
mod parallel;

pub use denormals::FlushDenormals;
pub use parallel::{Parallel, Serial};
