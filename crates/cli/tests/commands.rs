//! The command, as a user runs it.

use std::path::Path;
use std::process::Command;

const DIGITS: &str = "examples/digits/digits.pb";
const IMAGES: &str = "image=examples/digits/sample.npy";
const ANSWER: &str = "digit = i64[5]{9, 0, 8, 9, 8}";

/// Standard output on success, and standard error for a fault in the input.
fn tfgraph(arguments: &[&str]) -> Result<String, String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let output = Command::new(env!("CARGO_BIN_EXE_tfgraph")).current_dir(root).args(arguments).output().unwrap();
    let [printed, reported] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(matches!(output.status.code(), Some(0 | 1)), "{reported}");
    if output.status.success() { Ok(printed) } else { Err(reported) }
}

#[test]
fn the_example_reads_its_digits_before_and_after_optimizing() {
    let folder = tempfile::tempdir().unwrap();
    assert!(tfgraph(&["run", DIGITS, "--feed", IMAGES]).unwrap().contains(ANSWER));
    for name in ["small.pb", "small.pbtxt"] {
        let small = folder.path().join(name).display().to_string();
        tfgraph(&["optimize", DIGITS, "-o", &small, "--verify"]).unwrap();
        assert!(tfgraph(&["run", &small, "--feed", IMAGES, "--no-optimize"]).unwrap().contains(ANSWER));
    }
}

#[test]
fn a_saved_model_is_inspected_called_and_frozen() {
    let (model, folder) = ("crates/tests/models/scale", tempfile::tempdir().unwrap());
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
    let whole = std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(DIGITS)).unwrap();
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
