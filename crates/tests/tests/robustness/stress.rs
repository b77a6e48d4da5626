//! One session under many threads, with timeouts, errors, cancellations and closing in between.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tfgraph_graph_ir::{Code, DType, Result, Tensor};
use tfgraph_session::{Cancellation, Request, RunOptions, Session, SessionOptions};
use tfgraph_tests::graph;

const CLIENTS: usize = 12;
const KINDS: usize = 8;

const GRAPH: &str = "
    function Always(a: i32) -> (go: bool) { yes = true; return go = yes }
    function Flip(a: i32) -> (b: i32) { flipped = Neg(a) T=i32; return b = flipped }
    input n: i32[]
    input x: f32[?,64]
    count = VarHandleOp() dtype=i32 shape=shape[]
    init = AssignVariableOp(count, 0)
    bump = AssignAddVariableOp(count, n)
    read = ReadVariableOp(count) dtype=i32
    product = MatMul(x, f32[64,64]{0.5})
    roots = Sqrt(product)
    endless = While(n) cond=@Always body=@Flip
    quotient = FloorDiv(60, n)
    size = Pack(n, n)
    huge = Fill(size, 0.5)
";

fn run(
    session: &Session,
    feed: (&str, Tensor),
    fetch: &[&str],
    target: &[&str],
    options: &RunOptions,
) -> Result<Vec<Tensor>> {
    session.run_request(&Request::named(&session.graph(), &[feed.0], fetch, target)?, vec![feed.1], options)
}

/// Makes one call of some kind, and checks its outcome. Gives an error only if the session is closed.
fn call(session: &Session, turn: usize, bumps: &AtomicUsize) -> Result<()> {
    let (mut options, n) = (RunOptions::default(), |n: i32| ("n", Tensor::from(n)));
    let fails_with = |result: Result<Vec<Tensor>>, code| match result.expect_err("the run succeeds") {
        error if error.code() == code => Ok(()),
        error => Err(error),
    };
    match turn % KINDS {
        0 | 1 => {
            // The shape changes, so plans are replaced while others run them; the largest is shared among threads.
            let (rows, root) = ([1, 3, 1024][turn / KINDS % 3], (turn % 13) as f64);
            let filled = |value: f64| Tensor::from_f64s(DType::F32, &[rows, 64], &vec![value; rows * 64]);
            let roots = run(session, ("x", filled(root * root / 32.0)?), &["roots"], &[], &options)?;
            assert_eq!(roots, [filled(root)?]);
        }
        2 => {
            run(session, n(1), &[], &["bump"], &options)?;
            bumps.fetch_add(1, Relaxed);
        }
        3 => {
            let finished = bumps.load(Relaxed);
            let seen = session.run(&[], &["read"])?[0].item::<i32>()? as usize;
            assert!((finished..=bumps.load(Relaxed) + CLIENTS).contains(&seen), "read {seen} after {finished}");
        }
        4 => {
            options.timeout = Some(Duration::from_micros(500));
            fails_with(run(session, n(1), &["endless"], &[], &options), Code::DeadlineExceeded)?;
        }
        5 => {
            let cancellation = options.cancellation.insert(Cancellation::default()).clone();
            std::thread::scope(|threads| {
                threads.spawn(|| cancellation.cancel());
                fails_with(run(session, n(1), &["endless"], &[], &options), Code::Cancelled)
            })?;
        }
        6 => {
            fails_with(run(session, n(0), &["quotient"], &[], &options), Code::InvalidArgument)?;
            assert_eq!(run(session, n(5), &["quotient"], &[], &options)?, [Tensor::from(12)]);
        }
        _ => fails_with(run(session, n(1 << 14), &["huge"], &[], &options), Code::ResourceExhausted)?,
    }
    Ok(())
}

fn start() -> Session {
    let mut options = SessionOptions::default();
    (options.threads, options.memory_limit) = (Some(2 * CLIENTS), Some(64 << 20));
    let session = Session::new(graph(GRAPH), options);
    session.run_targets(&[], &[], &["init"]).unwrap();
    session
}

#[test]
fn failures_in_some_threads_spare_the_others() {
    let (session, bumps) = (&start(), &AtomicUsize::new(0));
    std::thread::scope(|threads| {
        for client in 0..CLIENTS {
            threads
                .spawn(move || (client..client + 12 * KINDS).try_for_each(|turn| call(session, turn, bumps)).unwrap());
        }
    });
    assert_eq!(session.run(&[], &["read"]).unwrap(), [Tensor::from(12 * CLIENTS as i32)]);
}

#[test]
fn closing_ends_every_run_whenever_it_comes() {
    for calls_before_closing in [0, 1, 7, 30, 100, 250] {
        let (session, bumps, calls) = (&start(), &AtomicUsize::new(0), &AtomicUsize::new(0));
        std::thread::scope(|threads| {
            let endless = threads.spawn(|| session.run(&[("n", Tensor::from(1))], &["endless"]));
            for client in 0..CLIENTS {
                threads.spawn(move || {
                    let ended = (client..).try_for_each(|turn| {
                        if calls.fetch_add(1, Relaxed) >= calls_before_closing {
                            session.close();
                        }
                        call(session, turn, bumps)
                    });
                    assert_eq!(ended.unwrap_err().code(), Code::Cancelled);
                });
            }
            assert_eq!(endless.join().unwrap().unwrap_err().code(), Code::Cancelled);
        });
    }
}
