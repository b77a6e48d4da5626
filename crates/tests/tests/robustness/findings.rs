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

#[test]
fn a_gather_checks_the_element_shape_that_it_declares() {
    let text = "array = TensorArrayV3(1) dtype=i32; written = TensorArrayWriteV3(array, 0, 5, array:1)
        y = TensorArrayGatherV3(array, [0], written) dtype=i32 element_shape=shape[2]";
    let error = session(graph(text), false).run(&[], &["y"]).unwrap_err();
    assert!(error.code() == Code::InvalidArgument && error.message().contains("holds i32[]"), "{error}");
}

#[test]
fn a_function_with_malformed_references_reads_back_as_it_is() {
    let text =
        "function F(a: f32) -> (b: f32) {\n  verbatim\n  n = Neg(a) T=f32\n  m = Abs(n:7) T=f32\n  return b = m\n}\n";
    assert_eq!(tfgraph_tests::graph(text).to_string(), text);
}

#[test]
fn a_quantized_relu_gives_no_other_type_than_it_declares() {
    for op in ["QuantizedRelu", "QuantizedRelu6"] {
        let text = format!("y = {op}(qi8[]{{-128}}, -1.0, 1.0) out_type=qu8");
        let error = session(graph(&text), false).run(&[], &["y"]).unwrap_err();
        assert!(error.code() == Code::InvalidArgument && error.message().contains("out_type"), "{error}");
    }
}

#[test]
fn a_dense_table_holds_a_key_once_after_its_neighbour_is_removed() {
    // 1 and 9 want the same bucket.
    let text = "t = MutableDenseHashTableV2(i64[]{-1}, i64[]{-2}) value_dtype=i32 initial_num_buckets=8
        both = LookupTableInsertV2(t, i64[2]{1, 9}, [7, 8])
        first_gone = LookupTableRemoveV2(t, i64[1]{1}) ^both
        again = LookupTableInsertV2(t, i64[1]{9}, [5]) ^first_gone
        size = LookupTableSizeV2(t) ^again
        second_gone = LookupTableRemoveV2(t, i64[1]{9}) ^size
        found = LookupTableFindV2(t, i64[1]{9}, 0) ^second_gone";
    let results = session(graph(text), false).run(&[], &["size", "found"]);
    assert_eq!(results.unwrap(), [tensor("i64[]{1}"), tensor("[0]")]);
}
