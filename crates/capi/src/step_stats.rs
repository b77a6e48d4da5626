//! A run with its `RunOptions`, and the `RunMetadata` that they ask for.

use std::time::{Instant, UNIX_EPOCH};

use prost::Message;
use tfgraph_graph_ir::{Result, Tensor};
use tfgraph_proto::wire::put_message;
use tfgraph_session::{NodeTiming, Request, RunOptions, Session};

use crate::buffer::TF_Buffer;
use crate::session::run_options_of;

const DEVICE: &str = "/job:localhost/replica:0/task:0/device:CPU:0";
/// A long loop would otherwise fill the memory with its record.
const MAX_ENTRIES: usize = 1_000_000;

#[derive(Message)]
struct DeviceStepStats {
    #[prost(string, tag = "1")]
    device: String,
    #[prost(message, repeated, tag = "2")]
    node_stats: Vec<NodeExecStats>,
}

#[derive(Message)]
struct NodeExecStats {
    #[prost(string, tag = "1")]
    node_name: String,
    #[prost(uint64, tag = "2")]
    all_start_micros: u64,
    #[prost(uint64, tag = "4")]
    op_end_rel_micros: u64,
    #[prost(uint64, tag = "5")]
    all_end_rel_micros: u64,
    #[prost(string, tag = "8")]
    timeline_label: String,
    #[prost(uint64, tag = "13")]
    all_start_nanos: u64,
    #[prost(uint64, tag = "15")]
    op_end_rel_nanos: u64,
    #[prost(uint64, tag = "16")]
    all_end_rel_nanos: u64,
}

/// Runs a request. Under a `trace_level`, `run_metadata` gets the time of each kernel, unless it is NULL.
pub(crate) unsafe fn run(
    session: &Session,
    request: &Request,
    values: Vec<Tensor>,
    run_options: *const TF_Buffer,
    run_metadata: *mut TF_Buffer,
) -> Result<Vec<Tensor>> {
    let options = unsafe { run_options_of(run_options, run_metadata) }?;
    let decoded = || tfgraph_proto::RunOptions::decode(unsafe { TF_Buffer::bytes(run_options) }.ok()?).ok();
    if run_metadata.is_null() || run_options.is_null() || decoded().is_none_or(|options| options.trace_level == 0) {
        return session.run_request(request, values, &options);
    }
    let (results, metadata) = traced(session, request, values, &options)?;
    unsafe { TF_Buffer::fill(run_metadata, &metadata) }.map(|()| results)
}

fn traced(
    session: &Session,
    request: &Request,
    values: Vec<Tensor>,
    options: &RunOptions,
) -> Result<(Vec<Tensor>, Vec<u8>)> {
    let (start, start_since_epoch) = (Instant::now(), UNIX_EPOCH.elapsed().unwrap_or_default());
    let entry = |timing: NodeTiming| {
        let (began, took) = (start_since_epoch + (timing.start - start), timing.duration);
        NodeExecStats {
            node_name: timing.name.to_string(),
            timeline_label: format!("{} = {}()", timing.name, timing.op),
            all_start_micros: began.as_micros() as u64,
            op_end_rel_micros: took.as_micros() as u64,
            all_end_rel_micros: took.as_micros() as u64,
            all_start_nanos: began.as_nanos() as u64,
            op_end_rel_nanos: took.as_nanos() as u64,
            all_end_rel_nanos: took.as_nanos() as u64,
        }
    };
    let mut node_stats = Vec::new();
    let results = session.profile_with(request, values, options, |timing| {
        if node_stats.len() < MAX_ENTRIES {
            node_stats.push(entry(timing));
        }
    })?;

    // `RunMetadata.step_stats` and `StepStats.dev_stats` both have the number 1.
    let (mut step_stats, mut metadata) = (Vec::new(), Vec::new());
    put_message(&mut step_stats, 1, &DeviceStepStats { device: DEVICE.into(), node_stats }.encode_to_vec());
    put_message(&mut metadata, 1, &step_stats);
    Ok((results, metadata))
}
