//! The README's example without the command, so that it also runs under an emulator.

use tfgraph_graph_ir::{DType, Graph, Tensor};
use tfgraph_tests::{assert_close, session};

#[test]
fn the_example_reads_its_digits() {
    const SHAPE: [usize; 3] = [5, 8, 8];
    let graph = Graph::decode(include_bytes!("../../../examples/digits/digits.pb")).unwrap();
    // The values end the .npy file.
    let file = include_bytes!("../../../examples/digits/sample.npy");
    let images =
        Tensor::from_bytes(DType::F32, &SHAPE, &file[file.len() - 4 * SHAPE.iter().product::<usize>()..]).unwrap();

    let run = |optimizes| {
        session(graph.clone(), optimizes).run(&[("image", images.clone())], &["digit", "confidence"]).unwrap()
    };
    let [written, optimized] = [false, true].map(run);
    assert_eq!([&written[0], &optimized[0]], [&Tensor::from([9i64, 0, 8, 9, 8]); 2]);
    assert_close(&optimized[1], &written[1], 1e-5);
}
