//! Volumes, channels that come first, 16-bit layers, and what joins a convolution from either side.

use super::*;

const VOLUME: &str = r#"
    input x: f32[2,5,9,7,3]
    conv = Conv3D(x, <3,2,3,3,10>) strides=[1,1,1,1,1] padding="VALID"
    biased = BiasAdd(conv, <10>)
    scaled = Mul(biased, <10>)
    positive = Relu(scaled)
    fetch y = MaxPool3D(positive) ksize=[1,2,2,3,1] strides=[1,2,2,3,1] padding="VALID"
"#;

#[test]
fn a_volume_takes_its_layer_and_its_pooling() {
    check(Target::Session, VOLUME, "_BandedConv");
    check(Target::Session, &VOLUME.replace("ksize=[1,2", "ksize=[1,3"), "_ConvLayer MaxPool3D");
    assert_eq!(in_session(&VOLUME.replace("VALID", "SAME")).0, ["MaxPool3D", "_ConvLayer"]);
}

const DENSE_BLOCK: &str = r#"
    input x: f32[2,45,38,19]
    input more: f32[2,45,38,5]
    biased = BiasAdd(more, <5>)
    first = ConcatV2(x, biased, 3)
    normal = FusedBatchNormV3(first, <24>, <24>, <24>, <24>) is_training=false epsilon=0.5
    positive = Relu(normal)
    grown = Conv2D(positive, <3,3,24,8>) SAME
    second = ConcatV2(first, grown, -1)
    scaled = Mul(second, <32>)
    fetch y = Conv2D(scaled, <1,1,32,17>) SAME
"#;

#[test]
fn a_concatenation_and_a_batch_norm_join_the_convolution_after_them() {
    check(Target::Session, DENSE_BLOCK, "BiasAdd _BandedConv _BandedConv");
    let single = DENSE_BLOCK.replace("ConcatV2(first, grown, -1)", "ConcatV2(x, grown, more, -1)");
    check(Target::Session, &single, "_BandedConv _BandedConv");
    let fetched = DENSE_BLOCK.replace("positive =", "fetch positive =");
    check(Target::Session, &fetched, "BiasAdd ConcatV2 FusedBatchNormV3 Relu Conv2D _BandedConv");
}

#[test]
fn only_channels_are_joined_on_the_way() {
    let text = "input x: f32[1,4,6,8]\n both = ConcatV2(x, x, 3)\n fetch y = Conv2D(both, <2,2,16,4>) SAME";
    check(Target::Session, text, "_BandedConv");
    check(Target::Session, &text.replace("x, 3)", "x, 2)").replace("16", "8"), "ConcatV2 Conv2D");
    let nested = "input x: f32[3,2]\n a = ConcatV2(x, <3,1>, 1)\n fetch y = ConcatV2(<3,4>, a, -1)";
    check(Target::Session, nested, "ConcatV2");
    check(Target::Session, &nested.replace("<3,1>, 1", "<0,2>, 0"), "ConcatV2 ConcatV2");
}

#[test]
fn pooling_drops_the_rows_that_fill_no_window() {
    let text = r#"
        input x: f32[3,71,41,16]
        conv = Conv2D(x, <3,3,16,20>) strides=[1,2,1,1] padding="VALID"
        fetch y = MaxPool(conv) ksize=[1,3,2,1] strides=[1,3,2,1] padding="VALID"
    "#;
    check(Target::Session, text, "_BandedConv");
}

/// The ops that a session would run, and the graph's results with and without its optimizers.
pub(crate) fn in_session(text: &str) -> (Vec<String>, [Vec<Tensor>; 2]) {
    let Listing { graph, fetches, .. } = with_constants(text).parse().unwrap();
    let (mut item, mut options) = (Item::new(graph.clone()), Options::default());
    fetches.iter().for_each(|&id| item.fetch(id.into()));
    options.target = Target::Session;
    assert!(optimize(&mut item, &options, &KernelEvaluator).unwrap().settled);

    let ops = item.graph.nodes().map(|(_, node)| node.op().to_owned());
    let mut ops: Vec<_> = ops.filter(|op| !matches!(&**op, "Const" | "Placeholder")).collect();
    ops.sort_unstable();
    let fetches: Vec<_> = fetches.iter().map(|&id| &**graph[id].name()).collect();
    (ops, [run(&item.graph, &fetches), run(&graph, &fetches)])
}

#[track_caller]
fn assert_within([got, want]: &[Vec<Tensor>; 2], tolerance: f64) {
    for (got, want) in got.iter().zip(want) {
        assert_eq!(got.describe(), want.describe());
        for (got, want) in got.to_f64s().unwrap().into_iter().zip(want.to_f64s().unwrap()) {
            assert!((got - want).abs() <= tolerance * (1.0 + want.abs()), "{got} is not {want}");
        }
    }
}

#[test]
fn channels_that_come_first_are_transposed_only_at_the_borders() {
    let text = r#"
        input x: f32[2,3,9,8]
        padded = Pad(x, i32[4,2]{0, 0, 0, 0, 1, 2, 0, 1})
        conv = Conv2D(padded, <3,2,3,6>) strides=[1,1,2,1] dilations=[1,1,1,2] padding="SAME" data_format="NCHW"
        normal = FusedBatchNormV3(conv, <6>, <6>, <6>, <6>) is_training=false epsilon=0.5 data_format="NCHW"
        positive = Relu(normal)
        wider = Pad(positive, i32[4,2]{0, 0, 0, 0, 1, 1, 2, 0})
        branch = Conv2D(wider, <3,3,6,6>) strides=[1,1,1,1] padding="VALID" data_format="NCHW"
        scaled = Mul(branch, <6,1,1>)
        sum = AddV2(scaled, positive)
        both = ConcatV2(sum, positive, 1)
        pooled = AvgPool(both) ksize=[1,1,2,3] strides=[1,1,1,2] padding="SAME" data_format="NCHW"
    "#;
    let (ops, results) = in_session(&format!("{text}fetch y = Mean(pooled, [3, 2])"));
    assert_eq!(ops, ["AvgPool", "ConcatV2", "Mean", "Pad", "Transpose", "_ConvLayer", "_ConvLayer"]);
    assert_within(&results, 1e-4);

    for end in ["Mean(pooled, [1, -1]) keep_dims=true", "Mean(pooled, [2])", "Sub(pooled, <5>)", "Softmax(pooled)"] {
        let (ops, results) = in_session(&format!("{text}fetch y = {end}"));
        assert!(ops.iter().filter(|op| *op == "Transpose").count() <= 2, "{ops:?}");
        assert_within(&results, 1e-4);
    }
}

const MIXED_PRECISION: &str = r#"
    input x: f32[2,6,5,3]
    narrow = Cast(x) DstT=f16
    first_weights = Cast(<3,3,3,8>) DstT=f16
    first = Conv2D(narrow, first_weights) strides=[1,1,1,1] padding="SAME"
    wide = Cast(first) DstT=f32
    scaled = Mul(wide, <8>)
    normal = Cast(scaled) DstT=f16
    positive = Relu(normal)
    second_weights = Cast(<1,1,8,4>) DstT=f16
    second = Conv2D(positive, second_weights) strides=[1,1,1,1] padding="SAME"
"#;

#[test]
fn a_16_bit_network_is_rounded_only_at_its_borders() {
    for (dtype, tolerance) in [("=f16", 4e-3), ("=bf16", 3e-2)] {
        let text = format!("{MIXED_PRECISION}fetch y = Cast(second) DstT=f32").replace("=f16", dtype);
        let (ops, results) = in_session(&text);
        assert_eq!(ops, ["Cast", "Cast", "Cast", "Cast", "Conv2D", "_ConvLayer"]);
        assert_within(&results, tolerance);
    }
}

#[test]
fn rounding_that_a_graph_asks_for_stays() {
    let round_trip =
        "input x: f32[4,4]\n p = MatMul(x, <4,4>)\n h = Cast(p) DstT=bf16\n w = Cast(h) DstT=f32\n fetch y = Sub(w, p)";
    let (_, [got, want]) = in_session(round_trip);
    assert!(got == want && got[0].to_f64s().unwrap().iter().any(|&error| error != 0.0));

    let to_integers =
        format!("{MIXED_PRECISION}large = AddV2(second, f16[]{{1536}})\n fetch y = Sub(large, f16[]{{1536}})");
    let (_, [got, _]) = in_session(&to_integers);
    assert!(got[0].to_f64s().unwrap().iter().all(|value| value.fract() == 0.0));
}
