//! Connections, and the limits on them that both protocols share.

mod bodies;
mod connection;
mod listener;
mod tls;

use bytes::Bytes;
use hyper::body::{Body, Incoming};
use hyper::{Request, Response};

pub(crate) use self::bodies::{Bodies, Refusal};
pub(crate) use self::connection::Limits;
pub(crate) use self::listener::{Endpoint, Listener};
pub(crate) use self::tls::acceptor;

pub(crate) trait Protocol: Send + Sync + 'static {
    type Body: Body<Data = Bytes, Error: Into<tower::BoxError> + Send> + Send + 'static;

    /// The future is dropped if the client goes away.
    fn answer(&self, request: Request<Incoming>) -> impl Future<Output = Response<Self::Body>> + Send;
}
