use std::fs;

use prost::Message;
use serde_json::json;
use tfgraph_graph_ir::proto::listed_to_proto;

use crate::support::*;

const BOTH_ONES: &str = r#"{"inputs": [[1, 1]]}"#;

#[test]
fn a_new_version_takes_over_under_load_and_a_deleted_one_rolls_back() {
    let site = Site::new();
    export_times(&site.path("m/1"), 1);
    export_times(&site.path("staged"), 2);
    let server = site.serve(&[]);
    let until_factor = |old, new| {
        eventually("the other version serves", || {
            let factor = server.factor("m");
            assert!(factor == Some(old) || factor == Some(new), "a request failed");
            factor == Some(new)
        });
    };

    std::thread::scope(|scope| {
        (0..4).for_each(|_| drop(scope.spawn(|| until_factor(1, 2))));
        fs::rename(site.path("staged"), site.path("m/0002")).unwrap();
    });
    eventually("version 1 is unloaded", || server.state(1).0 == "END");
    fs::rename(site.path("m/0002"), site.path("staged")).unwrap();
    until_factor(2, 1);
}

#[test]
fn a_half_copied_version_says_what_it_lacks_and_serves_when_it_is_whole() {
    let site = Site::new();
    export_times(&site.path("m/1"), 1);
    let server = site.serve(&[]);

    for (count, missing) in [(0, "saved_model.pb"), (1, "variables.index"), (2, "variables.data")] {
        copy_scale_model(&site.path("m/2"), &SCALE_FILES[..count]);
        eventually(missing, || server.state(2).1.contains(missing));
        assert_eq!((server.state(2).0, server.factor("m")), ("LOADING".into(), Some(1)));
    }
    copy_scale_model(&site.path("m/2"), &SCALE_FILES);
    eventually("the copy serves", || server.post("m:predict", BOTH_ONES).json() == json!({"outputs": [[3.0, 4.0]]}));
    assert_eq!(server.state(2), ("AVAILABLE".into(), String::new()));
}

#[test]
fn a_broken_version_is_tried_as_often_as_asked_and_an_older_one_stands_in() {
    let site = Site::new();
    export_times(&site.path("m/1"), 1);
    site.write("m/2/saved_model.pb", "<html>404</html>");
    let unknown_op =
        "input x: f32[?]; z = CollectiveBcastSend(x) group_size=1 group_key=1 instance_key=1 shape=shape[]";
    export(&site.path("m/3"), unknown_op, &["serving_default: x -> z"]);
    let server = site.serve(&["--max_num_load_retries=2", "--load_retry_interval_micros=1000"]);

    eventually("the tries end", || server.state(2).0 == "END" && server.state(3).0 == "END");
    assert_contains(&server.state(3).1, "CollectiveBcastSend");
    assert_eq!(server.log().matches("version: 2} failed").count(), 3);
    assert_eq!(server.factor("m"), Some(1));
}

#[test]
fn files_that_change_are_loaded_again() {
    let site = Site::new();
    export_times(&site.path("m"), 1);
    let server = site.serve(&[]);
    site.write("m/saved_model.pb", "broken");
    eventually("the load fails", || server.log().contains("failed"));
    assert_eq!((server.factor("m"), server.state(1).0), (Some(1), "AVAILABLE".into()));
    export_times(&site.path("m"), 2);
    eventually("the new files serve", || server.factor("m") == Some(2));
}

#[test]
fn an_empty_folder_is_waited_for_but_a_missing_or_broken_one_is_refused() {
    let site = Site::new();
    assert_contains(&site.refusal(&[]), "Could not find base path");
    assert_contains(&site.refusal(&["--model_base_path=s3://bucket/m"]), "only local folders");
    site.write("m/1/saved_model.pb", "broken");
    assert_contains(&site.refusal(&[]), "model m did not become available");

    fs::remove_dir_all(site.path("m/1")).unwrap();
    let server = site.serve(&[]);
    assert_contains(&server.log(), "No versions of servable m found");
    export_times(&site.path("m/1"), 1);
    eventually("the first version serves", || server.factor("m") == Some(1));
}

fn tf_record(content: &[u8]) -> Vec<u8> {
    let checksum = |bytes: &[u8]| crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes();
    let length = (content.len() as u64).to_le_bytes();
    [&length[..], &checksum(&length), content, &checksum(content)].concat()
}

#[test]
fn only_a_warm_up_file_runs_a_model_before_its_clients_do() {
    let site = Site::new();
    copy_scale_model(&site.path("m/1"), &SCALE_FILES);
    let first_output = |flags: &[&str]| site.serve(flags).post("m:predict", BOTH_ONES).json()["outputs"][0][0].as_f64();
    assert_eq!(first_output(&[]), Some(3.0));

    let inputs = [("step".to_owned(), listed_to_proto(&[10f32, 10.0].into()).unwrap())].into();
    let request = Some(pb::PredictRequest { model_spec: spec("", "train"), inputs, output_filter: Vec::new() });
    let log_type = Some(pb::prediction_log::LogType::PredictLog(pb::prediction_log::PredictLog { request }));
    let file = "m/1/assets.extra/tf_serving_warmup_requests";
    site.write(file, tf_record(&pb::PredictionLog { log_type }.encode_to_vec()));
    assert_eq!(first_output(&[]), Some(13.0));
    assert_eq!(first_output(&["--num_request_iterations_for_warmup=2"]), Some(23.0));
    assert_eq!(first_output(&["--enable_model_warmup=false"]), Some(3.0));

    site.write(file, "some text that is no record");
    assert_contains(&site.refusal(&[]), "not in TFRecord format");
}

#[test]
fn a_model_reads_only_its_own_folder() {
    let site = Site::new();
    export(&site.path("m/1"), "input path: str; content = ReadFile(path)", &["serving_default: path -> content"]);
    site.write("m/1/own", "own");
    site.write("m/other", "other");
    let server = site.serve(&[]);
    assert_eq!(server.post("m:predict", r#"{"inputs": "m/1/own"}"#).json(), json!({"outputs": "own"}));
    server.post("m:predict", r#"{"inputs": "m/1/../other"}"#).assert_error(403, "not allowed");
}
