//! The settings of sessions and runs.

use std::time::Duration;

use tfgraph_executor::{Cancellation, Engine};
use tfgraph_graph_ir::{Result, invalid_argument};
use tfgraph_kernels::{FileAccess, Precision};
use tfgraph_optimizer::Options;
use tfgraph_proto::optimizer_options::Level;
use tfgraph_proto::rewriter_config::Toggle;
use tfgraph_proto::{self as pb, Message};

/// How a session runs. Start from `default()` and set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SessionOptions {
    /// How many threads work on a run, the caller's included; by default `TF_NUM_INTRAOP_THREADS`, or one for each
    /// core. Sessions with the same number [share](Engine::shared) their threads and weights.
    pub threads: Option<usize>,
    /// The threads and weights to use, whatever [`threads`](Self::threads) says.
    pub engine: Option<Engine>,
    /// Which optimizers run; with none, the graph runs as it is.
    pub optimizer: Option<Options>,
    /// The most bytes that tensors, variables, packed weights and tables may take at one time, the graph and feeds aside.
    pub memory_limit: Option<usize>,
    /// How long a run may take unless it says otherwise.
    pub timeout: Option<Duration>,
    /// Which files the graph may touch. By default it reads only under its model's folder, and writes none.
    pub files: FileAccess,
    /// Whether a feed must fit the shape that its placeholder declares. TensorFlow's C API does not check.
    pub checks_feed_shapes: bool,
    /// Whether float arithmetic is done as the graph writes it: no sum or product is regrouped, and no convolution
    /// takes Winograd's shortcut. Slower. It is implied when no optimizer runs.
    pub strict_arithmetic: bool,
    /// Whether frequent shapes, and variables that are no longer written, earn plans of their own. Those are faster but
    /// may round otherwise: without them, equal calls on equal variables give the same bits from first to last.
    pub specializes: bool,
    /// How many bits the weights of dense layers and convolutions keep. Fewer are faster, and change the results.
    pub precision: Precision,
    /// Whether a watched run shows the weights that kernels have packed, which are then held twice.
    #[doc(hidden)]
    pub shows_constants: bool,
}

impl Default for SessionOptions {
    fn default() -> Self {
        Self {
            threads: None,
            engine: None,
            optimizer: Some(Options::default()),
            memory_limit: None,
            timeout: None,
            files: FileAccess::default(),
            checks_feed_shapes: true,
            strict_arithmetic: false,
            specializes: true,
            precision: Precision::Full,
            shows_constants: false,
        }
    }
}

fn timeout_of(milliseconds: i64) -> Option<Duration> {
    u64::try_from(milliseconds).ok().filter(|&milliseconds| milliseconds > 0).map(Duration::from_millis)
}

impl SessionOptions {
    /// Makes the session and its optimizer agree on strict arithmetic.
    pub(crate) fn settle_strictness(&mut self) {
        self.strict_arithmetic |= self.optimizer.as_ref().is_none_or(|it| it.strict_arithmetic || it.runs_nothing());
        if let Some(optimizer) = &mut self.optimizer {
            optimizer.strict_arithmetic = self.strict_arithmetic;
        }
    }

    /// Takes threads, timeout, precision and optimizer switches from an encoded `ConfigProto`.
    ///
    /// One pool serves both of TensorFlow's, and is as large as `intra_op_parallelism_threads`.
    pub fn set_config(&mut self, config: &[u8]) -> Result<()> {
        let config = pb::ConfigProto::decode(config).map_err(|_| invalid_argument!("Unparseable ConfigProto"))?;
        self.threads = usize::try_from(config.intra_op_parallelism_threads).ok().filter(|&threads| threads > 0);
        self.timeout = timeout_of(config.operation_timeout_in_ms);
        let rewriter = config.graph_options.as_ref().and_then(|options| options.rewrite_options.as_ref());
        let toggles = rewriter.map(|it| [it.auto_mixed_precision_onednn_bfloat16(), it.auto_mixed_precision_mkl()]);
        if toggles.into_iter().flatten().any(|toggle| matches!(toggle, Toggle::On | Toggle::Aggressive)) {
            self.precision = Precision::Bfloat16;
        }
        self.optimizer = optimizer_of(config.graph_options.unwrap_or_default())?;
        Ok(())
    }
}

fn optimizer_of(graph_options: pb::GraphOptions) -> Result<Option<Options>> {
    let rewriter = graph_options.rewrite_options.unwrap_or_default();
    if rewriter.disable_meta_optimizer {
        // What is left in TensorFlow is its older optimizer, which level L1 switches on.
        let classic = graph_options.optimizer_options.unwrap_or_default();
        let by_level = classic.opt_level() == Level::L1;
        let wanted = [
            ("common-subexpressions", by_level || classic.do_common_subexpression_elimination),
            ("fold-constants", by_level || classic.do_constant_folding),
            ("inline-calls", classic.do_function_inlining),
        ];
        let mut options = Options::none();
        wanted.iter().filter(|(_, on)| *on).try_for_each(|(stage, _)| options.switch(stage, true))?;
        return Ok(wanted.iter().any(|(_, on)| *on).then_some(options));
    }
    let toggles: [(&str, Toggle, &[&str]); 9] = [
        ("constfold", rewriter.constant_folding(), &["constant-folding"]),
        ("shape", rewriter.shape_optimization(), &["fold-shapes"]),
        ("remap", rewriter.remapping(), &["remapper", "fusion"]),
        ("arithmetic", rewriter.arithmetic_optimization(), &["arithmetic"]),
        ("common_subgraph_elimination", rewriter.common_subgraph_elimination(), &["common-subexpressions"]),
        ("dependency", rewriter.dependency_optimization(), &["dependency"]),
        ("loop", rewriter.loop_optimization(), &["loops"]),
        ("function", rewriter.function_optimization(), &["function"]),
        ("pruning", if rewriter.disable_model_pruning { Toggle::Off } else { Toggle::On }, &["pruner"]),
    ];
    let is_listed = |name: &str| rewriter.optimizers.iter().any(|listed| listed == name);
    let mut options = if rewriter.optimizers.is_empty() { Options::default() } else { Options::none() };
    for (name, toggle, passes) in toggles {
        if is_listed(name) || toggle == Toggle::Off {
            passes.iter().try_for_each(|pass| options.switch(pass, is_listed(name)))?;
        }
    }
    let strips = is_listed("debug_stripper") || matches!(rewriter.debug_stripper(), Toggle::On | Toggle::Aggressive);
    options.switch("strip-debug-ops", strips)?;
    Ok(Some(options))
}

/// What may end one run early. Start from `default()` and set fields.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RunOptions {
    /// How long the run may take, in place of the session's timeout.
    pub timeout: Option<Duration>,
    /// Lets another thread stop the run.
    pub cancellation: Option<Cancellation>,
}

impl RunOptions {
    /// Takes the timeout from TensorFlow's encoded `RunOptions`.
    pub fn decode(encoded: &[u8]) -> Result<Self> {
        let options = pb::RunOptions::decode(encoded).map_err(|_| invalid_argument!("Unparseable RunOptions proto"))?;
        Ok(Self { timeout: timeout_of(options.timeout_in_ms), cancellation: None })
    }
}
