//! Models that are hostile, huge or careless, and sessions under strain.

mod arithmetic;
mod engine;
mod files;
mod findings;
mod limits;
mod memory;
mod stress;
mod variables;
