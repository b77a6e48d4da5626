//! Running a model before and after optimization, to compare the results.

use anyhow::{Context, Result, anyhow, bail, ensure};
use tfgraph_graph_ir::{DType, Output, PartialShape, Tensor, element_count};
use tfgraph_session::{Model, Request, RunOptions};

use crate::args::{FileArgs, Resolved, SessionArgs};
use crate::feed::declared_shape;

/// The size given to an unknown dimension: the smallest that does not broadcast.
const GENERATED_SIZE: usize = 2;

/// The values of `resolved`, and generated ones for the placeholders that the run needs beyond those.
pub(crate) fn complete_feeds(model: &Model, resolved: &Resolved, unknown_size: usize) -> Result<Vec<(Output, Tensor)>> {
    let graph = &model.graph;
    let mut feeds: Vec<_> =
        resolved.feeds.iter().filter_map(|(tensor, value)| Some((*tensor, value.clone()?))).collect();
    for id in resolved.unfed(graph) {
        let (node, shape) = (&graph[id], declared_shape(model, id.into()));
        let value = generate(node.attr("dtype")?, &shape, unknown_size, id.index()).map_err(|error| {
            anyhow!("cannot make up a value for {node}: {error}; give one with --feed {}=VALUE", node.name())
        })?;
        feeds.push((id.into(), value));
    }
    Ok(feeds)
}

/// Floats in (0, 1), and integers that are 0 or 1, which suit most indices, masks and sizes.
fn generate(dtype: DType, shape: &PartialShape, unknown_size: usize, seed: usize) -> Result<Tensor> {
    let dims = shape.dims().context("its rank is unknown")?;
    let shape: Vec<usize> = dims.iter().map(|dim| dim.known().map_or(unknown_size, |size| size as usize)).collect();
    let zeros = Tensor::zeros(dtype, &shape)?;
    if dtype == DType::String {
        return Ok(zeros);
    }
    // Multiples of the golden ratio spread evenly, with no period.
    let spread = |index: usize| ((index + 7 * seed + 1) as f64 * 0.618_033_988_749_895).fract();
    let is_fractional = dtype.is_float() || dtype.is_complex();
    let values: Vec<f64> = (0..element_count(&shape)?)
        .map(|index| if is_fractional { spread(index) } else { spread(index).round() })
        .collect();
    Ok(Tensor::from_f64s(dtype, &shape, &values)?)
}

/// Fails unless both models give the same results, and says how many tensors were compared.
pub(crate) fn compare(original: &Model, optimized: &Model, resolved: &Resolved, files: &FileArgs) -> Result<usize> {
    let mut requests = Vec::new();
    if resolved.fetches.is_empty() && resolved.targets.is_empty() {
        for signature in original.signatures().values() {
            let fetches = signature
                .outputs
                .iter()
                .map(|(key, output)| Ok((key.clone(), original.graph.output_named(&output.name)?)));
            requests.push(Resolved { fetches: fetches.collect::<Result<_>>()?, ..Resolved::default() });
        }
    }
    let mut plain = SessionArgs::with_files(files);
    plain.no_optimize = true;
    let sessions = [plain.start(original.clone())?, plain.start(optimized.clone())?];

    let mut compared = 0;
    for resolved in requests.iter().chain([resolved]).filter(|resolved| !resolved.fetches.is_empty()) {
        let feeds = complete_feeds(original, resolved, GENERATED_SIZE)?;
        let [before, after] = sessions.each_ref().map(|loaded| {
            let graph = &loaded.model().graph;
            let same = |tensor: Output| graph.output_named(&original.graph.output_name(tensor));
            // A placeholder that nothing needs any more is gone.
            let (fed, values): (Vec<_>, Vec<_>) =
                feeds.iter().filter_map(|(tensor, value)| Some((same(*tensor).ok()?, value.clone()))).unzip();
            let fetches = resolved.fetches.iter().map(|(_, tensor)| same(*tensor)).collect::<Result<Vec<_>, _>>()?;
            loaded.session().run_request(&Request::new(fed, fetches, []), values, &RunOptions::default())
        });
        let before = before
            .context("--verify: the original graph fails on these inputs; give others with --feed NAME=FILE.npy")?;
        let after = after.context("--verify: the optimized graph fails")?;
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
    let (part, tolerance) = match before.dtype() {
        DType::F32 | DType::C64 => (DType::F32, 1e-3),
        DType::F64 | DType::C128 => (DType::F64, 1e-8),
        dtype @ (DType::F16 | DType::BF16) => (dtype, 5e-2),
        dtype if dtype.is_handle() || before == after => return Ok(()),
        _ => bail!("{before:.8} became {after:.8}"),
    };
    let reals = |tensor: &Tensor| tensor.clone().bitcast(part, &[tensor.bytes().len() / part.size()])?.to_f64s();
    let (before, after) = (reals(before)?, reals(after)?);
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
