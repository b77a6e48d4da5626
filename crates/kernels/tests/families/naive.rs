//! The fast paths, at sizes that reach them and that threads share, against ndarray's plain loops.

use tfgraph_graph_ir::ndarray::{ArrayD, Axis, Dimension, IxDyn, Slice, concatenate};
use tfgraph_graph_ir::{Bytes, DType, Node, PartialShape, Tensor};

use crate::harness::{environment, run_node};

const SHAPES: [&[usize]; 7] =
    [&[70_001], &[9001, 3], &[3, 9001], &[301, 257], &[3, 40, 17, 33], &[2, 1, 3, 5, 4], &[5, 0, 3]];
/// One dtype for the SIMD paths, and two other sizes of element.
const DTYPES: [DType; 3] = [DType::F32, DType::F64, DType::I16];

/// Small whole numbers, which every dtype holds and adds exactly.
fn sample(shape: &[usize], seed: usize) -> ArrayD<f64> {
    let values =
        (0..shape.iter().product::<usize>()).map(|at| ((at + seed) * 2_654_435_761 % 1_000_003 % 7) as f64 - 3.0);
    ArrayD::from_shape_vec(shape, values.collect()).unwrap()
}

fn typed(array: &ArrayD<f64>, dtype: DType) -> Tensor {
    Tensor::from_f64s(dtype, array.shape(), &array.iter().copied().collect::<Vec<_>>()).unwrap()
}

fn ints(values: impl IntoIterator<Item = usize>) -> Tensor {
    Tensor::vector(values.into_iter().map(|value| value as i32).collect())
}

/// Runs the node with inputs of its own, which it may write over, and with shared ones, which it must not.
fn check(node: &Node, data: &[&ArrayD<f64>], arguments: &[Tensor], want: &ArrayD<f64>) {
    for dtype in DTYPES {
        let inputs =
            || data.iter().map(|array| typed(array, dtype)).chain(arguments.iter().cloned()).collect::<Vec<_>>();
        let (node, shared, want) =
            (node.copy_as("n").with("T", dtype).with("Tparams", dtype), inputs(), typed(want, dtype));
        for given in [inputs(), shared.clone()] {
            let got = run_node(&environment(), &node, given).unwrap();
            assert!(got[0].shape() == want.shape() && got[0].to_f64s() == want.to_f64s(), "{node} of {shared:?}");
        }
        assert!(shared == inputs(), "{node} changed a shared input");
    }
}

#[test]
fn broadcasting() {
    for shape in SHAPES {
        let full = sample(shape, 0);
        let part = |kept: usize, seed| {
            sample(
                &(0..shape.len()).map(|axis| if kept >> axis & 1 == 1 { shape[axis] } else { 1 }).collect::<Vec<_>>(),
                seed,
            )
        };
        for kept in 0..1 << shape.len() {
            let (a, b) = (part(kept, 1), part(!kept, 2));
            for (a, b) in [(&full, &a), (&a, &full), (&a, &b)] {
                check(&Node::new("", "Sub"), &[a, b], &[], &(a - b));
            }
        }
    }
}

#[test]
fn reductions() {
    for shape in SHAPES {
        let x = sample(shape, 3);
        for chosen in 0..1 << shape.len() {
            let axes: Vec<_> = (0..shape.len()).rev().filter(|axis| chosen >> axis & 1 == 1).collect();
            let folded = |start: f64, step: fn(&f64, &f64) -> f64| {
                axes.iter().fold(x.clone(), |x, &axis| x.fold_axis(Axis(axis), start, step))
            };
            check(&Node::new("", "Sum"), &[&x], &[ints(axes.clone())], &folded(0.0, |a, b| a + b));
            check(&Node::new("", "Max"), &[&x], &[ints(axes.clone())], &folded(f64::NEG_INFINITY, |a, b| a.max(*b)));
        }
    }
}

#[test]
fn transposition() {
    for shape in SHAPES {
        let x = sample(shape, 4);
        for first in 0..shape.len() {
            for shift in 1..shape.len() - first {
                let mut order: Vec<_> = (0..shape.len()).collect();
                order[first..].rotate_left(shift);
                check(&Node::new("", "Transpose"), &[&x], &[ints(order.clone())], &x.clone().permuted_axes(order));
            }
        }
    }
}

#[test]
fn work_along_each_axis() {
    for (shape, axis) in SHAPES.into_iter().flat_map(|shape| (0..shape.len()).map(move |axis| (shape, axis))) {
        let (x, which) = (sample(shape, 5), Tensor::scalar(axis as i32));
        let every_third = x.slice_axis(Axis(axis), Slice::new(0, None, 3)).to_owned();
        let joined = concatenate(Axis(axis), &[every_third.view(), x.view()]).unwrap();
        check(&Node::new("", "ConcatV2").with("N", 2), &[&every_third, &x], std::slice::from_ref(&which), &joined);

        let gather = Node::new("", "GatherV2").with("Tindices", DType::I32).with("Taxis", DType::I32);
        check(&gather, &[&x], &[ints((0..shape[axis]).step_by(3)), which.clone()], &every_third);

        let reversed = x.slice_axis(Axis(axis), Slice::new(0, None, -1)).to_owned();
        check(&Node::new("", "ReverseV2"), &[&x], &[ints([axis])], &reversed);

        let mut sums = x.clone();
        sums.accumulate_axis_inplace(Axis(axis), |before, sum| *sum += before);
        check(&Node::new("", "Cumsum"), &[&x], &[which], &sums);
    }
}

#[test]
fn padding_and_tiling() {
    for shape in SHAPES {
        let (x, rank) = (sample(shape, 6), shape.len());
        let mut padded = ArrayD::zeros(shape.iter().map(|size| size + 3).collect::<Vec<_>>());
        padded.slice_each_axis_mut(|_| Slice::new(1, Some(-2), 1)).assign(&x);
        check(&Node::new("", "Pad"), &[&x], &[ints([1, 2].repeat(rank)).reshaped(&[rank, 2]).unwrap()], &padded);

        let times: Vec<_> = (0..rank).map(|axis| 2 - axis % 2).collect();
        let source =
            |place: IxDyn| x[&*place.slice().iter().zip(shape).map(|(at, size)| at % size).collect::<Vec<_>>()];
        let tiled = ArrayD::from_shape_fn(
            shape.iter().zip(&times).map(|(size, times)| size * times).collect::<Vec<_>>(),
            source,
        );
        check(&Node::new("", "Tile"), &[&x], &[ints(times)], &tiled);
    }
}

#[test]
fn top_k_is_a_stable_sort() {
    let mut x = sample(&[40, 1003], 7).mapv(|value| value as f32);
    for at in 0..1003 {
        x[[0, at]] = at as f32;
        x[[1, at]] = if at % 30 == 7 { f32::NAN } else { f32::INFINITY };
        x[[2, at]] = f32::NEG_INFINITY;
    }
    for k in [1, 20, 1003] {
        let got =
            run_node(&environment(), &Node::new("n", "TopKV2").with("T", DType::F32), vec![x.clone().into(), k.into()])
                .unwrap();
        for (row, got) in x.rows().into_iter().zip(got[1].as_slice::<i32>().unwrap().chunks(k as usize)) {
            let mut order: Vec<i32> = (0..1003).collect();
            order.sort_by(|&a, &b| row[b as usize].total_cmp(&row[a as usize]));
            assert_eq!(got, &order[..k as usize]);
        }
    }
}

#[test]
fn examples_are_parsed_in_shares() {
    let field = |number: u32, payload: &[u8]| {
        let mut encoded = Vec::new();
        tfgraph_proto::wire::put_message(&mut encoded, number, payload);
        encoded
    };
    let entry = |key: &str, kind: u32, list: Vec<u8>| {
        field(1, &[field(1, key.as_bytes()), field(2, &field(kind, &list))].concat())
    };
    let words = |row: usize| (0..row % 4).map(move |at| format!("{row}-{}", "x".repeat(50 * at)));
    let record = |row: usize| {
        let mut map = entry("words", 1, words(row).flat_map(|word| field(1, word.as_bytes())).collect());
        if !row.is_multiple_of(5) {
            map.extend(entry("number", 2, field(1, &(row as f32).to_le_bytes())));
        }
        Bytes::from(field(1, &map))
    };
    let keys = |keys: &[&'static str]| Tensor::vector(keys.iter().map(|&key| Bytes::from(key)).collect());
    let node = Node::new("n", "ParseExampleV2")
        .with("num_sparse", 0)
        .with("sparse_types", Vec::<DType>::new())
        .with("Tdense", [DType::F32])
        .with("dense_shapes", [PartialShape::scalar()])
        .with("ragged_value_types", [DType::String])
        .with("ragged_split_types", [DType::I64]);
    let records = Tensor::vector((0..1000).map(record).collect());
    let inputs = vec![records, keys(&[]), keys(&[]), keys(&["number"]), keys(&["words"]), Tensor::scalar(-1f32)];

    let got = run_node(&environment(), &node, inputs).unwrap();
    let numbers = (0..1000).map(|row| if row % 5 == 0 { -1.0 } else { row as f32 });
    let splits = (0..=1000).map(|rows| (0..rows).map(|row| row % 4).sum::<i64>());
    assert_eq!(got[0], Tensor::vector(numbers.collect()));
    assert_eq!(got[1], Tensor::vector((0..1000).flat_map(words).map(Bytes::from).collect()));
    assert_eq!(got[2], Tensor::vector(splits.collect()));
}

#[test]
fn threads_do_not_change_a_random_stream() {
    for op in ["StatelessRandomUniform", "StatelessRandomNormal", "StatelessTruncatedNormal"] {
        let draw = |len| {
            run_node(&environment(), &Node::new("n", op).with("Tseed", DType::I32), vec![ints([len]), ints([1, 2])])
                .unwrap()
                .remove(0)
        };
        let long = draw(30_001);
        assert_eq!(long.rows(0..20_002).unwrap(), draw(20_002));
        assert_eq!(long.rows(0..7).unwrap(), draw(7));
    }
}
