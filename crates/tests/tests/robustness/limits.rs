//! Each limit in `docs/models.md` gets its refusal.

use std::time::Duration;

use tfgraph_graph_ir::{Code, FuncRef, Graph, Node, Result, Tensor};
use tfgraph_session::{Model, Session, SessionOptions};
use tfgraph_tests::graph;

#[track_caller]
fn assert_refused<T>(result: Result<T>, code: Code, cause: &str) {
    let error = result.err().expect("it is accepted");
    assert!(error.code() == code && error.message().contains(cause), "{error}");
}

/// Runs `y` with the optimizers off and on.
#[track_caller]
fn assert_run_refused(text: &str, set: impl Fn(&mut SessionOptions), code: Code, cause: &str) {
    for optimizes in [false, true] {
        let mut options = SessionOptions::default();
        options.optimizer.take_if(|_| !optimizes);
        set(&mut options);
        assert_refused(Session::new(graph(text), options).run(&[], &["y"]), code, cause);
    }
}

#[test]
fn file_size() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(1 << 31).unwrap();
    assert_refused(Model::open(file.path()), Code::InvalidArgument, "limit of 2147483647 bytes");
}

#[test]
fn nesting() {
    let open = |text: String| Model::from_bytes(text.as_bytes(), None);
    let deep = "attr { key: \"f\" value { func { ".repeat(100_000);
    assert_refused(open(format!("node {{ name: \"a\" {deep}")), Code::InvalidArgument, "limit of 100");
    assert_refused(open(format!("a = NoOp() b={}", "[".repeat(100_000))), Code::InvalidArgument, "32");

    let mut nested = Graph::new();
    let func = (0..60).fold(FuncRef::new("f"), |inner, _| FuncRef::new("f").with("f", inner));
    nested.add(Node::new("a", "NoOp").with("f", func), &[]).unwrap();
    assert_refused(Graph::decode(&nested.encode().unwrap()), Code::InvalidArgument, "limit");
}

#[test]
fn tensor_size() {
    let refused = |text: &str, code, cause| assert_run_refused(text, |_| {}, code, cause);
    refused("ones = Fill([255], 1); y = Fill(ones, 0.5)", Code::InvalidArgument, "limit is 254");
    refused("y = Fill([2000000000, 2000000000, 3], 0.5)", Code::InvalidArgument, "too many elements");
    refused("y = Fill([2000000000, 100000000], 0.5)", Code::ResourceExhausted, "f32 tensor of shape");
    refused("y = Neg(f32[2000000000,100000000]{0.5})", Code::ResourceExhausted, "f32 tensor of shape");
    refused("y = Split(0, [1]) num_split=1048577", Code::InvalidArgument, "limit is 1048576");
}

#[test]
fn recursion() {
    let text = "function Again(a: i32) -> (b: i32) { again = Again(a); return b = again:b:0 }\ny = Again(1)";
    assert_run_refused(text, |_| {}, Code::ResourceExhausted, "10000");
}

#[test]
fn nested_gradients() {
    let derivative = |order: usize| {
        let level = |n: usize| {
            let gradient = format!("c = SymbolicGradient(a, one) f=@F{} Tin=[f32,f32] Tout=[f32]", n - 1);
            format!("function F{n}(a: f32) -> (b: f32) {{ one = 1.0; {gradient}; return b = c }}\n")
        };
        let levels: String = (1..=order).map(level).collect();
        format!("function F0(a: f32) -> (b: f32) {{ c = Neg(a) T=f32; return b = c }}\n{levels}y = F{order}(2.0)")
    };
    let sixth = tfgraph_tests::session(graph(&derivative(6)), false).run(&[], &["y"]);
    assert_eq!(sixth.unwrap(), [Tensor::from(0f32)]);
    assert_run_refused(&derivative(7), |_| {}, Code::InvalidArgument, "limit of 6");
}

#[test]
fn nested_variants() {
    let nest = "function Below(i: i32, v: variant) -> (go: bool) { less = Less(i, 50000) T=i32; return go = less }
        function Wrap(i: i32, v: variant) -> (j: i32, w: variant) {
          sum = AddV2(i, 1) T=i32; outer = OptionalFromValue(v) Toutput_types=[variant]; return j = sum; return w = outer
        }
        none = OptionalNone(); loop = While(0, none) cond=@Below body=@Wrap";
    let run = |last: &str| tfgraph_tests::session(graph(&format!("{nest}; y = {last}")), true).run(&[], &["y"]);
    assert_eq!(run("OptionalHasValue(loop:1)").unwrap(), [Tensor::from(true)], "dropping them has no limit");
    assert_refused(run("ZerosLike(loop:1)"), Code::InvalidArgument, "limit of 100");
    assert_refused(run("AddN(loop:1, loop:1)"), Code::InvalidArgument, "limit of 100");
}

#[test]
fn checkpoint_names() {
    let folder = tempfile::tempdir().unwrap();
    let text =
        format!("save = SaveV2({:?}, [\"{}\"], [\"\"], 1); y = 1 ^save", folder.path().join("a"), "n".repeat(16_385));
    let set = |options: &mut SessionOptions| options.files.writable.push(folder.path().into());
    assert_run_refused(&text, set, Code::InvalidArgument, "16384 bytes");
}

#[test]
fn run_time() {
    let text = "function Always(a: i32) -> (go: bool) { yes = true; return go = yes }
        function Flip(a: i32) -> (b: i32) { flipped = Neg(a) T=i32; return b = flipped }
        y = While(1) cond=@Always body=@Flip";
    let set = |options: &mut SessionOptions| options.timeout = Some(Duration::from_millis(10));
    assert_run_refused(text, set, Code::DeadlineExceeded, "timed out");
}

#[test]
fn memory() {
    let set = |options: &mut SessionOptions| options.memory_limit = Some(1 << 20);
    let doubling = "function Always(a: f32) -> (go: bool) { yes = true; return go = yes }
        function Double(a: f32) -> (b: f32) { both = ConcatV2(a, a, 0) T=f32 N=2; return b = both }
        y = While([1.0]) cond=@Always body=@Double";
    let growing = |op: &str| {
        doubling.replace("f32", "str").replace("[1.0]", r#""ab""#).replace("ConcatV2(a, a, 0) T=str N=2", op)
    };
    let texts = ["Add(a, a) T=str", "StringJoin(a, a) N=2", r#"RegexReplace(a, "^.*", "\\0\\0")"#].map(growing);
    texts.iter().for_each(|text| assert_run_refused(text, set, Code::ResourceExhausted, "memory limit"));
    for text in [doubling, "y = Fill([8192, 8192], 0.5)", "y = Neg(f32[8192,8192]{0.5})"] {
        assert_run_refused(text, set, Code::ResourceExhausted, "memory limit of 1048576");
    }

    let mut options = SessionOptions::default();
    set(&mut options);
    let session = Session::new(graph("input n: i32[1]; x = Fill(n, 1); y = Sum(x, 0)"), options);
    for (n, fits) in [(200_000, true), (300_000, false), (200_000, true)] {
        let sum = session.run(&[("n", Tensor::from([n]))], &["y"]);
        assert_eq!(sum.ok(), fits.then(|| vec![Tensor::from(n)]), "a refusal leaves nothing behind");
    }
}
