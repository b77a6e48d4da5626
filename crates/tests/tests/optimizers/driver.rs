//! What the driver keeps, whatever the rule.

use insta::assert_snapshot;
use tfgraph_tests::{run_all, run_stages, session, tensor};

use crate::arithmetic::{fires, stays};

#[test]
fn a_control_edge_of_an_inner_node_is_kept() {
    let text = "input x: f32[2,3,4]; init = RandomUniform([1]) dtype=f32; t = Transpose(x, [1, 2, 0]) ^init; fetch y = Transpose(t, [1, 2, 0])";
    assert_snapshot!(fires("merge-transposes", text).sorted());
}

#[test]
fn a_folded_constant_stays_in_its_branch() {
    let result = run_all(
        "input x: f32[2]; input p: bool[]; s = Switch(x, p); a = Size(s); b = Rank(s:1); fetch y = Merge(a, b)",
    );
    assert!(result.fired.contains(&"fold-shapes"));
    assert_snapshot!(result.assert_same_values().sorted());
}

#[test]
fn rules_do_not_reach_across_devices() {
    stays("involutions", r#"input x: f32[2]; a = Neg(x) on "/gpu:0"; fetch y = Neg(a)"#);
}

#[test]
fn a_reference_variable_is_read_when_it_was() {
    let text = "v = VariableV2() dtype=f32 shape=shape[]; a = Neg(v); set = Assign(v, 5.0) ^a; fetch y = Neg(a) ^set; one = Mul(v, 1.0); fetch z = Abs(one)";
    run_stages(&["involutions", "neutral-elements"], text).assert_unchanged();
}

#[test]
fn an_effect_before_a_folded_node_still_happens() {
    let result = run_all(
        r#"
        v = VarHandleOp() dtype=i32 shape=shape[] shared_name="v"; set = AssignVariableOp(v, 7)
        two = 2 ^set; fetch y = Mul(two, 3); fetch read = ReadVariableOp(v) dtype=i32"#,
    );
    let session = session(result.after.graph, false);
    assert_eq!([&["y"], &["read"]].map(|fetch| session.run(&[], fetch).unwrap().remove(0)), [tensor("6"), tensor("7")]);
}

#[test]
fn unknown_ops_and_fields_pass_through() {
    let result = run_all("input x: f32[2]; a = Mul(x, 1.0); b = Custom(a) flavour=\"mint\"; fetch y = Neg(b:1) T=f32");
    assert_snapshot!(result.sorted());
}

#[test]
fn a_long_chain_needs_no_deep_stack() {
    let links: String =
        (0..30_000).map(|n| format!("n{} = {}(n{n})\n", n + 1, ["Neg", "Identity", "Neg"][n % 3])).collect();
    assert_eq!(
        run_all(&format!("input n0: f32[2]\n{links} fetch y = Exp(n30000)")).sorted(),
        "input n0: f32[2]\nfetch y = Exp(n0)\n"
    );
}
