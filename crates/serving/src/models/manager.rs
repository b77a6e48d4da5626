//! The thread that follows the config and the disk.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tfgraph_graph_ir::{Error, Result, error};
use tokio::sync::oneshot;

use super::config::{ModelConfig, models_of};
use super::folders::versions_under;
use super::versions::Versions;
use super::{Catalog, Loader, Retries};
use crate::flags::Flags;
use crate::one_line;
use crate::pb::{self, ModelServerConfig};

/// How often a version that is leaving is asked whether its last request has ended.
const UNLOAD_POLL: Duration = Duration::from_millis(20);
/// How many models that left the config keep their status.
const MOST_REMOVED: usize = 64;

/// Where the operator lists the models.
pub(crate) enum Source {
    Flags { name: String, base_path: PathBuf },
    File(PathBuf),
}

/// A client's request for another config.
pub(crate) struct Reload {
    pub(crate) config: ModelServerConfig,
    pub(crate) reply: oneshot::Sender<Result<()>>,
}

pub(crate) struct Manager {
    catalog: Arc<Catalog>,
    loader: Loader,
    retries: Retries,
    load_threads: usize,
    allows_early_labels: bool,
    /// A reload request may name folders under these.
    roots: Vec<PathBuf>,
    disk_poll: Poll,
    file_poll: Poll,
    file: Option<ConfigFile>,
    models: BTreeMap<String, Versions>,
    removed: VecDeque<Versions>,
}

struct ConfigFile {
    path: PathBuf,
    applied: ModelServerConfig,
    complaint: Option<Error>,
}

struct Poll {
    period: Duration,
    next: Option<Instant>,
}

impl Poll {
    fn every(seconds: i32) -> Self {
        let period = Duration::from_secs(seconds.max(0) as u64);
        Self { period, next: (seconds > 0).then(|| Instant::now() + period) }
    }

    fn is_due(&mut self) -> bool {
        let now = Instant::now();
        let is_due = self.next.is_some_and(|next| next <= now);
        if is_due {
            self.next = Some(now + self.period);
        }
        is_due
    }
}

impl Manager {
    pub(crate) fn new(flags: &Flags, catalog: Arc<Catalog>, loader: Loader, retries: Retries) -> Self {
        Self {
            catalog,
            loader,
            retries,
            load_threads: flags.num_load_threads.max(1).into(),
            allows_early_labels: flags.allow_version_labels_for_unavailable_models,
            roots: flags.reload_root.clone(),
            disk_poll: Poll::every(flags.file_system_poll_wait_seconds),
            file_poll: Poll::every(flags.model_config_file_poll_wait_seconds),
            file: None,
            models: BTreeMap::new(),
            removed: VecDeque::new(),
        }
    }

    /// Loads the first versions. A model none of whose versions loads is an error, after its retries if `is_patient`.
    pub(crate) fn start(&mut self, source: Source, is_patient: bool) -> Result<()> {
        let models = match source {
            Source::Flags { name, base_path } => vec![ModelConfig::newest_of(name, base_path)],
            Source::File(path) => {
                let config: ModelServerConfig = pb::read_text("ModelServerConfig", &path)?;
                self.file = Some(ConfigFile { path, applied: config.clone(), complaint: None });
                // TensorFlow Serving starts with an empty file, and waits for a reload.
                if config.config.is_some() { models_of(config)? } else { Vec::new() }
            }
        };
        self.apply_from_operator(models)?;

        while let Some(model) = self.models.values().find(|model| model.fault().is_some()) {
            let Some(next_try) = model.next_try().filter(|_| is_patient) else { break };
            let next_look =
                self.disk_poll.next.map_or(next_try, |_| next_try.min(Instant::now() + self.disk_poll.period));
            std::thread::sleep(next_look.saturating_duration_since(Instant::now()));
            self.update(|model| model.fault().is_some());
        }
        self.check_availability()
    }

    /// Ends when nothing can send a reload any more.
    pub(crate) fn run(mut self, reloads: &Receiver<Reload>) {
        loop {
            let wait = self.next_chore().map_or(Duration::MAX, |time| time.saturating_duration_since(Instant::now()));
            match reloads.recv_timeout(wait) {
                Ok(Reload { config, reply }) => drop(reply.send(self.reload(config))),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            if self.file_poll.is_due() {
                self.read_file_again();
            }
            let (polls, now) = (self.disk_poll.is_due(), Instant::now());
            self.update(|model| polls || model.next_try().is_some_and(|time| time <= now));
            self.free_unused();
        }
    }

    fn next_chore(&self) -> Option<Instant> {
        let is_unloading = self.models.values().chain(&self.removed).any(Versions::is_unloading);
        let unload = is_unloading.then(|| Instant::now() + UNLOAD_POLL);
        let retries = self.models.values().filter_map(Versions::next_try);
        [self.disk_poll.next, self.file_poll.next, unload].into_iter().flatten().chain(retries).min()
    }

    fn update(&mut self, is_due: impl Fn(&Versions) -> bool) {
        let due: Vec<_> = self.models.values_mut().filter(|model| is_due(model)).collect();
        let helpers = self.load_threads.min(due.len()).saturating_sub(1);
        let due = Mutex::new(due.into_iter());
        let next = || due.lock().unwrap_or_else(PoisonError::into_inner).next();
        let work = || std::iter::from_fn(next).for_each(|model| model.update(&self.loader, self.retries));
        std::thread::scope(|scope| {
            for _ in 0..helpers {
                // Without the helper, this thread does its share too.
                let _ = std::thread::Builder::new().spawn_scoped(scope, work);
            }
            work();
        });
    }

    fn free_unused(&mut self) {
        self.models.values_mut().chain(&mut self.removed).for_each(Versions::free_unused);
        while self.removed.len() > MOST_REMOVED {
            let Some(oldest) = self.removed.pop_front_if(|model| !model.is_unloading()) else { break };
            self.catalog.forget(&oldest.config.name);
        }
    }

    fn read_file_again(&mut self) {
        let Some(mut file) = self.file.take() else { return };
        let outcome = pb::read_text("ModelServerConfig", &file.path).and_then(|config: ModelServerConfig| {
            if config != file.applied {
                self.apply_from_operator(models_of(config.clone())?)?;
                file.applied = config;
            }
            Ok(())
        });
        let complaint = outcome.err();
        if let Some(error) = complaint.as_ref().filter(|_| complaint != file.complaint) {
            tracing::error!("the config stays as it was: {}", one_line(error));
        }
        self.file = Some(ConfigFile { complaint, ..file });
    }

    fn reload(&mut self, config: ModelServerConfig) -> Result<()> {
        let mut models = models_of(config)?;
        for model in &mut models {
            // A path that is being served stays as it is spelled, or its versions would be loaded again.
            let is_unchanged = self.models.get(&model.name).is_some_and(|old| old.config.base_path == model.base_path);
            if !is_unchanged {
                model.base_path = self.allowed(&model.base_path)?;
            }
        }
        self.apply(models)?;
        self.check_availability()
    }

    /// The folder with its links resolved. The answer is the same whether or not a forbidden one exists.
    fn allowed(&self, folder: &Path) -> Result<PathBuf> {
        let mut roots = self.roots.iter().filter_map(|root| root.canonicalize().ok());
        folder.canonicalize().ok().filter(|real| roots.any(|root| real.starts_with(root))).ok_or_else(|| {
            error!(PermissionDenied, "{} is not a folder under a --reload_root of this server", folder.display())
        })
    }

    fn apply_from_operator(&mut self, models: Vec<ModelConfig>) -> Result<()> {
        for model in &models {
            if !self.roots.contains(&model.base_path) {
                self.roots.push(model.base_path.clone());
            }
        }
        self.apply(models)
    }

    /// Changes nothing if it fails.
    fn apply(&mut self, models: Vec<ModelConfig>) -> Result<()> {
        for model in &models {
            self.check_labels(model)?;
            if self.models.get(&model.name).is_none_or(|old| old.config.base_path != model.base_path) {
                versions_under(&model.base_path)?;
            }
        }

        let mut old_models = std::mem::take(&mut self.models);
        for config in models {
            self.catalog.set_labels(&config.name, config.labels.clone());
            let removed = self.removed.iter().position(|model| model.config.name == config.name);
            let known = old_models.remove(&config.name).or_else(|| self.removed.remove(removed?));
            let mut model = known.unwrap_or_else(|| Versions::new(config.clone(), self.catalog.clone()));
            model.config = config;
            self.models.insert(model.config.name.clone(), model);
        }
        for (name, mut model) in old_models {
            self.catalog.set_labels(&name, BTreeMap::new());
            model.unload_all();
            self.removed.push_back(model);
        }
        self.update(|_| true);
        self.free_unused();
        Ok(())
    }

    /// A label must not lead requests to a version that is not there. One that is new may, if the operator says so.
    fn check_labels(&self, config: &ModelConfig) -> Result<()> {
        let old = self.models.get(&config.name);
        for (label, &version) in &config.labels {
            let moves = old.and_then(|old| old.config.labels.get(label)).is_some_and(|&before| before != version);
            let may_be_early = self.allows_early_labels && !moves;
            if !may_be_early && !old.is_some_and(|old| old.serves(version)) {
                let hint = if moves { "" } else { "; --allow_version_labels_for_unavailable_models allows that" };
                return Err(error!(
                    FailedPrecondition,
                    "Request to assign label to version {version} of model {}, which is not currently available for \
                     inference{hint}",
                    config.name
                ));
            }
        }
        Ok(())
    }

    fn check_availability(&self) -> Result<()> {
        match self.models.values().find_map(|model| Some((&model.config.name, model.fault()?))) {
            Some((name, fault)) => Err(fault.clone().about(format_args!("model {name} did not become available"))),
            None => Ok(()),
        }
    }
}
