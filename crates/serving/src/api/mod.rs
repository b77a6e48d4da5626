//! What the requests mean, whichever protocol brought them.

mod examples;
mod predict;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use tfgraph_graph_ir::{Result, Tensor, invalid_argument, require};

use crate::metrics::Metrics;
use crate::models::{Catalog, Servable, Wish};
use crate::pb::ModelSpec;
use crate::runs::Runs;

const CLASSIFY_METHOD: &str = "tensorflow/serving/classify";
const PREDICT_METHOD: &str = "tensorflow/serving/predict";
const REGRESS_METHOD: &str = "tensorflow/serving/regress";

/// Tensors by a signature's keys.
pub(crate) type Tensors = BTreeMap<String, Tensor>;

#[derive(Clone)]
pub(crate) struct Api {
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) runs: Arc<Runs>,
    pub(crate) metrics: Option<Arc<Metrics>>,
    pub(crate) checks_method_names: bool,
    pub(crate) answers_with_content: bool,
    /// The most bytes that a request's tensors may take.
    pub(crate) largest_request: usize,
}

/// A request that has found its version, and keeps it loaded.
pub(crate) struct Call<'a> {
    api: &'a Api,
    pub(crate) servable: Arc<Servable>,
    deadline: Option<Instant>,
    /// A warm-up runs on the thread that loads, and takes no client's place in a queue.
    is_warm_up: bool,
}

pub(crate) fn signature_key(name: &str) -> &str {
    if name.is_empty() { "serving_default" } else { name }
}

pub(crate) fn required(spec: Option<&ModelSpec>) -> Result<&ModelSpec> {
    spec.ok_or_else(|| invalid_argument!("Missing ModelSpec"))
}

impl Api {
    pub(crate) fn call(&self, spec: &ModelSpec, deadline: Option<Instant>) -> Result<Call<'_>> {
        Ok(Call { api: self, servable: self.catalog.find(spec)?, deadline, is_warm_up: false })
    }

    /// Counts a request for the model `name` and its time.
    pub(crate) async fn measured<T>(
        &self,
        name: &str,
        method: &str,
        entrypoint: &str,
        request: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let Some(metrics) = &self.metrics else { return request.await };
        let start = Instant::now();
        let outcome = request.await;
        let name = if self.catalog.has(name) { name } else { "" };
        metrics.request(name, method, entrypoint, start.elapsed(), outcome.as_ref().err());
        outcome
    }
}

impl<'a> Call<'a> {
    pub(crate) fn warm_up(api: &'a Api, servable: Arc<Servable>, deadline: Instant) -> Self {
        Self { api, servable, deadline: Some(deadline), is_warm_up: true }
    }

    fn metrics(&self) -> Option<&Metrics> {
        self.api.metrics.as_deref().filter(|_| !self.is_warm_up)
    }

    fn check_method(&self, signature: &str, allowed: &[&str]) -> Result<()> {
        let method = self.servable.method_of(signature);
        require!(
            !self.api.checks_method_names || allowed.contains(&method),
            "Expected signature method_name to be {}. Was: {method}",
            allowed.join(" or ")
        );
        Ok(())
    }

    /// `outputs` are in sorted order, and `method` is for the metrics.
    async fn run(&self, method: &str, signature: &str, inputs: Tensors, outputs: Vec<String>) -> Result<Tensors> {
        let start = Instant::now();
        let (keys, values): (_, Vec<_>) = inputs.into_iter().unzip();
        let wish = Wish { signature: signature.into(), inputs: keys, outputs };
        let route = self.servable.route(&wish)?;

        let values = if self.is_warm_up {
            let mut options = tfgraph_session::RunOptions::default();
            options.timeout = self.deadline.map(|deadline| deadline.saturating_duration_since(start));
            route.run(&self.servable, &values, &options)?
        } else {
            self.api.runs.run(self.servable.clone(), route, values, self.deadline).await?
        };
        if let Some(metrics) = self.metrics() {
            metrics.call(&self.servable.name, method, start.elapsed());
        }
        Ok(wish.outputs.into_iter().zip(values).collect())
    }
}
