use insta::assert_snapshot;
use tfgraph_tests::{Optimized, run_stages};

/// Runs one stage, which must fire and keep the values.
#[track_caller]
pub(crate) fn fires(stage: &str, text: &str) -> Optimized {
    let result = run_stages(&[stage], text);
    assert!(result.fired.contains(&stage), "{stage} did not fire on {text}");
    result.assert_same_values();
    result
}

#[track_caller]
pub(crate) fn stays(stage: &str, text: &str) {
    run_stages(&[stage], text).assert_unchanged();
}

fn inputs(declarations: &str) -> String {
    declarations.split(' ').map(|input| format!("input {}: f32{}\n", &input[..1], &input[1..])).collect()
}

#[test]
fn add_ops_rewrite_add_ops_of_identical_shape() {
    let text = inputs("a[2,2] b[2,2] c[2,2]")
        + "Add_ab = Add(a, b); Add_abc = Add(Add_ab, c); fetch outputs = Identity(Add_abc)";
    let result = fires("add-trees", &text);
    assert_eq!([result.node("Add_abc"), result.node("outputs")], ["AddN(a, b, c)", "Identity(Add_abc)"]);
    assert_snapshot!(result.sorted());
    stays("add-trees", &text.replace("Add_ab =", "fetch Add_ab ="));
}

#[test]
fn add_ops_rewrite_multiple_passes() {
    let text = inputs("a[2,2] b[2,2] c[2,2] x[2,2] y[2,2] z[2,2]")
        + "ab = Add(a, b); abc = Add(ab, c); xy = Add(x, y); xyz = Add(xy, z); Mul = Mul(abc, xyz); fetch outputs = Identity(Mul)";
    let result = fires("add-trees", &text);
    assert_eq!(
        ["abc", "xyz", "Mul"].map(|name| result.node(name)),
        ["AddN(a, b, c)", "AddN(x, y, z)", "Mul(abc, xyz)"]
    );
    assert_snapshot!(result.sorted());
    stays("add-trees", &text.replace("= Add(a", "= Sub(a").replace("= Add(x", "= Sub(x"));
}

#[test]
fn add_ops_rewrite_add_input_multiple_times() {
    let text = inputs("a[2,2] b[2,2] c[2,2]")
        + "ab = Add(a, b); bc = Add(b, c); all = Add(ab, bc); fetch outputs = Identity(all)";
    let result = fires("add-trees", &text);
    assert_eq!(result.node("all"), "AddN(a, b, b, c)");
    assert_snapshot!(result.sorted());
    stays("add-trees", &text.replace("Add(ab, bc)", "Add(ab, ab)"));
}

#[test]
fn add_ops_rewrite_add_ops_of_symbolically_equal_shape() {
    let sum = "ab = Add(a, b); abc = Add(ab, c); fetch outputs = Identity(abc)";
    let result = fires("add-trees", &format!("input x: f32[?,2]; a = Sin(x); b = Square(x); c = Round(x); {sum}"));
    assert_eq!(result.node("abc"), "AddN(a, b, c)");
    assert_snapshot!(result.sorted());
    stays("add-trees", &(inputs("a[?,2] b[?,2] c[?,2]") + sum));
}

#[test]
fn add_ops_rewrite_minimize_b_cast() {
    let sum = "ab = Add(a, b); abc = Add(ab, c); xy = Add(x, y); xyz = Add(xy, z); all = Add(abc, xyz); fetch outputs = Identity(all)";
    let result = fires("add-trees", &(inputs("a[4] b[4,4] c[4,4,4] x[4] y[4,4] z[4,4,4]") + sum));
    assert_eq!(
        ["all/AddN", "all/AddN_1", "all/AddN_2", "all/AddV2", "all"].map(|name| result.node(name)),
        ["AddN(a, x)", "AddN(b, y)", "AddN(c, z)", "AddV2(all/AddN, all/AddN_1)", "AddV2(all/AddV2, all/AddN_2)"]
    );
    assert_snapshot!(result.sorted());
    stays("add-trees", &(inputs("a b[4,4] c[4,4,4] x y z") + sum));
}

#[test]
fn add_ops_rewrite_minimize_b_cast_with_symbolic_shapes() {
    let text = r#"
        input small: f64[?,1,1]; input v: f64[1,4,4]; large = Add(small, v) on "/device:CPU:0"
        a = Sin(small); b = Square(large); c = Round(small); ab = Add(a, b); abc = Add(ab, c); fetch outputs = Identity(abc)"#;
    let result = fires("add-trees", text);
    assert_eq!(
        ["abc/AddN", "abc", "large"].map(|name| result.node(name)),
        ["AddN(a, c)", "AddV2(abc/AddN, b)", "Add(small, v)"]
    );
    assert_snapshot!(result.sorted());
    stays("add-trees", &text.replace("Add(a, b)", r#"Add(a, b) on "/device:CPU:0""#));
}

#[test]
fn remove_negation() {
    let text = inputs("x[2,2] y[2,2]") + "
        Neg_x = Neg(x); Neg_y = Neg(y)
        Add_x_y = Add(x, y); Add_negx_y = Add(Neg_x, y); Add_x_negy = Add(x, Neg_y); Add_negx_negy = Add(Neg_x, Neg_y)
        Sub_x_y = Sub(x, y); Sub_negx_y = Sub(Neg_x, y); Sub_x_negy = Sub(x, Neg_y); Sub_negx_negy = Sub(Neg_x, Neg_y)
        fetch add_all = Pack(Add_x_y, Add_negx_y, Add_x_negy, Add_negx_negy, Sub_x_y, Sub_negx_y, Sub_x_negy, Sub_negx_negy)";
    let result = fires("remove-negation", &text);
    assert_eq!(
        ["Add_negx_y", "Add_x_negy", "Add_negx_negy", "Sub_x_negy", "Sub_negx_negy", "Sub_negx_y"]
            .map(|name| result.node(name)),
        ["Sub(y, x)", "Sub(x, y)", "Sub(Neg_x, y)", "AddV2(x, y)", "Sub(y, x)", "Sub(Neg_x, y)"]
    );
    assert_snapshot!(result.sorted());
    stays("remove-negation", &text.replace("Neg_x =", "feed Neg_x =").replace("Neg_y =", "feed Neg_y ="));
}

#[test]
fn convert_sqrt_div_to_rsqrt_mul() {
    let text = inputs("x[2,3] y[2,3]") + "sqrt_y = Sqrt(y); fetch output = Div(x, sqrt_y)";
    let result = fires("sqrt-div-to-rsqrt-mul", &text);
    assert_eq!([result.node("output"), result.node("sqrt_y")], ["Mul(x, sqrt_y)", "Rsqrt(y)"]);
    assert_snapshot!(result.sorted());
    stays("sqrt-div-to-rsqrt-mul", &text.replace("sqrt_y =", "fetch sqrt_y ="));
}

#[test]
fn minimize_broadcasts_simple_swap() {
    let product = "mul1 = Mul(a, b); mul2 = Mul(mul1, c); fetch outputs = Identity(mul2)";
    let result = fires("minimize-broadcasts", &(inputs("a[4] b[4,4] c[4]") + product));
    assert_eq!([result.node("mul1"), result.node("mul2")], ["Mul(a, c)", "Mul(mul1, b)"]);
    assert_snapshot!(result.sorted());
    stays("minimize-broadcasts", &(inputs("a[4] b[4] c[4,4]") + product));
}

#[test]
fn minimize_broadcasts_flatten_tall_graph() {
    let product = "mul1 = Mul(a, b); mul2 = Mul(mul1, c); mul3 = Mul(mul2, d); mul4 = Mul(mul3, e); fetch outputs = Identity(mul4)";
    let result = fires("minimize-broadcasts", &(inputs("a[4] b[4,4] c[4] d[4] e[4]") + product).replace("f32", "f64"));
    assert_eq!(
        ["mul1", "mul2", "mul3", "mul4"].map(|name| result.node(name)),
        ["Mul(a, c)", "Mul(d, e)", "Mul(mul1, mul2)", "Mul(mul3, b)"]
    );
    assert_snapshot!(result.sorted());
    stays("minimize-broadcasts", &(inputs("a[4] b[4] c[4] d[4] e[4]") + product));
}

#[test]
fn minimize_broadcasts_build_tree_up() {
    let text = inputs("a[4] b[4] c[4] D[4,4]")
        + "mul1 = Mul(a, b); mul2 = Mul(c, D); mul3 = Mul(mul1, mul2); fetch outputs = Identity(mul3)";
    let result = fires("minimize-broadcasts", &text);
    assert_eq!(["mul2", "mul1", "mul3"].map(|name| result.node(name)), ["Mul(a, b)", "Mul(c, mul2)", "Mul(D, mul1)"]);
    assert_snapshot!(result.sorted());
    stays("minimize-broadcasts", &text.replace("mul2 =", "fetch mul2 ="));
}

#[test]
fn hoist_c_wise_unary_from_concat() {
    let text = inputs("a[4] b[4] c[4]")
        + "
        ctrl = RandomUniform([1]) dtype=f32
        sin_a = Sin(a); exp_a = Exp(sin_a) ^ctrl; exp_b = Exp(b); exp_c = Exp(c)
        cos_a = Cos(exp_a); cos_b = Cos(exp_b); cos_c = Cos(exp_c)
        concat = ConcatV2(cos_a, cos_b, cos_c, 0); fetch id = Identity(concat)";
    let result = fires("hoist-unary-from-concat", &text);
    assert_eq!(result.after.graph.nodes().filter(|(_, node)| matches!(node.op(), "Exp" | "Cos")).count(), 2);
    assert_snapshot!(result.sorted());
    stays("hoist-unary-from-concat", &text.replace("Cos(exp_b)", "Sin(exp_b)"));
}

#[test]
fn calls_are_not_hoisted_from_a_concat() {
    let text = "function F(a: f32) -> (b: f32) { n = Neg(a) T=f32; return b = n }
        input x: f32[2]; input z: f32[2]; left = F(x); right = F(z); fetch y = ConcatV2(left, right, 0)";
    stays("hoist-unary-from-concat", text);
}

#[test]
fn hoist_unary_into_split() {
    let text = "input x: f32[4]; s = Split(0, x) num_split=2; a = Exp(s); b = Exp(s:1); fetch y = Sub(b, a)";
    assert_snapshot!(fires("hoist-unary-into-split", text).sorted());
    stays("hoist-unary-into-split", &text.replace("Sub(b, a)", "AddN(b, a, s:1)"));
}

/// Each line: a stage, a graph on which it fires, and what to replace for a near miss.
pub(crate) fn table(cases: &str) -> String {
    let header = "input x: f32[3,3]; input y: f32[3,3]; input i: i32[3]; input j: i32[3]; input p: bool[]\n";
    let row = |line: &str| {
        let [stage, text, from, to] = line.trim().split(" | ").collect::<Vec<_>>()[..] else { panic!("{line}") };
        stays(stage, &format!("{header}{}", text.replace(from, to)));
        let result = fires(stage, &format!("{header}{text}")).sorted();
        format!(
            "# {stage}: {text}\n{}\n",
            result.lines().filter(|line| !line.starts_with("input")).collect::<Vec<_>>().join("\n")
        )
    };
    cases.trim().lines().map(row).collect()
}

#[test]
fn small_rules() {
    assert_snapshot!(table(
        "
        common-subexpressions | a = Mul(x, y); b = Mul(y, x); fetch z = Pack(a, b) | Mul | Sub
        common-subexpressions | a = Exp(x); b = Exp(x); fetch z = Pack(a, b) | b = | feed b =
        involutions | a = Neg(x); fetch z = Neg(a) | a = | feed a =
        idempotent-ops | a = Relu(x); fetch z = Relu(a) | Relu | Tanh
        even-functions | a = Abs(x); fetch z = Square(a) | Abs | Relu
        reduce-pow | fetch z = Pow(x, 2.0) | 2.0 | f32[2,1,1]{2}
        reduce-pow | fetch z = Pow(x, -1.0) | -1.0 | 0.5
        squared-difference | a = Sub(x, y); fetch z = Square(a) | a = | fetch a =
        negated-comparison | a = Less(i, j); fetch z = LogicalNot(a) | i, j | x, y
        common-factors | c = 3.0; a = Mul(x, c); b = Mul(c, y); fetch z = Sub(a, b) | 3.0 | inf
        identity-transpose | fetch z = Transpose(x, [0, 1]) | [0, 1] | [1, 0]
        merge-transposes | q = [1, 0]; a = Transpose(x, [1, 0]); fetch z = Transpose(a, q) | q = | feed q =
        fold-transpose-into-matmul | a = Transpose(x, [1, 0]); fetch z = MatMul(y, a) | [1, 0] | [0, 1]
        merge-reshapes | a = ExpandDims(x, 0); fetch z = Reshape(a, [9]) | ExpandDims | Cumsum
        redundant-casts | a = Cast(x) DstT=f64; fetch z = Cast(a) DstT=f32 | f64 | f16"
    ));
}

#[test]
fn a_cache_is_not_put_together_to_be_cut_apart() {
    let text = "
        input cache: f32[2,3,5,4]; input k: f32[3,1,4]; input v: f32[3,1,4]
        old = Unpack(cache) num=2
        keys = ConcatV2(old, k, -2); values = ConcatV2(old:1, v, -2)
        both = Pack(keys, values)
        fetch last = StridedSlice(both, [0, 0, -1], [0, 0, 0], [1, 1, 1]) begin_mask=3 end_mask=7
        fetch rest = StridedSlice(both, [0, 0, 0], [0, 0, -1], [1, 1, 1]) begin_mask=7 end_mask=3
    ";
    assert_eq!(fires("slice-of-joined", text).node("last"), "Pack(k, v)");
    stays("slice-of-joined", &text.replace("0, -1]", "0, -2]"));

    let text = "input x: f32[2,2]; rows = Unpack(x) num=2; fetch y = Pack(rows, rows:1)";
    fires("pack-of-unpacked", text);
    stays("pack-of-unpacked", &text.replace("rows, rows:1", "rows:1, rows"));
    stays("pack-of-unpacked", &format!("{text} axis=1"));
}

#[test]
fn only_the_rows_that_are_read_are_multiplied() {
    let last = "fetch y = StridedSlice(sums, [0, -1], [0, 0], [1, 1]) begin_mask=1 end_mask=1 shrink_axis_mask=2";
    let operands = "input x: f32[2,5,3]; input w: f32[3,4]; input bias: f32[4]";
    let batched = format!("{operands}; sums = BatchMatMulV2(x, w); {last}");
    fires("slice-before-product", &batched);
    stays("slice-before-product", &batched.replace("sums =", "fetch sums ="));

    let flat = "rows = Reshape(x, [-1, 3]); p = MatMul(rows, w); r = Reshape(p, [2, -1, 4]); sums = BiasAdd(r, bias)";
    fires("slice-before-product", &format!("{operands}; {flat}; {last}"));
    // Three columns would be all of the input's, but are not all of the product's.
    let columns = "fetch y = StridedSlice(sums, [0, 0, 0], [1, 1, 3], [1, 1, 1])";
    stays("slice-before-product", &format!("{operands}; {flat}; {columns}"));
}

#[test]
fn the_open_size_of_an_empty_tensor_follows_the_nearest_reshape() {
    let text = "input x: f32[0,3,3]; flat = Reshape(x, [-1]); fetch y = Reshape(flat, [-1, 0])";
    stays("merge-reshapes", text);
    fires("merge-reshapes", &text.replace("[-1, 0]", "[-1, 3]"));
}
