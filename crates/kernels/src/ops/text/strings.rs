//! Measuring, changing, joining and hashing strings.

use siphasher::sip::SipHasher24;

use super::summary::summarize_nested;
use super::{each_string, hash, quoted, rewriting, trim};
use crate::ops::array::join::row_shape;
use crate::ops::math::reduce::{reduced_axes, reduced_shape};
use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("StringLength", |site| match site.attr("unit")? {
        "UTF8_CHAR" => each_string(|text| Ok(character_starts(text).count() as i32)),
        _ => each_string(|text| Ok(text.len() as i32)),
    });
    kernels.add("StringLower StringUpper", change_case);
    kernels.add("StringStrip", |_| each_string(|text| Ok(text.slice_ref(trim(text)))));
    kernels.add("Substr", substring);
    kernels.add("StringJoin", join_elementwise);
    kernels.add("ReduceJoin", join_axes);
    kernels.add("UnsortedSegmentJoin", join_segments);
    kernels.add("StringFormat", format);
    kernels.add("StringToHashBucket StringToHashBucketFast StringToHashBucketStrong", hash_bucket);
    kernels.add("Fingerprint", |_| kernel(fingerprint));
}

fn character_starts(text: &[u8]) -> impl DoubleEndedIterator<Item = usize> {
    (0..text.len()).filter(|&at| text[at] & 0xc0 != 0x80)
}

fn change_case(site: &Site<'_>) -> Made {
    let to_lower = site.node.op() == "StringLower";
    let encoding = site.attr::<&str>("encoding")?;
    require!(matches!(encoding, "" | "utf-8"), "the encoding must be \"utf-8\" or empty, but is {encoding:?}");
    let is_unicode = !encoding.is_empty();
    rewriting(move |text, texts| {
        if is_unicode && !text.is_ascii() {
            make_sure_of(text.len().saturating_mul(4))?;
            let text = String::from_utf8_lossy(text);
            return texts.write(if to_lower { text.to_lowercase() } else { text.to_uppercase() });
        }
        texts.write(text)?;
        let written = texts.last_bytes(text.len());
        if to_lower {
            written.make_ascii_lowercase();
        } else {
            written.make_ascii_uppercase();
        }
        Ok(())
    })
}

fn substring(site: &Site<'_>) -> Made {
    let by_character = site.attr::<&str>("unit")? == "UTF8_CHAR";
    kernel(move |context, inputs| {
        require_shape(&inputs[2], inputs[1].shape(), "len, like pos,")?;
        let shape = broadcast_shapes(inputs[0].shape(), inputs[1].shape())?;
        let [texts, starts, lengths] = [0, 1, 2].map(|index| broadcast_to(context, &inputs[index], &shape));
        let cut = |(text, (start, len)): (&Bytes, (i64, i64))| {
            let units = if by_character { character_starts(text).count() } else { text.len() } as i64;
            require!((-units..=units).contains(&start), "pos {start} is out of range for the string {}", quoted(text));
            let first = if start < 0 { start + units } else { start };
            let len = if len < 0 && !by_character { units } else { len.clamp(0, units) };
            let offset =
                |unit: i64| if by_character { character_starts(text).nth(unit as usize) } else { Some(unit as usize) };
            let [from, to] = [first, first + len].map(|unit| offset(unit).unwrap_or(usize::MAX).min(text.len()));
            Ok(text.slice(from..to))
        };
        let places = starts?.to_i64s()?.into_iter().zip(lengths?.to_i64s()?);
        Tensor::from_vec(&shape, texts?.as_slice()?.iter().zip(places).map(cut).try_collect_fallibly()?)
    })
}

fn join_elementwise(site: &Site<'_>) -> Made {
    let separator: Bytes = site.attr("separator")?;
    kernel(move |context, inputs| {
        let shape = inputs.iter().map(Tensor::shape).find(|shape| !shape.is_empty()).unwrap_or_default();
        inputs
            .iter()
            .filter(|input| input.rank() > 0)
            .try_for_each(|input| require_shape(input, shape, "an input that is not a scalar"))?;
        let columns = inputs.iter().map(Tensor::as_slice).collect::<Result<Vec<&[Bytes]>>>()?;
        Texts::map(context, shape, 0..product(shape), |at, texts| {
            texts.join(columns.iter().map(|column| &column[at % column.len()]), &separator)
        })
    })
}

fn join_axes(site: &Site<'_>) -> Made {
    let separator: Bytes = site.attr("separator")?;
    let keep_dims: bool = site.attr("keep_dims")?;
    kernel(move |context, inputs| {
        let x = &inputs[0];
        let reduced = reduced_axes(&inputs[1], x.rank())?;
        // The axis that is listed first is joined first, so it varies fastest.
        let listed = inputs[1].to_i64s()?.into_iter().rev().map(|axis| axis.rem_euclid(x.rank() as i64) as usize);
        let ordered =
            transposed(context, x, &(0..x.rank()).filter(|&axis| !reduced[axis]).chain(listed).collect::<Shape>())?;
        let shape = reduced_shape(x.shape(), &reduced, keep_dims);
        let count = element_count(&shape)?;
        let (parts, width) = (ordered.as_slice::<Bytes>()?, x.len() / count.max(1));
        Texts::map(context, &shape, 0..count, |at, texts| texts.join(parts[at * width..][..width].iter(), &separator))
    })
}

fn join_segments(site: &Site<'_>) -> Made {
    let separator: Bytes = site.attr("separator")?;
    kernel(move |context, inputs| {
        let row = row_shape(&inputs[0], &inputs[1])?;
        let count = scalar_size(&inputs[2], "num_segments")?;
        let (shape, width) = (joined(&[&[count], row]), product(row));
        let ids = indices_below(&inputs[1], count, "segment_ids")?;
        let mut rows = (0..ids.len()).collect_fallibly();
        rows.sort_unstable_by_key(|&row| (ids[row], row));

        let parts = inputs[0].as_slice::<Bytes>()?;
        Texts::map(context, &shape, 0..element_count(&shape)?, |at, texts| {
            let [start, end] = [at / width, at / width + 1].map(|id| rows.partition_point(|&row| ids[row] < id));
            texts.join(rows[start..end].iter().map(|row| &parts[row * width + at % width]), &separator)
        })
    })
}

fn format(site: &Site<'_>) -> Made {
    let template: &str = site.attr("template")?;
    let placeholder: &str = site.attr("placeholder")?;
    let ends: i64 = site.attr("summarize")?;
    let pieces: Vec<String> = template.split(placeholder).map(Into::into).collect();
    require!(
        pieces.len() == site.inputs.len() + 1,
        "the template has {} placeholders for {} inputs",
        pieces.len() - 1,
        site.inputs.len()
    );
    kernel(move |context, inputs| {
        let mut out = pieces[0].clone().into_bytes();
        for (input, piece) in inputs.iter().zip(&pieces[1..]) {
            summarize_nested(&mut out, input, ends)?;
            out.extend_fallibly(piece.bytes());
        }
        counted_text(context, out).map(Tensor::scalar)
    })
}

fn hash_bucket(site: &Site<'_>) -> Made {
    let buckets = site.attr::<usize>("num_buckets")? as u64;
    require!(buckets > 0, "num_buckets must be positive");
    match site.node.op() {
        "StringToHashBucket" => each_string(move |text| Ok((hash::murmur(text) % buckets) as i64)),
        "StringToHashBucketFast" => each_string(move |text| Ok((hash::fingerprint(text) % buckets) as i64)),
        _ => {
            let [low, high] = site.attr::<Vec<i64>>("key")?[..] else {
                return Err(invalid_argument!("the key must have 2 elements"));
            };
            each_string(move |text| {
                Ok((SipHasher24::new_with_keys(low as u64, high as u64).hash(text) % buckets) as i64)
            })
        }
    }
}

fn fingerprint(context: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let (x, method) = (&inputs[0], scalar::<Bytes>(&inputs[1], "method")?);
    require!(method == "farmhash64", "the method must be \"farmhash64\", but is {}", quoted(&method));
    require_min_rank(x, 1, "data")?;
    let mut out = context.allocate(DType::U8, &[x.shape()[0], 8])?;
    let hashed: Vec<u8>;
    let bytes = if x.dtype() == DType::String {
        hashed =
            x.as_slice::<Bytes>()?.iter().flat_map(|text| hash::fingerprint(text).to_le_bytes()).collect_fallibly();
        // A row of one string has that string's own fingerprint.
        if x.len() == x.shape()[0] {
            return Tensor::from_vec(out.shape(), hashed);
        }
        &hashed
    } else {
        x.bytes()
    };
    let width = bytes.len() / x.shape()[0].max(1);
    for (row, out) in out.bytes_mut()?.as_chunks_mut().0.iter_mut().enumerate() {
        *out = hash::fingerprint(&bytes[row * width..][..width]).to_le_bytes();
    }
    Ok(out)
}
