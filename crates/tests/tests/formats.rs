//! Graphs and files in forms that TensorFlow accepts, beyond what it usually writes.

use std::fs;
use std::path::{Path, PathBuf};

use tfgraph_session::{Bytes, Code, FileAccess, Graph, Model, Result, SavedModel, Session, SessionOptions, Tensor};
use tfgraph_tests::{graph, session, tensor};

fn models() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("models")
}

fn text(content: impl std::fmt::Display) -> Tensor {
    Tensor::scalar(Bytes::from(content.to_string()))
}

fn with_files(source: &str) -> Session {
    let mut options = SessionOptions::default();
    options.files = FileAccess::anywhere();
    Session::new(graph(source), options)
}

fn saved_model_files(name: &str, parts: &[&str]) -> Vec<(String, Bytes)> {
    parts.iter().map(|&part| (part.into(), fs::read(models().join(name).join(part)).unwrap().into())).collect()
}

/// The first three lines of a vocabulary file, with `?` for those that it lacks.
fn vocabulary(content: &[u8], attrs: &str) -> Result<Tensor> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, content).unwrap();
    let session = with_files(&format!(
        r#"input path: str[]; table = HashTableV2() key_dtype=i64 value_dtype=str
        fill = InitializeTableFromTextFileV2(table, path) key_index=-1 value_index=-2 {attrs}
        lines = LookupTableFindV2(table, i64[3]{{0, 1, 2}}, "?") ^fill"#
    ));
    Ok(session.run(&[("path", text(file.path().display()))], &["lines"])?.remove(0))
}

#[test]
fn a_vocabulary_loses_only_the_carriage_return_that_ends_a_line() {
    assert_eq!(vocabulary(b"a\r\nb\rc\r\r\nd\r", "").unwrap(), Tensor::from(["a", "b\rc\r", "d"]));
    assert_eq!(vocabulary(b"a\n\r", "").unwrap(), Tensor::from(["a", "?", "?"]));
}

#[test]
fn an_empty_vocabulary_is_refused() {
    for (content, attrs, cause) in [("", "", "empty"), ("\r", "", "empty"), ("a\n", "vocab_size=0", "vocab_size")] {
        let error = vocabulary(content.as_bytes(), attrs).unwrap_err();
        assert!(error.code() == Code::OutOfRange && error.message().contains(cause), "{error}");
    }
}

#[test]
fn tables_are_one_only_if_they_ask_to_be() {
    let function = |name: &str, value: i64, sharing: bool| {
        format!(
            "function {name}() -> (y: i64) {{
                table = HashTableV2() key_dtype=i64 value_dtype=i64 use_node_name_sharing={sharing}
                keys = Const() dtype=i64 value=i64[1]{{1}}; values = Const() dtype=i64 value=i64[1]{{{value}}}
                none = Const() dtype=i64 value=i64[]{{-1}}
                fill = LookupTableImportV2(table, keys, values) Tin=i64 Tout=i64
                found = LookupTableFindV2(table, keys, none) Tin=i64 Tout=i64 ^fill
                return y = found
            }}\n"
        )
    };
    let main = "a = First(); b = Second() ^a
        table = HashTableV2() key_dtype=i64 value_dtype=i64; size = LookupTableSizeV2(table) ^b";
    for (sharing, second) in [(false, 6i64), (true, 5)] {
        for optimizes in [false, true] {
            let session =
                session(graph(&(function("First", 5, sharing) + &function("Second", 6, sharing) + main)), optimizes);
            let results = session.run(&[], &["a", "b", "size"]).unwrap();
            assert_eq!(results, [Tensor::from([5i64]), Tensor::from([second]), Tensor::from(0i64)]);
        }
    }
}

#[test]
fn an_unset_attribute_is_an_empty_list() {
    let source = r#"
        node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_INT32 } } }
        node { name: "y" op: "Squeeze" input: "x"
               attr { key: "T" value { type: DT_INT32 } } attr { key: "squeeze_dims" value {} } }"#;
    let session = session(Graph::from_text_proto(source).unwrap(), true);
    assert_eq!(session.run(&[("x", tensor("i32[1,2]{3, 4}"))], &["y"]).unwrap(), [tensor("[3, 4]")]);
}

#[test]
fn a_constant_may_be_a_list() {
    let source = r#"
        list = Const() dtype=variant value=encoded "BG\x08\x15\x12\x00\x22A\x40\x0a\x16tensorflow::TensorList\x12\x12\x02\x00\x02\x01\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01\x12\x02\x08\x02\x1a\x12\x08\x01\x12\x04\x12\x02\x08\x02*\x08\x00\x00\x80?\x00\x00\x00\x40"
        longer = TensorListPushBack(list, [3.0, 4.0]); y = TensorListStack(longer, [2]) element_dtype=f32"#;
    for optimizes in [false, true] {
        let session = session(graph(source), optimizes);
        for _ in 0..2 {
            assert_eq!(session.run(&[], &["y"]).unwrap(), [tensor("f32[4,2]{0, 0, 1, 2, 0, 0, 3, 4}")]);
        }
    }
}

#[test]
fn a_checkpoint_may_hold_a_list_and_be_named_by_a_uri() {
    let session = with_files(
        r#"input from: str[]; input to: str[]
        list = RestoreV2(from, ["list"], [""]) dtypes=[variant]; save = SaveV2(to, ["list"], [""], list)
        y = TensorListStack(list, [2]) element_dtype=f32"#,
    );
    let folder = tempfile::tempdir().unwrap();
    let uri = |folder: &Path| text(format_args!("file://{}/saved", folder.display()));
    let feeds = [("from", uri(&models().join("list"))), ("to", uri(folder.path()))];
    assert_eq!(session.run_targets(&feeds, &["y"], &["save"]).unwrap(), [tensor("f32[3,2]{0, 0, 1, 2, 0, 0}")]);
    let data = |folder: &Path| fs::read(folder.join("saved.data-00000-of-00001")).unwrap();
    assert_eq!(data(folder.path()), data(&models().join("list")));

    let remote = session.run(&[("from", text("gs://bucket/saved"))], &["y"]).unwrap_err();
    assert!(remote.code() == Code::Unimplemented && remote.message().contains("'gs'"), "{remote}");
    assert!(Model::open(format!("file://{}/scale", models().display())).is_ok());
}

#[test]
fn a_saved_model_without_a_checkpoint_fails_only_where_it_reads_a_variable() {
    let model = Model::from_files(saved_model_files("scale", &["saved_model.pb"]), None).unwrap();
    let model = SavedModel::start(model, SessionOptions::default()).unwrap();
    let error = model.call("serving_default", [("x", tensor("f32[1,2]{1, 2}"))]).unwrap_err();
    assert!(error.code() == Code::FailedPrecondition && error.message().contains("Variable"), "{error}");
}

#[test]
fn the_name_of_an_asset_may_start_with_a_slash() {
    let parts = [
        "assets/words.txt",
        "assets/motto.txt",
        "variables/variables.index",
        "variables/variables.data-00000-of-00001",
    ];
    let mut files = saved_model_files("vocabulary", &parts);
    let source = Model::open(models().join("vocabulary")).unwrap().to_text_proto().unwrap();
    assert!(source.contains(r#"filename: "words.txt""#));
    files.push(("saved_model.pbtxt".into(), source.replace(r#"filename: ""#, r#"filename: "/"#).into()));

    let model = SavedModel::start(Model::from_files(files, None).unwrap(), SessionOptions::default()).unwrap();
    let signature = &model.signatures()["serving_default"];
    let feeds = [(&*signature.inputs["word"].name, tensor(r#"["blue"]"#))];
    assert_eq!(model.session().run(&feeds, &[&signature.outputs["line"].name]).unwrap(), [Tensor::from([2i64])]);
}
