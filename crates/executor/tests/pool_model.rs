//! The pool under many thread schedules: its own source, over shuttle's primitives.
#![allow(unreachable_pub)]

#[path = "../src/pool/mod.rs"]
mod pool;

mod sync {
    pub(crate) use shuttle::sync::atomic::{AtomicBool, AtomicUsize, fence};
    pub(crate) use shuttle::sync::{Condvar, Mutex};
    pub(crate) use shuttle::thread;

    pub(crate) fn fork_count() -> usize {
        0
    }

    /// Never spinning makes every wait take the path that can lose a wake-up.
    pub(crate) fn spin_until(ready: impl Fn() -> bool) -> bool {
        ready()
    }
}

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use tfgraph_kernels::Parallel;

use self::pool::Pool;
use self::sync::{AtomicUsize, thread};

const SCHEDULES: usize = 2000;

fn each_task_runs_once(pool: &Pool, tasks: usize, inner: impl Fn() + Sync) {
    let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
    pool.for_each(tasks, &|index| {
        inner();
        runs[index].fetch_add(1, SeqCst);
    });
    assert!(runs.iter().all(|count| count.load(SeqCst) == 1));
}

#[test]
fn jobs_in_a_row_finish_and_the_pool_stops() {
    let scenario = || {
        let pool = Pool::new(3, 3);
        each_task_runs_once(&pool, 4, || {});
        each_task_runs_once(&pool, 2, || {});
    };
    shuttle::check_random(scenario, SCHEDULES);
}

#[test]
fn callers_share_the_workers() {
    let scenario = || {
        let pool = Arc::new(Pool::new(2, 2));
        let shared = pool.clone();
        let other = thread::spawn(move || each_task_runs_once(&shared, 3, || {}));
        each_task_runs_once(&pool, 3, || {});
        other.join().unwrap();
    };
    shuttle::check_random(scenario, SCHEDULES);
}

#[test]
fn a_task_may_start_a_job() {
    let scenario = || {
        let pool = Pool::new(2, 2);
        each_task_runs_once(&pool, 2, || each_task_runs_once(&pool, 2, || {}));
    };
    shuttle::check_random(scenario, SCHEDULES);
}

#[test]
fn workers_recruit_each_other_until_every_task_has_its_own() {
    const THREADS: usize = 7;
    let scenario = || {
        let (pool, all_there) = (Pool::new(THREADS, THREADS), shuttle::sync::Barrier::new(THREADS));
        let _caller = pool.enter();
        each_task_runs_once(&pool, THREADS, || _ = all_there.wait());
    };
    shuttle::check_random(scenario, SCHEDULES);
}

#[test]
fn errands_are_done_in_order_between_jobs() {
    let scenario = || {
        let (pool, (sender, receiver)) = (Pool::new(2, 2), shuttle::sync::mpsc::channel());
        for errand in 0..2 {
            let sender = sender.clone();
            assert!(pool.detach(move || sender.send(errand).unwrap()).is_ok());
            each_task_runs_once(&pool, 3, || {});
        }
        assert_eq!([receiver.recv(), receiver.recv()], [Ok(0), Ok(1)]);
        assert!(Pool::new(1, 2).detach(|| {}).is_err());
    };
    shuttle::check_random(scenario, SCHEDULES);
}
