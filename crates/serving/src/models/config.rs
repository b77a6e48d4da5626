//! A `ModelServerConfig`, checked.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use tfgraph_graph_ir::{Result, error, invalid_argument, require};

use crate::pb::model_config::ModelType;
use crate::pb::model_server_config::Config;
use crate::pb::servable_version_policy::PolicyChoice;
use crate::pb::{self, ModelServerConfig};

/// The longest name of a model, in bytes.
const LONGEST_NAME: usize = 1024;

#[derive(Clone, PartialEq)]
pub(super) struct ModelConfig {
    pub(super) name: String,
    pub(super) base_path: PathBuf,
    pub(super) policy: Policy,
    pub(super) labels: BTreeMap<String, i64>,
}

/// Which of the versions on disk are served.
#[derive(Clone, PartialEq)]
pub(super) enum Policy {
    Latest(usize),
    Specific(BTreeSet<i64>),
}

impl Policy {
    pub(super) fn admits(&self, version: i64) -> bool {
        match self {
            Self::Latest(_) => true,
            Self::Specific(versions) => versions.contains(&version),
        }
    }

    pub(super) fn most_versions(&self) -> usize {
        match self {
            Self::Latest(count) => *count,
            Self::Specific(versions) => versions.len(),
        }
    }
}

impl ModelConfig {
    pub(super) fn newest_of(name: String, base_path: PathBuf) -> Self {
        Self { name, base_path, policy: Policy::Latest(1), labels: BTreeMap::new() }
    }

    fn checked(config: pb::ModelConfig) -> Result<Self> {
        let name = &config.name;
        require!((1..=LONGEST_NAME).contains(&name.len()), "a model's name must have 1 to {LONGEST_NAME} bytes");
        require!(!config.base_path.is_empty(), "Model {name} has no base_path");
        let is_tensorflow = matches!(&*config.model_platform, "" | "tensorflow");
        require!(
            is_tensorflow && config.model_type() != ModelType::Other,
            "Model {name} requests unsupported platform {}",
            config.model_platform
        );
        if config.logging_config.is_some() {
            tracing::warn!("the logging_config of model {name:?} has no effect in tfgraph-serve");
        }
        let base_path = config.base_path.strip_prefix("file://").unwrap_or(&config.base_path);
        let policy = match config.model_version_policy.and_then(|policy| policy.policy_choice) {
            None => Policy::Latest(1),
            Some(PolicyChoice::Latest(latest)) => Policy::Latest(latest.num_versions.max(1) as usize),
            Some(PolicyChoice::All(_)) => Policy::Latest(usize::MAX),
            Some(PolicyChoice::Specific(specific)) => Policy::Specific(specific.versions.into_iter().collect()),
        };
        Ok(Self { base_path: base_path.into(), policy, name: config.name, labels: config.version_labels })
    }
}

pub(super) fn models_of(config: ModelServerConfig) -> Result<Vec<ModelConfig>> {
    let list = match config.config {
        Some(Config::ModelConfigList(list)) => list.config,
        Some(Config::CustomModelConfig(_)) => {
            return Err(error!(Unimplemented, "custom_model_config is not supported"));
        }
        // So a file that is being rewritten does not unload everything.
        None => return Err(error!(FailedPrecondition, "the config has no model_config_list")),
    };
    let mut names = BTreeSet::new();
    if let Some(twice) = list.iter().find(|model| !names.insert(&model.name)) {
        return Err(invalid_argument!("Illegal to list model {} multiple times in config list", twice.name));
    }
    list.into_iter().map(ModelConfig::checked).collect()
}
