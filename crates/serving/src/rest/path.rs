//! `/v1/models/NAME[/versions/N | /labels/LABEL][/metadata | :predict | :classify | :regress]`

use hyper::Method;
use percent_encoding::percent_decode_str;
use tfgraph_graph_ir::{Result, error, invalid_argument};

use crate::pb::ModelSpec;
use crate::pb::model_spec::VersionChoice;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Action {
    Status,
    Metadata,
    Predict,
    Classify,
    Regress,
}

impl Action {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Status => "status",
            Self::Metadata => "metadata",
            Self::Predict => "predict",
            Self::Classify => "classify",
            Self::Regress => "regress",
        }
    }
}

pub(super) struct Target {
    pub(super) spec: ModelSpec,
    pub(super) action: Action,
}

fn is(segment: &str, word: &str) -> bool {
    segment.eq_ignore_ascii_case(word)
}

fn decoded(segment: &str) -> String {
    percent_decode_str(segment).decode_utf8_lossy().into()
}

impl Target {
    pub(super) fn parse(method: &Method, path: &str) -> Result<Self> {
        let malformed = || invalid_argument!("Malformed request: {method} {path}");
        let (resource, verb) = path.split_once(':').map_or((path, None), |(resource, verb)| (resource, Some(verb)));
        let segments: Vec<&str> = resource.split('/').skip(1).collect();
        let (name, rest) = match &segments[..] {
            [v1, ..] if !is(v1, "v1") => return Err(error!(NotFound, "{path} is not a path of this server")),
            [_, models] if is(models, "models") && method == Method::GET && verb.is_none() => {
                return Err(invalid_argument!("Missing model name in request."));
            }
            [_, models, name, rest @ ..] if is(models, "models") && !name.is_empty() => (name, rest),
            _ => return Err(malformed()),
        };

        let (version_choice, rest) = match rest {
            [versions, number, rest @ ..] if is(versions, "versions") => {
                if number.is_empty() || !number.bytes().all(|byte| byte.is_ascii_digit()) {
                    return Err(malformed());
                }
                let version =
                    number.parse().map_err(|_| invalid_argument!("Failed to convert version: {number} to numeric."))?;
                (Some(VersionChoice::Version(version)), rest)
            }
            [labels, label, rest @ ..] if is(labels, "labels") => {
                (Some(VersionChoice::VersionLabel(decoded(label))), rest)
            }
            _ => (None, rest),
        };
        let action = match (method, rest, verb) {
            (&Method::GET, [], None) => Action::Status,
            (&Method::GET, [metadata], None) if is(metadata, "metadata") => Action::Metadata,
            (&Method::POST, [], Some(verb)) => {
                let mut actions = [Action::Predict, Action::Classify, Action::Regress].into_iter();
                actions.find(|action| action.name() == verb).ok_or_else(malformed)?
            }
            _ => return Err(malformed()),
        };
        Ok(Self { spec: ModelSpec { name: decoded(name), version_choice, ..ModelSpec::default() }, action })
    }
}
