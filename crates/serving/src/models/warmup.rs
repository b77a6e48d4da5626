//! The requests that a model brings along, to be answered before it serves.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use prost::Message;
use tfgraph_checkpoint::Records;
use tfgraph_graph_ir::{Error, Result, error, invalid_argument, require};

use super::Servable;
use crate::api::{Api, Call};
use crate::pb::PredictionLog;
use crate::pb::prediction_log::LogType;

const MOST_RECORDS: usize = 1000;

pub(super) fn replay(api: &Api, servable: &Arc<Servable>, folder: &Path, rounds: u32, timeout: Duration) -> Result<()> {
    let path = folder.join("assets.extra/tf_serving_warmup_requests");
    if rounds == 0 || !path.exists() {
        return Ok(());
    }
    let start = Instant::now();
    let file = File::open(&path).map_err(|cause| Error::io(&path, cause))?;
    let runtime = tokio::runtime::Builder::new_current_thread().build().map_err(|cause| error!(Internal, "{cause}"))?;
    let call = Call::warm_up(api, servable.clone(), start + timeout);

    let replayed = Records::new(BufReader::new(file)).enumerate().try_for_each(|(index, record)| {
        require!(index < MOST_RECORDS, "Number of warmup records exceeds the maximum ({MOST_RECORDS})");
        let record = record.map_err(|error| error.about("the warmup data is not in TFRecord format"))?;
        let log = PredictionLog::decode(record)
            .map_err(|cause| invalid_argument!("Failed to parse warmup record: {cause}"))?;
        (0..rounds).try_for_each(|_| runtime.block_on(answer(&call, log.clone())))
    });
    if let Some(metrics) = &api.metrics {
        metrics.warmup(folder, start.elapsed(), replayed.as_ref().err());
    }
    replayed.map_err(|error| error.about(path.display()))
}

async fn answer(call: &Call<'_>, log: PredictionLog) -> Result<()> {
    match log.log_type {
        Some(LogType::PredictLog(log)) => call.predict(log.request.unwrap_or_default()).await.map(drop),
        Some(LogType::ClassifyLog(log)) => call.classify(log.request.unwrap_or_default()).await.map(drop),
        Some(LogType::RegressLog(log)) => call.regress(log.request.unwrap_or_default()).await.map(drop),
        Some(LogType::MultiInferenceLog(log)) => call.multi_inference(log.request.unwrap_or_default()).await.map(drop),
        None => Err(error!(Unimplemented, "Unsupported log_type for warmup")),
    }
}
