//! A gRPC client.

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tfgraph_graph_ir::Tensor;
use tfgraph_graph_ir::proto::listed_to_proto;
use tokio::io::{AsyncRead, AsyncWrite};
use tonic::{Code, Status};

use super::{Server, pb};

pub(crate) const PREDICT: &str = "tensorflow.serving.PredictionService/Predict";

pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

pub(crate) async fn call_over<T: Message + Default>(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    method: &str,
    timeout: &str,
    message: &impl Message,
) -> Result<T, Status> {
    let broken = |error: hyper::Error| Status::unavailable(error.to_string());
    let handshake = hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.map_err(broken)?;
    tokio::spawn(connection);

    let framed = [&[0][..], &(message.encoded_len() as u32).to_be_bytes(), &message.encode_to_vec()].concat();
    let request = hyper::Request::post(format!("http://localhost/{method}"))
        .header("content-type", "application/grpc")
        .header("grpc-timeout", timeout);
    let response = sender.send_request(request.body(Full::new(Bytes::from(framed))).unwrap()).await.map_err(broken)?;
    if let Some(status) = Status::from_header_map(response.headers()).filter(|status| status.code() != Code::Ok) {
        return Err(status);
    }
    Ok(T::decode(response.collect().await.map_err(broken)?.to_bytes().slice(5..)).unwrap())
}

impl Server {
    pub(crate) async fn grpc_stream(&self) -> tokio::net::TcpStream {
        tokio::net::TcpStream::connect(("127.0.0.1", self.grpc_port)).await.unwrap()
    }

    pub(crate) fn rpc<T: Message + Default>(&self, method: &str, message: &impl Message) -> Result<T, Status> {
        block_on(async { call_over(self.grpc_stream().await, method, "2M", message).await })
    }

    pub(crate) fn predict(&self, request: &pb::PredictRequest) -> Result<pb::PredictResponse, Status> {
        self.rpc(PREDICT, request)
    }
}

pub(crate) fn spec(name: &str, signature: &str) -> Option<pb::ModelSpec> {
    Some(pb::ModelSpec { name: name.into(), signature_name: signature.into(), version_choice: None })
}

/// A call of `m`'s default signature.
pub(crate) fn request_with(x: impl Into<Tensor>) -> pb::PredictRequest {
    let inputs = [("x".to_owned(), listed_to_proto(&x.into()).unwrap())].into();
    pb::PredictRequest { model_spec: spec("m", ""), inputs, output_filter: Vec::new() }
}

#[track_caller]
pub(crate) fn assert_status<T: std::fmt::Debug>(outcome: Result<T, Status>, code: Code, cause: &str) {
    let status = outcome.unwrap_err();
    assert!(
        status.code() == code && status.message().contains(cause),
        "want {code:?} with {cause:?}, but got {status}"
    );
}
