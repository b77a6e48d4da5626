//! The command line: TensorFlow Serving's flags, and a few more.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, CommandFactory, FromArgMatches, Parser, ValueEnum};

/// TensorFlow Serving's flags for what this server does not have, or does not need to be told.
const WITHOUT_EFFECT: [&str; 16] = [
    "enable_profiler",
    "flush_filesystem_caches",
    "grpc_max_threads",
    "num_tflite_interpreters",
    "num_tflite_interpreters_per_pool",
    "num_tflite_pools",
    "num_unload_threads",
    "per_process_gpu_memory_fraction",
    "platform_config_file",
    "prefer_tflite_model",
    "remove_unused_fields_from_bundle_metagraph",
    "skip_initialize_tpu",
    "tensorflow_inter_op_parallelism",
    "thread_pool_factory_config_file",
    "xla_cpu_compilation_enabled",
    "xla_gpu_compilation_enabled",
];

/// Serves SavedModels over gRPC and REST, to the clients of TensorFlow Serving and with its flags.
#[derive(Parser)]
#[command(
    name = "tfgraph-serve",
    version,
    rename_all = "snake_case",
    args_override_self = true,
    allow_negative_numbers = true,
    after_help = "Example:
  tfgraph-serve --model_name=m --model_base_path=exported/ --rest_api_port=8501
  curl -d '{\"instances\": [[1, 2]]}' http://127.0.0.1:8501/v1/models/m:predict"
)]
pub(crate) struct Flags {
    /// The name under which the model is served.
    #[arg(long, default_value = "default", value_name = "NAME", help_heading = "Models")]
    pub(crate) model_name: String,
    /// A folder of numbered versions, or one SavedModel.
    #[arg(long, value_name = "DIR", value_parser = any_path, help_heading = "Models")]
    pub(crate) model_base_path: Option<PathBuf>,
    /// A ModelServerConfig in text form, in place of the two flags above.
    #[arg(long, value_name = "FILE", value_parser = any_path, help_heading = "Models")]
    pub(crate) model_config_file: Option<PathBuf>,
    /// How often that file is read again; 0 is never.
    #[arg(long, default_value_t = 0, value_name = "N", help_heading = "Models")]
    pub(crate) model_config_file_poll_wait_seconds: i32,
    /// How often to look for new versions; 0 is never.
    #[arg(long, default_value_t = 1, value_name = "N", help_heading = "Models")]
    pub(crate) file_system_poll_wait_seconds: i32,
    /// Let a reload request name folders under this one, besides the models that you configured. May be repeated.
    #[arg(long, value_name = "DIR", help_heading = "Models")]
    pub(crate) reload_root: Vec<PathBuf>,
    /// Let a new label point to a version that is not loaded yet.
    #[arg(long, help_heading = "Models")]
    pub(crate) allow_version_labels_for_unavailable_models: bool,
    /// How often a version that failed to load is tried again, if its files do not change [default: 5; at the start, 0].
    #[arg(long, value_name = "N", help_heading = "Models")]
    pub(crate) max_num_load_retries: Option<u32>,
    /// The time between those tries.
    #[arg(long, default_value_t = 60_000_000, value_name = "N", help_heading = "Models")]
    pub(crate) load_retry_interval_micros: i64,
    /// How long one step of loading a version may take.
    #[arg(long, default_value_t = 600, value_name = "N", help_heading = "Models")]
    pub(crate) load_timeout_seconds: u32,
    /// How many models are loaded at one time.
    #[arg(long, default_value_t = 0, value_name = "N", help_heading = "Models")]
    pub(crate) num_load_threads: u16,
    /// The tags of the SavedModel's graph, with commas between them [default: serve].
    #[arg(long, value_name = "TAGS", help_heading = "Models")]
    pub(crate) saved_model_tags: Option<String>,
    /// Replay the requests in assets.extra/tf_serving_warmup_requests before a version serves.
    #[arg(long, default_value = "true", help_heading = "Models")]
    pub(crate) enable_model_warmup: bool,
    /// How often each of them is replayed.
    #[arg(long, default_value_t = 1, value_name = "N", help_heading = "Models")]
    pub(crate) num_request_iterations_for_warmup: i32,
    /// Refuse a signature whose method name does not fit the request.
    #[arg(long, help_heading = "Models")]
    pub(crate) enable_signature_method_name_check: bool,

    /// The address to listen on. In a container, give 0.0.0.0.
    #[arg(long, default_value = "127.0.0.1", value_name = "ADDRESS", help_heading = "Network")]
    pub(crate) host: String,
    /// The port for gRPC; 0 is none.
    #[arg(long, default_value_t = 8500, value_name = "N", help_heading = "Network")]
    pub(crate) port: u16,
    /// A Unix socket for gRPC.
    #[arg(long, value_name = "PATH", value_parser = any_path, help_heading = "Network")]
    pub(crate) grpc_socket_path: Option<PathBuf>,
    /// An SSLConfig in text form, for gRPC.
    #[arg(long, value_name = "FILE", value_parser = any_path, help_heading = "Network")]
    pub(crate) ssl_config_file: Option<PathBuf>,
    /// Settings such as grpc.max_connection_age_ms=2000, with commas between them.
    #[arg(long, default_value = "", hide_default_value = true, value_name = "LIST", help_heading = "Network")]
    pub(crate) grpc_channel_arguments: String,
    /// Answer Predict with tensor_content, which is quicker to read than lists of values.
    #[arg(long, help_heading = "Network")]
    pub(crate) enable_serialization_as_tensor_content: bool,
    /// The port for REST and metrics; 0 is none.
    #[arg(long, default_value_t = 0, value_name = "N", help_heading = "Network")]
    pub(crate) rest_api_port: u16,
    /// Let pages of any origin call the REST API.
    #[arg(long, help_heading = "Network")]
    pub(crate) rest_api_enable_cors_support: bool,
    /// A MonitoringConfig in text form, which turns on Prometheus metrics.
    #[arg(long, value_name = "FILE", value_parser = any_path, help_heading = "Network")]
    pub(crate) monitoring_config_file: Option<PathBuf>,
    // The health service is always on.
    #[arg(long, hide = true)]
    enable_grpc_healthcheck_service: bool,
    #[arg(long, hide = true)]
    pub(crate) use_alts_credentials: bool,

    /// Run requests that arrive together as one batch.
    #[arg(long, help_heading = "Running")]
    pub(crate) enable_batching: bool,
    /// BatchingParameters in text form.
    #[arg(long, value_name = "FILE", value_parser = any_path, help_heading = "Running")]
    pub(crate) batching_parameters_file: Option<PathBuf>,
    /// Take them from each version's batching_params.pbtxt, and do not batch a version that has none.
    #[arg(long, help_heading = "Running")]
    pub(crate) enable_per_model_batching_parameters: bool,
    /// How many requests of either protocol run at one time [default: four for each core].
    #[arg(long, value_name = "N", help_heading = "Running")]
    pub(crate) rest_api_num_threads: Option<u16>,
    /// How many threads may work on one run [default: one for each core].
    #[arg(long, default_value_t = 0, hide_default_value = true, value_name = "N", help_heading = "Running")]
    pub(crate) tensorflow_intra_op_parallelism: u16,
    /// The same.
    #[arg(long, default_value_t = 0, hide_default_value = true, value_name = "N", help_heading = "Running")]
    pub(crate) tensorflow_session_parallelism: u16,
    /// A ConfigProto in text form.
    #[arg(long, value_name = "FILE", value_parser = any_path, help_heading = "Running")]
    pub(crate) tensorflow_session_config_file: Option<PathBuf>,
    /// Round the weights of dense layers and convolutions to this type, which is faster and less exact.
    #[arg(long, alias = "mixed_precision", value_enum, value_name = "TYPE", help_heading = "Running")]
    pub(crate) precision: Option<PrecisionFlag>,
    /// Map the models' files into memory. Nothing may write to a version's files once it is there.
    #[arg(long, help_heading = "Running")]
    pub(crate) map: bool,

    /// The most that one version may hold of variables, packed weights, tables and computed tensors.
    #[arg(long, alias = "memory-limit", value_name = "MIB", help_heading = "Limits")]
    pub(crate) memory_limit: Option<usize>,
    /// How long a REST request may wait and run; 0 is for ever.
    #[arg(long, default_value_t = 30_000, value_name = "N", help_heading = "Limits")]
    pub(crate) rest_api_timeout_in_ms: i64,
    /// How many requests may wait for their turn.
    #[arg(long, default_value_t = 512, value_name = "N", value_parser = at_least_one(), help_heading = "Limits")]
    pub(crate) max_queued_requests: u32,
    /// The size of one request. All open requests together may take eight times as much.
    #[arg(long, default_value_t = 128, value_name = "MIB", help_heading = "Limits")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=2048))]
    pub(crate) max_request_mib: u32,
    /// How many connections may be open on one port; more wait.
    #[arg(long, default_value_t = 10_000, value_name = "N", value_parser = at_least_one(), help_heading = "Limits")]
    pub(crate) max_connections: u32,
    /// How long a connection may go without a request.
    #[arg(long, default_value_t = 75, value_name = "N", value_parser = at_least_one(), help_heading = "Limits")]
    pub(crate) idle_timeout_seconds: u32,
    /// How long a client may take to send a request's body, or to set up TLS.
    #[arg(long, default_value_t = 30, value_name = "N", value_parser = at_least_one(), help_heading = "Limits")]
    pub(crate) send_timeout_seconds: u32,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum PrecisionFlag {
    /// As the model has them.
    #[value(alias = "")]
    Full,
    /// Sixteen bits.
    #[value(alias = "bfloat16")]
    Bf16,
}

fn at_least_one() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..)
}

/// Clap's own parser refuses an empty path.
fn any_path(text: &str) -> Result<PathBuf, std::convert::Infallible> {
    Ok(text.into())
}

/// The file that a flag names. Start-up scripts pass an empty one for none.
pub(crate) fn given(path: &Option<PathBuf>) -> Option<&PathBuf> {
    path.as_ref().filter(|path| !path.as_os_str().is_empty())
}

/// A switch may also be written `--switch=false`.
fn with_optional_value(arg: Arg) -> Arg {
    if !matches!(arg.get_action(), ArgAction::SetTrue) {
        return arg;
    }
    let arg = if arg.get_default_values().is_empty() { arg.default_value("false") } else { arg };
    arg.action(ArgAction::Set)
        .num_args(0..=1)
        .require_equals(true)
        .default_missing_value("true")
        .value_name("BOOL")
        .value_parser(BoolishValueParser::new())
}

fn without_effect(argument: &OsString) -> Option<&'static str> {
    let name = argument.to_str()?.strip_prefix("--")?.split('=').next()?;
    WITHOUT_EFFECT.into_iter().find(|&known| known == name)
}

impl Flags {
    /// Ends the process if the command line is wrong, or asks for help.
    pub(crate) fn from_command_line() -> Self {
        let ignored: BTreeSet<_> = std::env::args_os().filter_map(|argument| without_effect(&argument)).collect();
        for name in ignored {
            tracing::warn!("--{name} has no effect in tfgraph-serve");
        }
        let arguments = std::env::args_os().filter(|argument| without_effect(argument).is_none());
        let matches = Self::command().mut_args(with_optional_value).get_matches_from(arguments);
        Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
    }
}
