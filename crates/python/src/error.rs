//! The libraries' errors as `tfgraph.Error`.

use arrow_schema::ArrowError;
use pyo3::prelude::*;
use tfgraph_session::Error;
use tfgraph_tables::{Failure, Remedy};

pub(crate) type Result<T> = std::result::Result<T, Raised>;

/// What a call raises. It can be made without the interpreter.
pub(crate) enum Raised {
    /// With the index of the table's row that is at fault.
    Ours(Error, Option<usize>),
    Python(PyErr),
}

impl From<Error> for Raised {
    fn from(error: Error) -> Self {
        Self::Ours(error, None)
    }
}

impl From<PyErr> for Raised {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl From<ArrowError> for Raised {
    fn from(error: ArrowError) -> Self {
        Failure::from(error).into()
    }
}

impl From<Failure> for Raised {
    fn from(Failure { error, row, remedy, .. }: Failure) -> Self {
        let hint = match remedy {
            Some(Remedy::Signature) => Some("choose one with signature="),
            Some(Remedy::Inputs) => Some("say which columns fill it with inputs={name: column or [columns]}"),
            Some(Remedy::Outputs) => Some("choose outputs and name their columns with outputs={name: column}"),
            Some(Remedy::BinaryOutputs) => Some("keep its bytes with binary_outputs=True"),
            _ => None,
        };
        let error = hint.into_iter().fold(error, Error::at);
        match row {
            Some(row) => Self::Ours(error.about(format_args!("the row at index {row}")), Some(row)),
            None => error.into(),
        }
    }
}

impl From<Raised> for PyErr {
    fn from(raised: Raised) -> Self {
        match raised {
            Raised::Python(error) => error,
            Raised::Ours(error, row) => Python::attach(|py| {
                let arguments = (error.code() as i32, error.message(), row);
                let made = py.import("tfgraph._errors").and_then(|module| module.call_method1("Error", arguments));
                made.map_or_else(|failure| failure, PyErr::from_value)
            }),
        }
    }
}
