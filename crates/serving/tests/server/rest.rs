use std::io::Write;

use serde_json::json;

use crate::support::*;

fn serving(graph: &str, signatures: &[&str]) -> (Site, Server) {
    let site = Site::new();
    export(&site.path("m/00000123"), graph, signatures);
    let server = site.serve(&[]);
    (site, server)
}

#[test]
fn the_manuals_example_works_on_a_plain_saved_model() {
    let server = Site::new().serve(&[&format!("--model_base_path={}", scale_model().display())]);
    assert_eq!(server.post("m:predict", r#"{"instances": [[1, 2]]}"#).body, r#"{"predictions": [[3.0,7.0]]}"#);
    assert_contains(&server.log(), "this machine only; see --host");
}

#[test]
fn rows_and_columns_with_one_and_several_tensors() {
    let graph = "input a: f32[?,2]; input b: f32[?,2]; sum = AddV2(a, b); minus = Neg(a)";
    let (_site, server) = serving(graph, &["serving_default: a -> minus", "both: a b -> sum minus"]);
    for (request, answer) in [
        (json!({"instances": [[1, 2], [3, 4]]}), json!({"predictions": [[-1.0, -2.0], [-3.0, -4.0]]})),
        (json!({"instances": [{"a": [1, 2]}]}), json!({"predictions": [[-1.0, -2.0]]})),
        (json!({"inputs": [[1, 2]]}), json!({"outputs": [[-1.0, -2.0]]})),
        (json!({"inputs": {"a": 0.1, "unused": 1}, "other": 1}), json!({"outputs": -0.1})),
        (json!({"inputs": [[], []]}), json!({"outputs": [[], []]})),
        (
            json!({"instances": [{"a": [1, 2], "b": [1, 1]}, {"b": [2, 2], "a": [3, 4]}], "signature_name": "both"}),
            json!({"predictions": [{"minus": [-1.0, -2.0], "sum": [2.0, 3.0]}, {"minus": [-3.0, -4.0], "sum": [5.0, 6.0]}]}),
        ),
        (
            json!({"signature_name": "both", "inputs": {"a": [[1, 2]], "b": [[1, 1]]}}),
            json!({"outputs": {"minus": [[-1.0, -2.0]], "sum": [[2.0, 3.0]]}}),
        ),
    ] {
        assert_eq!(server.post("m:predict", &request.to_string()).json(), answer);
    }

    for (body, cause) in [
        ("", "The document is empty"),
        ("instances = [1]", "JSON Parse error: Invalid value"),
        (r#"{"instances": [[1, 2]"#, "JSON Parse error"),
        (r#"{"instances": [1]} x"#, "JSON Parse error"),
        ("[1]", "Is not object"),
        ("{}", "Missing 'inputs' or 'instances' key"),
        (r#"{"instances": [1], "inputs": [1]}"#, "only one of"),
        (r#"{"instances": []}"#, "No values"),
        (r#"{"instances": [[1, 2], [1]]}"#, "unexpected size"),
        (r#"{"instances": [[1], 2]}"#, "incorrect level"),
        (r#"{"instances": [1, [2]]}"#, "unexpected level"),
        (r#"{"inputs": [[], [[]]]}"#, "unexpected level"),
        (r#"{"instances": ["x"]}"#, "not of expected type: float"),
        (r#"{"instances": [null]}"#, "Type: Null"),
        (r#"{"instances": [{"a": 1}, 2]}"#, "item 1 differs"),
        (r#"{"instances": [{"a": 1, "a": 2}]}"#, "once"),
        (r#"{"instances": [{"a": 1}, {}]}"#, "must have the key a"),
        (r#"{"instances": [{"c": 1}]}"#, "does not have named input: c"),
        (r#"{"inputs": {"c": 1}}"#, "Missing named input: a"),
        (r#"{"signature_name": "both", "instances": [1]}"#, "plain value/list"),
        (r#"{"signature_name": "both", "instances": [{"a": 1}]}"#, "Missing but required: {b}"),
        (r#"{"signature_name": 1}"#, "must be a string value"),
        (r#"{"signature_name": "a\"\n<b>", "inputs": 1}"#, "\"a\"\n<b>\" not found in signature def"),
        (&format!(r#"{{"inputs": {}{}}}"#, "[".repeat(100_000), "]".repeat(100_000)), "recursion limit"),
    ] {
        server.post("m:predict", body).assert_error(400, cause);
    }
}

#[test]
fn every_type_keeps_its_extremes() {
    let dtypes = ["f32", "f64", "f16", "bf16", "i8", "u8", "u16", "i32", "u32", "i64", "u64", "bool", "str"];
    let graph: String =
        dtypes.iter().map(|it| format!("input in_{it}: {it}; out_{it} = Identity(in_{it})\n")).collect();
    let mut signatures = Vec::from(dtypes.map(|it| format!("{it}: x=in_{it} -> y=out_{it}")));
    signatures.push("binary: x=in_str -> y_bytes=in_str".into());
    let (_site, server) = serving(&graph, &signatures.iter().map(String::as_str).collect::<Vec<_>>());
    let echo = |key: &str, values: &str| {
        server.post("m:predict", &format!(r#"{{"signature_name": "{key}", "inputs": {values}}}"#))
    };

    for (key, values) in [
        ("f32", "[NaN,Infinity,-Infinity,-0.0,0.2,1e-45,3.4028235e+38,16777216.0]"),
        ("f64", "[NaN,0.1,5e-324,1.7976931348623157e+308]"),
        ("f16", "[0.5,65504.0]"),
        ("bf16", "[-2.5]"),
        ("i8", "[-128,127]"),
        ("u8", "[0,255]"),
        ("u16", "[65535]"),
        ("i32", "[-2147483648,2147483647]"),
        ("u32", "[4294967295]"),
        ("i64", "[-9223372036854775808,9223372036854775807]"),
        ("u64", "[18446744073709551615]"),
        ("bool", "[true,false]"),
        ("str", r#"["","é\n\"\u0000",{"b64":"/wA="}]"#),
        ("binary", r#"{"b64":"YWI="}"#),
    ] {
        assert_eq!(echo(key, values).body, format!(r#"{{"outputs": {values}}}"#));
    }
    assert_eq!(echo("str", r#"[{"b64": "YW\nI"}]"#).json(), json!({"outputs": ["ab"]}));
    assert_eq!(echo("f32", "100000000000000000000").json(), json!({"outputs": 1e20}));
    for (key, value) in
        [("i8", "128"), ("u8", "-1"), ("i32", "1.5"), ("i64", "9223372036854775808"), ("bool", "1"), ("str", "1")]
    {
        echo(key, value).assert_error(400, "is not of expected type");
    }
    echo("str", r#"{"b64": "*"}"#).assert_error(400, "Unable to base64 decode");
}

#[test]
fn classify_and_regress() {
    let site = Site::new();
    export_from_examples(&site.path("m/1"));
    let server = site.serve(&[]);
    let post = |verb: &str, rest: &str| {
        server.post(&format!("m:{verb}"), &format!(r#"{{"signature_name": "{verb}", {rest}}}"#))
    };

    assert_eq!(
        post("regress", r#""examples": [{"x": 2.0}, {"x": [4e0], "s": ["a", {"b64": ""}]}]"#).json(),
        json!({"results": [3.0, 4.0]})
    );
    assert_eq!(
        post("regress", r#""context": {"x": 6.0}, "examples": [{"flag": true}]"#).json(),
        json!({"results": [5.0]})
    );
    assert_eq!(post("classify", r#""examples": [{"x": 2.0}]"#).json(), json!({"results": [[["2", 3.0]]]}));
    post("regress", r#""examples": []"#).assert_error(400, "empty array");
    post("regress", r#""examples": [{"x": [1.0, 1]}]"#).assert_error(400, "Unexpected element type");
    post("regress", r#""examples": [{"x": [[1.0]]}]"#).assert_error(400, "Type: Array");
    server.post("m:classify", r#"{"examples": [{}]}"#).assert_error(400, "No signature was found");

    let strict = site.serve(&["--enable_signature_method_name_check=true"]);
    strict.post("m:regress", r#"{"signature_name": "regress", "examples": [{}]}"#).assert_error(400, "method_name");
}

#[test]
fn status_metadata_and_paths() {
    let (_site, server) = serving("input x: f32[?]; y = Neg(x)", &["serving_default: x -> y"]);
    let status = json!({"version": "123", "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}});
    assert_eq!(server.get("/v1/models/%6D?query").json(), json!({"model_version_status": [status]}));

    let x = json!({"name": "x:0", "dtype": "DT_FLOAT", "tensor_shape": {"dim": [{"size": "-1", "name": ""}], "unknown_rank": false}});
    let y = json!({"name": "y:0", "dtype": "DT_FLOAT", "tensor_shape": {"dim": [], "unknown_rank": true}});
    let signature =
        json!({"inputs": {"x": x}, "outputs": {"y": y}, "method_name": "tensorflow/serving/predict", "defaults": {}});
    assert_eq!(
        server.get("/v1/models/m/versions/123/metadata").json(),
        json!({
            "model_spec": {"name": "m", "signature_name": "", "version": "123"},
            "metadata": {"signature_def": {"signature_def": {"serving_default": signature}}},
        })
    );

    for (path, status, cause) in [
        ("/", 404, "not a path"),
        ("/v1/foo", 400, "Malformed request: GET /v1/foo"),
        ("/v1/models", 400, "Missing model name"),
        ("/v1/models/m:predict", 400, "Malformed request"),
        ("/v1/models/m/versions/-1", 400, "Malformed request"),
        ("/v1/models/m/versions/18446744073709551615", 400, "Failed to convert version"),
        ("/v1/models/m/versions/5", 404, "Could not find version 5 of model m"),
        ("/v1/models/m/labels/a", 400, "Unrecognized servable version label: a"),
        ("/v1/models/other", 404, "Could not find any versions of model other"),
        ("/v1/models/other/metadata", 404, "Servable not found for request: Latest(other)"),
    ] {
        server.get(path).assert_error(status, cause);
    }
    server.post("m/metadata", "").assert_error(400, "Malformed request");
    server.post("m/versions/5:predict", "{}").assert_error(404, "Specific(m, 5)");
}

#[test]
fn gzip_byte_order_marks_and_other_origins() {
    let site = Site::new();
    export_times(&site.path("m/1"), 2);
    let server = site.serve(&["--rest_api_enable_cors_support", "--max_request_mib=1"]);
    let post_zipped = |body: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(body).unwrap();
        receive(server.send("POST", "/v1/models/m:predict", "Content-Encoding: gzip\r\n", &encoder.finish().unwrap()))
    };

    let answer = post_zipped("\u{feff}{\"inputs\":\r\n[1]}\r\n".as_bytes());
    assert_eq!(answer.json(), json!({"outputs": [2.0]}));
    assert_contains(&answer.head, "access-control-allow-origin: *");
    assert_eq!(receive(server.send("OPTIONS", "/v1/models/m:predict", "", b"")).status, 200);
    post_zipped(&vec![b' '; 2 << 20]).assert_error(413, "--max_request_mib");
}

#[test]
fn metrics_count_requests_and_name_no_unknown_model() {
    let site = Site::new();
    export_times(&site.path("m/1"), 2);
    site.write("monitoring", "prometheus_config: { enable: true, }");
    let server = site.serve(&["--monitoring_config_file=monitoring"]);
    assert_eq!([server.factor("m"), server.factor("stranger")], [Some(2), None]);
    server.predict(&request_with([1f32])).unwrap();
    server.post("m:predict", "").assert_error(400, "");

    let count = |labels: &str| server.metric(&format!(":tensorflow:serving:request_count{{{labels}"));
    assert_eq!([count(r#"model_name="m",status="OK""#), count(r#"model_name="m""#), count("")], [2.0, 3.0, 4.0]);
    assert_eq!(server.metric(":tensorflow:serving:runtime_latency_count"), 2.0);
    assert_eq!(server.metric(":tensorflow:cc:saved_model:load_attempt_count"), 1.0);
    assert!(!server.get("/monitoring/prometheus/metrics").body.contains("stranger"));
}
