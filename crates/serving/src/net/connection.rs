//! One connection's life: it ends when it is idle, too old, or the server stops, but never under an open request.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::Protocol;

/// How long a client has to read its last answer once the connection is to end.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) connections: usize,
    pub(crate) handshake: Duration,
    /// Sending a request's head and reading its answer count as idle.
    pub(crate) idle: Duration,
    pub(crate) age: Option<Duration>,
    /// Requests at one time on an HTTP/2 connection.
    pub(crate) streams: u32,
}

struct Activity(Mutex<Requests>);

struct Requests {
    open: usize,
    last_ended: Instant,
}

struct OpenRequest(Arc<Activity>);

impl Activity {
    fn requests(&self) -> MutexGuard<'_, Requests> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn open(self: &Arc<Self>) -> OpenRequest {
        self.requests().open += 1;
        OpenRequest(self.clone())
    }

    /// Waits until no request has been open for `period`, and at least that long.
    async fn quiet_for(&self, period: Duration) {
        let mut wake = Instant::now() + period;
        loop {
            sleep_until(wake).await;
            let (requests, now) = (self.requests(), Instant::now());
            let busy_until = if requests.open > 0 { now } else { requests.last_ended };
            wake = busy_until + period;
            if wake <= now {
                return;
            }
        }
    }
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        let mut requests = self.0.requests();
        requests.open -= 1;
        requests.last_ended = Instant::now();
    }
}

pub(super) async fn serve<P: Protocol>(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    protocol: Arc<P>,
    limits: Limits,
    mut stop: watch::Receiver<bool>,
) {
    let activity = Arc::new(Activity(Mutex::new(Requests { open: 0, last_ended: Instant::now() })));
    let service = hyper::service::service_fn(|request| {
        let (protocol, open) = (protocol.clone(), activity.open());
        async move {
            let _open = open;
            Ok::<_, Infallible>(protocol.answer(request).await)
        }
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http2().max_concurrent_streams(limits.streams);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));

    // A connection's errors are its client's, and logging them would let clients fill the log.
    tokio::select! {
        _ = connection.as_mut() => return,
        _ = stop.wait_for(|&stops| stops) => {}
        () = activity.quiet_for(limits.idle) => {}
        () = sleep(limits.age.unwrap_or_default()), if limits.age.is_some() => {}
    }
    connection.as_mut().graceful_shutdown();
    tokio::select! {
        _ = connection => {}
        () = activity.quiet_for(GRACE) => {}
    }
}
