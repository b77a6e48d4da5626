//! How much the shape functions of the maths, array, state and text families can tell before a run. That what they
//! tell is true is tested with the kernels.

use tfgraph_graph_ir::{Dim, Graph, Shapes};

const INPUTS: &str = "
    input x: f32[?,?,8]
    input any: f32
    input n: i32[]
    sizes = Shape(x)
    batch = StridedSlice(sizes, [0], [1], [1]) shrink_axis_mask=1
";

/// The shape of `y`, where `B` and `T` are the unknown sizes of `x`.
fn shape_of_y(source: &str) -> String {
    let graph: Graph = format!("{INPUTS}{}", source.replace("; ", "\n")).parse().unwrap();
    let shapes = Shapes::infer(&graph, None);
    let [x, y] = ["x", "y"].map(|name| shapes.shape(graph.output_named(name).unwrap()));
    let name = |&dim: &Dim| {
        [(x.dim(0), "B"), (x.dim(1), "T")]
            .iter()
            .find(|pair| pair.0 == dim)
            .map_or(dim.to_string(), |pair| pair.1.into())
    };
    y.dims().map_or("*".into(), |dims| dims.iter().map(name).collect::<Vec<_>>().join(","))
}

fn check(cases: &[(&str, &str)]) {
    for (source, expected) in cases {
        assert_eq!(shape_of_y(source), *expected, "{source}");
    }
}

#[test]
fn sizes_keep_their_symbols() {
    check(&[
        ("m = Mean(x, 1) keep_dims=true; y = Sub(x, m)", "B,T,8"),
        ("y = Max(x, n) keep_dims=true", "?,?,?"),
        ("y = Transpose(x, [2, 0, 1])", "8,B,T"),
        ("y = ConcatV2(x, x, -1)", "B,T,16"),
        ("y = Pack(x, any) axis=-1", "B,T,8,2"),
        ("y = SplitV(x, [-1, 3], 2) num_split=2", "B,T,5"),
        ("y = Pad(x, i32[3,2]{0, 0, 0, 1, 2, 3})", "B,?,13"),
        ("y = Tile(x, [1, 2, 2])", "B,?,16"),
        ("y = Slice(x, [0, 1, 2], [-1, -1, -1])", "B,?,6"),
        ("y = StridedSlice(x, [0, 0, 1], [0, 0, 9], [-1, 1, 3]) begin_mask=1 end_mask=1 shrink_axis_mask=2", "B,3"),
        ("y = GatherV2(x, i32[4,5]{0}, 1)", "B,4,5,8"),
        ("y = TopKV2(x, 3)", "B,T,3"),
        ("y = Squeeze(x)", "*"),
    ]);
}

#[test]
fn sizes_travel_through_integer_tensors() {
    check(&[
        ("y = Reshape(any, sizes)", "B,T,8"),
        ("y = Reshape(x, [-1, 8])", "?,8"),
        ("s = Pack(batch, -1, 2, 4); y = Reshape(x, s)", "B,T,2,4"),
        ("s = Pack(n, 2); y = Fill(s, 0.0)", "?,2"),
        ("s = Mul(sizes, [1, 2, 2]); w = Cast(s) DstT=i64; y = Fill(w, 0.0)", "B,?,16"),
        ("g = GatherV2(sizes, [2, 0], 0); s = ConcatV2(g, [3], 0); y = BroadcastTo(1.0, s)", "8,B,3"),
        ("t = Slice(sizes, [1], [1]); p = Prod(t, 0); y = Range(0, p, 1)", "T"),
        ("u = Unpack(sizes) num=3; s = ExpandDims(u:1, 0); y = RandomUniform(s) dtype=f32", "T"),
    ]);
}

#[test]
fn handles_carry_what_they_hold() {
    check(&[
        ("v = VarHandleOp() dtype=f32 shape=shape[9,4]; y = ResourceGather(v, sizes) dtype=f32", "3,4"),
        ("l = TensorListFromTensor(x, [-1, 8]); y = TensorListStack(l, -1) element_dtype=f32", "?,?,8"),
        ("o = OptionalFromValue(x); y = OptionalGetValue(o) output_types=[f32] output_shapes=[shape[*]]", "?,?,8"),
        (
            "t = HashTableV2() key_dtype=str value_dtype=i64; k = AsString(x); y = LookupTableFindV2(t, k, i64[]{0})",
            "B,T,8",
        ),
    ]);
}

#[test]
fn a_node_with_very_many_outputs_gets_no_facts() {
    for (count, expected) in [(4, Some(1)), (1 << 20, None)] {
        let graph: Graph = format!("input x: f32[?]; y = Split(0, x) num_split={count}").parse().unwrap();
        assert_eq!(Shapes::infer(&graph, None).shape(graph.output_named("y:3").unwrap()).rank(), expected);
    }
}
