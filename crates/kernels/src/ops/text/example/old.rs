//! The older ops for sequence examples, in terms of `ParseSequenceExampleV2`.

use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("ParseSequenceExample", batch);
    kernels.add("ParseSingleSequenceExample", single);
}

/// The lists of keys, in the order of both the inputs and the attributes.
const KINDS: [&str; 4] = ["context_sparse", "context_dense", "feature_list_sparse", "feature_list_dense"];

/// `keys` has a list for each of [`KINDS`].
fn present_inputs(serialized: &Tensor, keys: &[Vec<Bytes>], may_lack: &[Bytes], defaults: &[Tensor]) -> Vec<Tensor> {
    let none = || Tensor::vector(Vec::<Bytes>::new());
    let list = |kind: usize| Tensor::vector(keys[kind].clone());
    let flags = Tensor::vector(keys[3].iter().map(|key| may_lack.contains(key)).collect());
    [&[serialized.clone(), none(), list(0), list(1), none(), list(2), list(3), none(), flags], defaults].concat()
}

fn batch(site: &Site<'_>) -> Made {
    let present = Delegate::renamed(site, "ParseSequenceExampleV2", |node| node)?;
    let keys: Vec<Vec<Bytes>> = KINDS.iter().map(|kind| site.attr(&format!("{kind}_keys"))).collect::<Result<_>>()?;
    let may_lack: Vec<Bytes> = site.attr("feature_list_dense_missing_assumed_empty")?;
    kernel_with_outputs(move |context, inputs, outputs| {
        require_rank(&inputs[0], 1, "serialized")?;
        outputs.extend(present.run(context, present_inputs(&inputs[0], &keys, &may_lack, &inputs[2..]))?);
        Ok(())
    })
}

fn single(site: &Site<'_>) -> Made {
    let present = Delegate::renamed(site, "ParseSequenceExampleV2", |node| node)?;
    let counts: Vec<usize> = KINDS.iter().map(|kind| site.attr(&format!("N{kind}"))).collect::<Result<_>>()?;
    let output_count = site.outputs.len();
    kernel_with_outputs(move |context, inputs, outputs| {
        require_rank(&inputs[0], 0, "serialized")?;
        let mut rest = &inputs[2..inputs.len() - 1];
        let mut keys = Vec::new();
        for &count in &counts {
            keys.push(rest[..count].iter().map(|key| scalar(key, "a key")).collect::<Result<_>>()?);
            rest = &rest[count..];
        }
        // The present op also gives the lengths of the dense lists, last.
        let results = present.run(context, present_inputs(&inputs[0], &keys, inputs[1].as_slice()?, rest))?;
        outputs.extend(results.into_iter().take(output_count));
        Ok(())
    })
}
