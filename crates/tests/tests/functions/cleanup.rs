//! The small passes over a function's graph.

use std::sync::Arc;

use insta::assert_snapshot;
use tfgraph_functions::{Body, Inliner, Runtime};
use tfgraph_graph_ir::FuncRef;
use tfgraph_tests::graph;

use crate::runtime::{assert_nodes, listing};

fn body(definition: &str) -> Body {
    Arc::unwrap_or_clone(Runtime::new(&graph(definition)).instantiate(&FuncRef::new("F")).unwrap())
}

const WITH_DEAD_NODES: &str = "
    function F(x: i32) -> (y: i32) {
      a = Square(x) T=i32; o = 1
      x1 = Add(o, o) T=i32; x2 = Mul(a, x1) T=i32; x3 = Mul(x1, x2) T=i32
      keep_me = RandomUniform(o) T=i32 dtype=f32
      y = Add(a, o) T=i32
      return y = y
    }";

#[test]
fn remove_dead_nodes() {
    let mut graph = body(WITH_DEAD_NODES).graph;
    let before = listing(&graph);
    let sinks: Vec<_> =
        graph.nodes().filter(|(_, node)| node.successors().next().is_none()).map(|(id, _)| id).collect();
    assert!(!tfgraph_functions::remove_dead_nodes(&mut graph, &sinks));
    assert_eq!(listing(&graph), before);
    assert_snapshot!(before);
}

#[test]
fn remove_dead_nodes_that_no_result_needs() {
    let Body { mut graph, args, results, .. } = body(WITH_DEAD_NODES);
    assert!(tfgraph_functions::remove_dead_nodes(&mut graph, &[args, results].concat()));
    assert_eq!(["x1", "x2", "x3", "keep_me"].map(|name| graph.find(name).is_some()), [false, false, false, true]);
    assert_snapshot!(listing(&graph));
}

#[test]
fn remove_identity_nodes_ref() {
    let mut graph = body(
        "
        function F() -> (ret: f32) {
          v = VariableV2() dtype=f32 shape=shape[]; v_read = Identity(v) T=f32; ret = Add(v_read, v_read) T=f32
          return ret = ret
        }",
    )
    .graph;
    let before = listing(&graph);
    assert!(!tfgraph_functions::remove_identity_nodes(&mut graph, &[]));
    assert_eq!(listing(&graph), before);
    assert_snapshot!(before);
}

#[test]
fn remove_identity_nodes() {
    let mut graph = body(
        "
        function F(x: i32) -> (y: i32) {
          a = Square(x) T=i32; o = 1
          x1 = Identity(a) T=i32; x2 = Identity(x1) T=i32; x3 = Identity(x2) T=i32
          keep_me = RandomUniform(o) T=i32 dtype=f32 ^x3
          y = Add(a, o) T=i32
          return y = y
        }",
    )
    .graph;
    assert!(tfgraph_functions::remove_identity_nodes(&mut graph, &[]));
    assert_nodes(
        &graph,
        "
        x = _Arg() T=i32 index=0; o = 1; a = Square(x); y = Add(a, o)
        keep_me = RandomUniform(o) dtype=f32 ^a; y_RetVal = _Retval(y) index=0",
    );
    assert_snapshot!(listing(&graph));
}

#[test]
fn remove_list_array_converter() {
    let mut graph = body(
        "
        function F(i: f32) -> (o: f32) {
          zero = 0; s = Split(zero, i) T=f32 num_split=4
          a = _ArrayToList(s:output) N=4 T=f32 out_types=[f32, f32, f32, f32]
          l = Mul(a:0, a:1) T=f32; r = Mul(a:2, a:3) T=f32
          x = _ListToArray(l, r) N=2 T=f32 Tin=[f32, f32]
          o = AddN(x:output) N=2 T=f32
          return o = o
        }",
    )
    .graph;
    let split = "i = _Arg() T=f32 index=0; zero = 0; s = Split(zero, i) num_split=4\n";
    assert!(tfgraph_functions::remove_list_array_converters(&mut graph, &mut Inliner::default()));
    assert_nodes(
        &graph,
        &format!(
            "{split}
        Func/_0 = Identity(s); Func/_1 = Identity(s:1); Func/_2 = Identity(s:2); Func/_3 = Identity(s:3)
        l = Mul(Func/_0, Func/_1); r = Mul(Func/_2, Func/_3); Func/_4 = Identity(l); Func/_5 = Identity(r)
        o = AddN(Func/_4, Func/_5); o_RetVal = _Retval(o) index=0"
        ),
    );
    assert!(tfgraph_functions::remove_identity_nodes(&mut graph, &[]));
    assert_nodes(
        &graph,
        &format!("{split} l = Mul(s, s:1); r = Mul(s:2, s:3); o = AddN(l, r); o_RetVal = _Retval(o) index=0"),
    );
    assert_snapshot!(listing(&graph));
}

#[test]
fn remove_list_array_converter_with_contol_deps() {
    let mut graph = body(
        "
        function F(i: f32) -> (o: f32) {
          dummy = 0
          x = _ListToArray(i, i) N=2 T=f32 Tin=[f32, f32] ^dummy
          o = AddN(x:output) N=2 T=f32 ^x
          return o = o
        }",
    )
    .graph;
    assert!(tfgraph_functions::remove_list_array_converters(&mut graph, &mut Inliner::default()));
    assert!(!tfgraph_functions::remove_identity_nodes(&mut graph, &[]));
    assert_nodes(
        &graph,
        "
        i = _Arg() T=f32 index=0; dummy = 0; Func/_2 = NoOp() ^dummy
        Func/_0 = Identity(i) ^Func/_2; Func/_1 = Identity(i) ^Func/_2; Func/_3 = NoOp() ^Func/_0 ^Func/_1
        o = AddN(Func/_0, Func/_1) ^Func/_3; o_RetVal = _Retval(o) index=0",
    );
    assert_snapshot!(listing(&graph));
}
