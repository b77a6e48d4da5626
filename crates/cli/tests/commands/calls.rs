//! Several calls on one loaded model, and saving what they change.

use std::fs::read_dir;

use serde_json::json;

use crate::{DIGITS, SCALE, Scratch, json, outcome, tfgraph};

const TRAIN: [&str; 6] = ["run", SCALE, "--signature", "train", "--feed", "step=[1,2]"];

#[test]
fn each_call_sees_what_the_one_before_left() {
    let arguments = [&TRAIN[..], &["--repeat", "2", "--then", "--feed", "x=[[1,1]]"]].concat();
    let expected = "weight = f32[2]{3.0, 5.0}\nweight = f32[2]{4.0, 7.0}\ny = f32[1,2]{5.0, 8.0}\n";
    assert_eq!(tfgraph(&arguments).unwrap(), expected);

    let report = json(&tfgraph(&[&arguments[..], &["--json"]].concat()).unwrap());
    assert_eq!(report["results"][0]["values"], json!([5.0, 8.0]));
    assert_eq!(report["calls"][1]["results"][0]["values"], json!([4.0, 7.0]));
    assert_eq!(outcome(&[&TRAIN[..], &["--signature", "serving_default"]].concat()).0, 2);
}

#[test]
fn batches_are_fed_in_turn() {
    let scratch = Scratch::new();
    let batch = |name: &str, graph: &str| {
        tfgraph(&["run", &scratch.file("graph", graph), "-o", &scratch.path(name)]).unwrap();
        scratch.path(name)
    };
    let first = batch("1.npz", "step = Identity([1.0, 0.0])");
    let second = batch("2.npz", "step = Identity([0, 10])");
    let train =
        |last: &str| tfgraph(&["run", SCALE, "--signature", "train", "--batches", &first, last, "--repeat", "2"]);
    let printed = train(&second).unwrap();
    assert_eq!((printed.lines().count(), printed.lines().last()), (4, Some("weight = f32[2]{4.0, 23.0}")));
    assert!(train(&batch("3.npz", "other = Identity(1.0)")).unwrap_err().contains(r#"3.npz has the arrays ["other"]"#));
    assert!(train(&scratch.path("4.npz")).unwrap_err().contains("cannot read"));
}

#[test]
fn training_is_saved_and_goes_on_from_there() {
    let scratch = Scratch::new();
    let [prefix, folder] = ["tuned", "model"].map(|name| scratch.path(name));
    tfgraph(&[&TRAIN[..], &["--save-checkpoint", &prefix]].concat()).unwrap();
    tfgraph(&[&TRAIN[..], &["--checkpoint", &prefix, "--save-checkpoint", &prefix]].concat()).unwrap();
    let served = tfgraph(&["run", SCALE, "--checkpoint", &prefix, "--feed", "x=[[1,1]]"]);
    assert_eq!(served.unwrap(), "y = f32[1,2]{5.0, 8.0}\n");

    tfgraph(&[&TRAIN[..], &["--save-model", &folder]].concat()).unwrap();
    tfgraph(&["run", &folder, "--signature", "train", "--feed", "step=[10,10]", "--save-model", &folder]).unwrap();
    assert_eq!(tfgraph(&["run", &folder, "--feed", "x=[[1,1]]"]).unwrap(), "y = f32[1,2]{14.0, 16.0}\n");
    let mut left: Vec<_> = read_dir(scratch.path("")).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    left.sort();
    assert_eq!(left, ["model", "tuned.data-00000-of-00001", "tuned.index"]);
}

#[test]
fn a_save_that_cannot_succeed_is_refused_before_any_call() {
    let scratch = Scratch::new();
    let other = scratch.file("notes.txt", "mine");
    for (flag, path, cause) in [
        ("--save-checkpoint", scratch.path("missing/tuned"), "there is no folder"),
        ("--save-checkpoint", scratch.path(""), "the start of its files' names"),
        ("--save-model", scratch.path(""), "is not a SavedModel"),
    ] {
        let (status, printed, reported) = outcome(&[&TRAIN[..], &["--repeat", "2", flag, &path]].concat());
        assert!(status == 1 && printed.is_empty() && reported.contains(cause), "{reported}");
    }
    assert!(tfgraph(&["run", DIGITS, "--save-checkpoint", &other]).unwrap_err().contains("no variables"));
}

#[test]
fn saving_lets_the_graph_write_nothing_else() {
    let scratch = Scratch::new();
    let graph =
        format!("v = VarHandleOp() dtype=f32 shape=shape[]; write = WriteFile({:?}, \"a\")", scratch.path("note"));
    let graph = scratch.file("graph", graph);
    let message =
        tfgraph(&["run", &graph, "--target", "write", "--save-checkpoint", &scratch.path("tuned")]).unwrap_err();
    assert!(message.contains("PERMISSION_DENIED"), "{message}");
}
