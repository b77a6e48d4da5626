//! The attributes of VHLO's operations, which a file stores without their names, in alphabetical order.

/// The names, separated by spaces, for an operation with its version. Those that we do not read are left out.
pub(super) fn names(operation: &str) -> &'static str {
    match operation {
        "broadcast_in_dim_v1" | "dynamic_broadcast_in_dim_v1" => "broadcast_dimensions",
        "broadcast_v1" => "broadcast_sizes",
        "call_v1" => "callee",
        "cholesky_v1" => "lower",
        "compare_v1" => "compare_type comparison_direction",
        "composite_v1" | "composite_v2" => "composite_attributes decomposition name",
        "concatenate_v1" | "get_dimension_size_v1" | "sort_v1" => "dimension",
        "constant_v1" => "value",
        "convolution_v1" | "dynamic_conv_v1" => {
            "batch_group_count feature_group_count input_batch_dimension input_feature_dimension \
             input_spatial_dimensions kernel_input_feature_dimension kernel_output_feature_dimension \
             kernel_spatial_dimensions lhs_dilation output_batch_dimension output_feature_dimension \
             output_spatial_dimensions padding precision_config rhs_dilation window_reversal window_strides"
        }
        "dynamic_conv_v2" => {
            "batch_group_count feature_group_count input_batch_dimension input_feature_dimension \
             input_spatial_dimensions kernel_input_feature_dimension kernel_output_feature_dimension \
             kernel_spatial_dimensions lhs_dilation output_batch_dimension output_feature_dimension \
             output_spatial_dimensions precision_config rhs_dilation window_reversal window_strides"
        }
        "custom_call_v1" | "custom_call_v2" => "api_version backend_config call_target_name called_computations",
        "dot_general_v1" => {
            "lhs_batching_dimensions lhs_contracting_dimensions precision_config rhs_batching_dimensions \
             rhs_contracting_dimensions"
        }
        "dot_general_v2" => {
            "accumulation_type allow_imprecise_accumulation lhs_batching_dimensions lhs_component_count \
             lhs_contracting_dimensions lhs_precision_type num_primitive_operations precision_config \
             rhs_batching_dimensions rhs_component_count rhs_contracting_dimensions"
        }
        "dynamic_gather_v1" => "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims start_index_map",
        "dynamic_gather_v2" => {
            "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims operand_batching_dims \
             start_index_map start_indices_batching_dims"
        }
        "dynamic_iota_v1" | "iota_v1" => "iota_dimension",
        "dynamic_slice_v1" => "slice_sizes",
        "fft_v1" => "fft_length fft_type",
        "func_v1" => "arg_attrs function_type res_attrs sym_name",
        "gather_v1" => {
            "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims slice_sizes start_index_map"
        }
        "gather_v2" => {
            "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims operand_batching_dims slice_sizes \
             start_index_map start_indices_batching_dims"
        }
        "map_v1" | "reduce_v1" | "reverse_v1" => "dimensions",
        "pad_v1" => "edge_padding_high edge_padding_low interior_padding",
        "reduce_precision_v1" => "exponent_bits mantissa_bits",
        "reduce_window_v1" => "base_dilations padding window_dilations window_dimensions window_strides",
        "scatter_v1" => {
            "index_vector_dim indices_are_sorted inserted_window_dims scatter_dims_to_operand_dims unique_indices \
             update_window_dims"
        }
        "scatter_v2" => {
            "index_vector_dim indices_are_sorted input_batching_dims inserted_window_dims \
             scatter_dims_to_operand_dims scatter_indices_batching_dims unique_indices update_window_dims"
        }
        "select_and_scatter_v1" => "padding window_dimensions window_strides",
        "slice_v1" => "limit_indices start_indices strides",
        "transpose_v1" => "permutation",
        "triangular_solve_v1" => "left_side lower transpose_a unit_diagonal",
        _ => "",
    }
}

/// `add` for `add_v1`. A version that we do not know keeps its suffix, and so is refused by name.
pub(super) fn without_version(operation: &str) -> &str {
    const SECOND_VERSIONS: &str = "cbrt composite cosine custom_call dot_general dynamic_conv dynamic_gather exponential \
        exponential_minus_one gather log log_plus_one logistic rsqrt scatter sine sqrt tan tanh";
    match operation.rsplit_once("_v") {
        Some((name, "1")) => name,
        Some((name, "2")) if SECOND_VERSIONS.split_ascii_whitespace().any(|known| known == name) => name,
        _ => operation,
    }
}
