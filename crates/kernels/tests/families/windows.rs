//! The tuned paths for volumes and transposed convolutions, against the plain loops that `f64` takes.

use tfgraph_graph_ir::{DType, Node, Tensor};
use tfgraph_kernels::{Context, Site, make_kernel};

use crate::harness::{Backward, environment};

/// Small whole numbers, which both dtypes add exactly.
fn sample(dtype: DType, shape: &[usize]) -> Tensor {
    let value = |at: usize| (at * 2_654_435_761 % 1_000_003 % 7) as f64 - 3.0;
    Tensor::from_f64s(dtype, shape, &(0..shape.iter().product()).map(value).collect::<Vec<_>>()).unwrap()
}

/// The filter is input 1, and is tried both as a constant and not.
#[track_caller]
fn check(node: &Node, inputs: impl Fn(DType) -> Vec<Tensor>) {
    let run = |dtype: DType, is_constant: bool| {
        let (environment, node, mut inputs) = (environment(), node.copy_as("n").with("T", dtype), inputs(dtype));
        let (context, mut outputs) = (Context::new(&environment, &Backward), Vec::new());
        let constants = vec![None, inputs.get(1).cloned().filter(|_| is_constant)];
        let kernel = make_kernel(&Site::new(&node, context, constants).unwrap()).unwrap();
        kernel.compute(&context, &mut inputs, &mut outputs).unwrap();
        (outputs[0].shape().to_vec(), outputs[0].to_f64s().unwrap())
    };
    let want = run(DType::F64, false);
    for (shape, values) in [run(DType::F32, false), run(DType::F32, true)] {
        let is_close = values.iter().zip(&want.1).all(|(got, want)| (got - want).abs() < 1e-6);
        assert!(
            shape == want.0 && is_close,
            "{node} of {:?}",
            inputs(DType::F32).iter().map(Tensor::describe).collect::<Vec<_>>()
        );
    }
}

#[test]
fn volumes_are_convolved_in_bands() {
    let sizes: [([usize; 5], [usize; 5]); 6] = [
        ([2, 4, 7, 6, 3], [3, 3, 3, 3, 5]),
        ([1, 2, 60, 50, 12], [2, 3, 1, 12, 3]),
        ([3, 9, 17, 16, 18], [3, 1, 2, 6, 6]),
        ([1, 3, 4, 4, 4], [1, 2, 2, 1, 4]),
        ([2, 3, 30, 30, 5], [1, 1, 1, 5, 2]),
        ([0, 3, 4, 4, 2], [2, 2, 2, 2, 2]),
    ];
    for (input, filter) in sizes {
        for (strides, dilations) in [([1; 5], [1; 5]), ([1, 2, 3, 1, 1], [1; 5]), ([1; 5], [1, 1, 2, 2, 1])] {
            for padding in ["SAME", "VALID"] {
                let node = Node::new("", "Conv3D").with("strides", strides).with("dilations", dilations);
                check(&node.with("padding", padding), |dtype| vec![sample(dtype, &input), sample(dtype, &filter)]);
            }
        }
    }
}

#[test]
fn volumes_are_pooled() {
    for op in ["MaxPool3D", "AvgPool3D"] {
        for (sizes, strides, padding) in
            [([1, 2, 2, 2, 1], [1, 2, 2, 2, 1], "VALID"), ([1, 3, 2, 4, 1], [1, 2, 1, 3, 1], "SAME")]
        {
            let node = Node::new("", op).with("ksize", sizes).with("strides", strides).with("padding", padding);
            check(&node, |dtype| vec![sample(dtype, &[2, 7, 12, 11, 37])]);
        }
    }
}

#[test]
fn a_transposed_convolution_is_one_convolution_for_each_phase() {
    for [height, width] in [[4usize, 5], [41, 36]] {
        for [rows, columns, down, across] in
            [[2, 2, 2, 2], [3, 3, 2, 2], [4, 3, 2, 3], [3, 2, 1, 1], [4, 5, 3, 2], [1, 2, 2, 2]]
        {
            for padding in ["SAME", "VALID"] {
                let reach = |taps: usize| if padding == "SAME" { 1 } else { taps };
                let input = [2, (height - reach(rows)) / down + 1, (width - reach(columns)) / across + 1, 3];
                let node = Node::new("", "Conv2DBackpropInput").with("strides", vec![1, down, across, 1]);
                let shape = Tensor::vector(vec![2, height as i32, width as i32, 9]);
                check(&node.with("padding", padding), |dtype| {
                    vec![shape.clone(), sample(dtype, &[rows, columns, 9, 3]), sample(dtype, &input)]
                });
            }
        }
    }
}
