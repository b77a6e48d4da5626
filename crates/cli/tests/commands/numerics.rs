//! `run --check-numerics`.

use crate::{DIGITS, Scratch, tfgraph};

fn checked(graph: &str, feed: &str) -> Result<String, String> {
    let scratch = Scratch::new();
    tfgraph(&["run", &scratch.file("graph", graph), "--feed", feed, "--check-numerics"])
}

#[test]
fn the_first_node_that_makes_a_nan_is_shown_with_its_inputs() {
    let graph =
        "function F(a: f32) -> (b: f32) { shifted = Sub(a, 2.0) T=f32; root = Sqrt(shifted) T=f32; return b = root }
        input x: f32[3]; call = PartitionedCall(x) f=@F Tout=[f32]; y = Log(call)";
    let expected = r#"error: --check-numerics: node "call/root" (Sqrt) made a NaN from finite inputs
  input 0: f32[3], from -1 to 4, 1 zero
  output 0: f32[3], from 0 to 2, 1 zero, 1 NaN
"#;
    assert_eq!(checked(graph, "x=[1,2,6]").unwrap_err(), expected);
    assert!(checked(graph, "x=[3,2,6]").unwrap_err().contains(r#""y" (Log) made an infinity"#));
    assert_eq!(checked(graph, "x=[3,3,3]").unwrap(), "y = f32[3]{0.0}\n");
}

#[test]
fn the_infinities_of_a_mask_raise_no_alarm() {
    let graph = "input x: f32[2]; masked = AddV2(x, [0.0, -inf]); y = Softmax(masked)
        spoilt = Mul([0.0, 1.0], -inf); chosen = SelectV2([true, false], x, spoilt)";
    assert_eq!(checked(graph, "x=[1,2]").unwrap(), "y = f32[2]{1.0, 0.0}\nchosen = f32[2]{1.0, -inf}\n");
}

#[test]
fn a_fault_beside_a_mask_or_because_of_one_is_found() {
    let graph = "input x: f32[2]; masked = AddV2(x, [0.0, -inf]); y = Exp(masked)";
    assert!(checked(graph, "x=[1000,2]").unwrap_err().contains(r#""y" (Exp) made an infinity"#));
    let graph = "input x: f32[2]; masked = AddV2(x, [-inf, -inf]); weights = Softmax(masked); y = Neg(weights)";
    let message = checked(graph, "x=[1,2]").unwrap_err();
    assert!(message.contains(r#"a result has a NaN, and node "weights" (Softmax) made the first"#), "{message}");
}

#[test]
fn a_weight_that_a_kernel_packs_is_seen() {
    let graph = |weight| format!("input x: f32[1,64]; y = MatMul(x, f32[64,64]{{{weight}}})");
    let message = checked(&graph("NaN"), "x=f32[1,64]{1}").unwrap_err();
    assert!(message.contains("first to read one") && message.contains("input 1: f32[64,64], 4096 NaN"), "{message}");
    assert!(checked(&graph("3e38"), "x=f32[1,64]{1}").unwrap_err().contains("input 1: f32[64,64], 3e38"));
}

#[test]
fn a_sound_model_gives_its_results() {
    let arguments = ["run", DIGITS, "--feed", "image=examples/digits/sample.npy"];
    let with = |flag| tfgraph(&[&arguments[..], &[flag]].concat()).unwrap();
    assert_eq!(with("--check-numerics"), with("--no-optimize"));
}
