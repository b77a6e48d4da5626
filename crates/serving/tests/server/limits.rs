use std::io::{Read, Write};
use std::sync::mpsc;
use std::time::Duration;

use serde_json::json;
use tonic::Code;

use crate::support::*;

const ENDLESS: &str = r#"{"inputs": [1e30]}"#;
const QUICK: &str = r#"{"inputs": [1]}"#;
const ONE_THREAD: &str = "--rest_api_num_threads=1";
const NO_TIMEOUT: &str = "--rest_api_timeout_in_ms=0";

fn counting(flags: &[&str]) -> (Site, Server) {
    let site = Site::new();
    export_counting(&site.path("m/1"));
    let server = site.serve(flags);
    (site, server)
}

#[test]
fn a_timeout_a_deadline_and_a_hang_up_each_free_the_only_thread() {
    let (site, server) = counting(&[ONE_THREAD, "--rest_api_timeout_in_ms=200"]);
    server.post("m:predict", ENDLESS).assert_error(504, "");
    assert!(server.predict(&request_with([1f64])).is_ok());

    let server = site.serve(&[ONE_THREAD, NO_TIMEOUT]);
    let endless = request_with([1e30f64]);
    let call =
        async |timeout| call_over::<pb::PredictResponse>(server.grpc_stream().await, PREDICT, timeout, &endless).await;
    assert_status(block_on(call("200m")), Code::DeadlineExceeded, "");
    let pause = Duration::from_millis(200);
    assert!(block_on(async { tokio::time::timeout(pause, call("1H")).await }).is_err());
    let stream = server.start_post("m:predict", ENDLESS);
    std::thread::sleep(pause);
    drop(stream);
    assert_eq!(server.post("m:predict", QUICK).json(), json!({"outputs": [1.0]}));
}

#[test]
fn what_does_not_fit_the_queue_is_refused() {
    let (_site, server) = counting(&[ONE_THREAD, NO_TIMEOUT, "--max_queued_requests=2"]);
    let streams: Vec<_> = (0..6).map(|_| server.start_post("m:predict", ENDLESS)).collect();
    let (answered, answers) = mpsc::channel();
    for mut stream in streams.iter().map(|stream| stream.try_clone().unwrap()) {
        let answered = answered.clone();
        std::thread::spawn(move || {
            let mut text = String::new();
            let _ = stream.read_to_string(&mut text);
            answered.send(text)
        });
    }
    // One runs, and two wait.
    answers.iter().take(3).for_each(|text| assert_contains(&text, "429"));
    assert_eq!(server.get("/v1/models/m").status, 200);

    streams.iter().for_each(|stream| drop(stream.shutdown(std::net::Shutdown::Both)));
    eventually("it serves again", || server.post("m:predict", QUICK).status == 200);
}

#[test]
fn large_slow_and_idle_clients_are_cut_off() {
    let (_site, server) = counting(&["--max_request_mib=1", "--send_timeout_seconds=1", "--idle_timeout_seconds=2"]);
    let start_of = |text: &str| {
        let mut stream = server.connect();
        stream.write_all(text.as_bytes()).unwrap();
        stream
    };
    let with_length =
        |length: u64| format!("POST /v1/models/m:predict HTTP/1.1\r\nHost: x\r\nContent-Length: {length}\r\n\r\n");
    let silent = [start_of(""), start_of("POST /v1/models/m:predict HTTP/1.1\r\nHo")];

    receive(start_of(&with_length(1 << 40))).assert_error(413, "larger than 1 MiB");
    receive(start_of(&with_length(100))).assert_error(408, "did not arrive");
    for mut stream in silent {
        assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    }
}

#[test]
fn sigterm_waits_for_open_requests() {
    let (_site, mut server) = counting(&[ONE_THREAD, NO_TIMEOUT, "--max_queued_requests=1"]);
    // Of two quick requests behind an endless one, one waits and the other is refused. They may arrive out of order.
    let mut open = None;
    eventually("a request waits", || {
        open = None;
        let endless = server.start_post("m:predict", ENDLESS);
        std::thread::sleep(Duration::from_millis(200));
        let quick = server.start_post("m:predict", QUICK);
        quick.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
        open = quick.peek(&mut [0]).is_err().then_some((endless, quick));
        open.is_some() && server.post("m:predict", QUICK).status == 429
    });
    let (endless, waiting) = open.unwrap();
    waiting.set_read_timeout(Some(PATIENCE)).unwrap();

    server.terminate();
    eventually("it stops listening", || std::net::TcpStream::connect(("127.0.0.1", server.rest_port)).is_err());
    drop(endless);
    assert_eq!(receive(waiting).json(), json!({"outputs": [1.0]}));
    assert!(server.wait().success());
}
