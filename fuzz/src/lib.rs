//! What the fuzz targets check. A panic is a finding, even one that the runtime would turn into an error.

pub mod checkpoint;
mod choices;
mod findings;
pub mod graph;
mod memory;
pub mod records;
pub mod requests;
pub mod stablehlo;
pub mod text;

pub use self::findings::attempt;
