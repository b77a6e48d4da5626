//! `tf.data` within a graph. Elements are computed on demand by the thread that asks, so their order is fixed.

mod batches;
mod functions;
mod iterators;
mod sequences;

use std::sync::Arc;

use tfgraph_graph_ir::Object;

use crate::support::*;

/// Reading or dropping a dataset recurses through those that it is made from.
const MAX_DEPTH: usize = 128;

/// Values of a cardinality.
const INFINITE: i64 = -1;
const UNKNOWN: i64 = -2;

pub(super) fn register(kernels: &mut Registry) {
    batches::register(kernels);
    functions::register(kernels);
    iterators::register(kernels);
    sequences::register(kernels);
}

type Element = Vec<Tensor>;

/// Gives the next element, or none at the end. It is not called again after that.
type Next = Box<dyn FnMut(&Context<'_>) -> Result<Option<Element>> + Send>;

/// One pass over a dataset.
struct Cursor(Option<Next>);

impl Cursor {
    fn next(&mut self, context: &Context<'_>) -> Result<Option<Element>> {
        context.proceed()?;
        let Some(next) = &mut self.0 else { return Ok(None) };
        let element = next(context)?;
        if element.is_none() {
            self.0 = None;
        }
        Ok(element)
    }

    /// Up to `count` elements.
    fn take(&mut self, context: &Context<'_>, count: usize) -> Result<Counted<Element>> {
        let mut elements = Counted::with_capacity(context, 0)?;
        while elements.len() < count
            && let Some(element) = self.next(context)?
        {
            elements.push(element.into_iter().map(|tensor| kept(context, tensor)).collect::<Result<_>>()?)?;
        }
        Ok(elements)
    }
}

/// A recipe for elements, held by a variant tensor.
struct Dataset {
    start: Box<dyn Fn() -> Next + Send + Sync>,
    cardinality: i64,
    depth: usize,
}

impl Dataset {
    fn of(tensor: &Tensor) -> Result<Arc<Self>> {
        let object: Object = scalar(tensor, "a dataset")?;
        object.downcast().map_err(|_| invalid_argument!("the variant is not a dataset"))
    }

    /// A dataset that holds on to the tensors in `inputs` at most.
    fn tensor(inputs: &[Tensor], cardinality: i64, start: impl Fn() -> Next + Send + Sync + 'static) -> Result<Tensor> {
        let objects = inputs.iter().filter_map(|input| input.as_slice::<Object>().ok()).flatten();
        let depth = 1 + objects.filter_map(|object| Some(object.downcast_ref::<Self>()?.depth)).max().unwrap_or(0);
        require!(depth <= MAX_DEPTH, "datasets are stacked beyond the limit of {MAX_DEPTH}");
        Ok(Tensor::handle(DType::Variant, Arc::new(Self { start: Box::new(start), cardinality, depth })))
    }

    fn open(&self) -> Cursor {
        Cursor(Some((self.start)()))
    }

    /// Its cardinality changed by `change`, if that is a number.
    fn counted(&self, change: impl FnOnce(i64) -> i64) -> i64 {
        if self.cardinality < 0 { self.cardinality } else { change(self.cardinality) }
    }
}

fn positive(tensor: &Tensor, name: &str) -> Result<usize> {
    let number = scalar_int(tensor, name)?;
    require!(number > 0, "{name} must be greater than zero, but is {number}");
    Ok(number as usize)
}

/// The dtypes that a node declares for the elements.
struct Declared(Vec<DType>);

impl Declared {
    fn of(site: &Site<'_>) -> Result<Self> {
        site.attr("output_types").map(Self)
    }

    fn check(&self, element: Element) -> Result<Element> {
        let found = || element.iter().map(Tensor::dtype);
        require!(
            found().eq(self.0.iter().copied()),
            "an element is {:?}, but {:?} is declared",
            Vec::from_iter(found()),
            self.0
        );
        Ok(element)
    }
}
