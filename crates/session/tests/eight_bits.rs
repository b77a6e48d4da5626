//! Graphs with weights and values in eight bits take the integer kernels, and give the results of their stock ops.

use tfgraph_graph_ir::{DType, Listing};
use tfgraph_session::optimizer::{Item, Options, Target, optimize};
use tfgraph_session::{Graph, KernelEvaluator, PartialShape, Precision, Session, SessionOptions, Tensor};

/// Whole numbers from -127 to 127.
fn levels(len: usize, seed: usize) -> Vec<f64> {
    (0..len).map(|at| ((at + 977 * seed).wrapping_mul(2_654_435_761) % 1_000_003 % 255) as f64 - 127.0).collect()
}

/// `<2,3>` stands for bytes of that shape, and `<3:1>` for the range of three channels with unlike steps. Every step is a
/// power of two, so that float sums are exact and round to the same levels as integer ones.
fn parse(text: &str) -> (Graph, Vec<String>) {
    let constant = |(seed, part): (usize, &str)| {
        let Some((inside, rest)) = part.split_once('>') else { return part.to_owned() };
        if let Some((count, axis)) = inside.split_once(':') {
            let tops = Vec::from_iter((0..count.parse().unwrap()).map(|at: i32| 127.0 / 2f32.powi(8 + at % 3)));
            let (min, max) = (Tensor::vector(tops.iter().map(|top| -top).collect()), Tensor::vector(tops));
            return format!(r#"{min}, {max}) mode="SCALED" narrow_range=true axis={axis}{}"#, &rest[1..]);
        }
        let shape: Vec<usize> = inside.split(',').map(|size| size.parse().unwrap()).collect();
        let bytes = Tensor::from_f64s(DType::I8, &shape, &levels(shape.iter().product(), seed)).unwrap();
        format!("{}{rest}", bytes.bitcast(DType::QI8, &shape).unwrap())
    };
    let text = text.replace("->", "→").split('<').enumerate().map(constant).collect::<String>().replace('→', "->");
    let text =
        text.replace("SAME", r#"strides=[1,1,1,1] padding="SAME""#).replace("Round(", "QuantizeAndDequantizeV4(");
    let text = text.replace("SIGNED", "range_given=true narrow_range=true");
    let text =
        text.replace("POSITIVE", "range_given=true signed_input=false").replace("BY_ROW", "narrow_range=true axis=0");
    let Listing { graph, fetches, .. } = text.parse().unwrap();
    let names = fetches.iter().map(|&id| graph[id].name().to_string()).collect();
    (graph, names)
}

fn run(graph: &Graph, fetches: &[String], first_value: f64, options: SessionOptions) -> Vec<Vec<f64>> {
    let inputs = graph.nodes().map(|(_, node)| node).filter(|node| node.op() == "Placeholder");
    let feeds = inputs.map(|node| {
        let shape = node.attr::<PartialShape>("shape").unwrap().to_shape().unwrap();
        let mut values = Vec::from_iter(levels(shape.iter().product(), 1).iter().map(|level| level / 64.0));
        values[0] = first_value;
        (&**node.name(), Tensor::from_f64s(DType::F32, &shape, &values).unwrap())
    });
    let fetches = Vec::from_iter(fetches.iter().map(String::as_str));
    let outputs = Session::new(graph.clone(), options).run(&feeds.collect::<Vec<_>>(), &fetches).unwrap();
    outputs.iter().map(|output| output.to_f64s().unwrap()).collect()
}

fn unoptimized() -> SessionOptions {
    let mut options = SessionOptions::default();
    options.optimizer = None;
    options
}

/// `ops` lists what is left to compute, in functions too.
#[track_caller]
fn check(text: &str, ops: &str) {
    let (graph, fetches) = parse(text);
    let (mut item, mut options) = (Item::new(graph.clone()), Options::default());
    fetches.iter().for_each(|name| item.fetch(graph.output_named(name).unwrap()));
    options.target = Target::Session;
    optimize(&mut item, &options, &KernelEvaluator).unwrap();
    let in_functions = item.graph.library.functions().flat_map(|function| &function.body).map(|item| &item.node);
    let nodes = item.graph.nodes().map(|(_, node)| node).chain(in_functions);
    let mut left = Vec::from_iter(nodes.map(|node| node.op()).filter(|op| !matches!(*op, "Const" | "Placeholder")));
    let mut expected = Vec::from_iter(ops.split(' '));
    left.sort_unstable();
    expected.sort_unstable();
    assert_eq!(left, expected);

    for first_value in [0.5, 0.0, f64::INFINITY, f64::NAN] {
        let [got, want] = [SessionOptions::default(), unoptimized()].map(|it| run(&graph, &fetches, first_value, it));
        for (got, want) in got.concat().into_iter().zip(want.concat()) {
            let is_same =
                got == want || got.is_nan() && want.is_nan() || (got - want).abs() <= 1e-4 * (1.0 + want.abs());
            assert!(is_same, "{got} is not {want}, where the first input is {first_value}");
        }
    }
}

const BLOCK: &str = "
    input x: f32[2,6,5,3]
    a = Round(x, -1.984375, 1.984375) SIGNED
    w1 = Dequantize(<3,3,3,20>, <20:3>)
    c1 = Conv2D(a, w1) SAME
    r1 = Relu(c1)
    b = Round(r1, 0.0, 3.984375) POSITIVE
    w2 = Dequantize(<5,3,20,1>, <20:2>)
    c2 = DepthwiseConv2dNative(b, w2) SAME
    c = Round(c2, -3.96875, 3.96875) SIGNED
    w3 = Dequantize(<1,1,20,20>, <20:3>)
    c3 = Conv2D(c, w3) SAME
    sum = AddV2(c3, b)
    fetch y = Relu6(sum)
";

#[test]
fn convolutions_pass_bytes_to_each_other() {
    check(BLOCK, "_ToLevels _IntegerLayer _IntegerLayer _IntegerLayer");
}

#[test]
fn padding_after_a_rounding_goes_into_the_layer() {
    let padded = "p = Pad(b, i32[4,2]{0, 0, 2, 2, 1, 1, 0, 0})\n c2 = DepthwiseConv2dNative(p, w2) strides=[1,1,1,1] padding=\"VALID\"";
    let text = BLOCK.replace("c2 = DepthwiseConv2dNative(b, w2) SAME", padded);
    check(&text, "_ToLevels _IntegerLayer _IntegerLayer _IntegerLayer");
}

#[test]
fn a_rounded_tensor_can_be_fetched_and_an_addend_can_broadcast() {
    let layers = "_ToLevels _IntegerLayer _IntegerLayer _IntegerLayer";
    check(&BLOCK.replace("    b =", "    fetch b ="), &format!("{layers} _FromLevels"));
    check(
        &BLOCK.replace("AddV2(c3, b)", "AddV2(c3, column)").replace("input x", "input column: f32[6,1,1]\n input x"),
        layers,
    );
}

#[test]
fn a_convolution_of_floats_or_in_groups_gets_float_weights() {
    let text = "input x: f32[1,4,4,6]\n w = Dequantize(<2,2,6,40>, <40:3>)\n fetch y = Conv2D(x, w) SAME";
    check(text, "Conv2D");
    let grouped = text
        .replace("2,2,6,40", "2,2,3,40")
        .replace("fetch y = Conv2D(x", "a = Round(x, -1.984375, 1.984375) SIGNED\n fetch y = Conv2D(a");
    check(&grouped, "QuantizeAndDequantizeV4 Conv2D");
}

#[test]
fn dense_layers_take_floats_or_round_each_row() {
    let text = "input x: f32[5,37]\n w = Dequantize(<37,70>, <70:1>)\n p = MatMul(x, w)\n fetch y = Tanh(p)";
    check(text, "_IntegerLayer");
    check(
        &text.replace("p = MatMul(x", "a = Round(x, 0.0, 0.0) BY_ROW\n p = MatMul(a").replace("Tanh(p)", "Mul(p, 0.5)"),
        "_IntegerLayer",
    );
    check(
        &text.replace("<37,70>, <70:1>", "<70,37>, <70:0>").replace("(x, w)", "(x, w) transpose_b=true"),
        "_IntegerLayer",
    );
    // The step changes within each sum.
    check(&text.replace("<70:1>", "<37:0>"), "_DenseLayer");
    let heads = r#"
        input x: f32[2,3,8]
        rows = Reshape(x, [-1, 8])
        a = Round(rows, 0.0, 0.0) BY_ROW
        b = Reshape(a, [2, 3, 8])
        w = Dequantize(<8,4,15>, <4:1>)
        fetch y = Einsum(b, w) equation="abc,cde->abde"
    "#;
    check(heads, "Reshape Reshape _IntegerLayer");
}

#[test]
fn a_lookup_widens_only_its_rows() {
    let text = "
        input x: f32[2,3]
        is_large = Greater(x, 0.0)
        ids = Cast(is_large) DstT=i32
        table = Dequantize(<9,40>, <9:0>)
        fetch y = GatherV2(table, ids, 0)
    ";
    check(text, "Greater Cast GatherV2 GatherV2 Dequantize Mul");
}

#[test]
fn bytes_follow_their_weights_into_a_loop() {
    let text = "
        function More(i: i32, x: f32, w: f32) -> (more: bool) { less = Less(i, 2) T=i32; return more = less }
        function Step(i: i32, x: f32, w: f32) -> (j: i32, y: f32, v: f32) {
            next = AddV2(i, 1) T=i32
            product = MatMul(x, w) T=f32
            return j = next
            return y = product
            return v = w
        }
        input x: f32[1,18]
        w = Dequantize(<18,18>, <18:1>)
        loop = StatelessWhile(0, x, w) cond=@More body=@Step
        fetch y = Tanh(loop:1)
    ";
    check(text, "StatelessWhile Less AddV2 _IntegerLayer Tanh");
}

#[test]
fn models_that_were_trained_for_eight_bits_compute_in_integers() {
    let floats = |shape: &[usize]| {
        let values = Vec::from_iter(levels(shape.iter().product(), 3).iter().map(|level| level / 300.0));
        Tensor::from_f64s(DType::F32, shape, &values).unwrap()
    };
    let text = format!(
        "input x: f32[4,190]
        a = FakeQuantWithMinMaxVars(x, -1.0, 2.984375)
        w = FakeQuantWithMinMaxVarsPerChannel({}, [-0.49609375, -0.248046875], [0.49609375, 0.248046875]) narrow_range=true
        fetch y = MatMul(a, w)",
        floats(&[190, 2])
    );
    check(&text, "FakeQuantWithMinMaxVars _IntegerLayer");
    check(&text.replace("[-0.49609375,", "[-0.1,"), "FakeQuantWithMinMaxVars MatMul");
}

#[test]
fn bfloat16_rounds_weights_only_when_asked() {
    let text = "
        input x: f32[1,1,2,2]
        fetch c = Conv2D(x, f32[1,1,2,1]{1.001, 0}) SAME
        rows = Reshape(x, [2, 2])
        fetch d = MatMul(rows, f32[2,1]{1.001, 0})
    ";
    let (graph, fetches) = parse(text);
    let firsts = |options| Vec::from_iter(run(&graph, &fetches, 0.5, options).iter().map(|output| output[0] as f32));
    assert_eq!(firsts(SessionOptions::default()), [0.5005; 2]);

    // A `ConfigProto` with `auto_mixed_precision_onednn_bfloat16: ON`.
    let mut options = SessionOptions::default();
    options.set_config(&[0x52, 5, 0x52, 3, 0xf8, 1, 1]).unwrap();
    assert_eq!(options.precision, Precision::Bfloat16);
    assert_eq!(firsts(options), [0.5; 2]);
}
