//! The eager API: one op at a time, over the same kernels.

mod context;
mod handle;
mod op;

pub(crate) use self::context::TFE_Context;
