//! Values for the inputs that a run needs and that were not fed.

mod strings;

use anyhow::{Context, Result, anyhow};
use serde_json::{Value, json};
use tfgraph_graph_ir::{Bytes, Code, DType, Dim, Output, PartialShape, Tensor, element_count};
use tfgraph_session::{Error, Model};

use self::strings::Content;
use crate::output::{self, one_line};
use crate::request::{Resolved, with_full_name};

/// A size that was not asked for is not tried if it makes an input larger than this.
const MOST_GUESSED_ELEMENTS: usize = 1 << 22;
const MOST_GUESSED_STRINGS: usize = 224;

/// What to take for the dimensions that a placeholder leaves open.
#[derive(Clone, Copy)]
pub(crate) struct Sizes {
    /// For the first axis, which is usually the batch.
    first: usize,
    others: usize,
}

impl Sizes {
    pub(crate) const TYPICAL: Self = Self { first: 1, others: 32 };
    /// A batch of one would hide a wrong broadcast.
    pub(crate) const COMPARING: Self = Self { first: 2, others: 8 };

    pub(crate) const fn all(size: usize) -> Self {
        Self { first: size, others: size }
    }

    /// These, and then what a sentence, a picture or a second of sound may need: with a batch, and without.
    fn trials(self) -> impl Iterator<Item = Self> {
        const USUAL: [usize; 4] = [32, 224, 16_000, 1];
        [self].into_iter().chain(USUAL.map(|others| Self { others, ..self })).chain(USUAL.map(Self::all))
    }

    fn fill(self, dims: &[Dim]) -> Vec<usize> {
        let open = |axis| if axis == 0 { self.first } else { self.others };
        dims.iter().enumerate().map(|(axis, dim)| dim.known().map_or(open(axis), |size| size as usize)).collect()
    }
}

/// An input that has no value.
struct Wanted {
    tensor: Output,
    name: String,
    dtype: DType,
    shape: PartialShape,
    /// For strings.
    content: Option<Content>,
}

/// All the feeds of a run.
pub(crate) struct Inputs {
    /// Those that were made up come last.
    pub(crate) feeds: Vec<(Output, Tensor)>,
    /// The name of each that was made up, and for strings what they hold.
    made_up: Vec<(String, Option<&'static str>)>,
}

impl Inputs {
    fn made_up(&self) -> impl Iterator<Item = (&str, &Tensor, Option<&'static str>)> {
        let values = &self.feeds[self.feeds.len() - self.made_up.len()..];
        self.made_up.iter().zip(values).map(|((name, content), (_, value))| (&**name, value, *content))
    }

    fn lines(&self) -> impl Iterator<Item = String> {
        self.made_up().map(|(name, value, content)| {
            let content = content.map(|content| format!(", {content}")).unwrap_or_default();
            one_line(&format!("made up {name}: {}{content}", value.describe()))
        })
    }

    /// Says what was made up.
    pub(crate) fn report(&self) {
        self.lines().for_each(output::report);
    }

    pub(crate) fn to_json(&self) -> Value {
        let entry = |(name, value, content): (_, &Tensor, _)| {
            let dtype = value.dtype().name();
            json!({"name": name, "dtype": dtype, "shape": value.shape(), "content": content})
        };
        self.made_up().map(entry).collect()
    }
}

/// Completes the feeds of `resolved`, with other sizes each time that the model refuses them.
///
/// `attempt` runs the model. Its inner error is that of the run, and its outer one ends the search.
pub(crate) fn until_accepted<T>(
    model: &Model,
    resolved: &Resolved,
    sizes: Sizes,
    mut attempt: impl FnMut(&[(Output, Tensor)]) -> Result<Result<T, Error>>,
) -> Result<(Inputs, T)> {
    let wanted = wanted_inputs(model, resolved)?;
    let given: Vec<_> = resolved.feeds.iter().filter_map(|(tensor, value)| Some((*tensor, value.clone()?))).collect();
    let mut tried = Vec::new();
    let mut first_refusal = None;
    // A string of unknown rank is first a batch, and then a scalar.
    let ranks = [PartialShape::of_rank(1), PartialShape::scalar()];
    for (sizes, rank) in sizes.trials().flat_map(|sizes| ranks.iter().map(move |rank| (sizes, rank))) {
        let shape_of = |input: &Wanted| sizes.fill(input.shape.dims().or(rank.dims()).unwrap_or_default());
        let shapes: Vec<_> = wanted.iter().map(shape_of).collect();
        let is_huge = |(input, shape): (&Wanted, &Vec<usize>)| {
            let most = if input.content.is_some() { MOST_GUESSED_STRINGS } else { MOST_GUESSED_ELEMENTS };
            input.shape.to_shape().is_none() && !element_count(shape).is_ok_and(|count| count <= most)
        };
        if tried.contains(&shapes) || !tried.is_empty() && wanted.iter().zip(&shapes).any(is_huge) {
            continue;
        }

        let mut inputs = Inputs { feeds: given.clone(), made_up: Vec::new() };
        for (input, shape) in wanted.iter().zip(&shapes) {
            inputs.feeds.push((input.tensor, input.value(shape).map_err(|error| input.ask(error))?));
            inputs.made_up.push((input.name.clone(), input.content.as_ref().map(Content::description)));
        }
        let error = match attempt(&inputs.feeds)? {
            Ok(outcome) => return Ok((inputs, outcome)),
            Err(error) => error,
        };
        let is_refusal = matches!(error.code(), Code::InvalidArgument | Code::OutOfRange | Code::DataLoss)
            && !error.message().contains("has no kernel for");
        if first_refusal.is_none() {
            let error = inputs.lines().fold(with_full_name(error, &model.graph), Error::at);
            if wanted.is_empty() || !is_refusal {
                return Err(error.into());
            }
            first_refusal = Some(error);
        }
        tried.push(shapes);
    }

    let flags: Vec<_> = wanted.iter().map(|input| format!("--feed {}=VALUE", input.name)).collect();
    let refusal = first_refusal.map(|error| error.to_string()).unwrap_or_default();
    Err(anyhow!("the model refuses the inputs that were made up; give real ones with {}\n{refusal}", flags.join(" ")))
}

fn wanted_inputs(model: &Model, resolved: &Resolved) -> Result<Vec<Wanted>> {
    let mut readers = None;
    let mut wanted = Vec::new();
    for id in resolved.unfed(&model.graph) {
        let dtype = model.graph[id].attr("dtype").with_context(|| model.graph[id].to_string())?;
        let content = (dtype == DType::String).then(|| {
            Content::read_by(readers.get_or_insert_with(|| strings::opened(&model.graph, resolved)), id.into())
        });
        let name = resolved.input_name(&model.graph, id.into());
        let input = Wanted { tensor: id.into(), name, dtype, shape: resolved.input_shape(model, id.into()), content };
        if input.shape.rank().is_none() && dtype != DType::String {
            return Err(input.ask(anyhow!("its rank is unknown")));
        }
        wanted.push(input);
    }
    Ok(wanted)
}

impl Wanted {
    fn ask(&self, reason: anyhow::Error) -> anyhow::Error {
        anyhow!("cannot make up a value for {0:?}: {reason}; give one with --feed {0}=VALUE", self.name)
    }

    fn value(&self, shape: &[usize]) -> Result<Tensor> {
        let mut value = Tensor::zeros(self.dtype, shape)?;
        let Some(content) = &self.content else { return numbers(self.dtype, shape, self.tensor.node.index()) };
        let variants = content.variants()?;
        for (element, variant) in value.as_mut_slice::<Bytes>()?.iter_mut().zip(variants.iter().cycle()) {
            element.clone_from(variant);
        }
        Ok(value)
    }
}

/// Floats in (0, 1), and integers that are 0 or 1, which suit most indices, masks and sizes.
fn numbers(dtype: DType, shape: &[usize], seed: usize) -> Result<Tensor> {
    // Multiples of the golden ratio spread evenly, with no period.
    let spread = |index: usize| ((index + 7 * seed + 1) as f64 * 0.618_033_988_749_895).fract();
    let is_fractional = dtype.is_float() || dtype.is_complex();
    let values: Vec<f64> = (0..element_count(shape)?)
        .map(|index| if is_fractional { spread(index) } else { spread(index).round() })
        .collect();
    Ok(Tensor::from_f64s(dtype, shape, &values)?)
}
