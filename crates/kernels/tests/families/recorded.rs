//! Results and status codes that TensorFlow gave.

use tfgraph_graph_ir::{DType, Tensor};

use crate::harness::{cases, graph, run};

/// Floats, and the parts of complex numbers, agree to the precision of their type; everything else is equal.
fn agree(got: &Tensor, want: &Tensor) -> bool {
    let (part, tolerance) = match want.dtype() {
        _ if got.dtype() != want.dtype() || got.shape() != want.shape() => return false,
        DType::F32 | DType::C64 => (DType::F32, 2e-5),
        DType::F64 | DType::C128 => (DType::F64, 1e-10),
        DType::F16 | DType::BF16 => (want.dtype(), 1e-2),
        _ => return got == want,
    };
    let parts = |tensor: &Tensor| {
        tensor.clone().bitcast(part, &[tensor.bytes().len() / part.size()]).unwrap().to_f64s().unwrap()
    };
    let close = |(a, b): (f64, f64)| {
        a == b || (a.is_nan() && b.is_nan()) || (b.is_finite() && (a - b).abs() <= tolerance * (b.abs() + 0.01))
    };
    parts(got).into_iter().zip(parts(want)).all(close)
}

fn check(family: &str) {
    let mut faults = Vec::new();
    for (source, expected) in cases(family) {
        let got = run(&graph(source));
        let holds = match &got {
            Err(error) => error.code().to_string() == expected,
            Ok(_) if expected.starts_with(char::is_uppercase) => false,
            Ok(got) => {
                let want = run(&graph(&format!("IdentityN({expected})"))).unwrap();
                got.len() == want.len() && got.iter().zip(&want).all(|(got, want)| agree(got, want))
            }
        };
        faults.extend((!holds).then(|| format!("{source}\n   got {got:?}\n  want {expected}")));
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn math() {
    check("math");
}

#[test]
fn array() {
    check("array");
}

#[test]
fn state() {
    check("state");
}

#[test]
fn text() {
    check("text");
}

#[test]
fn nn() {
    check("nn");
}

#[test]
#[cfg(all(feature = "fft", feature = "linalg"))]
fn linalg() {
    check("linalg");
}

#[test]
#[cfg(all(feature = "fft", feature = "images"))]
fn media() {
    check("media");
}
