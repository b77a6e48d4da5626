//! The calls of one `tfgraph run`, between which `--then` stands.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, value_parser};
use tfgraph_graph_ir::{Output, Tensor};
use tfgraph_session::Model;

use crate::request::{Feed, RequestArgs, Resolved};
use crate::{feed, npy};

/// At least one.
pub(super) struct Calls(pub(super) Vec<Call>);

#[derive(Default)]
pub(super) struct Call {
    pub(super) request: RequestArgs,
    batches: Vec<PathBuf>,
    repeat: Option<u32>,
    /// The names of each batch's arrays, which are the last of the request's feeds.
    arrays: Vec<String>,
}

impl Calls {
    /// Adds to each request the feeds that its first batch has.
    pub(super) fn name_batch_feeds(&mut self) -> Result<()> {
        for call in &mut self.0 {
            let Some(first) = call.batches.first() else { continue };
            call.arrays = read_batch(first)?.into_keys().collect();
            call.request.feeds.extend(call.arrays.iter().map(|name| Feed::of(name)));
        }
        Ok(())
    }
}

fn read_batch(path: &Path) -> Result<BTreeMap<String, Tensor>> {
    let arrays = std::fs::read(path).map_err(Into::into).and_then(|bytes| npy::decode_all(&bytes));
    Ok(arrays.with_context(|| format!("cannot read {}", path.display()))?.into_iter().collect())
}

impl Call {
    /// How many times it is made.
    pub(super) fn count(&self) -> usize {
        self.batches.len().max(1).saturating_mul(self.repeat.unwrap_or(1) as usize)
    }

    /// Finds the slips that would otherwise show only after the earlier calls have run.
    pub(super) fn check(&self, model: &Model, resolved: &Resolved) -> Result<()> {
        for path in &self.batches {
            path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
        }
        self.feeds(model, resolved, 0).map(drop)
    }

    /// The feeds for the time that it is made after `index` others.
    pub(super) fn feeds(&self, model: &Model, resolved: &Resolved, index: usize) -> Result<Vec<(Output, Tensor)>> {
        let mut feeds = resolved.feeds.clone();
        if let Some(path) = index.checked_rem(self.batches.len()).map(|batch| &self.batches[batch]) {
            let arrays = read_batch(path)?;
            ensure!(
                arrays.keys().eq(&self.arrays),
                "{} has the arrays {:?}, but the first batch has {:?}",
                path.display(),
                arrays.keys(),
                self.arrays
            );
            let first = self.request.feeds.len() - arrays.len();
            for ((tensor, value), (name, array)) in feeds[first..].iter_mut().zip(arrays) {
                let converted = feed::convert(array, model.graph.dtype(*tensor));
                *value = Some(converted.with_context(|| format!("{}: {name:?}", path.display()))?);
            }
        }
        let given = |(tensor, value): (Output, Option<Tensor>)| {
            let name = || resolved.input_name(&model.graph, tensor);
            Ok((tensor, value.with_context(|| format!("--feed {0} has no value: write --feed {0}=FILE.npy", name()))?))
        };
        feeds.into_iter().map(given).collect()
    }
}

impl Args for Calls {
    fn augment_args(command: Command) -> Command {
        let flag = |name: &'static str| Arg::new(name).long(name).action(ArgAction::Append);
        let batches = flag("batches").value_name("FILE.npz").num_args(1..).value_parser(value_parser!(PathBuf));
        let repeat = flag("repeat").value_name("N").value_parser(value_parser!(u32).range(1..));
        // Only an argument with a value has a position each time that it occurs.
        let then = flag("then").num_args(0).default_missing_value("");
        RequestArgs::augment_args(command)
            .mut_arg("signature", |signature| signature.action(ArgAction::Append))
            .arg(batches.help("Make the call once for each file, and feed its arrays by their names"))
            .arg(repeat.help("Make the call this many times, or go through its batches this many times"))
            .arg(then.help(
                "Begin another call, with its own --feed, --fetch, --target, --signature, --batches and --repeat",
            ))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Calls {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let breaks: Vec<usize> = matches.indices_of("then").into_iter().flatten().collect();
        let call = |number| {
            let given = Given { matches, breaks: &breaks, number };
            let request = RequestArgs {
                feeds: given.all("feeds"),
                fetches: given.all("fetches"),
                targets: given.all("targets"),
                signature: given.one("signature")?,
            };
            Ok(Call { request, batches: given.all("batches"), repeat: given.one("repeat")?, arrays: Vec::new() })
        };
        (0..=breaks.len()).map(call).collect::<Result<_, _>>().map(Self)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

/// The arguments of one call.
struct Given<'a> {
    matches: &'a ArgMatches,
    /// The position of each `--then`.
    breaks: &'a [usize],
    number: usize,
}

impl Given<'_> {
    fn all<T: Clone + Send + Sync + 'static>(&self, id: &str) -> Vec<T> {
        let positions = self.matches.indices_of(id).into_iter().flatten();
        let values = positions.zip(self.matches.get_many::<T>(id).into_iter().flatten());
        let is_own = |position: usize| self.breaks.partition_point(|&then| then < position) == self.number;
        values.filter(|(position, _)| is_own(*position)).map(|(_, value)| value.clone()).collect()
    }

    fn one<T: Clone + Send + Sync + 'static>(&self, id: &str) -> Result<Option<T>, clap::Error> {
        let mut values = self.all(id);
        if values.len() > 1 {
            let message = format!("a call takes --{id} once; --then begins another call");
            return Err(clap::Error::raw(ErrorKind::ArgumentConflict, message));
        }
        Ok(values.pop())
    }
}
