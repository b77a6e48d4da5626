//! From the flags to a running server, and to its end.

use std::net::ToSocketAddrs;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tfgraph_session::{Engine, Mapping, Precision, SessionOptions};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tonic_health::ServingStatus;

use crate::api::Api;
use crate::flags::{Flags, PrecisionFlag, given};
use crate::grpc::Grpc;
use crate::metrics::Metrics;
use crate::models::{Loader, Manager, Retries, Source};
use crate::net::{self, Bodies, Endpoint, Limits, Listener};
use crate::rest::Rest;
use crate::runs::{Batching, Runs};
use crate::{one_line, pb};

const MOST_WAITING_RELOADS: usize = 16;

pub(crate) fn run(flags: Flags) -> Result<()> {
    check(&flags)?;
    tfgraph_text::register()?;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let tls = given(&flags.ssl_config_file)
        .map(|path| net::acceptor(&pb::read_text("SSLConfig", path)?).with_context(|| path.display().to_string()));
    let tls = tls.transpose()?;
    let (grpc_limits, largest_message) = grpc_limits(&flags)?;
    let metrics_path = metrics_path(&flags)?;
    let batching = batching_parameters(&flags)?;

    let api = api(&flags, cores, metrics_path.is_some(), batching.as_ref())?;
    let reloads = start_models(&flags, &api, batching.as_ref())?;

    let bodies = Arc::new(Bodies::new(api.largest_request, seconds(flags.send_timeout_seconds)));
    let grpc = Grpc::new(api.clone(), reloads, bodies.clone(), largest_message.unwrap_or(api.largest_request));
    let timeout = u64::try_from(flags.rest_api_timeout_in_ms).ok().filter(|&ms| ms > 0).map(Duration::from_millis);
    let rest = Rest { api, bodies, timeout, allows_other_origins: flags.rest_api_enable_cors_support, metrics_path };

    let runtime = tokio::runtime::Builder::new_multi_thread().max_blocking_threads(cores).enable_all().build()?;
    let served = runtime.block_on(serve(&flags, Arc::new(grpc), Arc::new(rest), tls, grpc_limits));
    runtime.shutdown_background();
    served
}

fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}

fn check(flags: &Flags) -> Result<()> {
    ensure!(!flags.use_alts_credentials, "ALTS is not supported; use --ssl_config_file");
    let has_address = flags.port != 0 || flags.rest_api_port != 0 || given(&flags.grpc_socket_path).is_some();
    ensure!(has_address, "give at least one of --port, --rest_api_port and --grpc_socket_path");
    ensure!(flags.port == 0 || flags.port != flags.rest_api_port, "--rest_api_port cannot be the same as --port");
    ensure!(
        flags.enable_batching || given(&flags.batching_parameters_file).is_none(),
        "--batching_parameters_file requires --enable_batching"
    );
    Ok(())
}

fn metrics_path(flags: &Flags) -> Result<Option<String>> {
    let Some(file) = given(&flags.monitoring_config_file) else { return Ok(None) };
    let config: pb::MonitoringConfig = pb::read_text("MonitoringConfig", file)?;
    let path = config.prometheus_config.filter(|config| config.enable).map(|config| config.path);
    Ok(path.map(|path| if path.is_empty() { "/monitoring/prometheus/metrics".into() } else { path }))
}

fn batching_parameters(flags: &Flags) -> Result<Option<pb::BatchingParameters>> {
    match given(&flags.batching_parameters_file) {
        Some(file) => Ok(Some(pb::read_text("BatchingParameters", file)?)),
        None => Ok(flags.enable_batching.then(Default::default)),
    }
}

fn api(flags: &Flags, cores: usize, has_metrics: bool, batching: Option<&pb::BatchingParameters>) -> Result<Api> {
    let metrics = has_metrics.then(Metrics::new).transpose()?.map(Arc::new);
    let threads = flags.rest_api_num_threads.filter(|&count| count > 0).map_or(4 * cores, usize::from);
    let batch_threads = batching.map_or(Ok(0), |parameters| Batching::threads_of(parameters, cores))?;
    let runs = Runs::start(threads, batch_threads, flags.max_queued_requests as usize, metrics.clone());
    Ok(Api {
        catalog: Arc::default(),
        runs: runs.context("cannot start the threads")?,
        metrics,
        checks_method_names: flags.enable_signature_method_name_check,
        answers_with_content: flags.enable_serialization_as_tensor_content,
        largest_request: (flags.max_request_mib as usize) << 20,
    })
}

fn session_options(flags: &Flags) -> Result<SessionOptions> {
    let mut options = SessionOptions::default();
    if let Some(path) = given(&flags.tensorflow_session_config_file) {
        let about = || format!("Error parsing text-format tensorflow.ConfigProto: {}", path.display());
        let text = std::fs::read_to_string(path).with_context(about)?;
        options.set_config(&tfgraph_proto::text::parse("ConfigProto", &text).with_context(about)?)?;
    }
    let threads = [flags.tensorflow_intra_op_parallelism, flags.tensorflow_session_parallelism];
    let threads = threads.into_iter().find(|&count| count > 0).map(usize::from).or(options.threads);
    options.engine = Some(Engine::shared(threads.unwrap_or(0)));
    // Clients of TensorFlow Serving get away with other shapes than the declared ones.
    options.checks_feed_shapes = false;
    options.memory_limit = flags.memory_limit.map(|mebibytes| mebibytes.saturating_mul(1 << 20));
    if let Some(PrecisionFlag::Bf16) = flags.precision {
        options.precision = Precision::Bfloat16;
    }
    Ok(options)
}

#[allow(unsafe_code)]
fn mapping(flags: &Flags) -> Option<Mapping> {
    // SAFETY: with the flag, the operator vouches that the files do not change.
    flags.map.then(|| unsafe { Mapping::allow() })
}

/// Loads the models, and leaves a thread to look after them.
fn start_models(
    flags: &Flags,
    api: &Api,
    batching: Option<&pb::BatchingParameters>,
) -> Result<mpsc::SyncSender<crate::models::Reload>> {
    let source = match (given(&flags.model_config_file), given(&flags.model_base_path)) {
        (Some(file), _) => Source::File(file.clone()),
        (None, Some(base_path)) => Source::Flags { name: flags.model_name.clone(), base_path: base_path.clone() },
        (None, None) => bail!("give --model_base_path or --model_config_file"),
    };
    let tags = flags.saved_model_tags.as_deref().filter(|tags| !tags.is_empty());
    let loader = Loader {
        api: api.clone(),
        session: session_options(flags)?,
        tags: tags.map(|tags| tags.split(',').map(String::from).collect()),
        mapping: mapping(flags),
        timeout: seconds(flags.load_timeout_seconds),
        warmup_rounds: if flags.enable_model_warmup {
            flags.num_request_iterations_for_warmup.max(1) as u32
        } else {
            0
        },
        batching: batching.map(Batching::of).transpose()?,
        has_batching_per_model: flags.enable_per_model_batching_parameters,
    };
    let retries = Retries {
        count: flags.max_num_load_retries.unwrap_or(5),
        interval: Duration::from_micros(flags.load_retry_interval_micros.max(0) as u64),
    };
    let mut manager = Manager::new(flags, api.catalog.clone(), loader, retries);
    manager.start(source, flags.max_num_load_retries.is_some())?;

    let (reloads, requests) = mpsc::sync_channel(MOST_WAITING_RELOADS);
    std::thread::Builder::new().name("models".into()).stack_size(8 << 20).spawn(move || manager.run(&requests))?;
    Ok(reloads)
}

fn limits(flags: &Flags) -> Limits {
    Limits {
        connections: flags.max_connections as usize,
        handshake: seconds(flags.send_timeout_seconds),
        idle: seconds(flags.idle_timeout_seconds),
        age: None,
        streams: 1024,
    }
}

/// With the size of the largest message, if the channel arguments set one.
fn grpc_limits(flags: &Flags) -> Result<(Limits, Option<usize>)> {
    let mut limits = limits(flags);
    let mut largest_message = None;
    for argument in flags.grpc_channel_arguments.split(',').filter(|argument| !argument.is_empty()) {
        let (name, value) = argument.split_once('=').unwrap_or((argument, ""));
        let number = || value.parse::<i32>().with_context(|| format!("the channel argument {name} needs a number"));
        let time = || number().map(|ms| Duration::from_millis(ms.max(1) as u64));
        match name {
            "grpc.max_connection_age_ms" => limits.age = Some(time()?),
            "grpc.max_connection_idle_ms" => limits.idle = time()?,
            "grpc.max_concurrent_streams" => limits.streams = number()?.max(1) as u32,
            "grpc.max_receive_message_length" => largest_message = usize::try_from(number()?).ok(),
            _ => tracing::warn!("the channel argument {} has no effect in tfgraph-serve", one_line(name)),
        }
    }
    Ok((limits, largest_message))
}

fn listen(host: &str, port: u16) -> Result<(Listener, String)> {
    let about = || format!("cannot listen on {host}, port {port}");
    let address = (host, port).to_socket_addrs().with_context(about)?.next().with_context(about)?;
    let hint = if address.ip().is_loopback() { " (this machine only; see --host)" } else { "" };
    Ok((Listener::tcp(address).with_context(about)?, format!("{address}{hint}")))
}

async fn serve(
    flags: &Flags,
    grpc: Arc<Grpc>,
    rest: Arc<Rest>,
    tls: Option<TlsAcceptor>,
    grpc_limits: Limits,
) -> Result<()> {
    let mut signals = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
    let [terminate, interrupt] = &mut signals;
    let mut next_signal = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
    grpc.report_health(ServingStatus::Serving).await;
    let (stop, _) = watch::channel(false);

    let mut grpc_listeners = Vec::new();
    if let Some(path) = given(&flags.grpc_socket_path) {
        let listener = Listener::unix(path).with_context(|| format!("cannot listen on {}", path.display()))?;
        grpc_listeners.push((listener, format!("UNIX socket {}", one_line(path.display()))));
    }
    if flags.port != 0 {
        grpc_listeners.push(listen(&flags.host, flags.port)?);
    }
    let rest_listener = (flags.rest_api_port != 0).then(|| listen(&flags.host, flags.rest_api_port)).transpose()?;
    for (listener, place) in grpc_listeners {
        let endpoint = Endpoint { listener, protocol: grpc.clone(), tls: tls.clone(), limits: grpc_limits };
        tokio::spawn(endpoint.serve(stop.subscribe()));
        tracing::info!("Running gRPC ModelServer at {place} ...");
    }
    if let Some((listener, place)) = rest_listener {
        tokio::spawn(Endpoint { listener, protocol: rest, tls: None, limits: limits(flags) }.serve(stop.subscribe()));
        tracing::info!("Exporting HTTP/REST API at:{place} ...");
    }

    next_signal().await;
    tracing::info!("Stopping when the open requests are answered, or at a second signal");
    grpc.report_health(ServingStatus::NotServing).await;
    stop.send_replace(true);
    tokio::select! {
        () = stop.closed() => {}
        () = next_signal() => {}
    }
    Ok(())
}
