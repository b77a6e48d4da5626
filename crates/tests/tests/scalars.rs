//! The executor computes scalars without their kernels, and must agree with them.

use tfgraph_graph_ir::{Code, DType, Tensor};
use tfgraph_tests::{graph, session};

const NUMBERS: [f64; 9] = [0.0, 1.0, -1.0, 7.0, -3.5, 100.0, 3e9, f64::INFINITY, f64::NAN];

/// Runs `y = node` on scalars `a` and `b`, and on vectors of one element, which go through the kernel.
fn agrees(dtype: DType, node: &str) {
    let session = session(graph(&format!("input a: {dtype}; input b: {dtype}; y = {node}")), false);
    let run = |shape: &[usize], pair: [f64; 2]| -> Result<Tensor, Code> {
        let [a, b] = pair.map(|number| Tensor::from_f64s(dtype, shape, &[number]).unwrap());
        let mut results = session.run(&[("a", a), ("b", b)], &["y"]).map_err(|error| error.code())?;
        assert_eq!(results[0].shape(), shape);
        Ok(results.remove(0).reshaped(&[]).unwrap())
    };
    assert!(run(&[], [7.0, 1.0]).is_ok(), "{node} does not run on {dtype}");
    for pair in NUMBERS.into_iter().flat_map(|a| NUMBERS.map(|b| [a, b])) {
        // As text, since NaNs may differ in their bits.
        assert_eq!(format!("{:?}", run(&[], pair)), format!("{:?}", run(&[1], pair)), "{node} of {dtype} {pair:?}");
    }
}

#[test]
fn scalars_give_their_kernels_results_and_errors() {
    let binary = "AddV2 Sub Mul FloorDiv FloorMod TruncateDiv Pow Maximum Minimum Less GreaterEqual NotEqual";
    for dtype in [DType::F16, DType::F32, DType::F64, DType::I8, DType::I32, DType::I64] {
        binary.split(' ').for_each(|op| agrees(dtype, &format!("{op}(a, b)")));
        ["Abs", "Neg", "Sign", "Square"].into_iter().for_each(|op| agrees(dtype, &format!("{op}(a)")));
        for to in [DType::Bool, DType::F16, DType::F32, DType::F64, DType::U8, DType::I64, DType::C64, DType::C128] {
            agrees(dtype, &format!("Cast(a) DstT={to}"));
        }
    }
    for node in ["Tanh(a)", "Exp(a)", "IsNan(a)", "Atan2(a, b)", "RealDiv(a, b)", "Complex(a, b)"] {
        agrees(DType::F32, node);
    }
    agrees(DType::F64, "Complex(a, b) Tout=c128");
    ["Mul(a, b)", "ComplexAbs(a)"].into_iter().for_each(|node| agrees(DType::C64, node));
    ["LogicalAnd(a, b)", "LogicalNot(a)", "Equal(a, b)"].into_iter().for_each(|node| agrees(DType::Bool, node));
}
