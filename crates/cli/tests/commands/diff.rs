use serde_json::json;

use crate::{SCALE, Scratch, json, outcome};

fn diff(before: &str, after: &str, flags: &[&str]) -> (i32, String) {
    let scratch = Scratch::new();
    let (before, after) = (scratch.file("before", before), scratch.file("after", after));
    let (status, printed, _) = outcome(&[&["diff", &before, &after], flags].concat());
    (status, printed)
}

#[test]
fn every_kind_of_change_is_shown() {
    let before = "function F(a: f32) -> (b: f32) { n = Neg(a); return b = n }
        function Gone() { }
        input x: f32[2]; w = [1.0, 2.0]; ready = NoOp(); y = Sub(x, w) ^ready; z = LeakyRelu(y)";
    let after = "function F(a: f32) -> (b: f32) { n = Neg(a); m = Abs(n); return b = m }
        input x: f32[2]; w = [1.0, 2.5]; y = Mul(w, x) on \"/cpu:0\"; z = LeakyRelu(y) alpha=0.5";
    let expected = "\
~ node w (Const)
    attr value: f32[2]{1.0, 2.0} -> f32[2]{1.0, 2.5}
      1 of 2 elements differ, the first at 1, by at most 5.00e-1
- node ready (NoOp)
~ node y (Mul)
    op: Sub -> Mul
    device: (none) -> /cpu:0
    input 0: x -> w
    input 1: w -> x
    control input: ready -> (none)
~ node z (LeakyRelu)
    attr alpha: 0.2 -> 0.5
~ function F
    result b: n:y:0 -> m:y:0
+ node m (Abs) in F
- function Gone
";
    assert_eq!(diff(before, after, &[]), (3, expected.into()));
    let report = json(&diff(before, after, &["--json"]).1);
    assert_eq!(json!([report["added"], report["removed"], report["changed"]]), json!([1, 2, 4]));
    assert_eq!(
        report["changes"][3]["details"][0],
        json!({"part": "attr alpha", "before": "0.2", "after": "0.5", "note": null})
    );
}

#[test]
fn order_defaults_and_storage_do_not_count() {
    let same = (0, String::new());
    assert_eq!(
        diff(
            "a = 1.0; b = NoOp(); c = LeakyRelu(a) ^a ^b",
            "b = NoOp(); a = 1.0; c = LeakyRelu(a) alpha=0.2 ^b ^a",
            &[]
        ),
        same
    );
    assert_eq!(diff("a = NoOp() _note=1", "a = NoOp() _note=2", &["--ignore-attr", "_note"]), same);
    let constant = |values: &str| {
        let tensor = format!("tensor {{ dtype: DT_INT8 tensor_shape {{ dim {{ size: 5000 }} }} {values} }}");
        format!("node {{ name: 'c' op: 'Const' attr {{ key: 'value' value {{ {tensor} }} }} }}")
    };
    assert_eq!(
        diff(&constant("int_val: 65"), &constant(&format!("tensor_content: '{}'", "A".repeat(5000))), &[]),
        same
    );
    assert_eq!(diff(&constant("int_val: 65"), &constant("int_val: 66"), &[]).0, 3);
    assert_eq!(diff("a = 0.0", "a = -0.0", &[]).0, 3);
}

#[test]
fn signatures_are_compared_and_variables_are_said_not_to_be() {
    let (status, _, reported) = outcome(&["diff", SCALE, SCALE]);
    assert!(status == 0 && reported.contains("variables are not compared"));
    let (status, printed, _) = outcome(&["diff", SCALE, "crates/tests/models/colours"]);
    assert!(status == 3 && printed.contains("signature serving_default"), "{printed}");
}
