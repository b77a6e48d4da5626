//! Why a table or a row cannot be scored.

use std::fmt;

use arrow_schema::ArrowError;
use tfgraph_graph_ir::{Error, invalid_argument};

/// Why a table or one of its rows cannot be scored.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Failure {
    /// The cause, which names the column and the value if a cell is at fault.
    pub error: Error,
    /// The index of the row within its batch, if one row is at fault.
    pub row: Option<usize>,
    /// The option that may help, for the caller to spell as its users do.
    pub remedy: Option<Remedy>,
}

/// A field of [`Options`](crate::Options) that may remove a [`Failure`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Remedy {
    /// Choose a signature.
    Signature,
    /// Say which columns fill an input.
    Inputs,
    /// Choose the outputs, or name their columns.
    Outputs,
    /// Read numbers with a decimal comma.
    DecimalComma,
    /// Keep string outputs as bytes.
    BinaryOutputs,
}

impl Remedy {
    pub(crate) fn of(self, error: Error) -> Failure {
        Failure { error, row: None, remedy: Some(self) }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, row: None, remedy: None }
    }
}

impl From<ArrowError> for Failure {
    fn from(error: ArrowError) -> Self {
        invalid_argument!("{error}").into()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.row {
            Some(row) => self.error.clone().about(format_args!("the row at index {row}")).fmt(f),
            None => self.error.fmt(f),
        }
    }
}

impl std::error::Error for Failure {}
