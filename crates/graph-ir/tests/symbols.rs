//! What inference knows of sizes that only a run gives.

use tfgraph_graph_ir::{Dim, Graph, PartialShape, Shapes};

fn shapes<const N: usize>(text: &str, names: [&str; N]) -> [PartialShape; N] {
    let graph: Graph = text.parse().unwrap();
    let shapes = Shapes::infer(&graph, None);
    names.map(|name| shapes.shape(graph.output_named(name).unwrap()).clone())
}

#[test]
fn a_size_is_the_same_however_it_was_computed() {
    let text = "input x: f32[?,?,8]; input y: f32[?,?,8]
        flat = Reshape(x, [-1]); size = Size(x); sizes = Pack(size); filled = Fill(sizes, 1.0)
        twice = ConcatV2(flat, flat, 0); pairs = Reshape(twice, [-1, 2]); column = Reshape(flat, [-1, 1])
        half = FloorDiv(size, 2); rest = Sub(size, half); again = AddV2(rest, half); all = Pack(again); whole = Fill(all, 1.0)
        sum = AddV2(x, y); more = Mul(y, sum); other = Reshape(y, [-1])";
    let [flat, filled, pairs, column, whole, other] =
        shapes(text, ["flat", "filled", "pairs", "column", "whole", "other"]);
    assert!(flat.same_as(&filled) && flat.same_as(&whole) && !flat.same_as(&other));
    assert!(pairs.dim(0).same_as(column.dim(0)));
    let [x, sum, more] = shapes(text, ["x", "sum", "more"]);
    assert!(sum.same_as(&more) && !sum.same_as(&x));
}

#[test]
fn a_size_that_may_be_negative_is_no_symbol() {
    let text = "input x: f32[?]; size = Size(x); less = Sub(size, 1); back = AddV2(less, 1); sizes = Pack(back); y = Fill(sizes, 1.0)";
    let [x, y] = shapes(text, ["x", "y"]);
    assert!(!x.same_as(&y));
}

#[test]
fn a_conditional_gives_what_its_branches_share() {
    let text = "function Keep(a: f32) -> (b: f32) { c = Neg(a) T=f32; return b = c }
        function Widen(a: f32) -> (b: f32) { c = ConcatV2(a, a, 1) T=f32 N=2; return b = c }
        input x: f32[?,3]; input go: bool[]
        y = If(go, x) Tout=[f32] then_branch=@Keep else_branch=@Widen";
    let [x, y] = shapes(text, ["x", "y"]);
    assert!(y.dim(0).same_as(x.dim(0)) && y.rank() == Some(2) && y.dim(1).known().is_none());
}

#[test]
fn a_loop_gives_what_holds_on_every_trip() {
    let text = "function Go(a: f32, b: f32, c: f32, l: variant) -> (go: bool) { yes = true; return go = yes }
        function Step(a: f32, b: f32, c: f32, l: variant) -> (d: f32, e: f32, f: f32, m: variant) {
          same = Neg(a) T=f32; grown = ConcatV2(b, a, 1) T=f32 N=2; pushed = TensorListPushBack(l, [1.0, 2.0]) element_dtype=f32
          return d = same; return e = grown; return f = b; return m = pushed
        }
        input x: f32[?,3]; list = EmptyTensorList([2], -1) element_dtype=f32
        loop = While(x, x, x, list) cond=@Go body=@Step; stack = TensorListStack(loop:3, -1) element_dtype=f32";
    let [x, same, grown, delayed, stack] = shapes(text, ["x", "loop:0", "loop:1", "loop:2", "stack"]);
    assert!(same.same_as(&x) && grown.dim(0).same_as(x.dim(0)));
    assert_eq!([grown.dim(1).known(), delayed.dim(1).known()], [None; 2]);
    assert_eq!(stack.dim(1), Dim::Known(2));
}
