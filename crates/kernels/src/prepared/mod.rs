//! Constants in the forms that kernels compute with, made once for all plans.

mod matrices;

use std::any::{Any, type_name};
use std::sync::Arc;

use tfgraph_graph_ir::{AttrValue, Attrs, PartialShape, Reservation, Result, Tensor, Unpack, error};

pub(crate) use self::matrices::{MatrixLayout, scale_of};
use crate::{Context, Kernel, ScalarForm, Site};

/// Tells apart the ways to prepare one constant: a name, and each setting that the result depends on.
#[derive(Clone, Debug)]
pub struct Form(Attrs);

impl Form {
    /// A form without settings.
    pub fn new(name: &str) -> Self {
        Self(Attrs::default().with("_name", name))
    }

    /// Adds a setting.
    #[must_use]
    pub fn with(self, setting: &str, value: impl Into<AttrValue>) -> Self {
        Self(self.0.with(setting, value))
    }
}

/// A prepared constant. It counts against the limit of the session that made it.
struct Prepared {
    value: Arc<dyn Any + Send + Sync>,
    _memory: Reservation,
}

/// What a kernel holds so that later plans find the forms that it uses.
pub(crate) struct Kept {
    input: usize,
    view: Tensor,
    form: Arc<dyn Any + Send + Sync>,
    unpack: Option<Unpack>,
}

impl Site<'_> {
    /// What `make` gives for a [`constant`](Self::constant) input, made once for all plans and sessions of an engine
    /// that ask for this form of an equal constant. It is taken to be as large as the constant.
    pub fn prepared<T: Any + Send + Sync>(
        &self,
        input: usize,
        form: Form,
        make: impl FnOnce(&Tensor) -> Result<T>,
    ) -> Result<Arc<T>> {
        let constant = self.constant(input).ok_or_else(|| error!(Internal, "input {input} is not a constant"))?;
        self.prepared_taking(input, form, constant.byte_len(), make)
    }

    /// As [`prepared`](Self::prepared), for a form that takes this many bytes.
    pub(crate) fn prepared_taking<T: Any + Send + Sync>(
        &self,
        input: usize,
        form: Form,
        bytes: usize,
        make: impl FnOnce(&Tensor) -> Result<T>,
    ) -> Result<Arc<T>> {
        let view = self.constant(input).ok_or_else(|| error!(Internal, "input {input} is not a constant"))?.to_weight();
        let key = form.with("_type", type_name::<T>()).with("_dtype", view.dtype());
        let key = key.with("_shape", PartialShape::from(view.shape())).0;

        let form = match view.weight().and_then(|weight| weight.form(&key)) {
            Some(form) => form,
            None => {
                let _memory = self.context.environment.buffers().reserve(bytes)?;
                // Through a view of its own, which lets go of the plain bytes afterwards.
                let value = Arc::new(make(&view.to_weight().to_plain()?)?);
                let form = Arc::new(Prepared { value, _memory });
                match view.weight() {
                    Some(weight) => weight.add_form(key, form),
                    None => form,
                }
            }
        };
        let value = form.downcast_ref::<Prepared>().and_then(|prepared| prepared.value.clone().downcast().ok());
        self.kept.borrow_mut().push(Kept { input, view, form, unpack: None });
        value.ok_or_else(|| error!(Internal, "two types share the name {}", type_name::<T>()))
    }

    /// Says how to get the plain bytes back from the form that was prepared last.
    fn can_unpack(&self, unpack: impl Fn() -> Result<Tensor> + Send + Sync + 'static) {
        if let Some(kept) = self.kept.borrow_mut().last_mut() {
            let form = kept.form.clone();
            kept.unpack = Some(Arc::new(move || {
                // The weight keeps the form alive from then on, so later plans find it and it stays charged.
                let _ = &form;
                unpack()
            }));
        }
    }

    /// The kernel, holding what it prepared.
    pub(crate) fn finish(&self, kernel: Box<dyn Kernel>) -> Box<dyn Kernel> {
        let mut kept = self.kept.take();
        for kept in kept.iter_mut().filter(|kept| self.is_released(kept.input)) {
            if let (Some(weight), Some(unpack)) = (kept.view.weight(), kept.unpack.take()) {
                weight.give_up_plain(unpack);
            }
        }
        if kept.is_empty() { kernel } else { Box::new(Keeping { kernel, _kept: kept }) }
    }
}

struct Keeping {
    kernel: Box<dyn Kernel>,
    _kept: Vec<Kept>,
}

impl Kernel for Keeping {
    fn compute(&self, context: &Context<'_>, inputs: &mut [Tensor], outputs: &mut Vec<Tensor>) -> Result<()> {
        self.kernel.compute(context, inputs, outputs)
    }

    fn scalar_form(&self) -> Option<ScalarForm> {
        self.kernel.scalar_form()
    }
}
