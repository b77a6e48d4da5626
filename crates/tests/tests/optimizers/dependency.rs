use insta::assert_snapshot;
use tfgraph_tests::{Optimized, run_stages};

/// `random` stands for a stateful node.
fn optimize(text: &str) -> Optimized {
    run_stages(&["dependency"], &text.replace("random", "RandomUniform([1, 2]) dtype=f32 seed=1"))
}

fn removed(result: &Optimized) -> usize {
    result.before.graph.len() - result.after.graph.len()
}

#[test]
fn no_op() {
    let result = optimize("input x: f32[10]; a = Square(x); b = Sign(a); fetch y = AddN(a, b)");
    result.assert_unchanged();
    assert_snapshot!(result.sorted());
}

#[test]
fn dependencies_driven_by_constants() {
    let result = optimize(
        "
        x = [1.0, 2]; y = [1.0, 2]; z = [1.0, 2]; add = Add(x, y)
        fetch id1 = Identity(add) ^x; fetch id2 = Identity(add) ^y ^z",
    );
    assert_eq!(
        (result.after.graph.len(), result.node("id1"), result.node("id2")),
        (5, "Identity(add)".into(), "Identity(add)".into())
    );
    assert_snapshot!(result.assert_same_values().sorted());
}

#[test]
fn change_to_noop() {
    let result =
        optimize("x = random; y = random; add = Add(x, y); fetch id1 = Identity(x) ^add; fetch id2 = Identity(y) ^add");
    assert!(!result.has("add"));
    assert_eq!([result.node("id1"), result.node("id2")], ["Identity(x, ^y)", "Identity(y, ^x)"]);
    assert_snapshot!(result.assert_same_values().sorted());
}

#[test]
fn change_to_noop_repeated_input() {
    let result = optimize("x = random; add = Add(x, x); fetch id1 = Identity(x) ^add");
    assert!(!result.has("add"));
    assert_eq!(result.node("id1"), "Identity(x)");
    assert_snapshot!(result.assert_same_values().sorted());
}

const VARIABLES: &str =
    "v_in = VariableV2() dtype=f32 shape=shape[3]; v_ctrl = VariableV2() dtype=bool shape=shape[]\n";

#[test]
fn change_to_noop_switch_identity() {
    let result = optimize(&format!(
        "{VARIABLES}
        switch = Switch(v_in, v_ctrl); neg = Neg(switch:1); fetch c1 = [1.0, 2] ^neg
        ConstantFoldingCtrl/switch_1 = Identity(switch:1); fetch c2 = [1.0, 2] ^ConstantFoldingCtrl/switch_1
        fetch neg1 = Neg(switch); fetch neg2 = Neg(ConstantFoldingCtrl/switch_1)"
    ));
    assert_eq!((removed(&result), result.has("neg")), (1, false));
    assert_eq!(result.node("c1"), "Const(^ConstantFoldingCtrl/switch_1)");
    assert_snapshot!(result.sorted());
}

#[test]
fn change_to_noop_no_fetch() {
    let result = optimize("x = random; y = random; add = Add(x, y); id1 = Identity(x) ^add; id2 = Identity(y) ^add");
    result.assert_unchanged();
    assert_snapshot!(result.sorted());
}

#[test]
fn remove_no_ops_empty_input_or_output() {
    let result = optimize(
        "RandomUniform = random; NoOp = NoOp(); NoOp_1 = NoOp() ^RandomUniform; fetch Identity = Identity(RandomUniform) ^NoOp",
    );
    assert!(!result.has("NoOp") && !result.has("NoOp_1"));
    assert_eq!(result.node("Identity"), "Identity(RandomUniform)");
    assert_snapshot!(result.assert_same_values().sorted());
}

#[test]
fn remove_no_ops_device_boundaries() {
    let result = optimize(
        r#"
        x = random on "/CPU:0"; y = random on "/CPU:0"
        NoOp = NoOp() ^x on "/CPU:1"; NoOp_1 = NoOp() ^x ^y on "/CPU:0"
        fetch Identity = Identity(x) ^NoOp on "/CPU:1"; fetch Identity_1 = Identity(y) ^NoOp ^NoOp_1 on "/CPU:1""#,
    );
    result.assert_unchanged();
    assert_snapshot!(result.sorted());
}

#[test]
fn remove_identity_ops_device_boundaries() {
    let result = optimize(
        r#"
        x = random on "/CPU:0"; y = random on "/CPU:0"
        id_a = Identity(x) on "/CPU:1"; id_b = Identity(x) ^y on "/CPU:0"
        fetch Identity = Identity(id_b) ^id_a on "/CPU:1"; fetch Identity_1 = Identity(id_a) on "/CPU:1""#,
    );
    result.assert_unchanged();
    assert_snapshot!(result.sorted());
}

#[test]
fn remove_no_ops_single_input_or_output() {
    let result = optimize(
        "
        x = random; y = random; NoOp = NoOp() ^x; NoOp_1 = NoOp() ^x ^y
        fetch Identity = Identity(x) ^NoOp; fetch Identity_1 = Identity(y) ^NoOp ^NoOp_1",
    );
    assert_eq!([result.node("Identity"), result.node("Identity_1")], ["Identity(x)", "Identity(y, ^x)"]);
    assert_snapshot!(result.assert_same_values().sorted());
}

#[test]
fn remove_identity() {
    let result = optimize("
        x = random; y = random; z = random
        id_a = Identity(x); id_b = Identity(x) ^y ^z; id_c = Identity(x) ^y
        fetch a_a = Identity(id_a); fetch a_b = Identity(id_a); fetch a_c = Identity(z) ^id_a; fetch a_d = Identity(z) ^id_a
        fetch b_a = Identity(id_b); fetch c_a = Identity(id_c); fetch c_b = Identity(z) ^id_c");
    assert_eq!(removed(&result), 3);
    assert_eq!(
        ["a_a", "a_b", "a_c", "a_d", "b_a", "c_a", "c_b"].map(|name| result.node(name)),
        ["x", "x", "z, ^x", "z, ^x", "x, ^y, ^z", "x, ^y", "z, ^x, ^y"].map(|inputs| format!("Identity({inputs})"))
    );
    assert_snapshot!(result.assert_same_values().sorted());
}

#[test]
fn remove_identity_repeated_inputs() {
    let result = optimize(
        "
        x = VariableV2() dtype=bool shape=shape[]; y = VariableV2() dtype=bool shape=shape[]
        switch = Switch(x, x); id0 = Identity(switch:1); id1 = Identity(switch)
        fetch or0 = LogicalOr(id0, id0); fetch or1 = LogicalOr(id0, y); fetch or2 = LogicalOr(y, y) ^id1",
    );
    assert_eq!(removed(&result), 1);
    assert_eq!(
        ["or0", "or1", "or2"].map(|name| result.node(name)),
        ["LogicalOr(switch:1, switch:1)", "LogicalOr(switch:1, y)", "LogicalOr(y, y, ^id1)"]
    );
    assert_snapshot!(result.sorted());
}

#[test]
fn transitive_reduction_simple() {
    let result =
        run_stages(&["transitive-reduction"], "c = [1.0, 2]; x = Square(c); neg1 = Neg(x); fetch neg2 = Neg(neg1) ^x");
    assert_eq!((result.after.graph.len(), result.node("neg2")), (4, "Neg(neg1)".into()));
    assert_snapshot!(result.assert_same_values().sorted());
}

#[test]
fn transitive_reduction_stops_at_merge_and_feeds() {
    optimize(
        "input p: bool[]; x = random; s = Switch(x, p); a = Neg(s); b = Abs(s:1); m = Merge(a, b); fetch y = Neg(m) ^a",
    )
    .assert_unchanged();
    optimize("x = random; feed middle = Neg(x); fetch y = Neg(middle) ^x").assert_unchanged();
}

#[test]
fn change_to_noop_identity() {
    let result = optimize(&format!(
        "{VARIABLES}
        id_after_var = Identity(v_in); switch = Switch(v_in, v_ctrl) ^id_after_var
        id0 = Identity(switch:1); ConstantFoldingCtrl/switch_1 = Identity(switch:1)
        fetch c1 = [1.0, 2] ^id_after_var ^ConstantFoldingCtrl/switch_1
        id1 = Identity(c1); fetch id2 = Identity(id0); fetch fetch = Identity(c1) ^id1"
    ));
    assert_eq!((removed(&result), result.has("id0"), result.has("id1")), (2, false, false));
    assert_eq!(result.node("c1"), "Const(^ConstantFoldingCtrl/switch_1)");
    assert_snapshot!(result.sorted());
}

const SWITCH: &str = "input b: bool; x = random; s = Switch(x, b)\n";

#[test]
fn identity_inputs() {
    let result = optimize(&format!(
        "{SWITCH} id_f = Identity(s); id_t = Identity(s:1); fetch out1 = Identity(id_f); fetch out2 = Identity(id_t)"
    ));
    assert_eq!(
        (result.after.graph.len(), result.node("out1"), result.node("out2")),
        (6, "Identity(s)".into(), "Identity(s:1)".into())
    );
    assert_snapshot!(result.sorted());
}

#[test]
fn identity_n() {
    let result = optimize(&format!("{SWITCH}
        id_f = IdentityN(s); id_t = IdentityN(s:1); id_b = IdentityN(s, s:1)
        fetch out1 = Identity(id_f); fetch out2 = Identity(id_t); fetch out3 = Identity(id_b); fetch out4 = Identity(id_b:1)"));
    assert_eq!(result.after.graph.len(), 9);
    assert_eq!(
        ["out1", "out2", "out3", "out4"].map(|name| result.node(name)),
        ["Identity(s)", "Identity(s:1)", "Identity(id_b)", "Identity(id_b:1)"]
    );
    assert_snapshot!(result.sorted());
}

fn device_crossing(device: u32) -> Optimized {
    optimize(&format!(
        r#"
        x_on_1 = 1.0 on "/gpu:1"; one = 1.0 on "/gpu:{device}"
        x_on_2 = Identity(x_on_1) on "/gpu:2"; fetch result = Add(x_on_2, one) on "/gpu:{device}""#
    ))
}

#[test]
fn identity_device_crossing_consumer_on_different_device() {
    let result = device_crossing(3);
    result.assert_unchanged();
    assert_snapshot!(result.sorted());
}

#[test]
fn identity_device_crossing_consumer_on_same_device() {
    let result = device_crossing(2);
    assert_eq!((result.after.graph.len(), result.node("result")), (3, "Add(x_on_1, one)".into()));
    assert_snapshot!(result.assert_same_values().sorted());
}

#[test]
fn remove_greater_equal_with_no_op() {
    let result = optimize(
        "input x: f32[]; input y: f32[]; GreaterEqual = GreaterEqual(x, y); NoOp = NoOp() ^GreaterEqual; fetch z = Add(x, y) ^NoOp",
    );
    assert_eq!((result.after.graph.len(), result.node("z")), (3, "Add(x, y)".into()));
    assert_snapshot!(result.assert_same_values().sorted());
}

#[test]
fn group_cross_device_control_deps() {
    let result = optimize(
        r#"
        a = random on "/CPU:1"; b = random on "/CPU:2"; c = random on "/CPU:1"; d = random on "/CPU:3"; e = random on "/CPU:0"
        fetch f = Identity(e) ^a ^b ^c ^d on "/GPU:0""#,
    );
    assert_eq!(result.node("f"), "Identity(e, ^GroupCrossDeviceControlEdges_0/f, ^b, ^d)");
    assert_eq!(result.node("GroupCrossDeviceControlEdges_0/f"), "NoOp(^a, ^c)");
    assert_snapshot!(result.assert_same_values().sorted());
}
