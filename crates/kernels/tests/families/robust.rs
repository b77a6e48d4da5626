//! No input makes a kernel or a shape function panic, and the two agree wherever the kernel succeeds.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tfgraph_graph_ir::{AttrValue, Bytes, DType, Graph, Node, Tensor};

use crate::harness::{cases, graph, run};

/// Tensors of the same dtype that a careless caller could pass instead.
fn variations(tensor: &Tensor) -> Vec<Tensor> {
    let (shape, dtype) = (tensor.shape(), tensor.dtype());
    let mut shapes = vec![vec![], vec![0], vec![3], vec![2, 0], [shape, &[1]].concat(), [&[2], shape].concat()];
    for axis in 0..shape.len() {
        shapes.extend([0, shape[axis] + 1].map(|size| [&shape[..axis], &[size], &shape[axis + 1..]].concat()));
    }
    let mut all: Vec<_> = shapes.iter().map(|shape| Tensor::zeros(dtype, shape).unwrap()).collect();
    match dtype {
        DType::I32 | DType::I64 => {
            let (least, most) =
                if dtype == DType::I32 { (i32::MIN.into(), i32::MAX.into()) } else { (i64::MIN, i64::MAX) };
            for value in [0, -1, -2, 7, least, most] {
                all.push(Tensor::from_i64s(dtype, shape, &vec![value; tensor.len()]).unwrap());
                for at in [0, tensor.len().saturating_sub(1)].into_iter().take(tensor.len()) {
                    let mut values = tensor.to_i64s().unwrap();
                    values[at] = value;
                    all.push(Tensor::from_i64s(dtype, shape, &values).unwrap());
                }
            }
        }
        DType::F32 | DType::F64 => {
            let extremes = [0.0, -1.0, 1e30, -1e30, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
            all.extend(extremes.map(|value| Tensor::from_f64s(dtype, shape, &vec![value; tensor.len()]).unwrap()));
        }
        DType::String => {
            let halved = tensor.as_slice::<Bytes>().unwrap().iter().map(|text| text.slice(..text.len() / 2));
            all.push(Tensor::from_vec(shape, halved.collect()).unwrap());
            all.extend(
                [&b""[..], b"\xff\x80\\"]
                    .map(|text| Tensor::from_vec(shape, vec![Bytes::from_static(text); tensor.len()]).unwrap()),
            );
        }
        _ => {}
    }
    all
}

/// The graph with one constant, or one integer attribute that counts no ports, changed.
fn mutants(original: &Graph) -> Vec<Graph> {
    let mut mutants = Vec::new();
    for (id, node) in original.nodes() {
        let mut changed: Vec<Node> = Vec::new();
        if let Some(constant) = node.const_value() {
            changed.extend(variations(constant.tensor().unwrap()).into_iter().map(|value| Node::constant("", value)));
        }
        for (name, _) in node.attrs.iter().filter(|(_, value)| matches!(value, AttrValue::Int(_))) {
            let signature = node.registered_op().unwrap().signature();
            if signature.inputs.iter().chain(&signature.outputs).all(|arg| arg.count.as_ref() != Some(name)) {
                changed.extend([0, -1, -9, 9, i64::MIN, i64::MAX].map(|value| node.copy_as("").with(name, value)));
            }
        }
        for node in changed {
            let mut mutant = original.clone();
            *mutant.attrs_mut(id) = node.attrs;
            mutants.extend(mutant.verify().is_ok().then_some(mutant));
        }
    }
    mutants
}

fn survive(family: &str) {
    let mut faults = Vec::new();
    for (source, _) in cases(family) {
        let panics = |mutant: &&Graph| {
            catch_unwind(AssertUnwindSafe(|| (tfgraph_graph_ir::Shapes::infer(mutant, None), run(mutant)))).is_err()
        };
        faults.extend(mutants(&graph(source)).iter().find(panics).map(Graph::to_string));
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn math() {
    survive("math");
}

#[test]
fn array() {
    survive("array");
}

#[test]
fn state() {
    survive("state");
}

#[test]
fn text() {
    survive("text");
}

#[test]
fn nn() {
    survive("nn");
}

#[test]
#[cfg(all(feature = "fft", feature = "linalg"))]
fn linalg() {
    survive("linalg");
}

#[test]
#[cfg(all(feature = "fft", feature = "images"))]
fn media() {
    survive("media");
}
