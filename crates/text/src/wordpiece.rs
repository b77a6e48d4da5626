//! WordPiece over a lookup table: the longest piece in the vocabulary first, then the same for the rest of the word.

use tfgraph_graph_ir::{Bytes, DType, Node, Result, Tensor, require};
use tfgraph_kernels::{Context, Kernel, Site, kernel_with_outputs, make_kernel};

use crate::Made;
use crate::rows::Tokens;
use crate::unicode::letters;

/// What the table gives for a piece that it lacks.
const ABSENT: i64 = -1;

struct Wordpiece {
    suffix_mark: Bytes,
    /// What stands for text that has no pieces, if not that text itself.
    unknown: Option<Bytes>,
    max_word_bytes: usize,
    max_piece_letters: usize,
    splits_unknown_letters: bool,
    find: Box<dyn Kernel>,
}

impl Wordpiece {
    fn contains(&self, context: &Context<'_>, table: &Tensor, piece: &Bytes) -> Result<bool> {
        let mut found = Vec::with_capacity(1);
        let mut inputs = [table.clone(), Tensor::scalar(piece.clone()), Tensor::scalar(ABSENT)];
        self.find.compute(context, &mut inputs, &mut found)?;
        Ok(found[0].item::<i64>()? != ABSENT)
    }

    /// The piece that begins at `start`, and where it ends.
    fn longest(
        &self,
        context: &Context<'_>,
        table: &Tensor,
        word: &Bytes,
        start: usize,
    ) -> Result<Option<(Bytes, usize)>> {
        let mark = if start == 0 { 0 } else { self.suffix_mark.len() };
        let marked: Bytes =
            if start == 0 { word.clone() } else { [&self.suffix_mark[..], &word[start..]].concat().into() };
        let lens: Vec<usize> =
            letters(&word[start..]).take(self.max_piece_letters).map(|(bytes, _)| bytes.end).collect();
        for &len in lens.iter().rev() {
            let piece = marked.slice(..mark + len);
            if self.contains(context, table, &piece)? {
                return Ok(Some((piece, start + len)));
            }
        }
        if !self.splits_unknown_letters {
            return Ok(None);
        }
        let piece = match &self.unknown {
            Some(unknown) => Bytes::from([&marked[..mark], unknown].concat()),
            None => marked.slice(..mark + lens[0]),
        };
        Ok(Some((piece, start + lens[0])))
    }

    fn split(&self, context: &Context<'_>, table: &Tensor, word: &Bytes, tokens: &mut Tokens) -> Result<()> {
        let whole = || self.unknown.clone().unwrap_or_else(|| word.clone());
        if word.len() > self.max_word_bytes {
            // TensorFlow Text takes this end from the stand-in, and not from the word.
            tokens.push(whole(), 0, 0..whole().len());
            return Ok(());
        }
        let (first, mut start) = (tokens.len(), 0);
        while start < word.len() {
            let Some((piece, end)) = self.longest(context, table, word, start)? else {
                tokens.truncate(first);
                tokens.push(whole(), 0, 0..word.len());
                break;
            };
            tokens.push(piece, 0, start..end);
            start = end;
        }
        Ok(())
    }
}

pub(crate) fn tokenize(site: &Site<'_>) -> Made {
    let partition: &str = site.attr("output_row_partition_type")?;
    require!(matches!(partition, "row_lengths" | "row_splits"), "there is no row partition type {partition:?}");
    let gives_lengths = partition == "row_lengths";
    let find = Node::new("find", "LookupTableFindV2").with("Tin", DType::String).with("Tout", DType::I64);
    let wordpiece = Wordpiece {
        suffix_mark: site.attr("suffix_indicator")?,
        unknown: site.attr::<bool>("use_unknown_token")?.then_some(site.attr("unknown_token")?),
        max_word_bytes: site.attr("max_bytes_per_word")?,
        max_piece_letters: site.attr("max_chars_per_token").ok().filter(|&most| most > 0).unwrap_or(usize::MAX),
        splits_unknown_letters: site.attr("split_unknown_characters")?,
        find: make_kernel(&Site::new(&find, site.context, Vec::new())?)?,
    };

    kernel_with_outputs(move |context, inputs, outputs| {
        let tokens =
            Tokens::of(context, &inputs[0], |word, tokens| wordpiece.split(context, &inputs[1], word, tokens))?;
        let rows = if gives_lengths {
            tokens.splits.windows(2).map(|pair| pair[1] - pair[0]).collect()
        } else {
            tokens.splits
        };
        outputs.push(Tensor::vector(tokens.texts));
        outputs.extend([rows, tokens.starts, tokens.ends].map(Tensor::vector));
        Ok(())
    })
}
