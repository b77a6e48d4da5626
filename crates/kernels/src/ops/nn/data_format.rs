//! Translating axes and sizes between data formats.

use tfgraph_graph_ir::{Result, Tensor, require};

use crate::kernel::{Made, Site, kernel};
use crate::registry::Registry;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("DataFormatDimMap", map_axes);
    kernels.add("DataFormatVecPermute", permute_vector);
}

fn formats(site: &Site<'_>) -> Result<[Vec<u8>; 2]> {
    let (source, target): (&str, &str) = (site.attr("src_format")?, site.attr("dst_format")?);
    let once = |text: &str, letter: u8| text.bytes().filter(|&other| other == letter).count() == 1;
    let permutes =
        source.len() == target.len() && source.bytes().all(|letter| once(source, letter) && once(target, letter));
    require!(
        matches!(source.len(), 4 | 5) && permutes,
        "{source:?} and {target:?} must be orders of the same 4 or 5 letters"
    );
    Ok([source.into(), target.into()])
}

/// Where each letter of `letters` stands in `format`.
fn places(letters: &[u8], format: &[u8]) -> Vec<usize> {
    letters.iter().filter_map(|letter| format.iter().position(|other| other == letter)).collect()
}

fn map_axes(site: &Site<'_>) -> Made {
    let [source, target] = formats(site)?;
    let places = places(&source, &target);
    kernel(move |_, inputs| {
        let moved: Vec<i64> = inputs[0]
            .to_i64s()?
            .iter()
            .map(|axis| places[axis.rem_euclid(places.len() as i64) as usize] as i64)
            .collect();
        Tensor::from_i64s(inputs[0].dtype(), inputs[0].shape(), &moved)
    })
}

fn permute_vector(site: &Site<'_>) -> Made {
    let formats = formats(site)?;
    kernel(move |_, inputs| {
        let (shape, [mut source, mut target]) = (inputs[0].shape(), formats.clone());
        if shape.first() == Some(&(source.len() - 2)) {
            [&mut source, &mut target].into_iter().for_each(|format| format.retain(|letter| b"DHW".contains(letter)));
        }
        let fits = matches!(*shape, [rows] | [rows, 2] if rows == source.len());
        require!(fits, "the input must have a value or a pair for each axis or spatial axis, but has shape {shape:?}");
        let (values, width) = (inputs[0].to_i64s()?, shape.len());
        let moved: Vec<i64> =
            places(&target, &source).into_iter().flat_map(|row| &values[row * width..][..width]).copied().collect();
        Tensor::from_i64s(inputs[0].dtype(), shape, &moved)
    })
}
