//! Choosing the columns that fill each input.

use std::collections::{BTreeMap, BTreeSet};

use arrow_schema::{DataType, Schema};
use tfgraph_graph_ir::{DType, Graph, Result, error, invalid_argument, require, suggestion};

use super::{FeatureColumns, Origin};
use crate::cells::is_readable;
use crate::examples::{Feature, features_of, is_record};
use crate::interface::{Interface, Port};
use crate::names::{Names, listed};
use crate::{Failure, Options, Remedy};

/// The inputs that the outputs need, each with its columns, or with none if it keeps its default.
pub(crate) fn bind(
    graph: &Graph,
    interface: &Interface,
    schema: &Schema,
    options: &Options,
) -> Result<Vec<(Port, Option<Origin>)>, Failure> {
    let keys = interface.inputs.iter().map(|port| port.key.clone()).collect();
    let mut binder =
        Binder { graph, needed: interface.needed(graph), schema, names: Names::new(schema), options, keys };
    let mut origins = Vec::new();
    for port in &interface.inputs {
        if binder.needed[port.tensor.node.index()] {
            origins.push((port, binder.origin(port)));
        }
    }
    // A misspelt key is reported first, since it would explain an input without a column.
    binder.check_keys()?;

    let bound = origins.into_iter().map(|(port, origin)| Ok((port.clone(), origin?)));
    let bound: Vec<_> = bound.collect::<Result<_, Failure>>()?;
    if bound.iter().all(|(_, origin)| origin.is_none()) {
        let message = invalid_argument!("no column meets an input of the model; {}", binder.names.choices(""));
        return Err(Remedy::Inputs.of(message));
    }
    Ok(bound)
}

struct Binder<'a> {
    graph: &'a Graph,
    needed: Vec<bool>,
    schema: &'a Schema,
    names: Names<'a>,
    options: &'a Options,
    /// The inputs, and the features that were found so far.
    keys: BTreeSet<String>,
}

impl Binder<'_> {
    fn check_keys(&self) -> Result<()> {
        let keys = || self.keys.iter().map(String::as_str);
        for (position, (key, _)) in self.options.inputs.iter().enumerate() {
            if !self.keys.contains(key) {
                let (choices, hint) = (listed(keys()), suggestion(key, keys()));
                return Err(error!(NotFound, "there is no input {key:?}; the model has {choices}{hint}"));
            }
            let is_repeated = self.options.inputs[..position].iter().any(|(earlier, _)| earlier == key);
            require!(!is_repeated, "the columns of {key:?} are given twice");
        }
        Ok(())
    }

    fn given(&self, key: &str) -> Option<&[String]> {
        self.options.inputs.iter().find(|(given, _)| given == key).map(|(_, columns)| &columns[..])
    }

    /// The columns that the options give for an input or a feature, or else the one with its name.
    fn columns(&self, key: &str) -> Result<Option<Vec<usize>>, Failure> {
        let found = match self.given(key) {
            Some([]) => Err(invalid_argument!("the list of columns for {key:?} is empty")),
            Some(items) => self.names.select(items).map(Some),
            None => self.names.find(key).map(|column| column.map(|column| vec![column])),
        };
        let columns = found.map_err(|error| Remedy::Inputs.of(error))?;
        for field in columns.iter().flatten().map(|&column| self.schema.field(column)) {
            if !is_readable(field.data_type()) {
                let (name, data_type) = (field.name(), field.data_type());
                let message =
                    invalid_argument!("column {name:?} holds {data_type}, not numbers, text or lists of them");
                return Err(message.into());
            }
        }
        Ok(columns)
    }

    fn origin(&mut self, port: &Port) -> Result<Option<Origin>, Failure> {
        if port.dtype.is_handle() {
            return Err(invalid_argument!("a table cannot fill input {}", port.describe()).into());
        }
        if port.dtype == DType::String
            && self.given(&port.key).is_none()
            && let Some(features) = features_of(self.graph, &self.needed, port.tensor)?
        {
            self.keys.extend(features.keys().cloned());
            return self.examples(port, features).map(Some);
        }
        match self.columns(&port.key)? {
            None if !port.is_optional(self.graph) => {
                Err(self.no_column_for(&port.key, format!("input {}", port.describe())))
            }
            columns => Ok(columns.map(Origin::Columns)),
        }
    }

    fn no_column_for(&self, key: &str, subject: String) -> Failure {
        Remedy::Inputs.of(error!(NotFound, "there is no column for {subject}; {}", self.names.choices(key)))
    }

    /// A column that holds the records already, if there is one.
    fn records(&self, port: &Port, features: &BTreeMap<String, Feature>) -> Result<Option<usize>> {
        let holds_bytes = |column: &usize| {
            matches!(
                self.schema.field(*column).data_type(),
                DataType::Binary | DataType::LargeBinary | DataType::BinaryView
            )
        };
        if features.keys().any(|name| self.given(name).is_some()) {
            return Ok(None);
        }
        let named = self.names.find(&port.key)?.filter(holds_bytes).filter(|_| !features.contains_key(&port.key));
        Ok(named.or_else(|| self.schema.fields().iter().position(|field| is_record(field))))
    }

    fn examples(&self, port: &Port, features: BTreeMap<String, Feature>) -> Result<Origin, Failure> {
        if let Some(column) = self.records(port, &features)? {
            return Ok(Origin::Columns(vec![column]));
        }
        if features.is_empty() {
            return Err(
                self.no_column_for(&port.key, format!("input {}, which takes serialized records", port.describe()))
            );
        }

        let (mut filled, mut absent) = (Vec::new(), Vec::new());
        for (name, feature) in features {
            match self.columns(&name)? {
                Some(columns) => filled.push(FeatureColumns { name, feature, columns }),
                None if feature.is_required => {
                    return Err(self.no_column_for(&name, format!("feature {name:?}, which the model requires")));
                }
                None => absent.push(name),
            }
        }

        let absent_names = listed(absent.iter().map(String::as_str));
        if filled.is_empty() {
            return Err(self.no_column_for("", format!("any of the model's features, which are {absent_names}")));
        }
        if !absent.is_empty() {
            tracing::warn!("these features have no column, so the model takes its defaults: {absent_names}");
        }
        Ok(Origin::Examples(filled))
    }
}
