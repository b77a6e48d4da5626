use std::sync::Arc;

use prost::Message;
use tfgraph_graph_ir::proto::shape_to_proto;
use tfgraph_proto::{Example, Feature, Features, FloatList, feature};
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore, pki_types::PrivateKeyDer};
use tonic::Code;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

use crate::support::pb::model_spec::VersionChoice;
use crate::support::*;

#[test]
fn predict_and_its_mistakes() {
    let site = Site::new();
    export(&site.path("m/7"), "input x: f32[?,1]; y = Neg(x); z = Square(x)", &["serving_default: x -> y z same=x"]);
    let server = site.serve(&[]);
    // As with TensorFlow Serving, the declared shape does not bind.
    let request = request_with([2f32, 3.0]);
    let changed = |change: fn(&mut pb::PredictRequest)| {
        let mut request = request.clone();
        change(&mut request);
        server.predict(&request)
    };

    let response = server.predict(&request).unwrap();
    let values = response.outputs.iter().map(|(key, tensor)| (&**key, &*tensor.float_val));
    assert_eq!(Vec::from_iter(values), [("same", &[2.0, 3.0][..]), ("y", &[-2.0, -3.0]), ("z", &[4.0, 9.0])]);
    let version_choice = Some(VersionChoice::Version(7));
    assert_eq!(response.model_spec, spec("m", "serving_default").map(|spec| pb::ModelSpec { version_choice, ..spec }));
    let filtered = changed(|request| request.output_filter = vec!["z".into()]).unwrap();
    assert_eq!(Vec::from_iter(filtered.outputs.keys()), ["z"]);

    let invalid = Code::InvalidArgument;
    assert_status(changed(|it| it.model_spec = None), invalid, "Missing ModelSpec");
    assert_status(changed(|it| it.model_spec = spec("no", "")), Code::NotFound, "Servable not found");
    assert_status(changed(|it| it.model_spec = spec(&"long".repeat(9999), "")), Code::NotFound, "TRUNCATED");
    assert_status(changed(|it| it.model_spec = spec("m", "no")), Code::FailedPrecondition, "key \"no\" not found");
    assert_status(changed(|it| it.output_filter = vec!["no".into()]), invalid, "output tensor alias not found");
    assert_status(changed(|it| it.output_filter = vec!["y".into(); 2]), invalid, "duplicate output");
    assert_status(changed(|it| it.inputs.clear()), invalid, "input size does not match signature");
    assert_status(server.predict(&request_with([1])), invalid, "to be float but int32 is provided");
    let huge =
        changed(|it| it.inputs.get_mut("x").unwrap().tensor_shape = Some(shape_to_proto(&[1usize << 40][..].into())));
    assert_status(huge, Code::ResourceExhausted, "take more than");

    let packed = site.serve(&["--enable_serialization_as_tensor_content"]).predict(&request_with([2f32])).unwrap();
    assert_eq!(packed.outputs["z"].tensor_content, 4f32.to_le_bytes()[..]);
}

#[test]
fn examples_metadata_status_and_health() {
    let site = Site::new();
    export_from_examples(&site.path("m/1"));
    let server = site.serve(&[]);
    let x = Feature { kind: Some(feature::Kind::FloatList(FloatList { value: vec![2.0] })) };
    let example = Example { features: Some(Features { feature: [("x".into(), x)].into() }) };
    let list = pb::ExampleList { examples: vec![example.encode_to_vec().into()] };
    let input = Some(pb::Input { kind: Some(pb::input::Kind::ExampleList(list)) });
    let method = |name: &str| format!("tensorflow.serving.PredictionService/{name}");

    let request = pb::RegressionRequest { model_spec: spec("m", "regress"), input: input.clone() };
    let regression = server.rpc::<pb::RegressionResponse>(&method("Regress"), &request).unwrap().result.unwrap();
    assert_eq!(regression.regressions, [pb::Regression { value: 3.0 }]);
    let request = pb::ClassificationRequest { model_spec: spec("m", "classify"), input: input.clone() };
    let classification =
        server.rpc::<pb::ClassificationResponse>(&method("Classify"), &request).unwrap().result.unwrap();
    assert_eq!(classification.classifications[0].classes, [pb::Class { label: "2".into(), score: 3.0 }]);

    let both = |keys: [&str; 2]| {
        let task =
            |key| pb::InferenceTask { model_spec: spec("m", key), method_name: format!("tensorflow/serving/{key}") };
        let request = pb::MultiInferenceRequest { tasks: keys.map(task).into(), input: input.clone() };
        server.rpc::<pb::MultiInferenceResponse>(&method("MultiInference"), &request)
    };
    let results = both(["regress", "classify"]).unwrap().results.into_iter().map(|result| result.result.unwrap());
    use pb::inference_result::Result::{ClassificationResult, RegressionResult};
    assert_eq!(Vec::from_iter(results), [RegressionResult(regression), ClassificationResult(classification)]);
    assert_status(both(["regress", "regress"]), Code::InvalidArgument, "Duplicate evaluation");

    let request =
        pb::GetModelMetadataRequest { model_spec: spec("m", ""), metadata_field: vec!["signature_def".into()] };
    let metadata = server.rpc::<pb::GetModelMetadataResponse>(&method("GetModelMetadata"), &request).unwrap().metadata;
    let signatures = pb::SignatureDefMap::decode(metadata["signature_def"].value.clone()).unwrap();
    assert_eq!(Vec::from_iter(signatures.signature_def.keys()), ["classify", "regress"]);

    let request = pb::GetModelStatusRequest { model_spec: spec("m", "") };
    let status: pb::GetModelStatusResponse =
        server.rpc("tensorflow.serving.ModelService/GetModelStatus", &request).unwrap();
    assert_eq!(status.model_version_status[0].state(), pb::model_version_status::State::Available);

    for service in ["", "PredictionService"] {
        let request = HealthCheckRequest { service: service.into() };
        let health: HealthCheckResponse = server.rpc("grpc.health.v1.Health/Check", &request).unwrap();
        assert_eq!(health.status(), ServingStatus::Serving);
    }
}

#[test]
fn a_unix_socket_replaces_an_old_socket_but_no_file() {
    let site = Site::new();
    export_times(&site.path("m/1"), 2);
    drop(site.serve(&["--grpc_socket_path=socket"]));
    let _server = site.serve(&["--grpc_socket_path=socket", "--port=0"]);
    let response: pb::PredictResponse = block_on(async {
        let stream = tokio::net::UnixStream::connect(site.path("socket")).await.unwrap();
        call_over(stream, PREDICT, "2M", &request_with([3f32])).await.unwrap()
    });
    assert_eq!(response.outputs["y"].float_val, [6.0]);

    site.write("file", "kept");
    assert_contains(&site.refusal(&["--grpc_socket_path=file"]), "cannot listen on file");
    assert_eq!(std::fs::read(site.path("file")).unwrap(), b"kept");
}

#[test]
fn tls_can_demand_a_clients_certificate() {
    let site = Site::new();
    export_times(&site.path("m/1"), 2);
    let [own, client, stranger] = [(); 3].map(|()| rcgen::generate_simple_self_signed(["localhost".into()]).unwrap());
    let (key, certificate, authority) = (own.signing_key.serialize_pem(), own.cert.pem(), client.cert.pem());
    let config = format!("server_key: {key:?} server_cert: {certificate:?} custom_ca: {authority:?}");
    let is_served = |server: &Server, identity: Option<&rcgen::CertifiedKey<rcgen::KeyPair>>| {
        let mut roots = RootCertStore::empty();
        roots.add(own.cert.der().clone()).unwrap();
        #[allow(deprecated, reason = "it is the server's provider")]
        let builder = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let config = match identity {
            None => builder.with_no_client_auth(),
            Some(it) => {
                let key = PrivateKeyDer::try_from(it.signing_key.serialize_der()).unwrap();
                builder.with_client_auth_cert(vec![it.cert.der().clone()], key).unwrap()
            }
        };
        block_on(async {
            let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
            let stream = connector.connect("localhost".try_into().unwrap(), server.grpc_stream().await).await.unwrap();
            call_over::<pb::PredictResponse>(stream, PREDICT, "2M", &request_with([1f32])).await.is_ok()
        })
    };

    site.write("ssl", &config);
    let server = site.serve(&["--ssl_config_file=ssl"]);
    assert!(is_served(&server, None));
    assert!(server.predict(&request_with([1f32])).is_err());

    site.write("ssl", format!("{config} client_verify: true"));
    let server = site.serve(&["--ssl_config_file=ssl"]);
    assert_eq!(
        [Some(&client), Some(&stranger), None].map(|identity| is_served(&server, identity)),
        [true, false, false]
    );

    site.write("ssl", r#"server_key: "key.pem" server_cert: "cert.pem""#);
    assert_contains(&site.refusal(&["--ssl_config_file=ssl"]), "must be PEM text");
}
