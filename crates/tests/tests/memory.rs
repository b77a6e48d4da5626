//! Memory, as the allocator sees it. This file has one test, so that nothing else allocates meanwhile.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tfgraph_cc_ops::Scope;
use tfgraph_graph_ir::{DType, Tensor};
use tfgraph_tests::{graph, session};

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: every call is passed on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(LIVE.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's contract is the same.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_million_iterations_take_no_more_memory_than_a_thousand() {
    let s = Scope::new();
    let n = s.input("n", DType::I32, []);
    let results = s.while_loop(&[s.constant(0)], |s, v| s.less(v[0], n), |s, v| vec![s.add_v2(v[0], 1)]);
    s.with_op_name("count").identity(results[0]);
    let functional = graph(
        "function Below(i: i32, n: i32) -> (go: bool) { less = Less(i, n) T=i32; return go = less }
         function Step(i: i32, n: i32) -> (j: i32, m: i32) { sum = AddV2(i, 1) T=i32; return j = sum; return m = n }
         input n: i32[]
         count = While(0, n) cond=@Below body=@Step",
    );
    for graph in [s.into_graph().unwrap(), functional] {
        let session = session(graph, false);
        let peak_of = |n: i32| {
            let before = LIVE.load(Relaxed);
            PEAK.store(before, Relaxed);
            assert_eq!(session.run(&[("n", n.into())], &["count"]).unwrap(), [Tensor::from(n)]);
            PEAK.load(Relaxed) - before
        };
        let (first, long) = (peak_of(1000), peak_of(1_000_000));
        assert!(long <= first, "{long} bytes after {first}");
    }
}
