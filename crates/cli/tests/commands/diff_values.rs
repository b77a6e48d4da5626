//! `diff` of what two models compute.

use serde_json::{Value, json};

use crate::{DIGITS, RECURRENT, SCALE, Scratch, json, outcome, tfgraph};

const IMAGES: &str = "image=examples/digits/sample.npy";

fn report(arguments: &[&str]) -> Value {
    let (status, printed, reported) = outcome(&[&["diff", "--json"], arguments].concat());
    assert!(status == 0 || status == 3, "{reported}");
    let report = json(&printed);
    assert_eq!(status == 3, report["parted"] != 0);
    report
}

fn names(report: &Value) -> Vec<&str> {
    report["tensors"].as_array().unwrap().iter().map(|tensor| tensor["name"].as_str().unwrap()).collect()
}

#[test]
fn tensors_that_part_are_listed_in_order_with_how_far() {
    let scratch = Scratch::new();
    let graph = |name, bias| scratch.file(name, format!("input x: f32[2]; a = Neg(x); b = Sub(a, {bias}); y = Abs(b)"));
    let (before, after) = (graph("before", "[1.0, 2.0]"), graph("after", "[1.0, 2.5]"));
    let expected = "\
difference  relative          elements  tensor
   5.00e-1   1.00e-1               1/2  b (Sub)
   5.00e-1   1.00e-1               1/2  y (Abs)
   5.00e-1   1.00e-1               1/2  result y
";
    let (status, printed, reported) = outcome(&["diff", &before, &after, "--feed", "x=[1,3]"]);
    assert_eq!((status, &*printed), (3, expected));
    assert!(reported.starts_with("3 of 4 matching tensors part"), "{reported}");
    assert_eq!(report(&[&before, &after, "--feed", "x=[1,3]", "--tolerance", "0.2"])["parted"], 0);
    assert_eq!(report(&[&before, &before, "--values"])["parted"], 0);
}

#[test]
fn a_nan_a_shape_an_integer_or_a_string_that_changes_is_listed() {
    let scratch = Scratch::new();
    let before =
        r#"a = Neg(1.0); b = Neg([1.0]); c = Neg(i64[]{9007199254740992}); d = StringLower("A"); e = Neg(NaN)"#;
    let after =
        r#"a = Neg(NaN); b = Neg([1.0, 1.0]); c = Neg(i64[]{9007199254740993}); d = StringLower("B"); e = Neg(NaN)"#;
    let report = report(&[&scratch.file("before", before), &scratch.file("after", after), "--tolerance", "0.5"]);
    assert_eq!(names(&report), ["a", "b", "c", "d", "a", "b", "c", "d"]);
    assert_eq!(
        json!([report["tensors"][0]["difference"], report["tensors"][1]["note"]]),
        json!(["inf", "f32[1] became f32[2]"])
    );
}

#[test]
fn a_loop_is_compared_iteration_by_iteration() {
    let scratch = Scratch::new();
    let graph = |name, limit| {
        let text = format!(
            "function More(n: f32) -> (go: bool) {{ less = Less(n, 5.0) T=f32; return go = less }}
             function Step(n: f32) -> (m: f32) {{ held = Minimum(n, {limit}) T=f32; next = AddV2(n, 1.0) T=f32 ^held; return m = next }}
             y = While(0.0) cond=@More body=@Step"
        );
        scratch.file(name, text)
    };
    let report = report(&[&graph("before", "9.0"), &graph("after", "2.0"), "--values"]);
    assert_eq!(names(&report), ["y/held"]);
    assert_eq!(
        json!([report["tensors"][0]["note"], report["tensors"][0]["difference"]]),
        json!(["from time 4 of 5", 2.0])
    );
}

#[test]
fn a_model_agrees_with_its_frozen_and_optimized_forms() {
    let scratch = Scratch::new();
    let [frozen, optimized] = ["frozen.pb", "optimized"].map(|name| scratch.path(name));
    for model in [SCALE, RECURRENT] {
        tfgraph(&["freeze", model, "-o", &frozen]).unwrap();
        tfgraph(&["optimize", model, "-o", &optimized, "--keep-names"]).unwrap();
        for other in [&frozen, &optimized] {
            let report = report(&[model, other, "--values"]);
            assert!(report["parted"] == 0 && report["compared"].as_u64().unwrap() > 1, "{report}");
        }
    }
}

#[test]
fn a_quantized_model_parts_a_little() {
    let scratch = Scratch::new();
    let small = scratch.path("small.pb");
    tfgraph(&["quantize", DIGITS, "-o", &small]).unwrap();
    assert!(!names(&report(&[DIGITS, &small, "--feed", IMAGES])).is_empty());
    assert_eq!(report(&[DIGITS, &small, "--feed", IMAGES, "--tolerance", "0.1"])["parted"], 0);
}

#[test]
fn a_model_parts_from_itself_under_strict_arithmetic_only_by_rounding() {
    let scratch = Scratch::new();
    let graph = scratch.file("graph", "input x: f32[64]; scaled = Mul(x, 0.3); y = Mul(scaled, 0.7)");
    let report = report(&[&graph, "--strict-arithmetic"]);
    assert_eq!(names(&report), ["y", "y"]);
    assert!(report["tensors"][0]["relative"].as_f64().unwrap() < 1e-6);
}

#[test]
fn a_name_on_another_part_of_a_regrouped_sum_is_no_difference() {
    let scratch = Scratch::new();
    let inputs = "input a: f32[4]; input b: f32[4]; input c: f32[4]";
    let before = scratch.file("before", format!("{inputs}; part = AddV2(a, b); y = AddV2(part, c)"));
    let after = scratch.file("after", format!("{inputs}; part = AddV2(b, c); y = AddV2(a, part)"));
    let report = report(&[&before, &after, "--values"]);
    assert_eq!(json!([report["parted"], report["regrouped"]]), json!([0, ["part"]]));

    let graph =
        |name, scale| scratch.file(name, format!("input a: f32[4]; part = Mul(a, {scale}); y = AddV2(part, 100.0)"));
    let swamped = self::report(&[&graph("before", "1.0"), &graph("after", "2.0"), "--values"]);
    assert_eq!(names(&swamped), ["part", "y", "y"]);
}
