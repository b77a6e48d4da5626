//! Each fusion makes the ops that it should, and gives the results of the graph that it came from.

#[path = "fusion/convolutions.rs"]
mod convolutions;
#[path = "fusion/ranking.rs"]
mod ranking;

use tfgraph_graph_ir::{DType, Listing};
use tfgraph_session::optimizer::{Item, Options, Target, optimize};
use tfgraph_session::{Graph, KernelEvaluator, PartialShape, Session, SessionOptions, Tensor};

fn sample(dtype: DType, shape: &[usize], seed: usize) -> Tensor {
    let value = |at: usize| ((at + 977 * seed).wrapping_mul(2_654_435_761) % 1_000_003 % 64) as f64 / 64.0 - 0.25;
    let values: Vec<f64> = (0..shape.iter().product()).map(value).collect();
    match dtype {
        DType::Bool => Tensor::from_vec(shape, values.iter().map(|&value| value > 0.0).collect()).unwrap(),
        _ => Tensor::from_f64s(dtype, shape, &values).unwrap(),
    }
}

/// Replaces each `<2,3>` by a constant of that shape.
fn with_constants(text: &str) -> String {
    let constant = |(seed, part): (usize, &str)| match part.split_once('>') {
        Some((sizes, rest)) => {
            let shape: Vec<usize> = sizes.split(',').map(|size| size.parse().unwrap()).collect();
            format!("{}{rest}", sample(DType::F32, &shape, seed))
        }
        None => part.to_owned(),
    };
    text.replace("->", "→").split('<').enumerate().map(constant).collect::<String>().replace('→', "->")
}

fn run(graph: &Graph, fetches: &[&str]) -> Vec<Tensor> {
    let inputs = graph.nodes().map(|(_, node)| node).filter(|node| node.op() == "Placeholder");
    let feeds = inputs.map(|node| {
        let shape = node.attr::<PartialShape>("shape").unwrap().to_shape().unwrap();
        (&**node.name(), sample(node.attr("dtype").unwrap(), &shape, node.name().bytes().map(usize::from).sum()))
    });
    let mut options = SessionOptions::default();
    options.optimizer = None;
    Session::new(graph.clone(), options).run(&feeds.collect::<Vec<_>>(), fetches).unwrap()
}

/// `ops` lists what is left to compute.
#[track_caller]
fn check(target: Target, text: &str, ops: &str) {
    let text = with_constants(&text.replace("SAME", r#"strides=[1,1,1,1] padding="SAME""#));
    let Listing { graph, fetches, .. } = text.parse().unwrap();
    let (mut item, mut options) = (Item::new(graph.clone()), Options::none());
    fetches.iter().for_each(|&id| item.fetch(id.into()));
    options.target = target;
    ["remapper", "fusion"].into_iter().for_each(|pass| options.switch(pass, true).unwrap());
    assert!(optimize(&mut item, &options, &KernelEvaluator).unwrap().settled);
    let left = item.graph.nodes().map(|(_, node)| node.op()).filter(|op| !matches!(*op, "Const" | "Placeholder"));
    let (mut left, mut expected): (Vec<_>, Vec<_>) = (left.collect(), ops.split(' ').collect());
    left.sort_unstable();
    expected.sort_unstable();
    assert_eq!(left, expected);

    assert_same_results([&item.graph, &graph], &fetches.iter().map(|&id| &**graph[id].name()).collect::<Vec<_>>());
}

#[track_caller]
fn assert_same_results([optimized, original]: [&Graph; 2], fetches: &[&str]) {
    for (got, want) in run(optimized, fetches).iter().zip(run(original, fetches)) {
        assert_eq!(got.shape(), want.shape());
        for (got, want) in got.to_f64s().unwrap().into_iter().zip(want.to_f64s().unwrap()) {
            assert!(got == want || (got - want).abs() <= 1e-4 * (1.0 + want.abs()), "{got} is not {want}");
        }
    }
}

const RESIDUAL_BLOCK: &str = r#"
    input x: f32[2,6,5,3]
    input skip: f32[2,6,5,9]
    padded = Pad(x, i32[4,2]{0, 0, 1, 1, 2, 0, 0, 0})
    conv = Conv2D(padded, <3,3,3,9>) strides=[1,1,1,1] padding="VALID"
    biased = BiasAdd(conv, <9>)
    normal = FusedBatchNormV3(biased, <9>, <9>, <9>, <9>) is_training=false epsilon=0.5
    sum = AddV2(skip, normal)
    fetch y = Relu(sum)
"#;

#[test]
fn a_residual_block_becomes_one_layer() {
    check(Target::Session, RESIDUAL_BLOCK, "_ConvLayer");
}

#[test]
fn portable_folds_leave_stock_ops() {
    check(Target::Portable, RESIDUAL_BLOCK, "Conv2D BiasAdd AddV2 Relu");
    let dense = "input x: f32[3,4]\n p = MatMul(x, <5,4>) transpose_b=true\n s = Mul(<1,5>, p)\n fetch y = Sub(s, 2.0)";
    check(Target::Portable, dense, "MatMul BiasAdd");
}

#[test]
fn a_file_keeps_the_padding_of_a_depthwise_layer_apart() {
    let text = r#"
        input x: f32[1,4,4,3]
        padded = Pad(x, i32[4,2]{0, 0, 0, 1, 0, 1, 0, 0})
        fetch y = DepthwiseConv2dNative(padded, <3,3,3,1>) strides=[1,2,2,1] padding="VALID"
    "#;
    check(Target::Portable, text, "Pad DepthwiseConv2dNative");
    check(Target::Session, text, "DepthwiseConv2dNative");
}

#[test]
fn a_fetched_stage_ends_a_layer() {
    check(Target::Session, &RESIDUAL_BLOCK.replace("sum =", "fetch sum ="), "_ConvLayer Relu");
}

#[test]
fn a_scale_that_would_overflow_a_weight_stays_outside() {
    let text =
        "input x: f32[1,1]\n small = Mul(x, 1e-30)\n p = MatMul(small, f32[1,2]{1e30, 0.5})\n fetch y = Mul(p, 1e30)";
    check(Target::Portable, text, "Mul MatMul Mul");
    check(Target::Session, text, "Mul MatMul Mul");
}

#[test]
fn a_scale_that_would_round_whole_weights_stays_outside() {
    let text = "input x: f32[2,3]\n p = MatMul(x, f32[3,1]{1, 2, -3})\n fetch y = Mul(p, 0.1)";
    check(Target::Portable, text, "MatMul Mul");
    check(Target::Session, text, "MatMul Mul");
    check(Target::Portable, &text.replace("0.1", "0.375"), "MatMul");
}

#[test]
fn a_scale_by_row_is_not_folded() {
    check(Target::Portable, "input x: f32[4,4]\n p = MatMul(x, <4,4>)\n fetch y = Mul(p, <4,1>)", "MatMul Mul");
}

#[test]
fn addends_of_any_shape_broadcast() {
    let text = "
        input x: f32[3,4]
        input w: f32[4,5]
        input wide: f32[2,3,1]
        p = MatMul(x, w)
        biased = BiasAdd(p, <5>)
        sum = AddV2(biased, wide)
        fetch y = Tanh(sum)
    ";
    check(Target::Session, text, "_DenseLayer");
}

#[test]
fn a_dense_layer_sees_through_a_reshape_and_takes_gelu() {
    let text = "
        input x: f32[6,4]
        p = MatMul(x, <4,10>)
        heads = Reshape(p, [2, -1, 2, 5])
        h = AddV2(heads, <2,5>)
        half = Mul(0.5, h)
        negated = Neg(h)
        scaled = Mul(negated, 0.70710677)
        tail = Erfc(scaled)
        fetch y = Mul(half, tail)
    ";
    check(Target::Session, text, "_DenseLayer");
    check(Target::Session, &text.replace("0.70710677", "0.7071"), "_DenseLayer _Elementwise");
}

#[test]
fn an_einsum_with_weights_is_a_dense_layer() {
    let text = "input x: f32[2,3,4,2]\n p = Einsum(x, <4,2,5>) equation=\"abcd,cde->abe\"\n fetch y = AddV2(p, <5>)";
    check(Target::Session, text, "_DenseLayer");
    check(Target::Session, &text.replace("->abe", "->bae"), "Einsum AddV2");
}

#[test]
fn an_inverted_residual_becomes_one_block() {
    let text = "
        input x: f32[2,20,12,4]
        wide = Conv2D(x, <1,1,4,24>) SAME
        gate = Sigmoid(wide)
        swish = Mul(wide, gate)
        mixed = DepthwiseConv2dNative(swish, <3,3,24,1>) SAME
        scaled = Mul(mixed, <24>)
        clipped = Relu6(scaled)
        narrow = Conv2D(clipped, <1,1,24,4>) SAME
        biased = BiasAdd(narrow, <4>)
        fetch y = AddV2(biased, x)
    ";
    check(Target::Session, text, "_SeparableBlock");
    check(Target::Session, &text.replace("clipped =", "fetch clipped ="), "_SeparableBlock _ConvLayer");
}

#[test]
fn hard_swish_and_a_sum_of_layers_join_their_layer() {
    let text = "
        input x: f32[1,6,5,4]
        left = Conv2D(x, <3,3,4,9>) SAME
        right = Conv2D(x, <1,1,4,9>) SAME
        sum = AddN(left, right)
        shifted = AddV2(sum, 3.0)
        gate = Relu6(shifted)
        gated = Mul(sum, gate)
        fetch y = RealDiv(gated, 6.0)
    ";
    check(Target::Session, text, "_ConvLayer Conv2D");
    check(Target::Session, &text.replace("3.0", "2.0"), "_ConvLayer Conv2D _Elementwise");
}

#[test]
fn a_pool_keeps_its_zero_padding() {
    let text = r#"
        input x: f32[1,5,5,9]
        negative = Sub(x, 1.0)
        padded = Pad(negative, i32[4,2]{0, 0, 1, 1, 1, 1, 0, 0})
        fetch y = MaxPool(padded) ksize=[1,3,3,1] strides=[1,2,2,1] padding="VALID"
    "#;
    check(Target::Session, text, "Sub _ZeroPaddedMaxPool");
}

#[test]
fn a_chain_takes_every_kind_of_broadcast() {
    let text = "
        input x: f32[3,70,40]
        input column: f32[3,70,1]
        input middle: f32[3,1,40]
        a = Mul(x, <40>)
        b = Sub(column, a)
        c = Tanh(b)
        d = Maximum(c, middle)
        e = Mul(d, d)
        f = AddN(e, b, x)
        fetch y = RealDiv(f, 3.0)
    ";
    check(Target::Session, text, "_Elementwise");
}

#[test]
fn layer_norm_is_found_on_the_last_axis_alone() {
    let text = "
        input x: f32[2,19,19]
        mean = Mean(x, [2]) keep_dims=true
        squares = SquaredDifference(x, mean)
        variance = Mean(squares, [2]) keep_dims=true
        safe = AddV2(variance, 0.001)
        inverse = Rsqrt(safe)
        factor = Mul(inverse, <19>)
        scaled = Mul(x, factor)
        moved = Mul(mean, factor)
        shift = Sub(<19>, moved)
        fetch y = AddV2(scaled, shift)
    ";
    check(Target::Session, text, "_LayerNorm");
    check(
        Target::Session,
        &text.replace("[2]", "[1]"),
        "Mean SquaredDifference Mean _Elementwise _Elementwise _Elementwise",
    );
}

#[test]
fn attention_takes_either_mask_and_either_product() {
    let einsum = r#"
        input q: f32[2,5,3,4]
        input k: f32[2,7,3,4]
        input v: f32[2,7,3,6]
        input visible: bool[2,1,1,7]
        scores = Einsum(k, q) equation="aecd,abcd->acbe"
        scaled = Mul(scores, 0.5)
        masked = SelectV2(visible, scaled, -1e9)
        odds = Softmax(masked)
        fetch y = Einsum(odds, v) equation="acbe,aecd->abcd"
    "#;
    check(Target::Session, einsum, "_Attention");
    let batched = "
        input q: f32[2,3,5,4]
        input k: f32[2,1,7,4]
        input v: f32[7,6]
        scores = BatchMatMulV2(q, k) adj_y=true
        masked = AddV2(<5,7>, scores)
        odds = Softmax(masked)
        fetch y = BatchMatMulV2(odds, v)
    ";
    check(Target::Session, batched, "_Attention");
}

#[test]
fn short_periods_broadcast_across_chunks() {
    let text = "input x: f32[70,31,3]; a = Mul(x, <3>); b = Sub(<1,3>, a); fetch y = AddV2(b, <31,1>)";
    check(Target::Session, text, "_Elementwise");
}

const RECURRENT: &str = "
    function More(i: i32, h: f32, frames: variant) -> (go: bool) { more = Less(i, 4) T=i32; return go = more }
    function Cell(i: i32, h: f32, frames: variant) -> (next: i32, state: f32, same: variant) {
        frame = TensorListGetItem(frames, i, [-1, 5]) element_dtype=f32
        seen = MatMul(frame, <5,8>) T=f32
        biased = AddV2(seen, <8>) T=f32
        recalled = MatMul(h, <8,8>) T=f32
        sum = AddV2(biased, recalled) T=f32
        squashed = Tanh(sum) T=f32
        later = AddV2(i, 1) T=i32
        return next = later; return state = squashed; return same = frames
    }
    input x: f32[6,3,5]
    input start: f32[3,8]
    list = TensorListFromTensor(x, [-1, 5])
    loop = While(0, start, list) cond=@More body=@Cell
    fetch y = Neg(loop:1)
";

/// Whether a stage fires among all that a session runs. The results must be the same either way.
fn fires(stage: &str, text: &str) -> bool {
    let Listing { graph, fetches, .. } = with_constants(text).parse().unwrap();
    let (mut item, mut options) = (Item::new(graph.clone()), Options::default());
    fetches.iter().for_each(|&id| item.fetch(id.into()));
    (options.target, options.explain) = (Target::Session, true);
    let report = optimize(&mut item, &options, &KernelEvaluator).unwrap();
    assert_same_results([&item.graph, &graph], &fetches.iter().map(|&id| &**graph[id].name()).collect::<Vec<_>>());
    report.events.iter().any(|event| event.stage == stage && event.refusal.is_none())
}

fn hoists(text: &str) -> bool {
    fires("hoist-sequence-products", text)
}

#[test]
fn a_constant_batch_of_one_is_a_matrix() {
    let text = "input x: f32[2,3,5]; fetch y = BatchMatMulV2(x, <1,4,5>) adj_y=true";
    assert!(fires("unbatch-constant-operand", text));
    assert!(!fires("unbatch-constant-operand", &text.replace("<1,", "<2,")));
    assert!(!fires("unbatch-constant-operand", &text.replace("<1,", "<1,1,")));
}

#[test]
fn a_cells_product_with_its_input_leaves_the_loop() {
    assert!(hoists(RECURRENT));
    assert!(hoists(&RECURRENT.replace("MatMul(frame, <5,8>)", "MatMul(frame, <8,5>) transpose_b=true")));
    assert!(hoists(&RECURRENT.replace("AddV2(seen, <8>)", "Relu(seen)")));
    assert!(hoists(&RECURRENT.replace("AddV2(seen, <8>)", "Mul(seen, h)")));
}

#[test]
fn a_sequence_that_is_needed_as_it_is_stays() {
    assert!(!hoists(&RECURRENT.replace("MatMul(h, <8,8>)", "MatMul(frame, <5,8>)")));
    assert!(!hoists(&format!("{RECURRENT}fetch frames = TensorListStack(loop:2, [3, 5]) element_dtype=f32")));
}

#[test]
fn attention_reads_and_writes_through_transposes() {
    let text = "
        input q: f32[2,15,3,4]
        input k: f32[2,7,3,4]
        input v: f32[7,2,3,6]
        heads_q = Transpose(q, [0, 2, 1, 3])
        heads_k = Transpose(k, [0, 2, 3, 1])
        heads_v = Transpose(v, [1, 2, 0, 3])
        scores = BatchMatMulV2(heads_q, heads_k)
        odds = Softmax(scores)
        mixed = BatchMatMulV2(odds, heads_v)
        fetch y = Transpose(mixed, [0, 2, 1, 3])
    ";
    check(Target::Session, text, "_Attention");
    check(Target::Session, &text.replace("mixed, [0, 2, 1, 3]", "mixed, [0, 1, 3, 2]"), "_Attention Transpose");
}

#[test]
fn attention_reads_a_cache_where_it_lies() {
    let text = "
        input q: f32[2,3,QUERIES,16]
        input old_k: f32[2,3,OLD,16]
        input old_v: f32[2,3,OLD,6]
        input k: f32[2,3,1,16]
        input v: f32[2,3,1,6]
        input mask: f32[2,1,1,ALL]
        keys = ConcatV2(old_k, k, -2)
        values = ConcatV2(old_v, v, 2)
        scores = BatchMatMulV2(q, keys) adj_y=true
        masked = AddV2(scores, mask)
        odds = Softmax(masked)
        fetch y = BatchMatMulV2(odds, values)
    ";
    for (queries, old) in [(1, 40), (1, 1), (2, 0), (30, 0), (30, 21)] {
        let text = text.replace("QUERIES", &queries.to_string()).replace("OLD", &old.to_string());
        let text = text.replace("ALL", &(old + 1).to_string());
        check(Target::Session, &text, "_Attention");
        check(Target::Session, &text.replace("keys =", "fetch keys ="), "_Attention ConcatV2 ConcatV2");
    }
}
