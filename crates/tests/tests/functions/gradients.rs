//! Every gradient against finite differences, as graph nodes and as `SymbolicGradient`.

use std::collections::BTreeSet;

use tfgraph_cc_ops::Scope;
use tfgraph_functions::{add_gradients, has_gradient};
use tfgraph_graph_ir::{Code, DType, FuncRef, Op, Output, Tensor};
use tfgraph_session::{Request, RunOptions};
use tfgraph_tests::{assert_close, graph, session, spread};

/// Each case defines `y` from inputs in (0.2, 0.9), written `a[shape]`. A `~` before a case makes it f32.
const CASES: &str = r#"
a[2,3] | y = {Neg Abs Sign Square Sqrt Rsqrt Reciprocal Inv Exp Expm1 Log Log1p Sin Cos Tan Asin Acos Atan}(a)
a[2,3] | y = {Sinh Cosh Tanh Asinh Atanh Erf Erfc Lgamma Sigmoid Softmax LogSoftmax L2Loss Identity Snapshot}(a)
a[3] | c = AddV2(a, f64[]{1}); y = Acosh(c)
a[2,4] | c = Sub(a, f64[]{0.5}); d = Mul(c, f64[]{20}); y = {Relu Relu6 LeakyRelu Elu Selu Softplus Softsign Abs}(d)
a[2,1,3] b[4,1] | y = {Add AddV2 Sub Mul MulNoNan Div RealDiv DivNoNan Pow SquaredDifference Maximum Minimum}(a, b)
a[2,3] b[3] | y = {Xlogy Xlog1py Xdivy Atan2 FloorMod BiasAdd BiasAddV1}(a, b)
a[2,3] b[2,3] | y = {AddN TanhGrad SigmoidGrad ReluGrad Relu6Grad LeakyReluGrad Pack}(a, b)
a[2,3] b[2,3] | y = Select([true, false], a, b)
a[2,3] b[3] | y = SelectV2([true, false, true], a, b)
a[2,3] | y = ClipByValue(a, f64[]{0.4}, f64[]{0.7})
~a[3] | y = Cast(a) DstT=f64
a[3] | c = Cast(a) DstT=c128; d = Conj(c); e = Mul(d, c128[]{(1, 2)}); y = Real(e) Tout=f64
a[2,3,4] | y = {Sum Mean Prod Max Min}(a, [0, 2])
a[2,3,4] | y = {Sum Mean Prod Max Min}(a, 1) keep_dims=true
a[2,3,4] | y = {Mean Prod Max Cumsum}(a, -1)
a[4,2] | y = SegmentSum(a, [0, 0, 2, 2])
a[4,2] | y = UnsortedSegmentSum(a, [2, -1, 0, 2], 3)
a[3,3] b[3,3] | y = MatMul(a, b) {transpose_a=false transpose_a=true} transpose_b=true
a[3,3] b[3,3] | y = MatMul(a, b) {transpose_a=false transpose_a=true}
a[2,3,3] b[2,3,3] | y = {BatchMatMul BatchMatMulV2}(a, b) adj_x=true
a[2,1,2,3] b[3,4,3] | y = BatchMatMulV3(a, b) Tout=f64 adj_y=true
a[2,3,2,4] b[2,5,2,4] | y = Einsum(a, b) equation="bqhd,bkhd->bhqk"
a[2,3,4] b[4,2] | y = Einsum(a, b) equation="...i,ij->...j"
a[2,3] | y = Einsum(a) equation="ij->ji"
a[2,3] | y = {Reshape}(a, [3, -1])
a[2,3] | y = {ExpandDims}(a, 1)
a[1,3] | y = Squeeze(a)
a[2,3] | y = {Transpose ConjugateTranspose}(a, [1, 0])
a[2,3] | y = Tile(a, [2, 3])
a[2,3] | y = ReverseV2(a, [1])
a[2,3] | y = Reverse(a, [true, false])
a[2,3] | y = ReverseSequence(a, [2, 3]) seq_dim=1
a[3,3] | y = MatrixBandPart(a, 1, 0)
a[1,2,2,4] | y = {DepthToSpace SpaceToDepth}(a) block_size=2
a[2,4,1] | y = {SpaceToBatchND BatchToSpaceND}(a, [2], i32[1,2]{1, 1})
a[] | y = Fill([2, 3], a)
a[3,1] | y = BroadcastTo(a, [2, 3, 4])
a[2,3] | y = Unpack(a) num=3 axis=1
a[3,2] | l = TensorListFromTensor(a, -1); y = TensorListGetItem(l, 1, -1) element_dtype=f64
a[3,2] | l = TensorListFromTensor(a, -1); y = TensorListGather(l, [2, 0, 2], -1) element_dtype=f64
a[3,2] b[2] | l = TensorListFromTensor(a, -1); m = TensorListSetItem(l, 1, b); y = TensorListStack(m, [2]) element_dtype=f64
a[3,2] b[2] | l = TensorListFromTensor(a, -1); m = TensorListSetItem(l, 4, b) resize_if_index_out_of_bounds=true; y = TensorListStack(m, [2]) element_dtype=f64
a[3,2] b[2] | l = TensorListFromTensor(a, -1); m = TensorListPushBack(l, b); y = TensorListStack(m, [2]) element_dtype=f64
a[3,2] | l = TensorListFromTensor(a, -1); m = TensorListPopBack(l, -1) element_dtype=f64; y = Square(m:1)
a[3,2] | l = TensorListFromTensor(a, -1); m = TensorListResize(l, 2); y = TensorListStack(m, [2]) element_dtype=f64
a[3,2] b[2,2] | l = TensorListFromTensor(a, -1); m = TensorListScatterIntoExistingList(l, b, [3, 1]); y = TensorListStack(m, [2]) element_dtype=f64
a[2,2] | m = TensorListScatter(a, [2, 0], -1); y = TensorListStack(m, [2]) element_dtype=f64
a[2,2] | m = TensorListScatterV2(a, [2, 0], -1, 4); y = TensorListStack(m, [2]) element_dtype=f64
a[3,2] | m = TensorListSplit(a, -1, i64[2]{1, 2}); c = TensorListConcat(m) element_dtype=f64; y = Square(c)
a[3,2] | m = TensorListSplit(a, -1, i64[2]{1, 2}); c = TensorListConcatV2(m, -1, i64[0]{}) element_dtype=f64; y = Square(c)
a[2,1] b[2,3] | y = ConcatV2(a, b, -1)
a[2,1] b[2,3] | y = Concat(1, a, b)
a[2,4] | y = Split(1, a) num_split=2
a[2,4] | y = SplitV(a, [1, 3], 1) num_split=2
a[2] b[3] | y = IdentityN(a, b)
a[2] b[2] | y = _ListToArray(a, b) T=f64 N=2
a[2] b[2] | y = _ArrayToList(a, b) out_types=[f64, f64]
a[4,3] | y = Slice(a, [1, 0], [2, -1])
a[2,3] | y = Pad(a, i32[2,2]{1, 0, 2, 1})
a[2,3] | y = PadV2(a, i32[2,2]{1, 0, 2, 1}, f64[]{3})
a[2,3] | y = MirrorPad(a, i32[2,2]{1, 0, 2, 1}) mode="REFLECT"
a[4,3] | y = StridedSlice(a, [3, 1], [0, 2], [-2, 1]) shrink_axis_mask=2
a[2] | y = StridedSliceGrad([5], [0], [4], [2], a)
a[3,2] | y = Gather(a, [2, 0, 2])
a[2,3,2] | y = GatherV2(a, i32[2,2]{2, 0, 2, 1}, -2)
a[3,2] | y = GatherNd(a, i32[2,1]{2, 2})
a[2,2] | y = ScatterNd(i32[2,1]{2, 0}, a, [3, 2])
a[2] | y = EnsureShape(a) shape=shape[2]
a[2] | y = CheckNumerics(a) message=""
a[2,3] | y = SoftmaxCrossEntropyWithLogits(a, f64[2,3]{0.5, 0.25, 0.25, 0, 1, 0})
a[2,3] | y = SparseSoftmaxCrossEntropyWithLogits(a, [2, 0])
a[2,3] | y = BiasAddGrad(a)
a[1,4,5,2] b[3,2,2,2] | y = {Conv2D DepthwiseConv2dNative}(a, b) strides=[1, 2, 2, 1] padding="SAME"
a[1,3,3,3,1] b[2,2,2,1,2] | y = Conv3D(a, b) strides=[1, 1, 1, 1, 1] padding="VALID"
a[2,2,1,2] b[1,2,2,2] | y = Conv2DBackpropInput([1, 3, 3, 1], a, b) strides=[1, 1, 1, 1] padding="VALID"
a[1,3,3,1] b[1,2,2,2] | y = Conv2DBackpropFilter(a, [2, 2, 1, 2], b) strides=[1, 1, 1, 1] padding="VALID"
a[1,3,4,2] | y = {MaxPool AvgPool}(a) ksize=[1, 2, 2, 1] strides=[1, 1, 2, 1] padding="SAME"
~a[1,2,2,2,1] | y = {MaxPool3D AvgPool3D}(a) ksize=[1, 2, 1, 2, 1] strides=[1, 1, 1, 1, 1] padding="VALID"
a[1,2,2,1] | y = AvgPoolGrad([1, 3, 3, 1], a) ksize=[1, 2, 2, 1] strides=[1, 1, 1, 1] padding="VALID"
~a[1,1,2,4] | y = LRN(a) depth_radius=1
~a[1,2,2,1] | y = {ResizeBilinear ResizeNearestNeighbor}(a, [3, 4])
~a[2,2,1,2] b[2] c[2] | n = {FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3}(a, b, c, f32[0]{}, f32[0]{}); y = Identity(n)
~a[2,2,1,2] b[2] c[2] | n = FusedBatchNormV3(a, b, c, [0.5, 0.25], [1.0, 2.0]) is_training=false; y = Identity(n)
"#;

/// One graph for each choice between the braces that hold op names or attributes.
fn expand(case: &str) -> Vec<String> {
    let choice = case.match_indices('{').map(|(start, _)| start).find(|&start| !case[..start].ends_with(']'));
    let Some(start) = choice else { return vec![case.into()] };
    let end = start + case[start..].find('}').unwrap();
    case[start + 1..end].split(' ').map(|word| format!("{}{word}{}", &case[..start], &case[end + 1..])).collect()
}

fn check(case: &str) {
    let (dtype, step, tolerance) =
        if case.starts_with('~') { (DType::F32, 4e-3, 2e-2) } else { (DType::F64, 1e-6, 1e-5) };
    let (inputs, nodes) = case.trim_start_matches('~').split_once(" | ").unwrap();
    let declared: String =
        inputs.split(' ').map(|input| format!("input {}: {dtype}{}\n", &input[..1], &input[1..])).collect();
    let forward = graph(&(declared + nodes));
    let xs: Vec<Output> =
        forward.nodes().filter(|(_, node)| node.op() == "Placeholder").map(|(id, _)| id.into()).collect();
    let shape =
        |x: &Output| forward[x.node].attr::<tfgraph_graph_ir::PartialShape>("shape").unwrap().to_shape().unwrap();
    let values: Vec<Tensor> =
        xs.iter().enumerate().map(|(seed, x)| spread(dtype, &shape(x), [0.2, 0.9], seed)).collect();
    let node = forward[forward.find("y").unwrap()].clone();

    // The sine gives each element of each output a weight of its own.
    let s = Scope::over(forward.clone());
    let ys = s.outputs(forward.find("y").unwrap());
    let loss = s.add_n(ys.iter().map(|&y| s.sum(s.reshape(s.sin(y), [-1]), 0)).collect::<Vec<_>>());
    let mut gradients = add_gradients(&s, &[loss], &xs).unwrap_or_else(|error| panic!("{case}: {error}"));
    let upstream = ys.iter().map(|&y| s.cos(y)).collect::<Vec<_>>();
    let dtypes: Vec<_> = node.inputs().iter().map(|&input| s.dtype(input).unwrap()).collect();
    let symbolic = s.symbolic_gradient(
        [node.inputs(), &upstream].concat(),
        &dtypes,
        FuncRef { name: node.op().into(), attrs: node.attrs.clone() },
    );
    let direct: Vec<usize> = xs.iter().filter_map(|x| node.inputs().iter().position(|input| input == x)).collect();
    gradients.extend(direct.iter().map(|&slot| symbolic[slot]));

    let session = session(s.into_graph().unwrap(), false);
    let run = |fetches: &[Output], values: &[Tensor]| {
        let request = Request::new(xs.clone(), fetches.to_vec(), []);
        session
            .run_request(&request, values.to_vec(), &RunOptions::default())
            .unwrap_or_else(|error| panic!("{case}: {error}"))
    };
    let computed = run(&gradients, &values);
    for (index, value) in values.iter().enumerate() {
        let loss_at = |element: usize, change: f64| {
            let (mut moved, mut elements) = (values.clone(), value.to_f64s().unwrap());
            elements[element] += change;
            moved[index] = Tensor::from_f64s(dtype, value.shape(), &elements).unwrap();
            run(&[loss], &moved)[0].to_f64s().unwrap()[0]
        };
        let slopes: Vec<f64> =
            (0..value.len()).map(|element| (loss_at(element, step) - loss_at(element, -step)) / (2.0 * step)).collect();
        let expected = Tensor::from_f64s(dtype, value.shape(), &slopes).unwrap();
        println!("{case}");
        computed
            .iter()
            .skip(index)
            .step_by(values.len())
            .for_each(|gradient| assert_close(gradient, &expected, tolerance));
    }
}

#[test]
fn gradients_match_finite_differences() {
    CASES.trim().lines().flat_map(expand).for_each(|case| check(&case));
}

#[test]
fn every_gradient_has_a_case() {
    // These pass a gradient on unchanged or belong to variables, and are tested below and in training.
    let elsewhere = ["PlaceholderWithDefault", "Print", "ReadVariableOp", "RefIdentity", "ResourceGather"];
    let words: BTreeSet<&str> = CASES.split(|c: char| !c.is_alphanumeric() && c != '_').chain(elsewhere).collect();

    let untested: Vec<_> =
        Op::all().into_iter().filter(|op| has_gradient(op.name()) && !words.contains(op.name())).collect();
    assert!(untested.is_empty(), "{untested:?}");
}

#[test]
fn gradients_reach_variables() {
    let s = Scope::over(graph(
        r#"
        v = VarHandleOp() dtype=f32 shape=shape[3] shared_name="v"
        init = AssignVariableOp(v, [1.0, 2, 3])
        picked = ResourceGather(v, [2, 2]) dtype=f32; whole = ReadVariableOp(v) dtype=f32; squares = Square(whole)"#,
    ));
    let [v, picked, squares] =
        ["v", "picked", "squares"].map(|name| s.with_graph(|graph| graph.output_named(name).unwrap()));
    s.with_op_name("dv").identity(add_gradients(&s, &[picked, squares], &[v]).unwrap()[0]);
    let session = session(s.into_graph().unwrap(), true);
    session.run_targets(&[], &[], &["init"]).unwrap();
    assert_eq!(session.run(&[], &["dv"]).unwrap(), [Tensor::from([2.0f32, 4.0, 8.0])]);
}

#[test]
fn a_gradient_has_a_gradient() {
    let s = Scope::new();
    let x = s.input("x", DType::F64, [2]);
    let slope = add_gradients(&s, &[s.sum(s.mul(s.tanh(x), x), -1)], &[x]).unwrap();
    s.with_op_name("curvature").identity(add_gradients(&s, &slope, &[x]).unwrap()[0]);
    let result =
        session(s.into_graph().unwrap(), true).run(&[("x", Tensor::from([0.0, 0.5]))], &["curvature"]).unwrap();
    let exact = |x: f64| 2.0 * (1.0 - x.tanh().powi(2)) * (1.0 - x * x.tanh());
    assert_close(&result[0], &Tensor::from([exact(0.0), exact(0.5)]), 1e-12);
}

#[test]
fn an_op_without_a_gradient_is_named() {
    let s = Scope::new();
    let (x, apart) = (s.input("x", DType::F32, [2, 2]), s.input("apart", DType::F32, []));
    let y = s.cholesky(x);
    let error = add_gradients(&s, &[y], &[x]).unwrap_err();
    assert_eq!(
        (error.code(), error.message()),
        (Code::NotFound, "No gradient defined for op: Cholesky\n  at node \"Cholesky\" (Cholesky)")
    );
    assert!(add_gradients(&s, &[y], &[apart]).unwrap_err().message().contains("\"apart\""));
}
