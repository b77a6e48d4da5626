//! The threads that an engine starts, which only a process of its own can count.
#![cfg(target_os = "linux")]

use std::sync::mpsc::channel;
use std::time::Duration;

use tfgraph_executor::Engine;

fn threads() -> usize {
    std::fs::read_dir("/proc/self/task").unwrap().count()
}

fn has_worker(engine: &Engine) -> bool {
    let (sender, receiver) = channel();
    engine.detach(move || sender.send(()).unwrap()).is_ok() && receiver.recv_timeout(Duration::from_secs(60)).is_ok()
}

#[test]
fn threads_are_shared_and_restarted_after_a_fork() {
    let before = threads();
    assert!(!has_worker(&Engine::shared(1)) && threads() == before);

    let engines = [(); 20].map(|()| Engine::shared(8));
    assert!(engines.iter().all(has_worker));
    assert_eq!(threads(), before + 7);

    // SAFETY: the other threads are idle, and the child ends without returning.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let is_restarted = has_worker(&engines[0]) && threads() == 8;
        drop(engines);
        // SAFETY: ends the child at once.
        unsafe { libc::_exit(i32::from(!is_restarted)) };
    }
    let mut status = -1;
    // SAFETY: waits for our own child, and writes to a local.
    unsafe { libc::waitpid(child, &raw mut status, 0) };
    assert_eq!(status, 0);
}
