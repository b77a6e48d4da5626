//! One loaded version of a model.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, PoisonError, RwLock};

use tfgraph_graph_ir::{Result, Shape};
use tfgraph_session::{SavedModel, SignatureDef};

use super::{Route, Wish};
use crate::pb::model_spec::VersionChoice;
use crate::pb::{ModelSpec, SignatureDefMap};
use crate::runs::Batching;

/// Clients choose inputs and outputs, and so can ask for more routes than are worth keeping.
const MOST_ROUTES: usize = 64;

pub(crate) struct Servable {
    pub(crate) name: String,
    pub(crate) version: i64,
    pub(crate) batching: Option<Batching>,
    /// The signatures as the file has them.
    pub(crate) declared: SignatureDefMap,
    routes: RwLock<HashMap<Wish, Arc<Route>>>,
    pub(crate) model: SavedModel,
}

impl Servable {
    pub(super) fn new(
        name: &str,
        version: i64,
        model: SavedModel,
        signature_def: BTreeMap<String, tfgraph_proto::SignatureDef>,
        batching: Option<Batching>,
    ) -> Self {
        let declared = SignatureDefMap { signature_def };
        Self { name: name.into(), version, batching, declared, routes: RwLock::default(), model }
    }

    pub(crate) fn signature(&self, key: &str) -> Option<&SignatureDef> {
        self.model.signatures().get(key)
    }

    pub(crate) fn method_of(&self, signature: &str) -> &str {
        self.declared.signature_def.get(signature).map_or("", |signature| &signature.method_name)
    }

    /// How a response names this version.
    pub(crate) fn spec(&self, signature: &str) -> ModelSpec {
        let version_choice = Some(VersionChoice::Version(self.version));
        ModelSpec { name: self.name.clone(), signature_name: signature.into(), version_choice }
    }

    pub(crate) fn route(&self, wish: &Wish) -> Result<Arc<Route>> {
        if let Some(route) = self.routes.read().unwrap_or_else(PoisonError::into_inner).get(wish) {
            return Ok(route.clone());
        }
        let route = Arc::new(Route::new(&self.model, wish)?);
        let mut routes = self.routes.write().unwrap_or_else(PoisonError::into_inner);
        if routes.len() >= MOST_ROUTES.max(2 * self.model.signatures().len()) {
            return Ok(route);
        }
        Ok(routes.entry(wish.clone()).or_insert(route).clone())
    }

    /// The wishes that this version has fulfilled, each with the shapes that it was first fed.
    pub(super) fn answered(&self) -> Vec<(Wish, Vec<Shape>)> {
        let routes = self.routes.read().unwrap_or_else(PoisonError::into_inner);
        routes.iter().filter_map(|(wish, route)| Some((wish.clone(), route.first_shapes()?.to_vec()))).collect()
    }
}
