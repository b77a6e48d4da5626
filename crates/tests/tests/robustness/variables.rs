//! An assignment may change a variable's shape. The results are TensorFlow's with its optimizers off.

use tfgraph_graph_ir::Shapes;
use tfgraph_tests::{graph, run_all, session, tensor};

const RESOURCE: &str = r#"input x: f32[?]; v = VarHandleOp() dtype=f32 shape=shape[2] shared_name="v""#;
const ASSIGN: &str = "function Set(v: resource, x: f32) -> () stateful { set = AssignVariableOp(v, x) dtype=f32 }";

#[test]
fn a_run_sees_the_shape_that_it_assigns() {
    let read = "read = ReadVariableOp(v) dtype=f32 ^set; fetch y = Size(read)";
    let twin = r#"w = VarHandleOp() dtype=f32 shape=shape[?] shared_name="v""#;
    let cases = [
        format!("{RESOURCE}; set = AssignVariableOp(v, x); {read}"),
        format!("{RESOURCE}; {twin}; set = AssignVariableOp(w, x); {read}"),
        format!("{RESOURCE}; both = IdentityN(x, v); set = AssignVariableOp(both:1, x); {read}"),
        format!("{RESOURCE}; merged = Merge(v); set = AssignVariableOp(merged, x); {read}"),
        format!("{ASSIGN}\n{RESOURCE}; set = Set(v, x); {read}"),
        format!("{ASSIGN}\n{RESOURCE}; set = Set(v, x) _noinline=true; {read}"),
        "input x: f32[?]; v = VariableV2() dtype=f32 shape=shape[2]; set = Assign(v, x) validate_shape=false
         read = Identity(v) ^set; fetch y = Size(read)"
            .into(),
    ];
    for text in cases {
        for (graph, optimizes) in [(graph(&text), true), (run_all(&text).after.graph, false)] {
            let size = session(graph, optimizes).run(&[("x", tensor("[1.0, 2, 3]"))], &["y"]);
            assert_eq!(size.unwrap(), [tensor("3")], "{text}");
        }
    }
}

#[test]
fn a_plan_sees_the_shape_that_another_assigned() {
    let resource = format!(
        "{RESOURCE}; set = AssignVariableOp(v, x)
         now = ReadVariableOp(v) dtype=f32; add = AssignAddVariableOp(v, now); y = Size(now)"
    );
    let reference = "input x: f32[?]; v = VariableV2() dtype=f32 shape=shape[2]
        set = Assign(v, x) validate_shape=false; now = Neg(v); add = AssignAdd(v, now); y = Size(now)";
    for text in [&resource, reference] {
        let session = session(graph(text), true);
        for value in ["[1.0, 2]", "[1.0, 2, 3]", "[1.0, 2]", "[1.0]"].map(tensor) {
            let size = [(value.len() as i32).into()];
            session.run_targets(&[("x", value)], &[], &["set"]).unwrap();
            assert_eq!(session.run(&[], &["y"]).unwrap(), size);
            assert_eq!(session.run_targets(&[], &["y"], &["add"]).unwrap(), size);
        }
    }
}

#[test]
fn a_shape_that_is_kept_stays_known() {
    let graph = graph(&format!(
        r#"{RESOURCE}; read = ReadVariableOp(v) dtype=f32; negated = Neg(read); set = AssignVariableOp(v, negated)
           saved = RestoreV2("prefix", ["v"], [""]) dtypes=[f32]; restore = AssignVariableOp(v, saved)
           other = VarHandleOp() dtype=f32 shape=shape[2]; reshape = AssignVariableOp(other, x)"#
    ));
    assert_eq!(Shapes::infer(&graph, None).shape(graph.output_named("read").unwrap()).to_string(), "[2]");
}
