//! Runs that fail, are stopped, or overlap.

use std::time::Duration;

use tfgraph_graph_ir::{Code, Error, Graph, Tensor};
use tfgraph_session::{Cancellation, PartialRun, Request, RunOptions, Session};
use tfgraph_tests::{graph, session, tensor};

/// Flips the sign of `x` until it is zero.
const FLIPPING: &str = r#"
    input x: i32[]
    enter = Enter(x) frame_name="loop"
    merge = Merge(enter, next) T=i32 N=2
    zero = ZerosLike(merge) T=i32
    differs = NotEqual(merge, zero) T=i32
    go = LoopCond(differs)
    switch = Switch(merge, go) T=i32
    flipped = Neg(switch:1) T=i32
    next = NextIteration(flipped) T=i32
    y = Exit(switch) T=i32
"#;

fn flip(session: &Session, x: i32, options: &RunOptions) -> Result<Vec<Tensor>, Error> {
    session.run_request(&Request::named(&session.graph(), &["x"], &["y"], &[])?, vec![x.into()], options)
}

#[test]
fn a_timeout_or_cancellation_stops_a_loop_and_spares_the_session() {
    let session = session(graph(FLIPPING), true);
    let mut timed = RunOptions::default();
    timed.timeout = Some(Duration::from_millis(20));
    assert_eq!(flip(&session, 1, &timed).unwrap_err().code(), Code::DeadlineExceeded);

    let (mut cancellable, cancellation) = (RunOptions::default(), Cancellation::default());
    cancellable.cancellation = Some(cancellation.clone());
    std::thread::scope(|threads| {
        let run = threads.spawn(|| flip(&session, 1, &cancellable));
        cancellation.cancel();
        assert_eq!(run.join().unwrap().unwrap_err().code(), Code::Cancelled);
    });
    assert_eq!(flip(&session, 0, &RunOptions::default()).unwrap(), [tensor("0")]);
}

#[test]
fn a_faulty_graph_gets_an_error_that_names_the_node() {
    let leaks_out_of_its_frame = format!("{FLIPPING}\nbad = AddV2(flipped, y) T=i32");
    let cases = [
        "input x: i32[]; bad = AddV2(x, other) T=i32; other = Neg(bad) T=i32",
        "input x: i32[]; bad = Exit(x)",
        &leaks_out_of_its_frame,
        "input x: i32[]; bad = PartitionedCall(x) f=@Missing Tout=[i32]",
        "function Again(a: i32) -> (b: i32) { bad = Again(a); return b = bad:b:0 }\ninput x: i32[]; bad = Again(x)",
        "input x: i32[]; bad = FloorDiv(1, x)",
        "input x: i32[]; size = Pack(x); pair = Pack(x, x); bad = Reshape(pair, size)",
        "input x: i32[]; bad = Reshape([1, 2, 3], [2, 2]) ^x",
    ];
    for (text, optimizes) in cases.into_iter().flat_map(|text| [(text, false), (text, true)]) {
        let faulty: Graph = text.parse().unwrap();
        let error = session(faulty, optimizes).run(&[("x", tensor("0"))], &["bad"]).unwrap_err();
        assert!(error.message().contains("bad") || error.message().contains("other"), "{text}: {error}");
    }
}

#[test]
fn threads_share_a_session() {
    let text = "v = VarHandleOp() dtype=i32 shape=shape[]
        init = AssignVariableOp(v, 0); bump = AssignAddVariableOp(v, 1); read = ReadVariableOp(v) dtype=i32
        input x: i32[]; y = Square(x)";
    let session = session(graph(text), true);
    session.run_targets(&[], &[], &["init"]).unwrap();
    std::thread::scope(|threads| {
        for client in 0..4 {
            let square = |x: i32| session.run_targets(&[("x", x.into())], &["y"], &["bump"]).unwrap();
            threads.spawn(move || {
                (client * 100..client * 100 + 100).for_each(|x| assert_eq!(square(x), [Tensor::from(x * x)]))
            });
        }
    });
    assert_eq!(session.run(&[], &["read"]).unwrap(), [tensor("400")]);
}

#[test]
fn a_partial_run_draws_its_random_numbers_once() {
    let session = session(graph("noise = RandomUniform([4]) dtype=f32; input x: f32[]; y = Mul(noise, x)"), true);
    let request = |feeds: &[&str], fetches: &[&str]| Request::named(&session.graph(), feeds, fetches, &[]).unwrap();
    let mut run = PartialRun::new(&session, &request(&["x"], &["noise", "y"])).unwrap();
    let noise = run.resume(&session, &request(&[], &["noise"]), vec![]).unwrap();
    assert_eq!(run.resume(&session, &request(&["x"], &["y"]), vec![tensor("1.0")]).unwrap(), noise);
    assert!(run.is_finished());
}

#[test]
fn shapes_are_known_beyond_an_embedding() {
    let text = "input ids: i32[2]; table = VarHandleOp() dtype=f32 shape=shape[3,2]
        fill = AssignVariableOp(table, f32[3,2]{1, 2, 3, 4, 5, 6})
        rows = ResourceGather(table, ids) dtype=f32; size = Size(rows); flat = Pack(size); y = Reshape(rows, flat)";
    let session = session(graph(text), true);
    session.run_targets(&[], &[], &["fill"]).unwrap();
    let (request, mut ops) = (Request::named(&session.graph(), &["ids"], &["y"], &[]).unwrap(), Vec::new());
    let rows = session.profile(&request, vec![tensor("[2, 0]")], |timing| ops.push(timing.op.to_string()));
    assert_eq!(rows.unwrap(), [tensor("[5.0, 6, 1, 2]")]);
    assert_eq!(ops, ["GatherV2", "Reshape"]);
}

#[test]
fn ops_that_stand_in_for_other_devices_and_branches() {
    let text = r#"index = DeviceIndex() device_names=["GPU", "CPU"]; other = DeviceIndex() device_names=["GPU"]
        unused = FakeParam() dtype=f32 shape=shape[2,?]; whole = XlaSharding(index); kept = XlaOptimizationBarrier(whole)"#;
    let got = session(graph(text), true).run(&[], &["kept", "other", "unused"]).unwrap();
    assert_eq!(got, ["1", "1", "f32[2,0]{}"].map(tensor));
}
