//! A graph with its calls, and the ways to run it.

use std::fmt;
use std::time::Duration;

use tfgraph_graph_ir::{Graph, Result, Tensor, catching_panics};
use tfgraph_session::optimizer::{Item, Options, optimize};
use tfgraph_session::{KernelEvaluator, Session, SessionOptions};

/// The stages that are off by default.
const OPTIONAL_STAGES: [&str; 2] = ["strip-debug-ops", "hoist-unproven-invariants"];

/// A graph, what to ask of it, and how it is optimized.
#[derive(Clone, Debug)]
pub struct Program {
    pub(crate) graph: Graph,
    pub(crate) fetches: Vec<String>,
    pub(crate) calls: Vec<Call>,
    pub(crate) mode: Mode,
    pub(crate) uses_optional_stages: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Call {
    /// The nodes that run first, each by itself.
    pub(crate) before: Vec<String>,
    pub(crate) feeds: Vec<(String, Tensor)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mode {
    Session,
    Threads,
    Strict,
    File,
}

/// The fetches of each call, up to the first call that fails.
pub(crate) type Results = Vec<Result<Vec<Tensor>>>;

fn session_options(optimizer: Option<Options>) -> SessionOptions {
    let mut options = SessionOptions::default();
    options.optimizer = optimizer;
    options.threads = Some(1);
    // When a plan for exact shapes comes depends on the clock. Programs of fixed shapes get such plans anyway.
    options.specializes = false;
    options.timeout = Some(Duration::from_secs(60));
    options
}

impl Program {
    pub(crate) fn run_as_written(&self) -> Results {
        self.run(self.graph.clone(), session_options(None))
    }

    pub(crate) fn run_optimized(&self, optimizer: &Options) -> Results {
        let mut optimizer = optimizer.clone();
        optimizer.explain = true;
        for stage in OPTIONAL_STAGES.into_iter().filter(|_| self.uses_optional_stages) {
            optimizer.switch(stage, true).expect("the stage exists");
        }
        if self.mode == Mode::File {
            return match self.optimized_file(&optimizer) {
                Ok(graph) => self.run(graph, session_options(None)),
                Err(error) => vec![Err(error)],
            };
        }
        let mut options = session_options(Some(optimizer));
        options.strict_arithmetic = self.mode == Mode::Strict;
        options.threads = Some(if self.mode == Mode::Threads { 3 } else { 1 });
        self.run(self.graph.clone(), options)
    }

    fn optimized_file(&self, optimizer: &Options) -> Result<Graph> {
        let mut item = Item::new(self.graph.clone());
        for call in &self.calls {
            for (name, _) in &call.feeds {
                item.feed(self.graph.output_named(name)?);
            }
            for name in &call.before {
                item.keep(self.graph.node_named(name)?);
            }
        }
        for name in &self.fetches {
            item.fetch(self.graph.output_named(name)?);
        }

        optimize(&mut item, optimizer, &KernelEvaluator)?;
        Graph::decode(&item.graph.encode()?)
    }

    fn run(&self, graph: Graph, options: SessionOptions) -> Results {
        let session = Session::new(graph, options);
        let fetches: Vec<&str> = self.fetches.iter().map(String::as_str).collect();
        let mut results = Results::new();
        for call in &self.calls {
            results.push(catching_panics(|| {
                for target in &call.before {
                    session.run_targets(&[], &[], &[target])?;
                }
                let feeds: Vec<_> = call.feeds.iter().map(|(name, value)| (&**name, value.clone())).collect();
                session.run(&feeds, &fetches)
            }));
            // What a failed call leaves in the variables is open.
            if results.last().is_some_and(Result::is_err) {
                break;
            }
        }
        results
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A precision shortens long constants.
        fmt::Display::fmt(&self.graph, f)?;
        writeln!(f, "# fetch {}, optimized as {:?}", self.fetches.join(", "), self.mode)?;
        for (index, call) in self.calls.iter().enumerate() {
            for target in &call.before {
                writeln!(f, "# run {target}")?;
            }
            for (name, value) in &call.feeds {
                write!(f, "# call {index}: {name} = ")?;
                fmt::Display::fmt(value, f)?;
                writeln!(f)?;
            }
        }
        Ok(())
    }
}
