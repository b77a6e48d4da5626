//! What requests see of the models.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use tfgraph_graph_ir::{Error, Result, error, invalid_argument};

use super::Servable;
use crate::pb::model_spec::VersionChoice;
use crate::pb::model_version_status::State;
use crate::pb::{ModelSpec, ModelVersionStatus, StatusProto};

/// How many versions that have ended keep their status, for each model.
const MOST_ENDED: usize = 32;

#[derive(Default)]
pub(crate) struct Catalog(RwLock<HashMap<String, Listing>>);

#[derive(Default)]
struct Listing {
    labels: BTreeMap<String, i64>,
    versions: BTreeMap<i64, Standing>,
}

pub(super) enum Standing {
    /// With the cause, if an earlier try failed.
    Loading(Option<Error>),
    Available(Arc<Servable>),
    Unloading,
    Ended(Option<Error>),
}

impl Standing {
    fn servable(&self) -> Option<Arc<Servable>> {
        match self {
            Self::Available(servable) => Some(servable.clone()),
            _ => None,
        }
    }

    fn status(&self, version: i64) -> ModelVersionStatus {
        let (state, error) = match self {
            Self::Loading(error) => (State::Loading, error.as_ref()),
            Self::Available(_) => (State::Available, None),
            Self::Unloading => (State::Unloading, None),
            Self::Ended(error) => (State::End, error.as_ref()),
        };
        ModelVersionStatus { version, state: state.into(), status: Some(StatusProto::of(error)) }
    }
}

/// The version that a request asks for, if it asks for one.
fn chosen_version(listing: Option<&Listing>, spec: &ModelSpec) -> Result<Option<i64>> {
    match &spec.version_choice {
        None => Ok(None),
        Some(VersionChoice::Version(version)) => Ok(Some(*version)),
        Some(VersionChoice::VersionLabel(label)) => match listing.and_then(|listing| listing.labels.get(label)) {
            Some(&version) => Ok(Some(version)),
            None => Err(invalid_argument!("Unrecognized servable version label: {label}")),
        },
    }
}

impl Catalog {
    fn read(&self) -> RwLockReadGuard<'_, HashMap<String, Listing>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn edit(&self, name: &str, change: impl FnOnce(&mut Listing)) {
        change(self.0.write().unwrap_or_else(PoisonError::into_inner).entry(name.into()).or_default());
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.read().contains_key(name)
    }

    pub(crate) fn find(&self, spec: &ModelSpec) -> Result<Arc<Servable>> {
        let name = &spec.name;
        if name.is_empty() {
            return Err(invalid_argument!("ModelSpec has no name specified."));
        }
        let models = self.read();
        let listing = models.get(name);
        match chosen_version(listing, spec)? {
            Some(version) => listing
                .and_then(|listing| listing.versions.get(&version)?.servable())
                .ok_or_else(|| error!(NotFound, "Servable not found for request: Specific({name}, {version})")),
            None => listing
                .and_then(|listing| listing.versions.values().rev().find_map(Standing::servable))
                .ok_or_else(|| error!(NotFound, "Servable not found for request: Latest({name})")),
        }
    }

    /// The newest first.
    pub(crate) fn status(&self, spec: &ModelSpec) -> Result<Vec<ModelVersionStatus>> {
        let models = self.read();
        let listing = models.get(&spec.name);
        let chosen = chosen_version(listing, spec)?;
        let versions = listing.iter().flat_map(|listing| listing.versions.iter().rev());
        let asked = versions.filter(|(version, _)| chosen.is_none_or(|chosen| chosen == **version));
        let statuses: Vec<_> = asked.map(|(&version, standing)| standing.status(version)).collect();
        match chosen {
            _ if !statuses.is_empty() => Ok(statuses),
            Some(version) => Err(error!(NotFound, "Could not find version {version} of model {}", spec.name)),
            None => Err(error!(NotFound, "Could not find any versions of model {}", spec.name)),
        }
    }

    pub(super) fn set(&self, name: &str, version: i64, standing: Standing) {
        self.edit(name, |listing| {
            listing.versions.insert(version, standing);
            let ended = listing.versions.iter().rev().filter(|(_, standing)| matches!(standing, Standing::Ended(_)));
            if let Some(oldest) = ended.map(|(&version, _)| version).nth(MOST_ENDED) {
                listing.versions.remove(&oldest);
            }
        });
    }

    pub(super) fn set_labels(&self, name: &str, labels: BTreeMap<String, i64>) {
        self.edit(name, |listing| listing.labels = labels);
    }

    pub(super) fn forget(&self, name: &str) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).remove(name);
    }
}
