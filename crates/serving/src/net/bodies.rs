//! Reading a request's body within limits on its size, its time, and the memory of all requests together.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::{Body, Incoming};
use tfgraph_graph_ir::{Error, error};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// All open requests together may take as much as this many of the largest.
const LARGEST_AT_ONCE: usize = 8;

pub(crate) struct Bodies {
    pub(crate) largest: usize,
    timeout: Duration,
    /// One permit is one byte.
    room: Arc<Semaphore>,
}

/// A request's part of the memory for bodies. It is held until the answer, since the tensors live as long.
#[derive(Default)]
pub(crate) struct Share(Option<OwnedSemaphorePermit>);

/// An error with its status in HTTP, which has finer ones than gRPC for these cases.
pub(crate) struct Refusal {
    pub(crate) status: StatusCode,
    pub(crate) error: Error,
}

impl Bodies {
    pub(crate) fn new(largest: usize, timeout: Duration) -> Self {
        let room = largest.saturating_mul(LARGEST_AT_ONCE).min(Semaphore::MAX_PERMITS);
        Self { largest, timeout, room: Arc::new(Semaphore::new(room)) }
    }

    pub(crate) async fn read(&self, body: Incoming) -> Result<(Bytes, Share), Refusal> {
        tokio::time::timeout(self.timeout, self.collect(body)).await.unwrap_or_else(|_| {
            let error = error!(DeadlineExceeded, "the request's body did not arrive within {:?}", self.timeout);
            Err(Refusal { status: StatusCode::REQUEST_TIMEOUT, error })
        })
    }

    async fn collect(&self, mut body: Incoming) -> Result<(Bytes, Share), Refusal> {
        self.check_size(usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX))?;
        let mut share = Share::default();
        let mut content = Vec::new();
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|cause| Refusal {
                status: StatusCode::BAD_REQUEST,
                error: error!(Cancelled, "the request's body broke off: {cause}"),
            })?;
            if let Some(chunk) = frame.data_ref() {
                self.check_size(content.len() + chunk.len())?;
                self.charge(&mut share, chunk.len())?;
                content.extend_from_slice(chunk);
            }
        }
        Ok((content.into(), share))
    }

    pub(crate) fn check_size(&self, size: usize) -> Result<(), Refusal> {
        if size <= self.largest {
            return Ok(());
        }
        let error =
            error!(ResourceExhausted, "the request is larger than {} MiB (--max_request_mib)", self.largest >> 20);
        Err(Refusal { status: StatusCode::PAYLOAD_TOO_LARGE, error })
    }

    pub(crate) fn charge(&self, share: &mut Share, bytes: usize) -> Result<(), Refusal> {
        let permit = u32::try_from(bytes).ok().and_then(|bytes| self.room.clone().try_acquire_many_owned(bytes).ok());
        let permit = permit.ok_or_else(|| Refusal {
            status: StatusCode::TOO_MANY_REQUESTS,
            error: error!(ResourceExhausted, "The server holds too many large requests; try again later"),
        })?;
        match &mut share.0 {
            Some(earlier) => earlier.merge(permit),
            None => share.0 = Some(permit),
        }
        Ok(())
    }
}
