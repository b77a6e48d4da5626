//! Writes the signatures of TensorFlow's ops, as an installed TensorFlow lists them.

use std::fmt::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use tfgraph_graph_ir::Signature;
use tfgraph_proto::wire;

const PRINT_OP_LIST: &str = "import sys, tensorflow
from tensorflow.python.client import pywrap_tf_session as api
sys.stdout.buffer.write(api.TF_GetBuffer(api.TF_GetAllOpList()))";

/// Other names that begin with an underscore belong to TensorFlow's own back ends, and are in no saved graph.
const INTERNAL_OPS: [&str; 5] = ["_Arg", "_Retval", "_ArrayToList", "_ListToArray", "_SwitchN"];

pub(crate) fn write(python: &Path) -> Result<()> {
    let listed = Command::new(python).args(["-c", PRINT_OP_LIST]).stderr(Stdio::inherit()).output();
    let listed = listed.with_context(|| format!("cannot start {}", python.display()))?;
    ensure!(listed.status.success(), "{} could not list TensorFlow's ops", python.display());

    let mut signatures = Vec::new();
    for field in wire::fields(&listed.stdout) {
        signatures.push(Signature::decode(field?.payload)?);
    }
    signatures.retain(|op| !op.name.starts_with('_') || INTERNAL_OPS.contains(&&*op.name));
    signatures.sort_by(|a, b| a.name.cmp(&b.name));
    let mut table = String::new();
    signatures.iter().try_for_each(|signature| writeln!(table, "{signature}"))?;
    Ok(std::fs::write(crate::root().join("crates/graph-ir/src/op/stock.txt"), table)?)
}
