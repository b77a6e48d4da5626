//! The ops that Grappler leaves in the graphs that it has optimized. A session takes them apart before it runs them.

use crate::op::Registry;

/// TensorFlow's own list of `args` has changed between versions; these take them all.
pub(super) fn register(ops: &mut Registry) {
    ops.declare(
        r#"_FusedConv2D(input: T, filter: T, args: num_args*T) -> (output: T) [T: type, TArgs: list(type) >= 0 = [],
        num_args: int >= 0, num_host_args: int = 0, strides: list(int), padding: string, explicit_paddings: list(int) = [],
        data_format: string = "NHWC", filter_format: string = "HWIO", dilations: list(int) = [1, 1, 1, 1],
        use_cudnn_on_gpu: bool = true, fused_ops: list(string) = [], epsilon: float = 0.0001, leakyrelu_alpha: float = 0.2]"#,
    );
    ops.declare(
        r#"_FusedDepthwiseConv2dNative(input: T, filter: T, args: num_args*T) -> (output: T) [T: type,
        num_args: int >= 0, strides: list(int), padding: string, data_format: string = "NHWC",
        dilations: list(int) = [1, 1, 1, 1], fused_ops: list(string) = [], epsilon: float = 0.0001, leakyrelu_alpha: float = 0.2]"#,
    );
    ops.declare(
        "_FusedMatMul(a: T, b: T, args: num_args*T) -> (product: T) [T: type, num_args: int >= 0,
        transpose_a: bool = false, transpose_b: bool = false, fused_ops: list(string) = [], epsilon: float = 0.0001,
        leakyrelu_alpha: float = 0.2]",
    );
    ops.declare("_UnaryOpsComposition(x: T) -> (y: T) [T: type, op_names: list(string)]");
}
