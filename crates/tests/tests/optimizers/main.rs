//! The optimizers: graph text in, graph text out.

mod arithmetic;
mod dependency;
mod driver;
mod folding;
mod function;
mod loops;
