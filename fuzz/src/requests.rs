//! The JSON of the server's requests: what is read as tensors can be written, and that reads back the same.

use std::sync::LazyLock;

use tfgraph_graph_ir::DType;
use tfgraph_proto::tensor_info::Encoding;
use tfgraph_proto::{GraphDef, Message, MetaGraphDef, TensorInfo};
use tfgraph_serve::read_any_request;
use tfgraph_session::{Model, SignatureDef};

const DTYPES: [DType; 8] =
    [DType::F32, DType::F64, DType::F16, DType::I8, DType::I64, DType::U64, DType::Bool, DType::String];

/// For each dtype, one with the input `a`, and one with `a` and `b`.
static SIGNATURES: LazyLock<Vec<SignatureDef>> = LazyLock::new(|| {
    let graph: tfgraph_graph_ir::Graph = "input x: f32".parse().unwrap();
    let graph_def = GraphDef::decode(&graph.encode().unwrap()[..]).ok();
    let mut meta = MetaGraphDef { graph_def, ..Default::default() };
    meta.meta_info_def.get_or_insert_default().tags.push("serve".into());
    for dtype in DTYPES {
        let info = TensorInfo { encoding: Some(Encoding::Name("x".into())), dtype: dtype.number(), tensor_shape: None };
        for keys in [&["a"][..], &["a", "b"]] {
            let signature = meta.signature_def.entry(format!("{dtype} {keys:?}")).or_default();
            signature.inputs = keys.iter().map(|&key| (key.into(), info.clone())).collect();
        }
    }
    Model::from_bytes(&meta.encode_to_vec(), None).unwrap().signatures().values().cloned().collect()
});

/// The first byte chooses a signature. The others are tried as a body, and as each member of one.
pub fn check(input: &[u8]) {
    let Some((&choice, json)) = input.split_first() else { return };
    let signature = &SIGNATURES[usize::from(choice) % SIGNATURES.len()];
    let as_member = |key: &str| [format!("{{\"{key}\":").as_bytes(), json, b"}"].concat();

    for body in [json.to_vec(), as_member("inputs"), as_member("instances"), as_member("examples")] {
        let Ok(answer) = read_any_request(&body, signature) else { continue };
        let answer = String::from_utf8(answer).expect("an answer is text");
        let request =
            answer.replacen("{\"outputs\"", "{\"inputs\"", 1).replacen("{\"predictions\"", "{\"instances\"", 1);
        if let Ok(again) = read_any_request(request.as_bytes(), signature) {
            assert_eq!(String::from_utf8_lossy(&again), answer);
        } else {
            // Rows may leave inputs out, which a later step refuses. Then there are no rows to write, or a lone
            // input is written without its key.
            let has_no_rows = answer == "{\"predictions\": []}\n";
            assert!(has_no_rows || signature.inputs.len() > 1, "{request} is refused");
        }
    }
}
