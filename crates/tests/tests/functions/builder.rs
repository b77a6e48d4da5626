//! `Scope`.

use insta::assert_snapshot;
use tfgraph_cc_ops::{Scope, options};
use tfgraph_graph_ir::{DType, Tensor};
use tfgraph_tests::{graph, session, tensor};

#[test]
fn scopes_name_place_and_order_nodes() {
    let s = Scope::new();
    let (x, ready) = (s.input("x", DType::F64, [-1, 2]), s.no_op());
    for _ in 0..2 {
        let layer = s.sub_scope("layer").with_device("/cpu:0");
        layer.with_control_dependencies([ready]).mul(layer.mul(x, 2), [0.5, 4.0]);
    }
    s.with_op_name("x").sum_with(x, 0, options::Sum::default().keep_dims(true));
    assert_snapshot!(s.into_graph().unwrap());
}

#[test]
fn the_first_mistake_is_reported() {
    let s = Scope::new();
    s.neg(s.with_op_name("sum").add_v2(s.constant(1.0f32), s.constant(1)));
    assert_snapshot!("mismatched_dtypes", s.into_graph().unwrap_err());
    let s = Scope::new();
    s.mul(s.constant(1), 0.5);
    assert_snapshot!("inexact_constant", s.into_graph().unwrap_err());
}

#[test]
fn equality_ignores_order_and_explains() {
    let expected = graph("input a: f32; b = Neg(a); c = MatMul(a, b) ^a ^b");
    assert_eq!(
        graph("c = MatMul(a, b) T=f32 transpose_a=false ^b ^a; b = Neg(a) T=f32; input a: f32")
            .first_difference(&expected),
        None
    );
    let differences = [
        "b = Abs(a); c = MatMul(a, b) ^a ^b",
        "b = Neg(a); c = MatMul(b, a) ^a ^b",
        "b = Neg(a); c = MatMul(a, b) transpose_b=true ^a ^b",
        "b = Neg(a)",
    ];
    assert_snapshot!(
        differences.map(|rest| graph(&format!("input a: f32; {rest}")).first_difference(&expected).unwrap()).join("\n")
    );
}

#[test]
fn conditionals_and_loops_nest() {
    let s = Scope::new();
    let (start, limit) = (s.input("start", DType::I32, []), s.input("limit", DType::I32, []));
    let collatz = |s: &Scope, v: &[_]| {
        let next = s.cond(
            s.equal(s.floor_mod(v[0], 2), 0),
            |s| vec![s.floor_div(v[0], 2)],
            |s| vec![s.add_v2(s.mul(v[0], 3), 1)],
        );
        vec![next[0], s.add_v2(v[1], 1)]
    };
    let count = |s: &Scope| vec![s.while_loop(&[start, s.constant(0)], |s, v| s.greater(v[0], limit), collatz)[1]];
    s.with_op_name("steps").identity(s.cond(s.greater(start, 0), count, |s| vec![s.constant(-1)])[0]);
    let graph = s.into_graph().unwrap();
    for optimizes in [false, true] {
        let session = session(graph.clone(), optimizes);
        let steps = |start: i32| {
            session.run(&[("start", Tensor::from(start)), ("limit", Tensor::from(1))], &["steps"]).unwrap().remove(0)
        };
        assert_eq!([27, 1, -5].map(steps), ["111", "0", "-1"].map(tensor));
    }
}
