//! Models that TensorFlow wrote; `models/export.py` says what each computes.

use std::path::{Path, PathBuf};

use tfgraph_session::{Bytes, Code, Graph, Model, Request, Result, SavedModel, SessionOptions, Tensor};
use tfgraph_tests::tensor;

const FILES: [&str; 3] = ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"];

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("models").join(name)
}

fn start(model: Model) -> Result<SavedModel> {
    SavedModel::start(model, SessionOptions::default())
}

fn scale(model: &SavedModel) -> Tensor {
    model.call("serving_default", [("x", tensor("f32[1,2]{10, 100}"))]).unwrap().remove("y").unwrap()
}

fn scale_from_memory(change: impl Fn(&str, &mut Vec<u8>)) -> Result<SavedModel> {
    let files = FILES.map(|name| {
        let mut content = std::fs::read(path("scale").join(name)).unwrap();
        change(name, &mut content);
        (name, Bytes::from(content))
    });
    start(Model::from_files(files, None)?)
}

fn signature_request(model: &SavedModel, key: &str) -> Request {
    let signature = &model.signatures()[key];
    let [inputs, outputs] =
        [&signature.inputs, &signature.outputs].map(|side| side.values().map(|info| &*info.name).collect::<Vec<_>>());
    Request::named(&model.model().graph, &inputs, &outputs, &[]).unwrap()
}

#[test]
fn a_call_sees_training_and_a_checkpoint_keeps_it() {
    let folder = tempfile::tempdir().unwrap();
    let mut options = SessionOptions::default();
    options.files.writable.push(folder.path().into());
    let model = SavedModel::start(Model::open(path("scale")).unwrap(), options).unwrap();
    assert_eq!(scale(&model), tensor("f32[1,2]{21, 301}"));
    model.call("train", [("step", tensor("[1.0, -1.0]"))]).unwrap();
    assert_eq!(scale(&model), tensor("f32[1,2]{31, 201}"));

    model.save_checkpoint(folder.path().join("trained")).unwrap();
    let mut again = Model::open(path("scale")).unwrap();
    again.checkpoint = Some(folder.path().join("trained"));
    assert_eq!(scale(&start(again).unwrap()), tensor("f32[1,2]{31, 201}"));
}

#[test]
fn a_meta_graph_or_bare_graph_takes_a_checkpoint() {
    let meta_graph = Model::open(path("version_1/model.meta")).unwrap();
    for mut model in [Model::from((*meta_graph.graph).clone()), meta_graph] {
        model.checkpoint = Some(path("version_1/model"));
        assert_eq!(start(model).unwrap().session().run(&[("x", tensor("2.0"))], &["y"]).unwrap(), [tensor("7.0")]);
    }
}

#[test]
fn a_model_loads_from_memory_unless_its_checkpoint_is_damaged() {
    assert_eq!(scale(&scale_from_memory(|_, _| {}).unwrap()), tensor("f32[1,2]{21, 301}"));
    let damages: [fn(&mut Vec<u8>); 2] = [|content| content.truncate(3), |content| content[2] ^= 1];
    for (damaged, damage) in FILES[1..].iter().flat_map(|name| damages.map(|damage| (name, damage))) {
        let loaded = scale_from_memory(|name, content| {
            if name == *damaged {
                damage(content)
            }
        });
        let error = loaded.err().unwrap();
        assert!(error.message().contains("variables/variables"), "{error}");
    }
}

#[test]
fn a_wrong_tag_or_key_lists_the_choices() {
    assert!(Model::open_tagged(path("scale"), Some(&["gpu"])).err().unwrap().message().contains("serve"));
    let model = SavedModel::load(path("scale")).unwrap();
    assert!(model.call("predict", []).unwrap_err().message().contains("serving_default"));
    assert!(model.call("train", [("x", tensor("1.0"))]).unwrap_err().message().contains("step"));
}

#[test]
fn freezing_keeps_values_and_tables() {
    let model = SavedModel::load(path("colours")).unwrap();
    let frozen = model.freeze(&signature_request(&model, "serving_default")).unwrap();
    let frozen = start(Graph::decode(&frozen.encode().unwrap()).unwrap().into()).unwrap();
    let (signature, words) = (&model.signatures()["serving_default"], tensor(r#"["blue", "pink", "red"]"#));
    let values = frozen.session().run(&[(&signature.inputs["word"].name, words)], &[&signature.outputs["value"].name]);
    assert_eq!(values.unwrap(), [tensor("[30.0, 0.0, 10.0]")]);
}

#[test]
fn freezing_names_a_variable_that_is_written() {
    let model = SavedModel::load(path("scale")).unwrap();
    let error = model.freeze(&signature_request(&model, "train")).unwrap_err();
    assert!(error.code() == Code::FailedPrecondition && error.message().contains("Variable"), "{error}");
}

#[test]
fn freezing_reaches_into_a_call_that_asks_to_stay() {
    let text = "function Read(v: resource) -> (y: f32) { value = ReadVariableOp(v) dtype=f32; return y = value }
        v = VarHandleOp() dtype=f32 shape=shape[]; init = AssignVariableOp(v, 4.0); y = Read(v) _noinline=true";
    let model = start(tfgraph_tests::graph(text).into()).unwrap();
    model.session().run_targets(&[], &[], &["init"]).unwrap();
    let frozen = model.freeze(&Request::named(&model.model().graph, &[], &["y"], &[]).unwrap()).unwrap();
    assert_eq!(start(frozen.into()).unwrap().session().run(&[], &["y"]).unwrap(), [tensor("4.0")]);
}

/// The frozen graph, through its file, in a session that may read no other.
fn frozen(model: &SavedModel, request: &Request) -> SavedModel {
    start(Graph::decode(&model.freeze(request).unwrap().encode().unwrap()).unwrap().into()).unwrap()
}

#[test]
fn a_frozen_graph_holds_its_assets_and_the_entries_of_its_tables() {
    let model = SavedModel::load(path("vocabulary")).unwrap();
    let frozen = frozen(&model, &signature_request(&model, "serving_default"));
    assert!(!frozen.model().graph.to_string().contains("assets"));

    let signature = &model.signatures()["serving_default"];
    let feeds = [(&*signature.inputs["word"].name, tensor(r#"["blue", "pink", "red"]"#))];
    let fetches = ["line", "count", "motto"].map(|key| &*signature.outputs[key].name);
    let expected = ["i64[3]{2, -1, 0}", "i64[3]{0, 7, 9}", r#""hello""#].map(tensor);
    assert_eq!(frozen.session().run(&feeds, &fetches).unwrap(), expected);
}

#[test]
fn freezing_follows_a_handle_into_a_dataflow_loop_and_branch() {
    let text = r#"
        input limit: i32[]
        v = VarHandleOp() dtype=i32 shape=shape[3]; init = AssignVariableOp(v, [1, 2, 4])
        handle = Enter(v) frame_name="loop" is_constant=true
        bound = Enter(limit) frame_name="loop" is_constant=true
        first = Enter(0) frame_name="loop"
        total = Merge(first, next) T=i32 N=2
        less = Less(total, bound); goes_on = LoopCond(less)
        switch = Switch(total, goes_on); current = Identity(switch:1)
        three = Const() dtype=i32 value=i32[]{3} ^current; axis = Const() dtype=i32 value=i32[]{0} ^current
        index = FloorMod(current, three); is_first = Equal(index, axis)

        branch = Switch(handle, is_first); branch_index = Switch(index, is_first)
        all = ReadVariableOp(branch:1) dtype=i32; sum = Sum(all, axis)
        one = ResourceGather(branch, branch_index) dtype=i32
        step = Merge(sum, one)
        shape = VariableShape(handle) ^current; length = Sum(shape, axis)
        added = AddN(current, step, length); next = NextIteration(added)
        y = Exit(switch)"#;
    let model = start(tfgraph_tests::graph(text).into()).unwrap();
    model.session().run_targets(&[], &[], &["init"]).unwrap();
    let frozen = frozen(&model, &Request::named(&model.model().graph, &["limit"], &["y"], &[]).unwrap());
    assert!(!frozen.model().graph.to_string().contains("resource"));
    // The totals are 0, 10, 15 and 25.
    for (limit, total) in [(0, 0), (1, 10), (11, 15), (16, 25)] {
        assert_eq!(frozen.session().run(&[("limit", limit.into())], &["y"]).unwrap(), [total.into()]);
    }
}

#[test]
fn an_input_pipeline_and_a_summary_writer_do_not_stop_a_model_from_loading() {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("models/leftovers");
    let outputs = SavedModel::load(folder).unwrap().call("serving_default", [("x", 2f32.into())]).unwrap();
    assert_eq!(outputs["y"], 6f32.into());
}
