//! `tfgraph quantize`.

use std::io::Write;
use std::path::Path;

use crate::{DIGITS, Scratch, json, outcome, root, tfgraph};

const SAMPLE: &str = "examples/digits/sample.npy";

/// Writes the digits' sample as the only array of a `.npz` file.
fn sample_named(scratch: &Scratch, array: &str) -> String {
    let path = scratch.path("request.npz");
    let mut archive = zip::ZipWriter::new(std::fs::File::create(&path).unwrap());
    archive.start_file(format!("{array}.npy"), zip::write::SimpleFileOptions::default()).unwrap();
    archive.write_all(&std::fs::read(root().join(SAMPLE)).unwrap()).unwrap();
    archive.finish().unwrap();
    path
}

#[test]
fn reports_size_closeness_and_layers() {
    let scratch = Scratch::new();
    let (small, sample) = (scratch.path("small.pb"), sample_named(&scratch, "image"));
    let report = json(&tfgraph(&["quantize", DIGITS, "-o", &small, "--samples", &sample, "--json"]).unwrap());
    assert!(report["bytes_after"].as_u64().unwrap() * 2 < report["bytes_before"].as_u64().unwrap());
    assert!(report["closeness"].as_object().unwrap().values().next().unwrap().as_f64().unwrap() >= 0.995);
    assert!(report["layers"].as_array().unwrap().iter().any(|layer| layer["treatment"] == "fixed_range"));
    tfgraph(&["run", &small, "--feed", &format!("image={SAMPLE}")]).unwrap();

    let (_, _, reported) = outcome(&["quantize", DIGITS, "-o", &small]);
    assert!(reported.contains("without --samples"), "{reported}");
}

#[test]
fn a_bad_sample_writes_nothing() {
    let scratch = Scratch::new();
    let small = scratch.path("small.pb");
    for (sample, cause) in [(sample_named(&scratch, "other"), "other"), (scratch.file("text.npz", "1,2"), "not a .npz")]
    {
        let error = tfgraph(&["quantize", DIGITS, "-o", &small, "--samples", &sample]).unwrap_err();
        assert!(error.contains(&sample) && error.contains(cause) && !Path::new(&small).exists(), "{error}");
    }
}

#[test]
fn a_saved_model_keeps_its_signatures_and_tables_and_needs_no_other_file() {
    let scratch = Scratch::new();
    for name in ["recurrent", "vocabulary"] {
        let (model, small) = (format!("crates/tests/models/{name}"), scratch.path(name));
        tfgraph(&["quantize", &model, "-o", &small]).unwrap();
        assert_eq!(std::fs::read_dir(&small).unwrap().count(), 1);
        let signatures = |model| json(&tfgraph(&["inspect", model, "--json"]).unwrap())["signatures"].clone();
        assert!(signatures(&small) == signatures(&model) && !signatures(&model).is_null());
        tfgraph(&["bench", &small, "--duration", "0"]).unwrap();
    }
}
