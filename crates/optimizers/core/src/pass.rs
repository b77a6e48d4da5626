//! Passes, their stages, and the record of what they did.

use std::collections::HashMap;

use tfgraph_graph_ir::{Evaluator, Name, Result};

use crate::{Item, NodeRef, Patch};

/// One family of optimizations.
pub trait Pass {
    /// The name that `--passes` takes.
    fn name(&self) -> &'static str;

    /// Everything that it can do.
    fn stages(&self) -> Vec<Stage>;

    /// Runs the enabled stages once, telling the context of every change.
    fn run(&self, item: &mut Item, context: &mut Context<'_>) -> Result<()>;
}

/// One optimization that can be switched on and off by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stage {
    /// Its name, unique among all passes.
    pub name: &'static str,
    /// What it does, as an identity if it has one.
    pub identity: &'static str,
    /// Whether float results keep every bit, the sign of a zero aside.
    pub is_exact: bool,
    /// Whether it runs unless switched off.
    pub is_default: bool,
}

impl Stage {
    /// A stage that keeps float results.
    pub const fn exact(name: &'static str, identity: &'static str) -> Self {
        Self { name, identity, is_exact: true, is_default: true }
    }

    /// This stage, run only when asked for.
    #[must_use]
    pub const fn off_by_default(self) -> Self {
        Self { is_default: false, ..self }
    }
}

/// Why a rule proposes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Skip {
    /// The pattern is not there.
    NoMatch,
    /// It nearly is; `--explain` shows this reason.
    Because(&'static str),
}

/// A malformed node or a failed evaluation is for the run to report.
impl From<tfgraph_graph_ir::Error> for Skip {
    fn from(_: tfgraph_graph_ir::Error) -> Self {
        Self::NoMatch
    }
}

impl Skip {
    /// Goes on only if the pattern is there.
    pub fn unless(matches: bool) -> Result<(), Self> {
        if matches { Ok(()) } else { Err(Self::NoMatch) }
    }

    /// Goes on only if the condition holds, and otherwise gives the reason.
    pub fn require(condition: bool, otherwise: &'static str) -> Result<(), Self> {
        if condition { Ok(()) } else { Err(Self::Because(otherwise)) }
    }
}

/// A stage that replaces one node at a time. Applying it must bring the graph nearer to a fixed point.
#[derive(Clone, Copy, Debug)]
pub struct Rule {
    /// Its name and description.
    pub stage: Stage,
    pub(crate) ops: &'static [&'static str],
    pub(crate) apply: Apply,
}

type Apply = fn(NodeRef<'_>) -> Result<Patch, Skip>;

impl Rule {
    /// A rule that keeps float results, tried on nodes of these ops, or of all if none is listed.
    pub const fn exact(name: &'static str, identity: &'static str, ops: &'static [&'static str], apply: Apply) -> Self {
        Self { stage: Stage::exact(name, identity), ops, apply }
    }

    /// A rule that may change how floats are rounded.
    pub const fn rounding(
        name: &'static str,
        identity: &'static str,
        ops: &'static [&'static str],
        apply: Apply,
    ) -> Self {
        Self { stage: Stage { is_exact: false, ..Stage::exact(name, identity) }, ops, apply }
    }

    /// This rule, run only when asked for.
    #[must_use]
    pub const fn off_by_default(self) -> Self {
        Self { stage: self.stage.off_by_default(), ..self }
    }
}

/// A pass that is nothing but rules.
#[derive(Clone, Debug)]
pub struct RulePass {
    name: &'static str,
    rules: Vec<Rule>,
}

impl RulePass {
    /// A pass that tries these rules on every node, in their order.
    pub fn new(name: &'static str, rules: impl IntoIterator<Item = Rule>) -> Self {
        Self { name, rules: rules.into_iter().collect() }
    }
}

impl Pass for RulePass {
    fn name(&self) -> &'static str {
        self.name
    }

    fn stages(&self) -> Vec<Stage> {
        self.rules.iter().map(|rule| rule.stage).collect()
    }

    fn run(&self, item: &mut Item, context: &mut Context<'_>) -> Result<()> {
        crate::rewrite(item, context, &self.rules)
    }
}

/// Who will run the optimized graph.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// Any TensorFlow: only stock ops may appear.
    #[default]
    Portable,
    /// A tfgraph session, which has fused ops too.
    Session,
}

/// A stage that fired at a node, or nearly did.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Event {
    /// The stage's name.
    pub stage: &'static str,
    /// The node's name.
    pub node: Name,
    /// Why it did not fire; none if it did.
    pub refusal: Option<&'static str>,
}

/// The settings that passes run under, and the record of what they did.
#[non_exhaustive]
pub struct Context<'a> {
    /// Computes constants.
    pub evaluator: &'a dyn Evaluator,
    /// Who will run the result.
    pub target: Target,
    /// Stages that are switched on or off against their default, by name.
    pub switches: HashMap<String, bool>,
    /// If present, every event is added.
    pub events: Option<Vec<Event>>,
    /// No rule fires once this many changes are made. Lower it to bisect a wrong result.
    pub max_changes: usize,
    /// Whether only the stages that keep float results run.
    pub strict_arithmetic: bool,
    /// Asked between steps; its error ends the optimization.
    pub proceed: &'a dyn Fn() -> Result<()>,
    changes: usize,
}

impl std::fmt::Debug for Context<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Context").field("target", &self.target).field("changes", &self.changes).finish_non_exhaustive()
    }
}

impl<'a> Context<'a> {
    /// The default stages, for a portable result.
    pub fn new(evaluator: &'a dyn Evaluator) -> Self {
        Self {
            evaluator,
            target: Target::Portable,
            switches: HashMap::new(),
            events: None,
            max_changes: usize::MAX,
            strict_arithmetic: false,
            proceed: &|| Ok(()),
            changes: 0,
        }
    }

    /// Whether a stage is to run.
    pub fn is_enabled(&self, stage: &Stage) -> bool {
        let is_allowed = self.changes < self.max_changes && (stage.is_exact || !self.strict_arithmetic);
        is_allowed && self.switches.get(stage.name).copied().unwrap_or(stage.is_default)
    }

    /// How many changes were made so far.
    pub fn changes(&self) -> usize {
        self.changes
    }

    /// Records a change.
    pub fn fired(&mut self, stage: &Stage, node: &Name) {
        self.changes += 1;
        self.record(stage, node, None);
    }

    /// Records why a near match was left alone.
    pub fn refused(&mut self, stage: &Stage, node: &Name, reason: &'static str) {
        self.record(stage, node, Some(reason));
    }

    fn record(&mut self, stage: &Stage, node: &Name, refusal: Option<&'static str>) {
        if let Some(events) = &mut self.events {
            events.push(Event { stage: stage.name, node: node.clone(), refusal });
        }
    }
}
