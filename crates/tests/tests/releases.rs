//! Files that a release wrote must open for ever, and give the same values. `write.sh` beside them says what they hold.

use std::path::{Path, PathBuf};

use tfgraph_session::{Model, SavedModel, SessionOptions, Tensor};
use tfgraph_tests::{graph, tensor};

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("models/release_0_1_0")
}

fn start(name: &str) -> SavedModel {
    SavedModel::start(Model::open(folder().join(name)).unwrap(), SessionOptions::default()).unwrap()
}

fn tensors(texts: &[&str]) -> Vec<Tensor> {
    texts.iter().map(|text| tensor(text)).collect()
}

#[test]
fn compact_text() {
    let feeds = [("x", tensor("f32[1,2]{10, 100}"))];
    let values = start("listing.tfgraph").session().run(&feeds, &["y", "words", "extremes", "repeated"]).unwrap();
    assert_eq!(values[0], tensor("f32[1,1]{1720}"));
    assert_eq!(values[1].as_slice::<tfgraph_session::Bytes>().unwrap(), [&b"a\0\"b"[..], b"\xff"]);
    assert_eq!(values[2], Tensor::vector(vec![f64::NEG_INFINITY, 0.1, 5e-324]));
    assert_eq!(values[3], Tensor::scalar(9_007_199_254_i64 * 90_000));
}

#[test]
fn checkpoint() {
    let restore = graph(
        r#"input prefix: str[]
        all = RestoreV2(prefix, ["weights", "step", "words", "mask", "half", "wave"], str[6]{""}) dtypes=[f32, i64, str, bool, f16, c64]"#,
    );
    let mut options = SessionOptions::default();
    options.files.readable.push(folder());
    let prefix = Tensor::from(folder().join("checkpoint").to_str().unwrap());
    let fetches = ["all:0", "all:1", "all:2", "all:3", "all:4", "all:5"];
    let values = tfgraph_session::Session::new(restore, options).run(&[("prefix", prefix)], &fetches).unwrap();
    let saved = [
        "f32[2,2]{1, -2.5, 3, 4}",
        "i64[]{9007199254740993}",
        r#"["one", "", "\xff"]"#,
        "[true, false]",
        "f16[1]{0.5}",
        "c64[1]{(1, -2)}",
    ];
    assert_eq!(values, tensors(&saved));
}

#[test]
fn frozen_model_with_a_table() {
    let feeds = [("serving_default_word", tensor(r#"["blue", "pink", "red"]"#))];
    let values = start("frozen.pb").session().run(&feeds, &["StatefulPartitionedCall"]).unwrap();
    assert_eq!(values, tensors(&["[30.0, 0.0, 10.0]"]));
}

#[test]
fn frozen_model_as_text() {
    let feeds = [("serving_default_x", tensor("f32[1,2]{10, 100}"))];
    let values = start("frozen.pbtxt").session().run(&feeds, &["StatefulPartitionedCall"]).unwrap();
    assert_eq!(values, tensors(&["f32[1,2]{21, 301}"]));
}

#[test]
fn optimized_saved_model() {
    let model = start("optimized");
    let predict = || model.call("serving_default", [("x", tensor("f32[1,2]{10, 100}"))]).unwrap().remove("y").unwrap();
    assert_eq!(predict(), tensor("f32[1,2]{21, 301}"));
    model.call("train", [("step", tensor("[1.0, -1.0]"))]).unwrap();
    assert_eq!(predict(), tensor("f32[1,2]{31, 201}"));
}
