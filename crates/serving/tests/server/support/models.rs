//! SavedModels to serve.

use std::fs;
use std::path::{Path, PathBuf};

use prost::Message;
use tfgraph_graph_ir::proto::shape_to_proto;
use tfgraph_graph_ir::{Graph, PartialShape};
use tfgraph_proto::tensor_info::Encoding;
use tfgraph_proto::{GraphDef, MetaGraphDef, SavedModel, SignatureDef, TensorInfo};

/// Each signature is `KEY: INPUTS -> OUTPUTS`, where a tensor is `node` or `key=node`.
pub(crate) fn export(folder: &Path, graph: &str, signatures: &[&str]) {
    let graph: Graph = graph.parse().unwrap();
    let tensor = |word: &str| {
        let (key, node) = word.split_once('=').unwrap_or((word, word));
        let output = graph.output_named(node).unwrap();
        let shape: PartialShape = graph[output.node].attr("shape").unwrap_or_default();
        let info = TensorInfo {
            encoding: Some(Encoding::Name(format!("{node}:0"))),
            dtype: graph.dtype(output).unwrap().number(),
            tensor_shape: Some(shape_to_proto(&shape)),
        };
        (key.to_owned(), info)
    };

    let mut meta = MetaGraphDef::default();
    meta.meta_info_def.get_or_insert_default().tags = vec!["serve".into()];
    meta.graph_def = Some(GraphDef::decode(&graph.encode().unwrap()[..]).unwrap());
    for signature in signatures {
        let (key, tensors) = signature.split_once(':').unwrap();
        let (inputs, outputs) = tensors.split_once("->").unwrap();
        let [inputs, outputs] = [inputs, outputs].map(|side| side.split_whitespace().map(tensor).collect());
        let method_name = "tensorflow/serving/predict".into();
        meta.signature_def.insert(key.into(), SignatureDef { inputs, outputs, method_name, ..Default::default() });
    }
    fs::create_dir_all(folder).unwrap();
    let draft = folder.join("draft");
    fs::write(&draft, SavedModel { meta_graphs: vec![meta], ..Default::default() }.encode_to_vec()).unwrap();
    fs::rename(draft, folder.join("saved_model.pb")).unwrap();
}

/// y = factor * x
pub(crate) fn export_times(folder: &Path, factor: u32) {
    export(folder, &format!("input x: f32[?]; y = Mul(x, {factor}.0)"), &["serving_default: x -> y"]);
}

/// y = x, after counting to the largest x. A negative x is an error.
pub(crate) fn export_counting(folder: &Path) {
    let graph = r#"
        function Below(i: f64, end: f64) -> (more: bool) {
          less = Less(i, end) T=f64
          return more = less
        }
        function Next(i: f64, end: f64) -> (j: f64, same: f64) {
          sum = AddV2(i, f64[]{1}) T=f64
          return j = sum
          return same = end
        }
        input x: f64[?]
        least = Min(x, [0]); most = Max(x, [0])
        fine = GreaterEqual(least, f64[]{0})
        check = Assert(fine, least)
        count = While(f64[]{0}, most) cond=@Below body=@Next ^check
        zero = Sub(count, count)
        y = AddV2(x, zero)"#;
    export(folder, graph, &["serving_default: x -> y"]);
}

/// Half of the feature `x` plus two, as a regression and as a classification.
pub(crate) fn export_from_examples(folder: &Path) {
    let graph = r#"
        input examples: str[?]
        x = ParseExample(examples, str[0]{}, "x", f32[0]{}) Nsparse=0 Ndense=1 sparse_types=[] Tdense=[f32] dense_shapes=[shape[1]]
        half = Mul(x, 0.5); y = AddV2(half, 2.0); label = AsString(x) precision=0"#;
    let signatures = ["regress: inputs=examples -> outputs=y", "classify: inputs=examples -> scores=y classes=label"];
    export(folder, graph, &signatures);
}

/// TensorFlow's export of y = x * weight + 1, where the weight starts as [2, 3] and `train` adds `step` to it.
pub(crate) fn scale_model() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/models/scale")
}

pub(crate) fn copy_scale_model(folder: &Path, files: &[&str]) {
    fs::create_dir_all(folder.join("variables")).unwrap();
    for file in files {
        fs::copy(scale_model().join(file), folder.join(file)).unwrap();
    }
}

pub(crate) const SCALE_FILES: [&str; 3] =
    ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"];
