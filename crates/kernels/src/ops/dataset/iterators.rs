//! Iterators: resources that keep their place in a dataset from run to run.

use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

use tfgraph_graph_ir::Object;

use super::{Cursor, Dataset, Declared, Element};
use crate::ops::state::list::Optional;
use crate::support::*;

/// The container of the iterators that have been given a name as a string.
const NAMED: &str = "iterator handles";

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("Iterator IteratorV2", |site| {
        let handle = Tensor::handle(DType::Resource, lasting(site)?);
        kernel(move |_, _| Ok(handle.clone()))
    });
    kernels.add("AnonymousIterator AnonymousIteratorV2 AnonymousIteratorV3", |site| {
        let has_deleter = site.outputs.len() > 1;
        kernel_with_outputs(move |_, _, outputs| {
            outputs.push(Tensor::handle(DType::Resource, Arc::new(Place::default())));
            if has_deleter {
                outputs.push(Tensor::handle(DType::Variant, Arc::new(())));
            }
            Ok(())
        })
    });
    kernels.add("OneShotIterator", one_shot);
    kernels.add("MakeIterator", |_| {
        kernel_with_outputs(|_, inputs, _| {
            let cursor = Dataset::of(&inputs[0])?.open();
            inputs[1].object::<Place>()?.set(Some(cursor))
        })
    });
    kernels.add("DeleteIterator", |_| kernel_with_outputs(|_, inputs, _| inputs[0].object::<Place>()?.set(None)));
    kernels.add("IteratorGetNext IteratorGetNextSync", |site| {
        let declared = Declared::of(site)?;
        kernel_with_outputs(move |context, inputs, outputs| {
            outputs.extend(next(context, &inputs[0], &declared)?.ok_or_else(|| error!(OutOfRange, "End of sequence"))?);
            Ok(())
        })
    });
    kernels.add("IteratorGetNextAsOptional", |site| {
        let declared = Declared::of(site)?;
        kernel(move |context, inputs| {
            Ok(Tensor::handle(DType::Variant, Arc::new(Optional(next(context, &inputs[0], &declared)?))))
        })
    });
    kernels.add("DatasetToSingleElement", single_element);
    kernels.add("IteratorToStringHandle", |_| kernel(to_name));
    kernels.add("IteratorFromStringHandle IteratorFromStringHandleV2", |_| kernel(from_name));
}

/// An iterator. It has no cursor until it is initialized.
#[derive(Default)]
struct Place {
    cursor: Mutex<Option<Cursor>>,
    /// The thread that holds the cursor, which would otherwise wait for itself.
    holder: Mutex<Option<ThreadId>>,
}

impl Place {
    fn set(&self, cursor: Option<Cursor>) -> Result<()> {
        self.with(|place| Ok(std::mem::replace(place, cursor))).map(drop)
    }

    fn with<T>(&self, work: impl FnOnce(&mut Option<Cursor>) -> Result<T>) -> Result<T> {
        let holder = || locked(&self.holder);
        let own = Some(thread::current().id());
        require!(*holder() != own, "an iterator is used by a function of its own dataset");
        let mut cursor = locked(&self.cursor);
        *holder() = own;
        let result = crate::catching_panics(|| work(&mut cursor));
        *holder() = None;
        result
    }
}

fn lasting(site: &Site<'_>) -> Result<Arc<Place>> {
    let name = site.attr("shared_name").ok().filter(|name: &&str| !name.is_empty()).unwrap_or(site.node.name());
    site.context.environment.resource(&format!("iterators:{}", site.attr::<&str>("container")?), name, Place::default)
}

fn one_shot(site: &Site<'_>) -> Made {
    let (place, factory) = (lasting(site)?, site.function("dataset_factory")?);
    kernel(move |context, _| {
        place.with(|cursor| {
            if cursor.is_none() {
                let made = factory.call(context, Vec::new())?.pop().unwrap_or_default();
                *cursor = Some(Dataset::of(&made)?.open());
            }
            Ok(Tensor::handle(DType::Resource, place.clone()))
        })
    })
}

fn next(context: &Context<'_>, handle: &Tensor, declared: &Declared) -> Result<Option<Element>> {
    let element = handle.object::<Place>()?.with(|cursor| match cursor {
        Some(cursor) => cursor.next(context),
        None => Err(error!(FailedPrecondition, "the iterator has not been initialized: run its initializer first")),
    })?;
    element.map(|element| declared.check(element)).transpose()
}

fn single_element(site: &Site<'_>) -> Made {
    let declared = Declared::of(site)?;
    kernel_with_outputs(move |context, inputs, outputs| {
        let mut cursor = Dataset::of(&inputs[0])?.open();
        let element = cursor.next(context)?.ok_or_else(|| invalid_argument!("Dataset was empty."))?;
        require!(cursor.next(context)?.is_none(), "Dataset had more than one element.");
        outputs.extend(declared.check(element)?);
        Ok(())
    })
}

/// The iterators that have names, which are their positions here.
type Named = Mutex<Vec<Object>>;

fn to_name(context: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    inputs[0].object::<Place>()?;
    let named = context.environment.resource(NAMED, "", Named::default)?;
    let iterator = inputs[0].item::<Object>()?;
    let mut named = locked(&named);
    let position = named.iter().position(|known| Arc::ptr_eq(known, &iterator)).unwrap_or(named.len());
    if position == named.len() {
        named.push_fallibly(iterator);
    }
    Ok(Tensor::from(&*format!("iterator {position}")))
}

fn from_name(context: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let name: Bytes = scalar(&inputs[0], "string_handle")?;
    let position = str::from_utf8(&name).ok().and_then(|name| name.strip_prefix("iterator ")?.parse::<usize>().ok());
    let named = context.environment.resource(NAMED, "", Named::default)?;
    let iterator = position.and_then(|position| locked(&named).get(position).cloned());
    let iterator = iterator.ok_or_else(|| invalid_argument!("{name:?} names no iterator of this session"))?;
    Ok(Tensor::handle(DType::Resource, iterator))
}
