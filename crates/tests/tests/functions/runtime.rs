//! Instantiation, calls, inlining and `SymbolicGradient`.

use std::sync::Arc;

use insta::assert_snapshot;
use tfgraph_cc_ops::Scope;
use tfgraph_executor::{Executor, RunControl};
use tfgraph_functions::{Body, Inliner, Runtime, remove_identity_nodes, symbolic_gradient};
use tfgraph_graph_ir::{Code, DType, FuncRef, Graph, Result, Tensor};
use tfgraph_kernels::{Environment, FileAccess, KernelEvaluator};
use tfgraph_tests::{graph, tensor};

const LIBRARY: &str = "
    function XTimesTwo(x: T) -> (y: T) [T: {f32, f64, i32, i64}] {
      two = i64[]{2}
      scale = Cast(two) SrcT=i64 DstT=$T
      y = Mul(x, scale) T=$T
      return y = y
    }
    function XTimesFour(x: T) -> (y: T) [T: {f32, f64, i32, i64}] {
      x2 = XTimesTwo(x) T=$T
      y = XTimesTwo(x2) T=$T
      return y = y
    }
    function XTimes16(x: T) -> (y: T) [T: {f32, f64, i32, i64}] {
      x4 = XTimesFour(x) T=$T
      y = XTimesFour(x4) T=$T
      return y = y
    }
    function WXPlusB(w: T, x: T, b: T) -> (y: T) [T: {f32, f64}] {
      mm = MatMul(w, x) T=$T
      y = Add(mm, b) T=$T
      return y = y
    }
    function Swap(i0: T, i1: T) -> (o0: T, o1: T) [T: {f32, f64}] {
      o0 = Identity(i1) T=$T
      o1 = Identity(i0) T=$T
      return o0 = o0
      return o1 = o1
    }
";

fn runtime(more: &str) -> Runtime {
    Runtime::new(&graph(&format!("{LIBRARY}{more}")))
}

fn on_floats(name: &str) -> FuncRef {
    FuncRef::new(name).with("T", DType::F32)
}

fn body(runtime: &Runtime, func: &FuncRef) -> Body {
    Arc::unwrap_or_clone(runtime.instantiate(func).unwrap())
}

fn run(body: Body, args: &[&str]) -> Result<Vec<Tensor>> {
    let executor = Executor::new(1, Environment::new(FileAccess::default(), None));
    executor.run(&executor.compile(body)?, args.iter().map(|text| tensor(text)).collect(), &RunControl::default())
}

/// The nodes alone, less the counters in the names of folded constants.
pub(crate) fn listing(graph: &Graph) -> String {
    let mut graph = graph.clone();
    for id in graph.ids() {
        if let Some((stem, _)) =
            graph[id].name().clone().rsplit_once("/_").filter(|(_, counters)| counters.contains("__cf__"))
        {
            graph.rename(id, &format!("{stem}/__cf__"));
        }
    }
    let text = graph.sorted().to_string();
    text.rsplit_once("\n}\n").map_or(&*text, |(_, nodes)| nodes).to_owned()
}

#[track_caller]
pub(crate) fn assert_nodes(actual: &Graph, expected: &str) {
    let [actual, expected] = [&listing(actual), expected].map(|nodes| graph(&format!("{LIBRARY}{nodes}")));
    assert_eq!(actual.first_difference(&expected), None, "\n{}", listing(&actual));
}

#[test]
fn function_x_times_two() {
    let body = body(&runtime(""), &on_floats("XTimesTwo"));
    assert_snapshot!(listing(&body.graph));
    assert_eq!(run(body, &["[1.0, 2, 3, 4]"]).unwrap(), [tensor("[2.0, 4, 6, 8]")]);
}

#[test]
fn function_wx_plus_b() {
    let body = body(&runtime(""), &on_floats("WXPlusB"));
    assert_snapshot!(listing(&body.graph));
    let result = run(body, &["f32[2,2]{1, 2, 3, 4}", "f32[2,2]{1, 3, 2, 4}", "[0.5, 2.5]"]).unwrap();
    assert_eq!(result, [tensor("f32[2,2]{5.5, 13.5, 11.5, 27.5}")]);
}

#[test]
fn is_stateful() {
    let runtime =
        runtime("function Draw() -> (y: f32) stateful {\n y = RandomUniform([1]) T=i32 dtype=f32\n return y = y\n}");
    assert!(runtime.is_stateful("Variable") && runtime.is_stateful("Draw"));
    assert!(!runtime.is_stateful("MatMul") && !runtime.is_stateful("XTimesTwo") && !runtime.is_stateful("Absent"));
}

#[test]
fn x_times_two() {
    let runtime = runtime("");
    let handle = |func: &FuncRef| runtime.instantiate(func).unwrap();
    assert!(Arc::ptr_eq(&handle(&on_floats("XTimesTwo")), &handle(&on_floats("XTimesTwo").with("_ignored", 1))));
    let on_integers = FuncRef::new("XTimesTwo").with("T", DType::I32);
    assert_snapshot!(listing(&handle(&on_integers).graph));
    assert_eq!(run(body(&runtime, &on_floats("XTimesTwo")), &["[1.0, 2, 3, 4]"]).unwrap(), [tensor("[2.0, 4, 6, 8]")]);
    assert_eq!(run(body(&runtime, &on_integers), &["[1, 2]"]).unwrap(), [tensor("[2, 4]")]);
}

#[test]
fn x_times_n() {
    let runtime = runtime("");
    for (name, expected) in
        [("XTimesTwo", "[2.0, 4, 6, 8]"), ("XTimesFour", "[4.0, 8, 12, 16]"), ("XTimes16", "[16.0, 32, 48, 64]")]
    {
        assert_eq!(run(body(&runtime, &on_floats(name)), &["[1.0, 2, 3, 4]"]).unwrap(), [tensor(expected)]);
    }
    assert_snapshot!(listing(&body(&runtime, &on_floats("XTimesFour")).graph));
}

#[test]
fn expand_inline_functions() {
    let (runtime, mut inliner) = (runtime(""), Inliner::default());
    let mut graph = body(&runtime, &on_floats("XTimes16")).graph;
    let expected = Scope::over(graph.without_nodes());
    let x = expected.with_op_name("x").arg(DType::F32, 0);
    let x4 = expected.with_op_name("x4").call(&FuncRef::new("XTimesFour"), [x]);
    let y = expected.with_op_name("y").call(&FuncRef::new("XTimesFour"), x4);
    expected.with_op_name("y_RetVal").retval(y[0], 0);
    assert_eq!(graph.first_difference(&expected.into_graph().unwrap()), None);

    assert!(inliner.expand(&runtime, &mut graph));
    assert_nodes(
        &graph,
        "
        x = _Arg() T=f32 index=0
        Func/_0 = Identity(x); x4/x2 = XTimesTwo(Func/_0); x4/y = XTimesTwo(x4/x2); Func/_1 = Identity(x4/y)
        Func/_2 = Identity(Func/_1); y/x2 = XTimesTwo(Func/_2); y/y = XTimesTwo(y/x2); Func/_3 = Identity(y/y)
        y_RetVal = _Retval(Func/_3) index=0",
    );

    assert!(inliner.expand(&runtime, &mut graph));
    let inlined = listing(&graph);
    assert!(!inliner.expand(&runtime, &mut graph));
    assert_eq!(listing(&graph), inlined);
    assert_snapshot!("expand_inline_functions_twice", inlined);

    assert!(remove_identity_nodes(&mut graph, &[]));
    assert_snapshot!("expand_inline_functions_without_identities", listing(&graph));
}

#[test]
fn optimize_graph() {
    let (runtime, mut inliner) = (runtime(""), Inliner::default());
    let mut body = body(&runtime, &on_floats("XTimes16"));
    inliner.expand(&runtime, &mut body.graph);
    tfgraph_functions::optimize_graph(&runtime, &mut body, &mut inliner, &KernelEvaluator);
    assert_nodes(
        &body.graph,
        r#"
        x = _Arg() T=f32 index=0
        x4/x2/scale/__cf__ = 2.0 on "/job:localhost/replica:0/task:0/cpu:0"
        x4/x2/y = Mul(x, x4/x2/scale/__cf__); x4/y/y = Mul(x4/x2/y, x4/x2/scale/__cf__)
        y/x2/y = Mul(x4/y/y, x4/x2/scale/__cf__); y/y/y = Mul(y/x2/y, x4/x2/scale/__cf__)
        y_RetVal = _Retval(y/y/y) index=0"#,
    );
    assert_snapshot!(listing(&body.graph));
}

fn optimized(definition: &str, name: &str) -> Body {
    let runtime = runtime(definition);
    let mut body = body(&runtime, &FuncRef::new(name));
    tfgraph_functions::optimize_graph(&runtime, &mut body, &mut Inliner::default(), &KernelEvaluator);
    body
}

#[test]
fn many_swaps_node_def() {
    let body = optimized(
        "
        function ManySwaps(x: f32, y: f32) -> (o: f32) {
          a = Swap(x, y) T=f32; b = Swap(a:0, a:1) T=f32; c = Swap(b:0, b:1) T=f32
          d = Swap(c:0, c:1) T=f32; e = Swap(d:0, d:1) T=f32; f = Swap(e:0, e:1) T=f32
          g = Identity(f:0) T=f32
          return o = g
        }",
        "ManySwaps",
    );
    assert_eq!((body.graph.len(), body.result(0)), (3, body.args[0].into()));
    assert_snapshot!(listing(&body.graph));
}

#[test]
fn control_deps() {
    let body = optimized(
        "
        function ManySwapsFirst(x: f32, y: f32) -> (o: f32) {
          x2 = Mul(x, x) T=f32
          a0 = Swap(x, y) T=f32 ^x2
          a1 = Swap(a0:0, a0:1) T=f32
          y2 = Mul(y, y) T=f32 ^a1
          o = Add(x2, y2) T=f32
          return o = o
        }",
        "ManySwapsFirst",
    );
    assert_nodes(
        &body.graph,
        "
        x = _Arg() T=f32 index=0; y = _Arg() T=f32 index=1
        x2 = Mul(x, x)
        Func/_0 = NoOp() ^x2; Func/_1 = Identity(x) ^Func/_0; Func/_2 = Identity(y) ^Func/_0
        Func/_9 = NoOp() ^Func/_1 ^Func/_2
        y2 = Mul(y, y) ^Func/_9
        o = Add(x2, y2); o_RetVal = _Retval(o) index=0",
    );
    assert_snapshot!(listing(&body.graph));
}

#[test]
fn error_not_found() {
    let error = runtime("").instantiate(&on_floats("Foo")).unwrap_err();
    assert_eq!((error.code(), error.message()), (Code::NotFound, "Function Foo is not defined."));
}

#[test]
fn error_instantiaion_error() {
    let runtime = runtime(
        "
        function BadTwo(x: T) -> (y: T) [T: type] {
          y = Add(x, x) no_T=$T
          return y = y
        }
        function CallsBad(x: T) -> (y: T) [T: type] {
          y = BadTwo(x) T=$T
          return y = y
        }",
    );
    let unbound = runtime.instantiate(&FuncRef::new("XTimesTwo")).unwrap_err();
    assert_eq!(unbound.code(), Code::NotFound);
    assert_snapshot!("error_unbound_attr", unbound);
    assert_snapshot!(
        "error_disallowed_type",
        runtime.instantiate(&FuncRef::new("XTimesTwo").with("T", DType::Bool)).unwrap_err()
    );
    // A caller instantiates; the fault shows when the function that it calls is needed.
    assert_snapshot!("error_in_callee", run(body(&runtime, &on_floats("CallsBad")), &["1.0"]).unwrap_err());
}

#[test]
fn gradient_x_times_two() {
    let runtime = runtime("");
    let forward = "x = _Arg() T=f32 index=0; two = i64[]{2}; scale = Cast(two) DstT=f32; y = Mul(x, scale)\n";
    let function = body(&runtime, &on_floats("XTimesTwo"));
    assert_nodes(&function.graph, &format!("{forward} y_RetVal = _Retval(y) index=0"));

    let mut gradient = symbolic_gradient(&function).unwrap();
    assert_nodes(
        &gradient.graph,
        &format!(
            "{forward}
        Func/_0 = _Arg() T=f32 index=1
        Func/_1 = SymbolicGradient(x, scale, Func/_0) Tout=[f32, f32] f=@Mul(T=f32)
        Func/_2 = _Retval(Func/_1) index=0"
        ),
    );

    tfgraph_functions::optimize_graph(&runtime, &mut gradient, &mut Inliner::default(), &KernelEvaluator);
    assert_nodes(
        &gradient.graph,
        r#"
        x = _Arg() T=f32 index=0; Func/_0 = _Arg() T=f32 index=1
        scale/__cf__ = 2.0 on "/job:localhost/replica:0/task:0/cpu:0"
        Func/_1/sy/__cf__ = i32[0]{} on "/job:localhost/replica:0/task:0/cpu:0"
        Func/_1/gx = Mul(Func/_0, scale/__cf__); Func/_1/sx = Shape(x)
        Func/_1/rx = BroadcastGradientArgs(Func/_1/sx, Func/_1/sy/__cf__)
        Func/_1/sum_gx = Sum(Func/_1/gx, Func/_1/rx); Func/_1/dx = Reshape(Func/_1/sum_gx, Func/_1/sx)
        Func/_2 = _Retval(Func/_1/dx) index=0"#,
    );
    assert_snapshot!(listing(&gradient.graph));
    assert_eq!(run(gradient, &["[5.0, 6]", "[1.0, 3]"]).unwrap(), [tensor("[2.0, 6]")]);
}

fn binary_gradient(op: &str, products: &str) -> String {
    let gradient = body(&runtime(""), &FuncRef::new("SymbolicGradient").with("f", on_floats(op)));
    assert_nodes(
        &gradient.graph,
        &format!(
            "
        x = _Arg() T=f32 index=0; y = _Arg() T=f32 index=1; dz = _Arg() T=f32 index=2
        {products}
        sx = Shape(x); sy = Shape(y); rx = BroadcastGradientArgs(sx, sy)
        sum_gx = Sum(gx, rx); sum_gy = Sum(gy, rx:1); dx = Reshape(sum_gx, sx); dy = Reshape(sum_gy, sy)
        dx_RetVal = _Retval(dx) index=0; dy_RetVal = _Retval(dy) index=1"
        ),
    );
    listing(&gradient.graph)
}

#[test]
fn gradient_add() {
    assert_snapshot!(binary_gradient("Add", "gx = Identity(dz); gy = Identity(dz)"));
}

#[test]
fn gradient_mul() {
    assert_snapshot!(binary_gradient("Mul", "gx = Mul(dz, y); gy = Mul(x, dz)"));
}

#[test]
fn gradient_add_sum() {
    let runtime = runtime(
        "
        function Test(x: f32, y: f32) -> (l: f32) {
          z = Add(x, y) T=f32; zero = 0; one = 1; r = Rank(z) T=f32
          indices = Range(zero, r, one); l = Sum(z, indices) T=f32
          return l = l
        }
        function TestGrad(x: f32, y: f32) -> (dx: f32, dy: f32) {
          dz = 1.0
          grad0 = SymbolicGradient(x, y, dz) Tin=[f32, f32, f32] Tout=[f32, f32] f=@Test
          dx = Identity(grad0:0) T=f32; dy = Identity(grad0:1) T=f32
          return dx = dx
          return dy = dy
        }",
    );
    let (mut body, mut inliner) = (body(&runtime, &FuncRef::new("TestGrad")), Inliner::default());
    assert_snapshot!("gradient_add_sum_instantiated", listing(&body.graph));
    let arguments = "x = _Arg() T=f32 index=0; y = _Arg() T=f32 index=1; dz = 1.0; grad0/zero = 0; grad0/one = 1\n";

    inliner.expand(&runtime, &mut body.graph);
    assert_nodes(&body.graph, &format!("{arguments}
        Func/_0 = Identity(x); Func/_1 = Identity(y); Func/_2 = Identity(dz)
        grad0/z = Add(Func/_0, Func/_1); grad0/r = Rank(grad0/z)
        grad0/indices = Range(grad0/zero, grad0/r, grad0/one); grad0/l = Sum(grad0/z, grad0/indices)
        grad0/Func/_1 = SymbolicGradient(grad0/z, grad0/indices, Func/_2) Tout=[f32, i32] f=@Sum(T=f32, Tidx=i32, keep_dims=false)
        grad0/Func/_2 = ZerosLike(grad0/r)
        grad0/Func/_3 = SymbolicGradient(Func/_0, Func/_1, grad0/Func/_1) Tout=[f32, f32] f=@Add(T=f32)
        Func/_3 = Identity(grad0/Func/_3); Func/_4 = Identity(grad0/Func/_3:1)
        dx = Identity(Func/_3); dy = Identity(Func/_4)
        dx_RetVal = _Retval(dx) index=0; dy_RetVal = _Retval(dy) index=1"));

    tfgraph_functions::optimize_graph(&runtime, &mut body, &mut inliner, &KernelEvaluator);
    let expected = format!("{arguments}
        grad0/z = Add(x, y); grad0/r = Rank(grad0/z); grad0/indices = Range(grad0/zero, grad0/r, grad0/one)
        %i_shape = Shape(grad0/indices); %stitch_val1 = Fill(%i_shape, grad0/one); %x_shape = Shape(grad0/z)
        %y_shape = DynamicStitch(grad0/indices, grad0/indices, %x_shape, %stitch_val1)
        %dy_reshaped = Reshape(dz, %y_shape); %tile_scaling = Div(%x_shape, %y_shape); %dx = Tile(%dy_reshaped, %tile_scaling)
        &sx = Shape(x); &sy = Shape(y); &rx = BroadcastGradientArgs(&sx, &sy)
        &sum_gx = Sum(%dx, &rx); &sum_gy = Sum(%dx, &rx:1); &dx = Reshape(&sum_gx, &sx); &dy = Reshape(&sum_gy, &sy)
        dx_RetVal = _Retval(&dx) index=0; dy_RetVal = _Retval(&dy) index=1");
    assert_nodes(&body.graph, &expected.replace('%', "grad0/Func/_1/").replace('&', "grad0/Func/_3/"));
    assert_snapshot!("gradient_add_sum_optimized", listing(&body.graph));
    assert_eq!(run(body, &["f32[2,3]{1}", "[1.0, 2, 3]"]).unwrap(), [tensor("f32[2,3]{1}"), tensor("[2.0, 2, 2]")]);
}

#[test]
fn a_body_becomes_a_function_again() {
    let first = runtime("");
    let mut library = graph(LIBRARY);
    let copy = body(&first, &on_floats("XTimes16")).to_function("Again").unwrap();
    Arc::make_mut(&mut library.library).add(copy).unwrap();
    let reloaded = Runtime::new(&Graph::decode(&library.encode().unwrap()).unwrap());
    assert_eq!(run(body(&reloaded, &FuncRef::new("Again")), &["3.0"]).unwrap(), [tensor("48.0")]);
}

#[test]
fn symbolic_gradient_nests() {
    let runtime =
        runtime("function Cube(x: f32) -> (y: f32) {\n s = Square(x) T=f32; y = Mul(s, x) T=f32\n return y = y\n}");
    let gradient = |of: FuncRef| FuncRef::new("SymbolicGradient").with("f", of);
    let second = run(body(&runtime, &gradient(gradient(FuncRef::new("Cube")))), &["2.0", "5.0", "1.0"]).unwrap();
    assert_eq!(second, [tensor("60.0"), tensor("12.0")]);
}
