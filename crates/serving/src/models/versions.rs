//! Loading and unloading the versions of one model, so that some version serves whenever one can.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tfgraph_graph_ir::{Error, Result, error};

use super::catalog::Standing;
use super::config::ModelConfig;
use super::folders::{Fingerprint, versions_under};
use super::{Catalog, Loader, Servable};
use crate::one_line;

/// How a version that failed is tried again while its files stay as they are.
#[derive(Clone, Copy)]
pub(crate) struct Retries {
    pub(crate) count: u32,
    pub(crate) interval: Duration,
}

pub(super) struct Versions {
    pub(super) config: ModelConfig,
    catalog: Arc<Catalog>,
    loaded: BTreeMap<i64, Loaded>,
    failed: BTreeMap<i64, Failure>,
    /// Out of the catalog, and waiting for their last requests to end.
    leaving: Vec<Arc<Servable>>,
    /// What was last logged about the base path, so that polling does not repeat it.
    complaint: Option<Error>,
}

struct Loaded {
    servable: Arc<Servable>,
    files: Fingerprint,
}

struct Failure {
    error: Error,
    files: Fingerprint,
    tries: u32,
    next_try: Option<Instant>,
}

impl Versions {
    pub(super) fn new(config: ModelConfig, catalog: Arc<Catalog>) -> Self {
        let (loaded, failed, leaving) = Default::default();
        Self { config, catalog, loaded, failed, leaving, complaint: None }
    }

    pub(super) fn serves(&self, version: i64) -> bool {
        self.loaded.contains_key(&version)
    }

    /// Why nothing is served although there is a version to serve.
    pub(super) fn fault(&self) -> Option<&Error> {
        self.failed.values().next_back().filter(|_| self.loaded.is_empty()).map(|failure| &failure.error)
    }

    pub(super) fn next_try(&self) -> Option<Instant> {
        self.failed.values().filter_map(|failure| failure.next_try).min()
    }

    pub(super) fn is_unloading(&self) -> bool {
        !self.leaving.is_empty()
    }

    /// Brings what is loaded in line with the config and the disk.
    pub(super) fn update(&mut self, loader: &Loader, retries: Retries) {
        let mut on_disk = match versions_under(&self.config.base_path) {
            Ok(versions) => versions,
            Err(error) => {
                // What is loaded goes on serving, and the next poll that sees the folder makes up for a missed try.
                self.failed.values_mut().for_each(|failure| failure.postpone());
                return self.complain(error);
            }
        };
        on_disk.retain(|&version, _| self.config.policy.admits(version));
        if on_disk.is_empty() {
            let base = self.config.base_path.display();
            self.complain(error!(
                NotFound,
                "No versions of servable {} found under base path {base}", self.config.name
            ));
        } else {
            self.complaint = None;
        }

        // From the newest down, so that an older version stands in for a broken one.
        let mut considered = BTreeMap::new();
        let mut serving = 0;
        while let Some((version, folder)) = on_disk.pop_last().filter(|_| serving < self.config.policy.most_versions())
        {
            self.load_if_due(version, &folder, loader, retries);
            serving += usize::from(self.serves(version));
            considered.insert(version, folder);
        }
        self.give_up_all_but(&considered);
        if serving > 0 || considered.is_empty() {
            self.unload_all_but(&considered);
        }
    }

    fn complain(&mut self, error: Error) {
        if self.complaint.as_ref() != Some(&error) {
            tracing::warn!("{}", one_line(error.message()));
            self.complaint = Some(error);
        }
    }

    /// A version is loaded again when its files change: a vocabulary that is half copied loads without an error.
    fn load_if_due(&mut self, version: i64, folder: &Path, loader: &Loader, retries: Retries) {
        let files = Fingerprint::of(folder);
        if self.loaded.get(&version).is_some_and(|loaded| loaded.files == files) {
            self.failed.remove(&version);
            return;
        }
        let earlier = self.failed.get(&version).filter(|failure| failure.files == files);
        if earlier.is_some_and(|failure| failure.next_try.is_none_or(|time| time > Instant::now())) {
            return;
        }
        let tries = earlier.map_or(1, |failure| failure.tries.saturating_add(1));
        if !self.serves(version) {
            let cause = self.failed.get(&version).map(|failure| failure.error.clone());
            self.catalog.set(&self.config.name, version, Standing::Loading(cause));
        }

        match self.load(version, folder, files, loader) {
            Ok(servable) => self.serve(Loaded { servable, files }),
            Err(error) => {
                let next_try = (tries <= retries.count).then(|| Instant::now() + retries.interval);
                self.fail(version, Failure { error, files, tries, next_try });
            }
        }
    }

    fn load(&self, version: i64, folder: &Path, files: Fingerprint, loader: &Loader) -> Result<Arc<Servable>> {
        let predecessor = self.loaded.values().next_back().map(|loaded| &*loaded.servable);
        let servable = loader.load(&self.config.name, version, folder, predecessor)?;
        if Fingerprint::of(folder) != files {
            return Err(error!(Aborted, "the files in {} changed while they were read", folder.display()));
        }
        Ok(servable)
    }

    fn serve(&mut self, loaded: Loaded) {
        let (name, version) = (&self.config.name, loaded.servable.version);
        self.catalog.set(name, version, Standing::Available(loaded.servable.clone()));
        tracing::info!("Successfully loaded servable version {{name: {} version: {version}}}", one_line(name));
        self.failed.remove(&version);
        self.leaving.extend(self.loaded.insert(version, loaded).map(|replaced| replaced.servable));
    }

    fn fail(&mut self, version: i64, failure: Failure) {
        let name = &self.config.name;
        tracing::error!(
            "Loading servable: {{name: {} version: {version}}} failed: {}",
            one_line(name),
            one_line(&failure.error)
        );
        if !self.serves(version) {
            let cause = Some(failure.error.clone());
            let standing = if failure.next_try.is_some() { Standing::Loading(cause) } else { Standing::Ended(cause) };
            self.catalog.set(name, version, standing);
        }
        self.failed.insert(version, failure);
    }

    fn give_up_all_but(&mut self, wanted: &BTreeMap<i64, PathBuf>) {
        for (version, failure) in self.failed.extract_if(.., |version, _| !wanted.contains_key(version)) {
            if !self.loaded.contains_key(&version) {
                self.catalog.set(&self.config.name, version, Standing::Ended(Some(failure.error)));
            }
        }
    }

    fn unload_all_but(&mut self, wanted: &BTreeMap<i64, PathBuf>) {
        for (version, loaded) in self.loaded.extract_if(.., |version, _| !wanted.contains_key(version)) {
            self.catalog.set(&self.config.name, version, Standing::Unloading);
            self.leaving.push(loaded.servable);
        }
    }

    pub(super) fn unload_all(&mut self) {
        self.give_up_all_but(&BTreeMap::new());
        self.unload_all_but(&BTreeMap::new());
    }

    /// Frees the versions that no request uses any more, here and not on a request's time.
    pub(super) fn free_unused(&mut self) {
        for servable in self.leaving.extract_if(.., |servable| Arc::strong_count(servable) == 1) {
            let (name, version) = (&self.config.name, servable.version);
            drop(servable);
            return_free_memory();
            if !self.loaded.contains_key(&version) && !self.failed.contains_key(&version) {
                self.catalog.set(name, version, Standing::Ended(None));
                tracing::info!("Done unloading servable version {{name: {} version: {version}}}", one_line(name));
            }
        }
    }
}

impl Failure {
    fn postpone(&mut self) {
        const PAUSE: Duration = Duration::from_secs(1);
        self.next_try = self.next_try.map(|time| time.max(Instant::now() + PAUSE));
    }
}

/// The C library keeps freed pages that lie between others unless it is asked for them.
fn return_free_memory() {
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code)]
    // SAFETY: it has no preconditions, and takes the allocator's locks.
    unsafe {
        libc::malloc_trim(0);
    }
}
