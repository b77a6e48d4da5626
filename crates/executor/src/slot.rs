//! Where a running plan keeps one value.

use tfgraph_graph_ir::{DType, Tensor};

#[derive(Clone, Default)]
#[repr(u64)]
pub(crate) enum Slot {
    #[default]
    Dead,
    /// Every scalar that fits a word is held so.
    Word(DType, u64),
    Tensor(Tensor),
}

impl Slot {
    /// What marks a node as live for its guards.
    pub(crate) const TOKEN: Self = Self::Word(DType::Bool, 0);

    #[inline(always)]
    pub(crate) fn is_live(&self) -> bool {
        !matches!(self, Self::Dead)
    }

    #[inline(always)]
    pub(crate) fn to_tensor(&self) -> Option<Tensor> {
        match self {
            Self::Dead => None,
            Self::Word(dtype, word) => Some(Tensor::from_word(*dtype, *word)),
            Self::Tensor(tensor) => Some(tensor.clone()),
        }
    }

    #[inline(always)]
    pub(crate) fn take_tensor(&mut self) -> Option<Tensor> {
        match std::mem::take(self) {
            Self::Tensor(tensor) => Some(tensor),
            other => other.to_tensor(),
        }
    }

    #[inline(always)]
    pub(crate) fn clear(&mut self) {
        self.drop_tensor();
        std::mem::forget(std::mem::take(self));
    }

    #[inline(always)]
    pub(crate) fn set_word(&mut self, dtype: DType, word: u64) {
        self.drop_tensor();
        std::mem::forget(std::mem::replace(self, Self::Word(dtype, word)));
    }

    /// Keeps the code that frees a tensor out of the paths of scalars.
    #[inline(always)]
    fn drop_tensor(&mut self) {
        #[inline(never)]
        fn empty(slot: &mut Slot) {
            *slot = Slot::Dead;
        }
        if matches!(self, Self::Tensor(_)) {
            empty(self);
        }
    }
}

impl From<Tensor> for Slot {
    #[inline(always)]
    fn from(tensor: Tensor) -> Self {
        match tensor.word() {
            Some(word) => Self::Word(tensor.dtype(), word),
            None => Self::Tensor(tensor),
        }
    }
}
