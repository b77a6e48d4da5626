//! Many plans, sessions and threads on one engine.

use std::sync::Arc;
use std::time::Duration;

use tfgraph_graph_ir::{Code, DType, Graph, Node, Tensor};
use tfgraph_session::{Engine, Request, RunOptions, Session, SessionOptions};
use tfgraph_tests::{assert_close, graph, spread};

const SIDE: usize = 256;
const WEIGHT_BYTES: usize = 4 * SIDE * SIDE;

fn weights() -> Tensor {
    spread(DType::F32, &[SIDE, SIDE], [-1.0, 1.0], 0)
}

fn rows(count: usize) -> Tensor {
    spread(DType::F32, &[count, SIDE], [-1.0, 1.0], 1)
}

/// `y` is `x` times the variable `w`, and `head0` to `head19` are that plus their number.
fn dense() -> Arc<Graph> {
    let heads: String = (0..20).map(|head| format!("head{head} = AddV2(y, {head}.0)\n")).collect();
    Arc::new(graph(&format!(
        r#"input x: f32[?,?]; input value: f32[?,?]
        w = VarHandleOp() dtype=f32 shape=shape[{SIDE},{SIDE}] shared_name="w"
        set = AssignVariableOp(w, value); read = ReadVariableOp(w) dtype=f32
        y = MatMul(x, read); flipped = Transpose(read, [1, 0]); z = MatMul(x, flipped)
        row = ResourceGather(w, [5]) dtype=f32; some = Cast(x) DstT=i32; rows = ResourceGather(w, some) dtype=f32
        update = ResourceScatterAdd(w, [5], 1.0)
        {heads}"#
    )))
}

fn started(engine: &Engine, memory_limit: Option<usize>) -> Session {
    let mut options = SessionOptions::default();
    options.engine = Some(engine.clone());
    options.memory_limit = memory_limit;
    let session = Session::new(dense(), options);
    // Shared, so that the variable takes a copy which the session accounts for.
    let value = weights();
    session.run_targets(&[("value", value.clone())], &[], &["set"]).unwrap();
    session
}

#[test]
fn weights_are_held_once_whatever_the_plans() {
    let session = started(&Engine::new(1), None);
    for head in 0..20 {
        session.run(&[("x", rows(1))], &[&format!("head{head}")]).unwrap();
    }
    assert_eq!(session.memory_in_use(), WEIGHT_BYTES, "the packed form replaces the plain one");

    for head in 0..20 {
        session.run(&[("x", rows(1))], &["z", &format!("head{head}")]).unwrap();
    }
    assert_eq!(session.memory_in_use(), 2 * WEIGHT_BYTES, "a folded weight is shared too");
    assert_eq!(session.run(&[], &["read"]).unwrap(), [weights()]);
}

#[test]
fn each_weight_gives_up_its_plain_bytes_before_the_next_is_packed() {
    let layer = |n: usize| {
        format!(
            r#"w{n} = VarHandleOp() dtype=f32 shape=shape[{SIDE},{SIDE}] shared_name="w{n}"
            value{n} = AddV2(value, {n}.5); set{n} = AssignVariableOp(w{n}, value{n})
            read{n} = ReadVariableOp(w{n}) dtype=f32; x{} = MatMul(x{n}, read{n})
            "#,
            n + 1
        )
    };
    let mut options = SessionOptions::default();
    options.engine = Some(Engine::new(1));
    let layers: String = (0..4).map(layer).collect();
    let session = Session::new(graph(&format!("input x0: f32[?,?]; input value: f32[?,?]\n{layers}")), options);
    let value = weights();
    session.run_targets(&[("value", value.clone())], &[], &["set0", "set1", "set2", "set3"]).unwrap();
    session.run(&[("x0", rows(1))], &["x4"]).unwrap();
    assert_eq!(session.peak_memory(), 5 * WEIGHT_BYTES);
}

#[test]
fn sessions_share_equal_weights_but_not_their_variables() {
    let engine = Engine::new(1);
    let sessions = [(); 3].map(|()| started(&engine, None));
    let product = |session: &Session| session.run(&[("x", rows(2))], &["y"]).unwrap();
    let before = sessions.each_ref().map(product);
    assert_eq!(sessions.iter().map(Session::memory_in_use).sum::<usize>(), WEIGHT_BYTES);

    sessions[0].run_targets(&[], &[], &["update"]).unwrap();
    assert!(product(&sessions[0]) != before[0] && product(&sessions[1]) == before[0]);
    assert_eq!(sessions[2].run(&[], &["read"]).unwrap(), [weights()]);
}

#[test]
fn packed_weights_count_against_the_limit() {
    let session = started(&Engine::new(1), Some(WEIGHT_BYTES * 3 / 2));
    assert_eq!(session.run(&[("x", rows(1))], &["y"]).unwrap_err().code(), Code::ResourceExhausted);
    assert_eq!(session.run(&[], &["read"]).unwrap(), [weights()]);
}

#[test]
fn a_table_that_was_read_is_updated_in_place() {
    let session = started(&Engine::new(1), None);
    let five = Tensor::from_vec(&[1, 1], vec![5f32]).unwrap();
    let read = || session.run(&[("x", five.clone())], &["rows"]).unwrap()[0].as_slice::<f32>().unwrap()[0];
    let before = read();
    session.run_targets(&[], &[], &["update"]).unwrap();
    assert_eq!(read(), before + 1.0);
    assert_eq!(session.peak_memory(), WEIGHT_BYTES);
}

#[test]
fn feeds_and_fetches_come_in_any_order() {
    let session = tfgraph_tests::session(graph("input a: i32[]; input b: i32[]; d = Sub(a, b); n = Neg(a)"), true);
    let (a, b) = (("a", Tensor::from(5)), ("b", Tensor::from(3)));
    assert_eq!(session.run(&[a.clone(), b.clone()], &["d", "n"]).unwrap(), [2.into(), (-5).into()]);
    assert_eq!(session.run(&[b.clone(), a.clone()], &["n", "d", "n"]).unwrap(), [(-5).into(), 2.into(), (-5).into()]);
    assert!(session.run(&[b.clone(), a, b], &["d"]).unwrap_err().message().contains("fed more than once"));
}

#[test]
fn a_callable_belongs_to_its_session() {
    let [own, other] = [(); 2].map(|()| started(&Engine::new(1), None));
    let callable = own.prepare(&Request::named(&own.graph(), &[], &["read"], &[]).unwrap()).unwrap();
    assert_eq!(own.call(&callable, Vec::new(), &RunOptions::default()).unwrap(), [weights()]);
    assert!(
        other.call(&callable, Vec::new(), &RunOptions::default()).unwrap_err().message().contains("another session")
    );
}

#[test]
fn rounding_does_not_depend_on_load_even_with_more_threads_than_cores() {
    let mut options = SessionOptions::default();
    options.engine = Some(Engine::new(64));
    options.specializes = false;
    let text = "input x: f32[?,?]; input w: f32[?,?]; y = MatMul(x, w); total = Sum(y, [0, 1])";
    let session = Session::new(graph(text), options);
    let feeds = [("x", rows(300)), ("w", weights())];
    let alone = session.run(&feeds, &["y", "total"]).unwrap();
    assert_close(&alone[0], &tfgraph_tests::session(graph(text), false).run(&feeds, &["y"]).unwrap()[0], 1e-4);
    std::thread::scope(|scope| {
        for _ in 0..64 {
            scope.spawn(|| (0..4).for_each(|_| assert!(session.run(&feeds, &["y", "total"]).unwrap() == alone)));
        }
    });
}

#[test]
fn a_timeout_ends_the_wait_for_the_compiler_but_not_its_work() {
    let mut chain = graph("input x: f32[1]");
    let mut last = chain.output_named("x").unwrap();
    for _ in 0..3000 {
        last = chain.add_unique(Node::new("y", "Identity").with("T", DType::F32), &[last]).into();
    }
    let request = Request::new([chain.output_named("x").unwrap()], [last], []);
    let mut options = SessionOptions::default();
    options.engine = Some(Engine::new(2));
    options.timeout = Some(Duration::from_micros(500));
    let session = Session::new(chain, options);

    let run = || session.run_request(&request, vec![Tensor::from([2f32])], &RunOptions::default());
    assert_eq!(run().unwrap_err().code(), Code::DeadlineExceeded);
    let result = (0..100_000).find_map(|_| run().ok());
    assert_eq!(result, Some(vec![Tensor::from([2f32])]));
}
