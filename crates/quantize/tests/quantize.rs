//! A quantized model is small, close to the original, and says what was done.

use tfgraph_graph_ir::DType;
use tfgraph_quantize::Treatment::{FixedRange, Float, RangeByRow, Weights};
use tfgraph_quantize::{Options, Report, Sample, Treatment, quantize};
use tfgraph_session::{Graph, Model, SavedModel, SessionOptions, Tensor};

fn noise(shape: &[usize], seed: u64) -> Tensor {
    let mut state = seed;
    let mut next = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 40) as f32 / 8_388_608.0 - 1.0
    };
    Tensor::from_vec(shape, (0..shape.iter().product()).map(|_| next()).collect()).unwrap()
}

fn start(model: impl Into<Model>) -> SavedModel {
    SavedModel::start(model.into(), SessionOptions::default()).unwrap()
}

fn load(text: &str) -> SavedModel {
    start(text.parse::<Graph>().unwrap())
}

fn classifier() -> SavedModel {
    load(&format!(
        r#"input x: f32[?,6,6,16]
        first = Conv2D(x, {}) strides=[1,1,1,1] padding="SAME"
        active = Relu(first)
        second = Conv2D(active, {}) strides=[1,1,1,1] padding="SAME"
        sum = AddV2(second, active)
        rows = Reshape(sum, [-1, 36, 32])
        dense = BatchMatMulV2(rows, {})
        y = BatchMatMulV2(dense, {})"#,
        noise(&[3, 3, 16, 32], 1),
        noise(&[3, 3, 32, 32], 2),
        noise(&[32, 64], 3),
        noise(&[64, 4], 4),
    ))
}

fn images(count: u64) -> Vec<Sample> {
    (0..count).map(|seed| Sample::new(format!("sample {seed}"), [("x", noise(&[2, 6, 6, 16], 9 + seed))])).collect()
}

fn treatment(report: &Report, layer: &str) -> Treatment {
    report.layers.iter().find(|own| own.name == layer).unwrap().treatment
}

/// The length of the difference of two models' outputs, over that of the second's.
fn distance(new: &SavedModel, old: &SavedModel, x: &Tensor) -> f64 {
    let [new, old] =
        [new, old].map(|model| model.session().run(&[("x", x.clone())], &["y"]).unwrap()[0].to_f64s().unwrap());
    let difference: f64 = new.iter().zip(&old).map(|(a, b)| (a - b).powi(2)).sum();
    (difference / old.iter().map(|value| value * value).sum::<f64>()).sqrt()
}

#[test]
fn samples_give_convolutions_their_ranges() {
    let model = classifier();
    let (small, report) = quantize(&model, &images(4), &Options::default()).unwrap();
    assert_eq!(["first", "second", "y"].map(|layer| treatment(&report, layer)), [FixedRange, FixedRange, Float]);
    assert!(treatment(&report, "dense") >= RangeByRow && report.closeness["y"] > 0.999);

    let bytes = small.encode().unwrap();
    assert!(bytes.len() < model.model().encode().unwrap().len() * 35 / 100);
    let read_back = start(Model::from_bytes(&bytes, None).unwrap());
    assert!((1e-4..0.03).contains(&distance(&read_back, &model, &noise(&[3, 6, 6, 16], 77))));
}

#[test]
fn without_samples_only_what_needs_none_is_done() {
    let (_, report) = quantize(&classifier(), &[], &Options::default()).unwrap();
    assert_eq!(["first", "dense"].map(|layer| treatment(&report, layer)), [Weights, RangeByRow]);
    assert!(report.closeness.is_empty() && report.layers.iter().any(|layer| layer.reason.is_some()));

    let mut options = Options::default();
    options.weights_only = true;
    let (small, report) = quantize(&classifier(), &images(1), &options).unwrap();
    assert_eq!(["first", "dense"].map(|layer| treatment(&report, layer)), [Weights; 2]);
    assert!(small.graph.nodes().all(|(_, node)| !node.op().starts_with("QuantizeAnd")));
}

#[test]
fn a_layer_that_would_cost_too_much_stays_in_floats() {
    // The first input is huge and meets weights of zero, so rounding would wipe out the inputs that count.
    let (mut weights, mut x) = (noise(&[32, 64], 1), noise(&[8, 32], 2));
    weights.as_mut_slice::<f32>().unwrap()[..64].fill(0.0);
    x.as_mut_slice::<f32>().unwrap().iter_mut().step_by(32).for_each(|value| *value = 1e4);
    let model = load(&format!(
        "input x: f32[?,32]\n touchy = MatMul(x, {weights})\n y = MatMul(touchy, {})",
        noise(&[64, 64], 3)
    ));

    let (small, report) = quantize(&model, &[Sample::new("one", [("x", x.clone())])], &Options::default()).unwrap();
    assert!(treatment(&report, "touchy") == Weights && treatment(&report, "y") >= RangeByRow);
    assert!(report.layers[..].iter().any(|layer| layer.reason.as_ref().is_some_and(|it| it.contains("its input"))));
    assert!(report.closeness["y"] >= 0.995 && distance(&start(small), &model, &x) < 0.03);
}

#[test]
fn weights_in_loops_and_tied_tables_are_stored_once() {
    let table = noise(&[64, 64], 1);
    let model = load(&format!(
        "function More(i: i32, x: f32) -> (more: bool) {{ less = Less(i, 2) T=i32; return more = less }}
        function Step(i: i32, x: f32) -> (j: i32, y: f32) {{
            next = AddV2(i, 1) T=i32
            product = MatMul(x, {table}) T=f32 transpose_b=true
            return j = next
            return y = product
        }}
        input x: i32[?]
        rows = GatherV2({table}, x, 0)
        loop = StatelessWhile(0, rows) cond=@More body=@Step
        y = Neg(loop:1)"
    ));
    let (small, report) = quantize(&model, &[], &Options::default()).unwrap();
    assert_eq!(Vec::from_iter(report.layers.iter().map(|layer| layer.treatment)), [Weights; 2]);
    assert!(small.encode().unwrap().len() < 2 * table.len());
    assert!((1e-4..0.03).contains(&distance(&start(small), &model, &Tensor::vector(vec![3, 60]))));
}

#[test]
fn a_bad_sample_is_named_with_its_input() {
    let mut poisoned = noise(&[1, 6, 6, 16], 1);
    poisoned.as_mut_slice::<f32>().unwrap()[5] = f32::NAN;
    let cases = [
        (vec![], r#"the input "x" is missing"#),
        (vec![("z", noise(&[1], 1))], r#"no input "z""#),
        (vec![("x", noise(&[1, 6, 6], 1))], r#"input "x": it must have shape [?,6,6,16]"#),
        (vec![("x", Tensor::zeros(DType::I32, &[1, 6, 6, 16]).unwrap())], r#"input "x": it must be f32"#),
        (vec![("x", poisoned)], r#"input "x": element 5 is NaN"#),
    ];
    for (inputs, cause) in cases {
        let error =
            quantize(&classifier(), &[Sample::new("bad.npz", inputs)], &Options::default()).unwrap_err().to_string();
        assert!(error.contains("bad.npz") && error.contains(cause), "{error}");
    }
}
