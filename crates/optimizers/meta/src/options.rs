//! Which passes and stages run, and for whom.

use std::collections::BTreeMap;
use std::sync::Arc;

use tfgraph_graph_ir::{Result, error, invalid_argument, suggestion};
use tfgraph_optimizer_core::{Pass, Stage, Target};

use crate::passes::{Phase, Pipeline, all_passes};

/// What to run.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Who will run the result.
    pub target: Target,
    /// Whether the report lists every event, and each stage that fires is logged, as within a session.
    pub explain: bool,
    /// No rule fires once this many changes are made. Lower it to bisect a wrong result.
    pub max_changes: Option<usize>,
    /// Whether only the stages that keep float results run, so that no sum or product is regrouped.
    pub strict_arithmetic: bool,
    pub(crate) switches: BTreeMap<&'static str, bool>,
    pub(crate) pipeline: Pipeline,
}

impl Options {
    /// Options under which nothing runs until it is [`switch`](Self::switch)ed on.
    pub fn none() -> Self {
        let switches = all_passes().iter().flat_map(|pass| pass.stages()).map(|stage| (stage.name, false)).collect();
        Self { switches, ..Self::default() }
    }

    /// Adds a pass of one's own. Its name and its stages' names must be new, and can then be switched like any other.
    pub fn add_pass(&mut self, phase: Phase, pass: Arc<dyn Pass + Send + Sync>) -> Result<()> {
        let names = |pass: &dyn Pass| {
            pass.stages().into_iter().map(|stage| stage.name).chain([pass.name()]).collect::<Vec<_>>()
        };
        let taken: Vec<_> = self.pipeline.all().into_iter().flat_map(names).collect();
        if let Some(name) = names(&*pass).into_iter().find(|name| taken.contains(name)) {
            return Err(error!(AlreadyExists, "there already is a pass or stage {name:?}"));
        }
        self.pipeline.add(phase, pass);
        Ok(())
    }

    /// Whether every stage is switched off.
    #[doc(hidden)]
    pub fn runs_nothing(&self) -> bool {
        let is_on = |stage: Stage| self.switches.get(stage.name).copied().unwrap_or(stage.is_default);
        !self.switches.is_empty() && !self.pipeline.all().iter().flat_map(|pass| pass.stages()).any(is_on)
    }

    /// Switches a stage on or off, or a whole pass. Switching a pass on restores its stages' defaults.
    pub fn switch(&mut self, name: &str, on: bool) -> Result<()> {
        let mut known = Vec::new();
        let mut found = false;
        for pass in self.pipeline.all() {
            known.push(pass.name());
            for stage in pass.stages() {
                known.push(stage.name);
                if stage.name == name || pass.name() == name {
                    self.switches.insert(stage.name, on && (stage.is_default || stage.name == name));
                    found = true;
                }
            }
        }
        if found {
            return Ok(());
        }

        let passes: Vec<_> = self.pipeline.all().iter().map(|pass| pass.name()).collect();
        let hint = suggestion(name, known);
        Err(invalid_argument!("there is no pass or stage {name:?}{hint} (the passes are {})", passes.join(", ")))
    }
}
