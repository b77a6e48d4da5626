//! Accepting connections on a port or a Unix socket.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, UnixListener};
use tokio::sync::{Semaphore, watch};
use tokio_rustls::TlsAcceptor;

use super::{Limits, Protocol, connection};

/// How many connections the system holds until they are accepted.
const BACKLOG: u32 = 4096;

pub(crate) enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener),
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

impl Listener {
    pub(crate) fn tcp(address: std::net::SocketAddr) -> io::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG).map(Self::Tcp)
    }

    /// As gRPC's own servers do, it takes the place of an earlier socket.
    pub(crate) fn unix(path: &Path) -> io::Result<Self> {
        use std::os::unix::fs::FileTypeExt;
        if path.symlink_metadata().is_ok_and(|metadata| metadata.file_type().is_socket()) {
            std::fs::remove_file(path)?;
        }
        UnixListener::bind(path).map(Self::Unix)
    }

    async fn accept(&self) -> io::Result<Box<dyn Stream>> {
        match self {
            Self::Tcp(listener) => {
                let (stream, _) = listener.accept().await?;
                stream.set_nodelay(true)?;
                Ok(Box::new(stream))
            }
            Self::Unix(listener) => Ok(Box::new(listener.accept().await?.0)),
        }
    }
}

pub(crate) struct Endpoint<P> {
    pub(crate) listener: Listener,
    pub(crate) protocol: Arc<P>,
    pub(crate) tls: Option<TlsAcceptor>,
    pub(crate) limits: Limits,
}

impl<P: Protocol> Endpoint<P> {
    /// Accepts until `stop` turns true. Each connection holds a receiver of `stop` for as long as it lives.
    pub(crate) async fn serve(self, mut stop: watch::Receiver<bool>) {
        let for_connections = stop.clone();
        tokio::select! {
            () = self.accept_all(&for_connections) => {}
            _ = stop.wait_for(|&stops| stops) => {}
        }
    }

    async fn accept_all(&self, stop: &watch::Receiver<bool>) {
        let places = Arc::new(Semaphore::new(self.limits.connections));
        while let Ok(place) = places.clone().acquire_owned().await {
            let Ok(stream) = self.listener.accept().await else {
                // Out of file descriptors, most likely, until some connection ends.
                tokio::time::sleep(Duration::from_millis(20)).await;
                continue;
            };
            let (protocol, tls, limits, stop) = (self.protocol.clone(), self.tls.clone(), self.limits, stop.clone());
            tokio::spawn(async move {
                if let Some(stream) = secured(stream, tls, limits.handshake).await {
                    connection::serve(stream, protocol, limits, stop).await;
                }
                drop(place);
            });
        }
    }
}

async fn secured(stream: Box<dyn Stream>, tls: Option<TlsAcceptor>, timeout: Duration) -> Option<Box<dyn Stream>> {
    let Some(tls) = tls else { return Some(stream) };
    Some(Box::new(tokio::time::timeout(timeout, tls.accept(stream)).await.ok()?.ok()?))
}
