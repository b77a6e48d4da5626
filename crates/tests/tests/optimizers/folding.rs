use insta::assert_snapshot;
use tfgraph_tests::run_stages;

use crate::arithmetic::{stays, table};

#[test]
fn small_rules() {
    assert_snapshot!(table("
        fold-constants | c = [1, 2, 3]; a = Mul(c, c); fetch z = Sub(i, a) | c = | feed c =
        fold-constants | a = FloorDiv(7, 2); fetch z = Sub(i, a) | 7, 2 | 7, 0
        fold-constants | a = Fill([3, 3], 2.0); fetch z = Sub(x, a) | [3, 3] | [4096, 4096, 3, 3]
        fold-constants | s = Unpack([4, 5]) num=2; fetch z = AddN(s, s:1, s:1) | s = | feed s =
        fold-default | d = PlaceholderWithDefault(2) shape=shape[]; fetch z = Mul(i, d) | d = | feed d =
        fold-shapes | a = Exp(x); fetch z = Shape(a) | a = | feed a =
        fold-broadcast-args | a = Shape(x); b = BroadcastGradientArgs(a, [3]); fetch z = ConcatV2(b, b:1, 0) | Shape(x) | Abs(i)
        neutral-elements | fetch z = Mul(1.0, x) | 1.0 | f32[2,1,1]{1}
        neutral-elements | fetch z = Sub(x, f32[3]{0}) | x, f32[3]{0} | 0.0, x
        neutral-elements | fetch z = FloorDiv(i, 1) | i, 1 | x, 1.0
        neutral-elements | fetch z = Mul(x, -1.0) | -1.0 | 0.0
        constant-select | fetch z = SelectV2(false, 1.0, x) | false | true
        fold-fills | fetch z = OnesLike(x) | OnesLike | Abs
        push-down-constants | a = Sub(2.0, x); fetch z = Sub(a, [1.0, 2, 3]) | a = | fetch a =
        push-down-constants | a = Mul(x, 4.0); fetch z = Mul(1e30, a) | 4.0 | 1e30
        push-down-constants | a = Mul(x, 4.0); fetch z = Mul(a, 1e-30) | 4.0 | 1e-30
        join-constant-terms | fetch z = AddN([1, 2, 3], i, [4, 5, 6]) | [4, 5, 6] | j
        no-op-array-ops | fetch z = Slice(x, [0, 0], [-1, 3]) | -1, 3 | -1, 2
        no-op-array-ops | fetch z = StridedSlice(x, [0], [0], [1]) begin_mask=1 end_mask=1 | [1] | [-1]
        no-op-array-ops | fetch z = Pad(x, i32[2,2]{0}) | {0} | {1}
        no-op-array-ops | fetch z = Tile(x, [1, 1]) | 1, 1 | 1, 2
        single-operand | fetch z = AddN(x) | (x) | (x, y)
        no-op-reductions | a = ExpandDims(x, 1); fetch z = Max(a, 1) | a, 1 | a, 0
        constant-reshape-target | input u: f32[?,2]; s = Shape(u); fetch z = Reshape(u, s) | [?,2] | [?,?]
        strip-gradient-markers | a = StopGradient(x); fetch z = Neg(a) | a = | feed a =
        prune-unreachable | a = Neg(x); b = Pack(a, y); c = Pack(i, j); d = Select(p, c, c); fetch z = Neg(b) | fetch z | z"));
}

#[test]
fn debug_ops_go_only_on_request() {
    let text = r#"input x: f32[]; ok = Greater(x, 9.0); check = Assert(ok, x); y = CheckNumerics(x) message="" ^check; fetch z = Neg(y)"#;
    stays("pruner", text);
    assert_snapshot!(run_stages(&["strip-debug-ops", "dependency"], text).sorted());
}
