//! Loops whose iterations are independent give the results, and the errors, of running those in order.

use std::sync::Mutex;
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use tfgraph_graph_ir::{Code, Op, OpDef, Result, Tensor};
use tfgraph_kernels::{kernel, register_kernel};
use tfgraph_session::{Session, SessionOptions};
use tfgraph_tests::{graph, tensor};

/// As `map_fn` writes it.
const MAP: &str = r#"
    function More(i: i32, count: i32, x: f32, out: variant) -> (go: bool) {
        more = Less(i, count) T=i32
        return go = more
    }
    function Step(i: i32, count: i32, x: f32, out: variant) -> (next: i32, same: i32, all: f32, longer: variant) {
        row = GatherV2(x, i, 0) Tparams=f32 Tindices=i32 Taxis=i32
        item = Square(row) T=f32
        set = TensorListSetItem(out, i, item) element_dtype=f32
        copy = Identity(set) T=variant
        later = AddV2(i, 1) T=i32
        return next = later; return same = count; return all = x; return longer = copy
    }
    input x: f32[?]
    input count: i32[]
    list = TensorListReserve(-1, count) element_dtype=f32
    loop = While(0, count, x, list) cond=@More body=@Step
    y = TensorListStack(loop:3, i32[0]{}) element_dtype=f32
"#;

fn run(text: &str, threads: usize, x: &Tensor, count: i32) -> Result<Vec<Tensor>> {
    let mut options = SessionOptions::default();
    options.threads = Some(threads);
    Session::new(graph(text), options).run(&[("x", x.clone()), ("count", count.into())], &["y", "loop:0"])
}

#[test]
fn every_item_lands_in_its_place() {
    let x = Tensor::vector((0..100).map(|value| value as f32).collect());
    let in_one_place = MAP.replace("TensorListSetItem(out, i,", "TensorListSetItem(out, 0,");
    let random = MAP.replace("Square(row) T=f32", "RandomUniform(i32[0]{}) T=i32 dtype=f32 seed=1 seed2=2");
    let carried = MAP.replace("later =", "fewer = Mul(x, item) T=f32\n later =").replace("all = x", "all = fewer");
    for text in [MAP, &in_one_place, &random, &carried] {
        for count in [0, 1, 2, 7, 24, 25, 100] {
            assert_eq!(run(text, 3, &x, count).unwrap(), run(text, 1, &x, count).unwrap());
        }
    }
}

#[test]
fn the_first_iteration_that_fails_is_reported() {
    let error = run(MAP, 3, &tensor("f32[3]{1, 2, 3}"), 9).unwrap_err();
    assert_eq!(error.code(), Code::InvalidArgument);
    assert_eq!(error.to_string(), run(MAP, 1, &tensor("f32[3]{1, 2, 3}"), 9).unwrap_err().to_string());
}

#[test]
fn iterations_run_on_several_threads_unless_the_loop_forbids_it() {
    static THREADS: Mutex<Vec<ThreadId>> = Mutex::new(Vec::new());
    let count_threads = || THREADS.lock().unwrap().len();
    Op::register(OpDef::parse("Meet(x: f32) -> (y: f32)").unwrap()).unwrap();
    register_kernel("Meet", move |_| {
        kernel(move |_, inputs| {
            let (own, start) = (std::thread::current().id(), Instant::now());
            let mut threads = THREADS.lock().unwrap();
            if !threads.contains(&own) {
                threads.push(own);
            }
            drop(threads);
            // The input says how long to wait for another thread.
            let patience = Duration::from_secs_f32(inputs[0].item()?);
            while count_threads() < 2 && start.elapsed() < patience {
                std::thread::yield_now();
            }
            Ok(inputs[0].clone())
        })
    })
    .unwrap();

    let text = MAP.replace("Square(row) T=f32", "Meet(row)");
    run(&text.replace("@Step", "@Step parallel_iterations=1"), 2, &tensor("f32[4]{0.01}"), 4).unwrap();
    assert_eq!(count_threads(), 1);
    run(&text, 2, &tensor("f32[4]{60}"), 4).unwrap();
    assert_eq!(count_threads(), 2);
}
