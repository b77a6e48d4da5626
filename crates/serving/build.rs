//! Compiles `schema/*.proto` into messages, services, and the descriptors that drive text and JSON.

use std::error::Error;
use std::path::PathBuf;

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=schema");
    let set = protox::compile(["api.proto"], ["schema", "schema/tensorflow"])?;
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out.join("descriptors.bin"), set.encode_to_vec())?;

    let mut builder = tonic_prost_build::configure().build_client(false).bytes(".").btree_map(".");
    for name in ["Any", "SignatureDef", "TensorProto"] {
        builder = builder.extern_path(format!(".tensorflow.{name}"), format!("::tfgraph_proto::{name}"));
    }
    Ok(builder.compile_fds(set)?)
}
