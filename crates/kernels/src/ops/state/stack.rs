//! Stacks, on which loops keep values for their gradients. One lives as long as its handle.

use std::sync::{Arc, Mutex};

use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("Stack StackV2", create);
    kernels.add("StackPush StackPushV2", |_| kernel(push));
    kernels.add("StackPop StackPopV2", pop);
    kernels.add("StackClose StackCloseV2", |_| {
        kernel_with_outputs(|_, inputs, _| inputs[0].object::<Stack>().map(|stack| *locked(&stack.items) = None))
    });
}

struct Stack {
    dtype: DType,
    max_len: Option<usize>,
    /// None once it is closed.
    items: Mutex<Option<Counted<Tensor>>>,
}

impl Stack {
    fn change<R>(&self, dtype: DType, change: impl FnOnce(&mut Counted<Tensor>) -> Result<R>) -> Result<R> {
        require!(dtype == self.dtype, "the stack holds {}, but the op has {dtype}", self.dtype);
        change(locked(&self.items).as_mut().ok_or_else(|| invalid_argument!("the stack has been closed"))?)
    }
}

fn create(site: &Site<'_>) -> Made {
    let dtype = site.attr("elem_type")?;
    kernel(move |context, inputs| {
        let items = Mutex::new(Some(Counted::with_capacity(context, 0)?));
        let max_len = inputs.first().map_or(Ok(-1), |size| scalar_int(size, "max_size"))?.try_into().ok();
        Ok(Tensor::handle(DType::Resource, Arc::new(Stack { dtype, max_len, items })))
    })
}

fn push(context: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let item = kept(context, take(&mut inputs[1]))?;
    let stack: &Stack = inputs[0].object()?;
    stack.change(item.dtype(), |items| {
        require!(
            stack.max_len.is_none_or(|max| items.len() < max),
            "the stack overflows its max_size of {}",
            items.len()
        );
        items.push(item.clone())?;
        Ok(item)
    })
}

fn pop(site: &Site<'_>) -> Made {
    let dtype = site.outputs[0].dtype;
    kernel(move |_, inputs| {
        inputs[0]
            .object::<Stack>()?
            .change(dtype, |items| items.pop().ok_or_else(|| invalid_argument!("cannot pop from an empty stack")))
    })
}
