//! Saving and restoring a model's variables.

use std::collections::BTreeMap;
use std::path::Path;

use tfgraph_graph_ir::{Bytes, DType, Graph, Name, Node, Output, Result, Tensor};

use crate::saved_model::path_tensor;
use crate::variables::variable_of;
use crate::{Model, Request, RunOptions, SavedModel, SessionOptions};

impl SavedModel {
    /// Writes the variables as a checkpoint that TensorFlow restores: `prefix.index` and `prefix.data-*`. The folder
    /// must be among the session's [`writable`](crate::FileAccess::writable) ones.
    ///
    /// The model's own saver decides the keys. If it has none, they are the variables' names.
    pub fn save_checkpoint(&self, prefix: impl AsRef<Path>) -> Result<()> {
        let prefix = path_tensor(prefix.as_ref());
        if let Some(saver) = &self.model().meta.proto.saver_def {
            return self.run_once(
                &[(&saver.filename_tensor_name, prefix)],
                &[&saver.save_tensor_name],
                &RunOptions::default(),
            );
        }
        let (mut graph, mut inputs, dtypes) = self.by_name(prefix)?;
        for node in self.variable_nodes() {
            let value = variable_of(node, self.session().environment())?.map(|variable| variable.read());
            inputs.extend(
                value.transpose()?.map(|value| graph.add_unique(Node::constant("value", value), &[]).output(0)),
            );
        }
        let save = graph.add_unique(Node::new("save", "SaveV2").with("dtypes", dtypes), &inputs);
        self.session().run_once_in(&graph, &Request::new([], [], [save]), Vec::new(), &RunOptions::default()).map(drop)
    }

    /// Gives the variables the values of a checkpoint, whose folder the session must be allowed to read.
    pub fn restore_checkpoint(&self, prefix: impl AsRef<Path>) -> Result<()> {
        self.restore(prefix.as_ref(), &RunOptions::default())
    }

    /// The values that a model's checkpoint gives its variables, by their nodes' names. Only restoring is run.
    #[doc(hidden)]
    pub fn stored_variables(model: Model, options: SessionOptions) -> Result<BTreeMap<Name, Tensor>> {
        let this = Self::unstarted(model, options);
        this.restore_variables(&RunOptions::default())?;
        let mut values = BTreeMap::new();
        for node in this.variable_nodes() {
            if let Some(value) = variable_of(node, this.session().environment())?.and_then(|variable| variable.get()) {
                values.insert(node.name().clone(), value);
            }
        }
        Ok(values)
    }

    pub(crate) fn restore(&self, prefix: &Path, options: &RunOptions) -> Result<()> {
        let prefix = path_tensor(prefix);
        if let Some(saver) = &self.model().meta.proto.saver_def {
            let assets = self.asset_feeds()?;
            let assets = assets.iter().map(|(name, path)| (&**name, path.clone()));
            let feeds: Vec<_> = assets.chain([(&*saver.filename_tensor_name, prefix)]).collect();
            return self.run_once(&feeds, &[&saver.restore_op_name], options);
        }
        let (mut graph, inputs, dtypes) = self.by_name(prefix)?;
        let count = dtypes.len();
        if count == 0 {
            return Ok(());
        }
        let restore = graph.add_unique(Node::new("restore", "RestoreV2").with("dtypes", dtypes), &inputs);
        let request = Request::new([], (0..count).map(|port| restore.output(port)), []);
        for (node, value) in
            self.variable_nodes().zip(self.session().run_once_in(&graph, &request, Vec::new(), options)?)
        {
            if let Some(variable) = variable_of(node, self.session().environment())? {
                *variable.write() = Some(value);
            }
        }
        Ok(())
    }

    fn variable_nodes(&self) -> impl Iterator<Item = &Node> {
        self.model().graph.nodes().map(|(_, node)| node).filter(|node| node.is_variable())
    }

    /// A graph with the inputs that `SaveV2` and `RestoreV2` share, and the variables' dtypes.
    fn by_name(&self, prefix: Tensor) -> Result<(Graph, Vec<Output>, Vec<DType>)> {
        let names: Vec<_> = self.variable_nodes().map(|node| Bytes::copy_from_slice(node.name().as_bytes())).collect();
        let (count, mut graph) = (names.len(), Graph::new());
        let values =
            [prefix, Tensor::from_vec(&[count], names)?, Tensor::from_vec(&[count], vec![Bytes::new(); count])?];
        let inputs = values.map(|value| graph.add_unique(Node::constant("argument", value), &[]).output(0));
        Ok((graph, inputs.into(), self.variable_nodes().map(|node| node.attr("dtype")).collect::<Result<_>>()?))
    }
}
