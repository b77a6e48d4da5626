//! The settings of a scorer.

/// How columns meet a model. Start from `default()` and set fields.
///
/// Wherever columns are listed, an item is a name, a pattern with `*`, or a range `FIRST..LAST`. A name that no column
/// has exactly may differ from one in case and in its spaces, hyphens and underscores.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The signature to call; by default the only one, or else `serving_default`. A model without signatures is fed its
    /// placeholders, and gives the tensors that no node reads.
    pub signature: Option<String>,
    /// For an input, or a feature of the Examples that it takes, the columns that fill it. Several make one vector. Any
    /// other takes the column with its name.
    pub inputs: Vec<(String, Vec<String>)>,
    /// The outputs or tensors to compute, each with the name of its column; by default all outputs, under their keys.
    pub outputs: Vec<(String, String)>,
    /// The table's columns that the result has, in this order; by default all.
    pub keep: Option<Vec<String>>,
    /// The table's columns that the result lacks.
    pub drop: Vec<String>,
    /// How many rows a run takes, if the model leaves that open; by default 256, or fewer if they are large.
    pub batch_size: Option<usize>,
    /// Whether a row that cannot be scored gets null outputs and is [listed](crate::Scored::bad_rows), in place of
    /// failing its batch.
    pub allows_bad_rows: bool,
    /// Whether numbers in text are written as `1,5`.
    pub decimal_comma: bool,
    /// Whether empty text leaves a feature out of its Example, for tables that have no other way to say so.
    pub empty_is_missing: bool,
    /// Whether string outputs become columns of bytes. Otherwise they are text, and must be UTF-8.
    pub binary_outputs: bool,
}
