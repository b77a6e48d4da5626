//! Pairing the tensors that two runs compute, by their full names.

use std::collections::{HashMap, VecDeque};

use tfgraph_graph_ir::{Name, Tensor};
use tfgraph_session::Computed;

use super::gap::Gap;

/// The second run's tensors are held until the first has computed its own.
const MOST_HELD_BYTES: usize = 4 << 30;
/// What holding a tensor takes besides its elements.
const BYTES_PER_TENSOR: usize = 128;

/// Optimizers regroup a chain of these ops, or move work across one, and leave its name on another part of the sum,
/// product or quotient.
const REGROUPED_OPS: [&str; 12] = [
    "Add",
    "AddV2",
    "Mul",
    "Maximum",
    "Minimum",
    "LogicalAnd",
    "LogicalOr",
    "Sqrt",
    "Rsqrt",
    "Split",
    "SplitV",
    "TensorListGetItem",
];
/// Such a part is off by more than this share. What is computed from it is off by no more than the tensors before it
/// are, with some room for their errors to grow.
const REGROUPED_GAP: f64 = 0.05;
const GROWTH: f64 = 10.0;
const ROUNDING: f64 = 1e-5;
const MOST_SUSPECTS: usize = 64;

type Key = (Name, usize);

/// Each value that each tensor had in a run.
#[derive(Default)]
pub(super) struct Recording {
    values: HashMap<Key, VecDeque<Tensor>>,
    bytes: usize,
}

impl Recording {
    pub(super) fn add(&mut self, node: &Computed<'_>) {
        for (port, value) in node.outputs.iter().enumerate().filter(|(_, value)| !value.dtype().is_handle()) {
            self.bytes = self.bytes.saturating_add(value.byte_len() + BYTES_PER_TENSOR);
            if !self.is_cut_short() {
                self.values.entry((node.path.clone(), port)).or_default().push_back(value.clone());
            }
        }
    }

    pub(super) fn is_cut_short(&self) -> bool {
        self.bytes > MOST_HELD_BYTES
    }
}

/// A tensor that both runs computed.
pub(super) struct Match {
    pub(super) name: String,
    /// None for a result of the run.
    pub(super) op: Option<&'static str>,
    /// The widest, if it was computed several times.
    pub(super) gap: Gap,
    /// How many times both computed it.
    pub(super) times: usize,
    /// The first of those times, from 1, at which it parted.
    pub(super) parts_at: Option<usize>,
    /// Whether it differs only because the name means another part of a regrouped expression.
    pub(super) is_regrouped: bool,
}

/// A match that may be regrouped, and the tensors of the first run that were last computed from it.
struct Suspect {
    index: usize,
    /// It is regrouped if one of those is off by less than this.
    closed_gap: f64,
    followers: Vec<Tensor>,
}

pub(super) struct Matcher {
    second: Recording,
    tolerance: f64,
    /// An optimized run keeps some tensors in another layout or as bytes.
    skips_other_forms: bool,
    /// In the order in which the first run computed them.
    pub(super) matches: Vec<Match>,
    indices: HashMap<Key, usize>,
    suspects: VecDeque<Suspect>,
    /// The widest relative gap so far of the tensors that are no suspects.
    widest: f64,
    /// How many times the first run computed a tensor.
    pub(super) computed: usize,
}

impl Matcher {
    pub(super) fn new(second: Recording, tolerance: f64, skips_other_forms: bool) -> Self {
        let (matches, indices, suspects) = Default::default();
        Self { second, tolerance, skips_other_forms, matches, indices, suspects, widest: ROUNDING, computed: 0 }
    }

    /// Takes the next node of the first run.
    pub(super) fn add(&mut self, node: &Computed<'_>) {
        let mut gaps = Vec::new();
        for (port, value) in node.outputs.iter().enumerate() {
            self.computed += 1;
            let key = (node.path.clone(), port);
            let Some(other) = self.second.values.get_mut(&key).and_then(VecDeque::pop_front) else { continue };
            let gap = Gap::between(value, &other);
            if gap.mismatch.is_none() || !self.skips_other_forms {
                gaps.push((self.note(key, node.op, &gap), gap.relative, value));
            }
        }

        self.follow_suspects(node, gaps.iter().map(|gap| gap.1).max_by(f64::total_cmp));
        for (index, relative, value) in gaps {
            if !REGROUPED_OPS.contains(&node.op) || relative <= REGROUPED_GAP {
                self.widest = self.widest.max(relative);
            } else if self.matches[index].times == 1 && value.len() > 1 {
                // Its readers are told by its value, which for a single number could be any other's.
                let closed_gap = (GROWTH * self.widest).min(REGROUPED_GAP * relative.min(1.0));
                self.suspects.push_back(Suspect { index, closed_gap, followers: vec![value.clone()] });
            }
        }
        self.suspects.drain(..self.suspects.len().saturating_sub(MOST_SUSPECTS));
    }

    fn note(&mut self, key: Key, op: &'static str, gap: &Gap) -> usize {
        let index = *self.indices.entry(key).or_insert_with_key(|(path, port)| {
            let name = if *port == 0 { path.to_string() } else { format!("{path}:{port}") };
            self.matches.push(Match {
                name,
                op: Some(op),
                gap: gap.clone(),
                times: 0,
                parts_at: None,
                is_regrouped: false,
            });
            self.matches.len() - 1
        });
        let found = &mut self.matches[index];
        found.times += 1;
        if gap.exceeds(self.tolerance) {
            found.parts_at.get_or_insert(found.times);
        }
        if gap.relative > found.gap.relative {
            found.gap = gap.clone();
        }
        index
    }

    /// `relative` is how far this node's outputs part, if they were compared.
    fn follow_suspects(&mut self, node: &Computed<'_>, relative: Option<f64>) {
        self.suspects.retain_mut(|suspect| {
            if !node.inputs.iter().flatten().any(|input| suspect.followers.contains(input)) {
                return true;
            }
            let found = &mut self.matches[suspect.index];
            found.is_regrouped = relative.is_some_and(|relative| relative < suspect.closed_gap);
            suspect.followers = node.outputs.to_vec();
            !found.is_regrouped && (relative.is_none() || REGROUPED_OPS.contains(&node.op))
        });
    }

    pub(super) fn add_result(&mut self, name: &str, first: &Tensor, second: &Tensor) {
        let gap = Gap::between(first, second);
        let parts_at = gap.exceeds(self.tolerance).then_some(1);
        self.matches.push(Match { name: name.into(), op: None, gap, times: 1, parts_at, is_regrouped: false });
    }
}
