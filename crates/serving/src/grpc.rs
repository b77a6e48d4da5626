//! The gRPC services.

use std::sync::Arc;
use std::sync::mpsc::{SyncSender, TrySendError};
use std::time::{Duration, Instant};

use http_body_util::Full;
use hyper::body::Incoming;
use prost::Message;
use tfgraph_graph_ir::{Error, Result, error, require};
use tokio::sync::oneshot;
use tonic::body::Body;
use tonic::codec::CompressionEncoding::{Deflate, Gzip};
use tonic::service::Routes;
use tonic::{Request, Response, Status};
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;
use tower::ServiceExt;

use crate::api::{Api, Call, required};
use crate::models::Reload;
use crate::net::{Bodies, Protocol};
use crate::pb::model_service_server::{ModelService, ModelServiceServer};
use crate::pb::prediction_service_server::{PredictionService, PredictionServiceServer};
use crate::pb::{self, ModelSpec};

/// The names that health checks may ask for: the server, TensorFlow Serving's two, and the services' own.
const HEALTH_NAMES: [&str; 5] = [
    "",
    "ModelService",
    "PredictionService",
    "tensorflow.serving.ModelService",
    "tensorflow.serving.PredictionService",
];

pub(crate) struct Grpc {
    routes: Routes,
    health: HealthReporter,
    bodies: Arc<Bodies>,
}

struct Services {
    api: Api,
    reloads: SyncSender<Reload>,
}

#[derive(Clone, Copy)]
struct Deadline(Instant);

type Reply<T> = Result<Response<T>, Status>;

fn status_of(error: &Error) -> Status {
    Status::new(tonic::Code::from_i32(error.code() as i32), pb::message_of(error))
}

fn reply<T>(outcome: Result<T>) -> Reply<T> {
    outcome.map(Response::new).map_err(|error| status_of(&error))
}

/// The header `grpc-timeout`: at most eight digits and a unit.
fn parse_timeout(header: &str) -> Option<Duration> {
    let (digits, unit) = header.split_at_checked(header.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(digits.parse().ok()?)
}

impl Grpc {
    pub(crate) fn new(api: Api, reloads: SyncSender<Reload>, bodies: Arc<Bodies>, largest_message: usize) -> Self {
        let services = Arc::new(Services { api, reloads });
        let predictions = PredictionServiceServer::from_arc(services.clone())
            .max_decoding_message_size(largest_message)
            .accept_compressed(Gzip)
            .accept_compressed(Deflate);
        let models = ModelServiceServer::from_arc(services).accept_compressed(Gzip).accept_compressed(Deflate);
        let (health, health_service) = tonic_health::server::health_reporter();
        let routes = Routes::new(predictions).add_service(models).add_service(health_service).prepare();
        Self { routes, health, bodies }
    }

    pub(crate) async fn report_health(&self, status: ServingStatus) {
        for name in HEALTH_NAMES {
            self.health.set_service_status(name, status).await;
        }
    }
}

impl Protocol for Grpc {
    type Body = Body;

    async fn answer(&self, request: hyper::Request<Incoming>) -> hyper::Response<Body> {
        let (mut head, body) = request.into_parts();
        let timeout = head.headers.get("grpc-timeout").and_then(|header| parse_timeout(header.to_str().ok()?));
        if let Some(deadline) = timeout.and_then(|timeout| Instant::now().checked_add(timeout)) {
            head.extensions.insert(Deadline(deadline));
        }
        // Every method takes one message, so it can be read here, under the limits that REST has.
        let (body, _share) = match self.bodies.read(body).await {
            Ok(read) => read,
            Err(refusal) => return status_of(&refusal.error).into_http(),
        };
        let Ok(response) = self.routes.clone().oneshot(hyper::Request::from_parts(head, Full::new(body))).await;
        response
    }
}

impl Services {
    async fn infer<M, T>(
        &self,
        method: &str,
        request: Request<M>,
        spec_of: fn(&M) -> Option<&ModelSpec>,
        answer: impl AsyncFnOnce(Call<'_>, M) -> Result<T>,
    ) -> Reply<T> {
        let deadline = request.extensions().get::<Deadline>().map(|deadline| deadline.0);
        let request = request.into_inner();
        let name = spec_of(&request).map(|spec| spec.name.clone()).unwrap_or_default();
        let call = required(spec_of(&request)).and_then(|spec| self.api.call(spec, deadline));
        reply(self.api.measured(&name, method, "GRPC", async { answer(call?, request).await }).await)
    }

    fn metadata(&self, request: &pb::GetModelMetadataRequest) -> Result<pb::GetModelMetadataResponse> {
        const FIELD: &str = "signature_def";
        let spec = required(request.model_spec.as_ref())?;
        require!(
            !request.metadata_field.is_empty(),
            "GetModelMetadataRequest must specify at least one metadata_field"
        );
        for field in &request.metadata_field {
            require!(field == FIELD, "Metadata field {field} is not supported");
        }
        let servable = self.api.catalog.find(spec)?;
        let signatures = tfgraph_proto::Any {
            type_url: "type.googleapis.com/tensorflow.serving.SignatureDefMap".into(),
            value: servable.declared.encode_to_vec().into(),
        };
        Ok(pb::GetModelMetadataResponse {
            model_spec: Some(servable.spec("")),
            metadata: [(FIELD.into(), signatures)].into(),
        })
    }

    async fn reload(&self, config: pb::ModelServerConfig) -> Result<pb::ReloadConfigResponse> {
        let stopped = || error!(Unavailable, "the server takes no more configs");
        let (reply, outcome) = oneshot::channel();
        self.reloads.try_send(Reload { config, reply }).map_err(|refusal| match refusal {
            TrySendError::Full(_) => error!(ResourceExhausted, "too many reload requests are waiting"),
            TrySendError::Disconnected(_) => stopped(),
        })?;
        outcome.await.map_err(|_| stopped())??;
        Ok(pb::ReloadConfigResponse { status: Some(pb::StatusProto::of(None)) })
    }
}

#[tonic::async_trait]
impl PredictionService for Services {
    async fn predict(&self, request: Request<pb::PredictRequest>) -> Reply<pb::PredictResponse> {
        self.infer("Predict", request, |it| it.model_spec.as_ref(), async |call, it| call.predict(it).await).await
    }

    async fn classify(&self, request: Request<pb::ClassificationRequest>) -> Reply<pb::ClassificationResponse> {
        self.infer("Classify", request, |it| it.model_spec.as_ref(), async |call, it| call.classify(it).await).await
    }

    async fn regress(&self, request: Request<pb::RegressionRequest>) -> Reply<pb::RegressionResponse> {
        self.infer("Regress", request, |it| it.model_spec.as_ref(), async |call, it| call.regress(it).await).await
    }

    async fn multi_inference(&self, request: Request<pb::MultiInferenceRequest>) -> Reply<pb::MultiInferenceResponse> {
        let answer = async |call: Call<'_>, request| call.multi_inference(request).await;
        self.infer("MultiInference", request, |it| it.tasks.first()?.model_spec.as_ref(), answer).await
    }

    async fn get_model_metadata(
        &self,
        request: Request<pb::GetModelMetadataRequest>,
    ) -> Reply<pb::GetModelMetadataResponse> {
        reply(self.metadata(request.get_ref()))
    }
}

#[tonic::async_trait]
impl ModelService for Services {
    async fn get_model_status(&self, request: Request<pb::GetModelStatusRequest>) -> Reply<pb::GetModelStatusResponse> {
        let statuses = required(request.get_ref().model_spec.as_ref()).and_then(|spec| self.api.catalog.status(spec));
        reply(statuses.map(|model_version_status| pb::GetModelStatusResponse { model_version_status }))
    }

    async fn handle_reload_config_request(
        &self,
        request: Request<pb::ReloadConfigRequest>,
    ) -> Reply<pb::ReloadConfigResponse> {
        reply(self.reload(request.into_inner().config.unwrap_or_default()).await)
    }
}
