use std::fs::read_to_string;

use serde_json::{Value, json};

use crate::{SCALE, Scratch, json, tfgraph};

fn page_data(page: &str) -> Value {
    let (_, rest) = page.split_once(r#"type="application/json">"#).unwrap();
    json(rest.split_once("</script>").unwrap().0)
}

#[test]
fn dot_has_scopes_shapes_and_constants() {
    let scratch = Scratch::new();
    let graph = "input x: f32[?,2]; dense/product = MatMul(x, f32[2,3]{1}); dense/act = Relu(dense/product)
        done = NoOp() ^dense/act";
    let dot = tfgraph(&["draw", &scratch.file("graph", graph)]).unwrap();
    let expected = r#"subgraph cluster_3_0 { label="dense"
n3 [label="act\nRelu"]
n2 [label="product\nMatMul\ninput 1: f32[2,3]"]
}
n4 [label="done\nNoOp"]
n0 [label="x\nPlaceholder"]
n0 -> n2 [label=" f32[?,2]"]
n2 -> n3 [label=" f32[?,3]"]
n3 -> n4 [style=dashed]
}
"#;
    assert!(dot.ends_with(expected), "{dot}");
}

#[test]
fn markup_in_a_model_stays_text() {
    let scratch = Scratch::new();
    let graph = scratch.file("graph", r#"`<!--<script>"&amp;\\N\x1b` = NoOp() note="</script>/*scripts*/""#);
    assert!(tfgraph(&["draw", &graph]).unwrap().contains(r#"[label="<!--<script>\"&amp;amp;\\N\\u{1b}\nNoOp"]"#));

    let page = tfgraph(&["draw", &graph, "--to", "html"]).unwrap();
    assert_eq!((page.matches("<script").count(), page.matches("</script").count()), (2, 2));
    let data = page_data(&page);
    assert_eq!(data["pictures"][0]["nodes"][0][0], json!([r#"<!--<script>"&amp;\N\u{1b}"#]));
    assert!(data["texts"].as_array().unwrap().contains(&json!(r#""</script>/*scripts*/""#)));
}

#[test]
fn a_function_is_drawn_though_it_has_an_unknown_op() {
    let scratch = Scratch::new();
    let graph = "function F(a: f32) -> (b: i32) { odd = Custom(a); u = Unique(odd:out:0) T=f32; return b = u:idx:0 }
        y = F(1.0)";
    let graph = scratch.file("graph", graph);
    let dot = tfgraph(&["draw", &graph, "--function", "F"]).unwrap();
    assert!(
        dot.contains("n0 -> n1 [label=\" f32\"]\nn1 -> n2 [label=\" ?\"]\nn2 -> n3 [label=\" :1 i32[?]\"]"),
        "{dot}"
    );
    assert!(tfgraph(&["draw", &graph, "--function", "f"]).unwrap_err().contains("did you mean \"F\""));
}

#[test]
fn the_page_of_a_saved_model_begins_with_its_signatures() {
    let scratch = Scratch::new();
    let page = scratch.path("model.html");
    tfgraph(&["draw", SCALE, "-o", &page]).unwrap();
    let pictures = page_data(&read_to_string(page).unwrap())["pictures"].take();
    assert_eq!([&pictures[0]["title"], &pictures[1]["title"]], ["what the signatures need", "whole graph"]);
    assert!(pictures[2]["title"].as_str().unwrap().starts_with("__inference"));
    assert!(tfgraph(&["draw", SCALE, "-o", &scratch.path("model.png")]).unwrap_err().contains("dot -Tpng"));
}

#[test]
fn a_report_of_another_kind_or_model_is_refused() {
    let scratch = Scratch::new();
    let page = scratch.path("model.html");
    for (flag, report, cause) in [
        ("--bench", r#"{"nodes": [{"name": "elsewhere", "ms": 1}]}"#, "another model"),
        ("--bench", r#"{"changes": []}"#, "no list of \"nodes\""),
        ("--diff", "latency p50", "tfgraph diff --json"),
    ] {
        let message = tfgraph(&["draw", SCALE, "-o", &page, flag, &scratch.file("report", report)]).unwrap_err();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn the_page_has_values_of_every_type() {
    let scratch = Scratch::new();
    let graph = r#"a = f16[2]{0.5, -inf}; b = qi8[1]{-3}; c = c64[]{(1, 2)}; d = ["é"]; e = i64[]{9007199254740993}
        f = f32[0]{}; g = f32[5000]{2}; h = f32[100000,100000]{1}"#;
    let data = page_data(&tfgraph(&["draw", &scratch.file("graph", graph), "--to", "html"]).unwrap());
    let first: Vec<_> = data["values"].as_array().unwrap().iter().map(|value| &value["first"]).collect();
    assert_eq!(json!(first[..6]), json!([["0.5", "-inf"], ["-3"], ["[1.0,2.0]"], ["\"é\""], ["9007199254740993"], []]));
    assert_eq!((first.len(), &data["values"][6]["range"]), (7, &json!(["2", "2"])));
}
