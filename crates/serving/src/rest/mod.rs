//! The REST API.

mod document;
mod examples;
mod path;
mod read;
mod write;

use std::io::Read;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use serde_json::json;
use tfgraph_graph_ir::{Code, Error, Result, error, invalid_argument};

use self::document::Document;
use self::path::{Action, Target};
use crate::api::{Api, Call, signature_key};
use crate::net::{Bodies, Protocol, Refusal};
use crate::pb::{self, ModelSpec};

/// Reading or writing more than this many bytes of JSON would keep other connections waiting.
const QUICK_BYTES: usize = 32 << 10;

pub(crate) struct Rest {
    pub(crate) api: Api,
    pub(crate) bodies: Arc<Bodies>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) allows_other_origins: bool,
    pub(crate) metrics_path: Option<String>,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error.code() {
            Code::InvalidArgument | Code::FailedPrecondition | Code::OutOfRange => 400,
            Code::PermissionDenied => 403,
            Code::NotFound => 404,
            Code::AlreadyExists | Code::Aborted => 409,
            Code::ResourceExhausted => 429,
            Code::Cancelled => 499,
            Code::Unimplemented => 501,
            Code::Unavailable => 503,
            Code::DeadlineExceeded => 504,
            _ => 500,
        };
        Self { status: StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), error }
    }
}

fn response(content_type: &'static str, body: impl Into<Bytes>) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body.into()));
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

fn json_response(body: impl Into<Bytes>) -> Response<Full<Bytes>> {
    response("application/json", body)
}

/// Does `work` here if it has few bytes to handle, and else on a thread that serves no connections.
async fn aside<T: Send + 'static>(bytes: usize, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    if bytes <= QUICK_BYTES {
        return work();
    }
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|cause| Err(error!(Internal, "{cause}")))
}

impl Protocol for Rest {
    type Body = Full<Bytes>;

    async fn answer(&self, request: Request<Incoming>) -> Response<Full<Bytes>> {
        let mut response = self.route(request).await.unwrap_or_else(|refusal| {
            let mut response = json_response(json!({ "error": pb::message_of(&refusal.error) }).to_string());
            *response.status_mut() = refusal.status;
            response
        });
        if self.allows_other_origins {
            let headers = response.headers_mut();
            headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
            headers.insert(header::ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("POST, GET"));
            headers.insert(header::ACCESS_CONTROL_ALLOW_HEADERS, HeaderValue::from_static("Content-Type"));
        }
        response
    }
}

impl Rest {
    async fn route(&self, request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Refusal> {
        let (head, body) = request.into_parts();
        // Read even if it is not needed: a client that is still sending would not see the answer.
        let (mut body, mut share) = self.bodies.read(body).await?;
        let path = head.uri.path();
        if let Some(metrics) = self.api.metrics.as_ref().filter(|_| self.metrics_path.as_deref() == Some(path)) {
            return Ok(response("text/plain; version=0.0.4", metrics.page()?));
        }
        if head.method == Method::OPTIONS && self.allows_other_origins {
            return Ok(Response::default());
        }
        let Target { spec, action } = Target::parse(&head.method, path)?;

        if head.headers.get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding == "gzip") {
            let largest = self.bodies.largest;
            body = aside(usize::MAX, move || inflate(&body, largest)).await?;
            self.bodies.check_size(body.len())?;
            self.bodies.charge(&mut share, body.len())?;
        }
        let answer = match action {
            Action::Status => self.status(&spec)?,
            Action::Metadata => self.metadata(&spec)?,
            _ => self.api.measured(&spec.name, action.name(), "REST", self.infer(action, &spec, body)).await?,
        };
        Ok(json_response(answer))
    }

    fn status(&self, spec: &ModelSpec) -> Result<Vec<u8>> {
        let status = pb::GetModelStatusResponse { model_version_status: self.api.catalog.status(spec)? };
        Ok(format!("{:#}\n", pb::to_json("GetModelStatusResponse", &status)?).into())
    }

    fn metadata(&self, spec: &ModelSpec) -> Result<Vec<u8>> {
        let servable = self.api.catalog.find(spec)?;
        let metadata = json!({
            "model_spec": pb::to_json("ModelSpec", &servable.spec(""))?,
            "metadata": { "signature_def": pb::to_json("SignatureDefMap", &servable.declared)? },
        });
        Ok(format!("{metadata:#}\n").into())
    }

    async fn infer(&self, action: Action, spec: &ModelSpec, body: Bytes) -> Result<Vec<u8>> {
        let call = self.api.call(spec, self.timeout.and_then(|timeout| Instant::now().checked_add(timeout)))?;
        if action == Action::Predict {
            return predict(&call, body).await;
        }
        let (signature_name, input) = aside(body.len(), move || {
            let document = Document::parse(&body)?;
            Ok((document.signature_name()?, examples::read(&document)?))
        })
        .await?;
        let (model_spec, input) = (Some(ModelSpec { signature_name, ..ModelSpec::default() }), Some(input));
        if action == Action::Classify {
            let response = call.classify(pb::ClassificationRequest { model_spec, input }).await?;
            Ok(write::classifications(&response.result.unwrap_or_default()))
        } else {
            let response = call.regress(pb::RegressionRequest { model_spec, input }).await?;
            Ok(write::regressions(&response.result.unwrap_or_default()))
        }
    }
}

async fn predict(call: &Call<'_>, body: Bytes) -> Result<Vec<u8>> {
    let servable = call.servable.clone();
    let (key, form, inputs) = aside(body.len(), move || {
        let document = Document::parse(&body)?;
        let key = signature_key(&document.signature_name()?).to_owned();
        let signature = servable.signature(&key);
        let signature = signature
            .ok_or_else(|| invalid_argument!("Serving signature name: \"{key}\" not found in signature def"))?;
        let (form, inputs) = read::inputs(&document, &signature.inputs)?;
        Ok((key, form, inputs))
    })
    .await?;

    let outputs = call.predict_tensors(&key, inputs, Vec::new()).await?;
    let bytes = outputs.values().map(write::size_of_json).fold(0, usize::saturating_add);
    aside(bytes, move || write::outputs(&outputs, form)).await
}

/// Stops just past `largest`.
fn inflate(body: &[u8], largest: usize) -> Result<Bytes> {
    let mut content = Vec::new();
    let read = flate2::read::MultiGzDecoder::new(body).take(largest as u64 + 1).read_to_end(&mut content);
    read.map_err(|cause| invalid_argument!("the body is not valid gzip: {cause}"))?;
    Ok(content.into())
}

/// For the fuzzer: reads `body` as each kind of request for a signature, and writes back what it read.
pub fn read_any_request(body: &[u8], signature: &tfgraph_session::SignatureDef) -> Result<Vec<u8>> {
    let document = Document::parse(body)?;
    let _ = (document.signature_name(), examples::read(&document));
    let (form, inputs) = read::inputs(&document, &signature.inputs)?;
    write::outputs(&inputs, form)
}
