//! What fuzzing found, one small graph for each kind.

use tfgraph_graph_ir::Code;
use tfgraph_tests::{graph, run_all, session, tensor};

#[test]
fn a_host_constant_must_have_its_declared_dtype() {
    let error = session(graph("y = HostConst() dtype=i32 value=f32[]{1}"), false).run(&[], &["y"]).unwrap_err();
    assert!(error.code() == Code::InvalidArgument && error.message().contains("says i32"), "{error}");
}

#[test]
fn inference_claims_no_shape_that_the_kernel_does_not_check() {
    let producers = [
        "made = PlaceholderWithDefault(x) shape=shape[2]",
        r#"one = [1.0]; made = FusedBatchNormV3(x, one, one, one, one) data_format="NDHWC""#,
    ];
    for producer in producers {
        let optimized = run_all(&format!("input x: f32; {producer}; fetch y = Rank(made)")).after.graph;
        let rank = session(optimized, false).run(&[("x", tensor("f32[1,2,2,1]{1}"))], &["y"]);
        assert_eq!(rank.unwrap(), [tensor("4")], "{producer}");
    }
}
