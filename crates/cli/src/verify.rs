//! Running a model before and after optimization, to compare the results.

use anyhow::{Context, Result, bail, ensure};
use tfgraph_graph_ir::{DType, Output, Tensor};
use tfgraph_session::{Model, Request, RunOptions, SavedModel};

use crate::args::{FileArgs, SessionArgs};
use crate::made_up::{self, Sizes};
use crate::request::Resolved;
use crate::statistics::real_parts;

/// Fails unless both models give the same results, and says how many tensors were compared.
pub(crate) fn compare(original: &Model, optimized: &Model, resolved: &Resolved, files: &FileArgs) -> Result<usize> {
    let mut requests = Vec::new();
    if resolved.fetches.is_empty() && resolved.targets.is_empty() {
        for key in original.signatures().keys() {
            requests.push(Resolved::of_signature(original, key)?);
        }
    }
    let mut plain = SessionArgs::with_files(files);
    plain.no_optimize = true;
    let sessions = [plain.start(original.clone())?, plain.start(optimized.clone())?];

    let mut compared = 0;
    for resolved in requests.iter().chain([resolved]).filter(|resolved| !resolved.fetches.is_empty()) {
        let run = |loaded: &SavedModel, feeds: &[(Output, Tensor)]| {
            let graph = &loaded.model().graph;
            let same = |tensor: Output| graph.output_named(&original.graph.output_name(tensor));
            // A placeholder that nothing needs any more is gone.
            let (fed, values): (Vec<_>, Vec<_>) =
                feeds.iter().filter_map(|(tensor, value)| Some((same(*tensor).ok()?, value.clone()))).unzip();
            let fetches = resolved.fetches.iter().map(|(_, tensor)| same(*tensor)).collect::<Result<Vec<_>, _>>()?;
            loaded.session().run_request(&Request::new(fed, fetches, []), values, &RunOptions::default())
        };
        let accepted =
            made_up::until_accepted(original, resolved, Sizes::COMPARING, |feeds| Ok(run(&sessions[0], feeds)));
        let (inputs, before) = accepted.context("--verify: the original graph cannot be run")?;
        inputs.report();
        let after = run(&sessions[1], &inputs.feeds).context("--verify: the optimized graph fails")?;
        for ((name, _), (before, after)) in resolved.fetches.iter().zip(before.iter().zip(&after)) {
            agree(before, after).with_context(|| format!("--verify: {name:?} differs, so nothing was written"))?;
            compared += 1;
        }
    }
    ensure!(compared > 0, "--verify: there is no fetched tensor to compare");
    Ok(compared)
}

fn agree(before: &Tensor, after: &Tensor) -> Result<()> {
    ensure!(before.describe() == after.describe(), "{} became {}", before.describe(), after.describe());
    let tolerance = match before.dtype() {
        DType::F32 | DType::C64 => 1e-3,
        DType::F64 | DType::C128 => 1e-8,
        DType::F16 | DType::BF16 => 5e-2,
        dtype if dtype.is_handle() || before == after => return Ok(()),
        _ => bail!("{before:.8} became {after:.8}"),
    };
    let (before, after) = (real_parts(before)?.to_f64s()?, real_parts(after)?.to_f64s()?);
    let typical = before.iter().filter(|value| value.is_finite()).map(|value| value.abs()).sum::<f64>()
        / before.len().max(1) as f64;
    let is_close = |a: f64, b: f64| {
        a == b || a.is_nan() && b.is_nan() || a.is_finite() && (a - b).abs() <= tolerance * (a.abs() + typical)
    };
    match before.iter().zip(&after).position(|(&a, &b)| !is_close(a, b)) {
        Some(index) => bail!("element {index} was {} and became {}", before[index], after[index]),
        None => Ok(()),
    }
}
