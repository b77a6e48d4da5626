//! The native part of the Python package, `tfgraph._native`. It converts, calls the libraries and converts back.
//!
//! What users see, with its documentation, is the Python code in `../tfgraph`. `_native.pyi` there declares this module.

mod arrays;
mod error;
mod interrupt;
mod rewrite;
mod scoring;
mod session;
mod warnings;

use pyo3::prelude::*;

use self::error::Raised;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    tfgraph_text::register().map_err(Raised::from)?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<session::Session>()?;
    module.add_class::<scoring::Scoring>()?;
    module.add_class::<scoring::Table>()?;
    module.add_function(wrap_pyfunction!(interrupt::set_main_thread, module)?)?;
    module.add_function(wrap_pyfunction!(rewrite::optimize, module)?)?;
    module.add_function(wrap_pyfunction!(rewrite::freeze, module)?)?;
    module.add_function(wrap_pyfunction!(rewrite::quantize, module)?)
}
