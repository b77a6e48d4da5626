//! `optimize` on models that Keras exported.

use std::fs;

use crate::{Scratch, root, tfgraph};

const RECURRENT: &str = "crates/tests/models/recurrent";

fn size(folder: &str) -> u64 {
    fs::metadata(root().join(folder).join("saved_model.pb")).unwrap().len()
}

#[test]
fn a_keras_export_becomes_smaller_and_gives_the_same_results() {
    let scratch = Scratch::new();
    let (once, twice) = (scratch.path("once"), scratch.path("twice"));
    tfgraph(&["optimize", RECURRENT, "-o", &once, "--verify"]).unwrap();
    tfgraph(&["optimize", &once, "-o", &twice, "--verify"]).unwrap();
    assert!(size(&once) < size(RECURRENT) * 9 / 10, "{} of {} bytes", size(&once), size(RECURRENT));
    assert!(size(&twice) <= size(&once));

    // Python loads the model from these functions.
    let text = tfgraph(&["convert", &once]).unwrap();
    assert!(text.contains("function __inference___call__") && text.contains("function __inference_signature_wrapper"));
    // Its two signatures share one optimized copy of the loop's condition and body.
    assert_eq!(text.lines().filter(|line| line.starts_with("function") && line.contains("_specialized_")).count(), 2);
}

#[test]
fn names_within_functions_stay_on_request() {
    let scratch = Scratch::new();
    let text = |flags: &[&str]| {
        tfgraph(&[&["optimize", RECURRENT, "-o", &scratch.path("out")], flags].concat()).unwrap();
        tfgraph(&["convert", &scratch.path("out")]).unwrap()
    };
    assert!(!text(&[]).contains("/MatMul = "));
    assert!(text(&["--keep-names"]).contains("/MatMul = "));
}

#[test]
fn what_python_looks_up_by_name_stays() {
    let scratch = Scratch::new();
    tfgraph(&["optimize", "crates/tests/models/captures", "-o", &scratch.path("out"), "--verify"]).unwrap();
    let text = tfgraph(&["convert", &scratch.path("out")]).unwrap();
    assert!(text.lines().any(|line| line.starts_with("Const = [1.0, 2.0]")), "{text}");
    assert!(text.contains("  shifted = Add"), "{text}");
}
