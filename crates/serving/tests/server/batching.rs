use serde_json::json;

use crate::support::*;

const BATCHES: &str = ":tensorflow:serving:batching_session:wrapped_run_count";

fn batching(site: &Site, more: &[&str]) -> Server {
    site.write(
        "batching",
        "max_batch_size { value: 6 } batch_timeout_micros { value: 20000 } pad_variable_length_inputs: True",
    );
    site.write("monitoring", "prometheus_config { enable: true }");
    let flags = ["--enable_batching", "--batching_parameters_file=batching", "--monitoring_config_file=monitoring"];
    site.serve(&[&flags, more].concat())
}

/// Sends the requests before it reads any answer.
fn together(server: &Server, inputs: &[&str]) -> Vec<Answer> {
    let streams: Vec<_> =
        inputs.iter().map(|x| server.start_post("m:predict", &format!(r#"{{"inputs": {x}}}"#))).collect();
    streams.into_iter().map(receive).collect()
}

fn assert_echoes(server: &Server, inputs: &[&str]) {
    for (answer, x) in together(server, inputs).iter().zip(inputs) {
        assert_eq!(answer.body, format!(r#"{{"outputs": {x}}}"#));
    }
}

fn until_batches_run(server: &Server, inputs: &[&str]) {
    eventually("batches run", || {
        assert_echoes(server, inputs);
        server.metric(BATCHES) > 2.0
    });
}

#[test]
fn each_request_gets_its_own_rows_and_nothing_is_padded() {
    let site = Site::new();
    export(&site.path("m/1"), "input x: str[?,?]; y = Identity(x)", &["serving_default: x -> y"]);
    let seven = r#"[["1"],["2"],["3"],["4"],["5"],["6"],["7"]]"#;
    until_batches_run(
        &batching(&site, &[]),
        &[r#"[["a"]]"#, r#"[["b","c"]]"#, r#"[["d"],["e"]]"#, r#""scalar""#, seven],
    );
}

#[test]
fn a_wrong_or_endless_request_does_not_harm_its_batch() {
    let site = Site::new();
    export_counting(&site.path("m/1"));
    let server = batching(&site, &["--rest_api_timeout_in_ms=0"]);
    until_batches_run(&server, &["[1.0]", "[2.0,3.0]"]);

    let answers = together(&server, &["[1.0]", "[-77.0]", "[2.0]"]);
    assert_eq!([answers[0].json(), answers[2].json()], [json!({"outputs": [1.0]}), json!({"outputs": [2.0]})]);
    answers[1].assert_error(400, "-77");

    let _endless = server.start_post("m:predict", r#"{"inputs": [1e30]}"#);
    assert_echoes(&server, &["[1.0]", "[2.0]"]);
}

#[test]
fn a_model_that_mixes_rows_is_not_batched() {
    let site = Site::new();
    // Alone, a request of one row is its own mean.
    export(
        &site.path("m/1"),
        "input x: f32[?]; mean = Mean(x, [0]); y = Maximum(x, mean)",
        &["serving_default: x -> y"],
    );
    let server = batching(&site, &[]);
    until_batches_run(&server, &["[2.0]", "[2.0]"]);
    eventually("the mixing is noticed", || {
        assert_echoes(&server, &["[1.0]", "[5.0]", "[9.0]"]);
        server.log().contains("otherwise than its parts")
    });
    assert_echoes(&server, &["[1.0]", "[5.0]", "[9.0]"]);
}

#[test]
fn a_signature_that_writes_runs_once_for_each_request() {
    let site = Site::new();
    let graph = r#"input x: f32[?]; count = VarHandleOp() dtype=f32 shape=shape[] shared_name="count"
        set = AssignVariableOp(count, 0.0); reset = Identity(x) ^set
        add = AssignAddVariableOp(count, 1.0); y = Identity(x) ^add
        total = ReadVariableOp(count) dtype=f32"#;
    export(&site.path("m/1"), graph, &["serving_default: x -> y", "reset: x -> reset", "total: -> total"]);
    let server = batching(&site, &[]);

    assert_eq!(server.post("m:predict", r#"{"signature_name": "reset", "inputs": 0}"#).status, 200);
    (0..10).for_each(|_| assert_echoes(&server, &["[1.0]", "[2.0]", "[3.0]"]));
    let total = server.post("m:predict", r#"{"signature_name": "total", "inputs": {}}"#);
    assert_eq!(total.json(), json!({"outputs": 30.0}));
}
