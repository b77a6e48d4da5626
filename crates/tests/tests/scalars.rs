//! The executor computes scalars without their kernels, and must agree with them.

use tfgraph_graph_ir::{Code, DType, Tensor};
use tfgraph_session::{Request, RunOptions};
use tfgraph_tests::{graph, session, tensor};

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
    let binary = "AddN AddV2 Sub Mul FloorDiv FloorMod TruncateDiv Pow Maximum Minimum Less GreaterEqual NotEqual";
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

/// Random arithmetic on `a` and `b` whose last nodes are `n18` and `n19`, in the form of a function's body.
fn arithmetic(seed: u64) -> String {
    let mut state = seed;
    let mut below = |bound: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % bound
    };
    let mut names = ["a", "b", "3", "-2"].map(String::from).to_vec();
    let nodes = (0..20).map(|index| {
        let ops = [
            ("Sub", 2),
            ("Mul", 2),
            ("AddV2", 2),
            ("FloorDiv", 2),
            ("Abs", 1),
            ("Identity", 1),
            ("AddN", 1 + below(4)),
        ];
        let (op, count) = ops[below(ops.len())];
        let inputs: Vec<&str> = (0..count).map(|_| &*names[names.len() - 1 - below(names.len().min(7))]).collect();
        let length = if op == "AddN" { format!("N={count}") } else { String::new() };
        let control = if index > 0 && below(4) == 0 { format!("^n{}", below(index)) } else { String::new() };
        let node = format!("n{index} = {op}({}) T=i32 {length} {control}\n", inputs.join(", "));
        names.push(format!("n{index}"));
        node
    });
    nodes.collect()
}

/// A profile takes no shortcut: it runs every kernel.
#[test]
fn runs_of_scalar_steps_agree_with_their_kernels() {
    let mut outcomes = [0; 2];
    for seed in 0..150 {
        let body = arithmetic(seed);
        let step = format!(
            "function Step(i: i32, a: i32, b: i32) -> (j: i32, c: i32, d: i32) {{
              {body} next = AddV2(i, 1) T=i32; return j = next; return c = n19; return d = a
            }}
            function More(i: i32, a: i32, b: i32) -> (go: bool) {{ less = Less(i, 3) T=i32; return go = less }}"
        );
        let forms = [
            format!("a = Identity(p); b = Identity(q); {body} y = Pack(n18, n19)"),
            format!(
                "odd = Less(p, 0); s = Switch(p, odd); a = Identity(s:1); b = Identity(q); {body} y = Merge(n19, s)"
            ),
            format!("{step}\nloop = While(0, p, q) cond=@More body=@Step; y = Sub(loop:1, loop:2)"),
        ];
        for form in forms {
            let session = session(graph(&format!("input p: i32; input q: i32\n{form}")), false);
            let request = Request::named(&session.graph(), &["p", "q"], &["y"], &[]).unwrap();
            for feeds in [["7", "-5"], ["-9", "4"], ["0", "0"], ["-3", "[2, 5]"]] {
                let feeds = feeds.map(tensor).to_vec();
                let got = session.run_request(&request, feeds.clone(), &RunOptions::default());
                outcomes[usize::from(got.is_ok())] += 1;
                assert_eq!(got, session.profile(&request, feeds, drop), "{form}");
            }
        }
    }
    assert!(outcomes.iter().all(|&count| count > 300), "errors and results must both be common: {outcomes:?}");
}
