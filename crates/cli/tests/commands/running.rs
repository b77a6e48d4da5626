use std::path::Path;

use serde_json::json;

use crate::{DIGITS, SCALE, Scratch, json, outcome, root, tfgraph};

const IMAGES: &str = "image=examples/digits/sample.npy";
const ANSWER: &str = "digit = i64[5]{9, 0, 8, 9, 8}";

#[test]
fn the_example_reads_its_digits_before_and_after_optimizing() {
    let folder = tempfile::tempdir().unwrap();
    assert!(tfgraph(&["run", DIGITS, "--feed", IMAGES]).unwrap().contains(ANSWER));
    for name in ["small.pb", "small.pbtxt", "small.tfgraph"] {
        let small = folder.path().join(name).display().to_string();
        tfgraph(&["optimize", DIGITS, "-o", &small, "--verify"]).unwrap();
        assert!(tfgraph(&["run", &small, "--feed", IMAGES, "--no-optimize"]).unwrap().contains(ANSWER));
    }
}

#[test]
fn a_saved_model_is_inspected_called_and_frozen() {
    let (model, folder) = (SCALE, tempfile::tempdir().unwrap());
    assert!(tfgraph(&["inspect", model]).unwrap().contains("serving_default"));
    assert_eq!(tfgraph(&["run", model, "--feed", "x=f32[1,2]{10,100}"]).unwrap(), "y = f32[1,2]{21.0, 301.0}\n");
    let frozen = folder.path().join("frozen.pb").display().to_string();
    tfgraph(&["freeze", model, "-o", &frozen]).unwrap();
    assert!(
        tfgraph(&["run", &frozen, "--feed", "serving_default_x=f32[1,2]{10,100}"]).unwrap().contains("{21.0, 301.0}")
    );
}

#[test]
fn a_mistake_is_named_and_nothing_is_written() {
    let folder = tempfile::tempdir().unwrap();
    let [cut, out] = ["cut.pb", "out.pb"].map(|name| folder.path().join(name).display().to_string());
    let whole = std::fs::read(root().join(DIGITS)).unwrap();
    std::fs::write(&cut, &whole[..whole.len() / 2]).unwrap();
    assert!(tfgraph(&["optimize", &cut, "-o", &out]).unwrap_err().contains("cut.pb"));
    assert!(tfgraph(&["optimize", DIGITS, "-o", &out, "--fetch", "digti"]).unwrap_err().contains("digti"));
    assert!(tfgraph(&["run", DIGITS, "--feed", "image=[1.0,2.0]"]).unwrap_err().contains("image"));
    assert!(!Path::new(&out).exists());
}

#[test]
fn a_benchmark_reports_runs_and_writes_a_trace() {
    let folder = tempfile::tempdir().unwrap();
    let trace = folder.path().join("trace.json").display().to_string();
    let report = tfgraph(&["bench", DIGITS, "--duration", "0", "--clients", "2", "--json", "--trace", &trace]).unwrap();
    let [report, trace] =
        [report, std::fs::read_to_string(trace).unwrap()].map(|text| text.parse::<serde_json::Value>().unwrap());
    assert_eq!(report["runs"], 2);
    assert_eq!(trace["traceEvents"].as_array().unwrap().len(), report["nodes"].as_array().unwrap().len());
}

#[test]
fn json_results_keep_every_value() {
    let scratch = Scratch::new();
    let graph = scratch.file(
        "graph",
        r#"a = Identity([0.1, NaN, -inf]); b = Identity(i64[]{9007199254740993}); c = Identity(["é", "\xff"])
           d = Identity(c64[1,1]{(1, -2)}); e = Identity(u8[2]{0, 255})"#,
    );
    let report = json(&tfgraph(&["run", &graph, "--json"]).unwrap());
    let values: Vec<_> = report["results"].as_array().unwrap().iter().map(|result| &result["values"]).collect();
    assert_eq!(
        json!(values),
        json!([[0.1, "NaN", "-inf"], [9007199254740993_i64], ["é", [255]], [[1.0, -2.0]], [0, 255]])
    );
    assert_eq!(report["results"][3]["shape"], json!([1, 1]));
}

#[test]
fn freezing_reports_its_names_as_json() {
    let scratch = Scratch::new();
    let report = json(&tfgraph(&["freeze", SCALE, "-o", &scratch.path("frozen.pb"), "--json"]).unwrap());
    assert_eq!((&report["feeds"], &report["initializer"]), (&json!({"x": "serving_default_x"}), &json!(null)));
}

#[test]
fn replacing_a_saved_model_keeps_other_files_in_its_folder() {
    let scratch = Scratch::new();
    let copy = scratch.path("copy");
    tfgraph(&["convert", SCALE, "-o", &copy]).unwrap();
    let notes = scratch.file("copy/notes.txt", "mine");
    tfgraph(&["optimize", &copy, "-o", &copy, "--verify"]).unwrap();
    assert_eq!(std::fs::read_to_string(notes).unwrap(), "mine");
}

#[test]
fn a_missing_feed_is_asked_for_by_its_key() {
    assert!(tfgraph(&["run", SCALE]).unwrap_err().contains("missing: --feed x=VALUE, of type f32[?,2]"));
}

#[test]
fn a_misspelt_attribute_is_pointed_out() {
    let scratch = Scratch::new();
    let (_, _, reported) = outcome(&["run", &scratch.file("graph", "y = LeakyRelu(-1.0) alpah=0.5")]);
    assert!(reported.contains(r#""alpah", which is ignored; did you mean "alpha"?"#), "{reported}");
}

#[test]
fn a_comment_ends_at_any_line_end() {
    let scratch = Scratch::new();
    let compact = "# one\na = NoOp() # two\nb = NoOp()\n";
    let text_proto = "# one\nnode { name: 'a' op: 'NoOp' } # two\nnode { name: 'b' op: 'NoOp' }\n";
    for (text, end) in [compact, text_proto].into_iter().flat_map(|text| [(text, "\r"), (text, "\r\n")]) {
        let graph = scratch.file("graph", text.replace('\n', end));
        assert!(tfgraph(&["convert", &graph]).unwrap().ends_with("a = NoOp()\nb = NoOp()\n"));
    }
}

#[test]
fn strict_arithmetic_rounds_as_the_graph_is_written() {
    let scratch = Scratch::new();
    let graph = scratch.file("graph", "input x: f32[?]; scaled = Mul(x, 0.3); y = Mul(scaled, 0.7)");
    let inputs: Vec<f32> = (1..=20_u8).map(f32::from).collect();
    let as_written: Vec<f32> = inputs.iter().map(|x| x * 0.3 * 0.7).collect();
    let is_as_written = |model: &str, flags: &[&str]| {
        let report =
            json(&tfgraph(&[&["run", model, "--json", "--feed", &format!("x={inputs:?}")], flags].concat()).unwrap());
        let values = report["results"][0]["values"].as_array().unwrap();
        values.iter().map(|value| value.as_f64().unwrap() as f32).eq(as_written.iter().copied())
    };
    assert!(is_as_written(&graph, &["--strict-arithmetic"]) && !is_as_written(&graph, &[]));

    let out = scratch.path("out.pb");
    for command in ["optimize", "freeze"] {
        for flags in [&["--strict-arithmetic"][..], &[]] {
            tfgraph(&[&[command, &graph, "-o", &out], flags].concat()).unwrap();
            assert_eq!(is_as_written(&out, &["--no-optimize"]), !flags.is_empty(), "{command} {flags:?}");
        }
    }
    let report = json(&tfgraph(&["bench", &graph, "--duration", "0", "--json", "--strict-arithmetic"]).unwrap());
    assert_eq!(report["runs"], 1);
}
