//! Large constants that all plans share, with the forms that kernels have prepared of them.
//!
//! A tensor is a *view* of a weight, and holds the plain bytes only from when they are first asked of it or of its
//! clones. So a weight can give those bytes up for a packed form although graphs and variables still refer to it.

use std::alloc::Layout;
use std::any::Any;
use std::hash::{DefaultHasher, Hasher};
use std::panic::resume_unwind;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use hashbrown::HashMap;

use super::{Buffer, Data, Object, Tensor};
use crate::{Attrs, DType, Result};

/// Anything smaller is prepared again by each plan.
const SMALLEST_WEIGHT: usize = 4 << 10;
/// Comparing a larger part of a mapped file would read all of it, and the system shares its pages anyway.
const LARGEST_COMPARED_MAPPING: usize = 64 << 20;

/// Makes a weight's plain bytes again, from a prepared form.
pub type Unpack = Arc<dyn Fn() -> Result<Tensor> + Send + Sync>;

/// The bytes of a large constant, whatever its dtype and shape.
pub struct Weight {
    byte_len: usize,
    fingerprint: u64,
    /// An earlier weight with the same bytes, which then stands for this one. Set once it has been looked for.
    twin: OnceLock<Option<Arc<Weight>>>,
    plain: Mutex<Plain>,
    forms: Mutex<Vec<(Attrs, Weak<dyn Any + Send + Sync>)>>,
}

impl std::fmt::Debug for Weight {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Weight").field("byte_len", &self.byte_len).finish_non_exhaustive()
    }
}

enum Plain {
    Held(Arc<Tensor>),
    /// `lent` is alive while a view still holds the bytes.
    Packed {
        unpack: Unpack,
        lent: Weak<Tensor>,
    },
    /// The twin has them.
    Elsewhere(Arc<Weight>),
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Weight {
    fn root(&self) -> &Self {
        self.twin.get().and_then(Option::as_deref).unwrap_or(self)
    }

    /// The plain bytes, which are unpacked if nobody holds them.
    fn plain(&self) -> Result<Arc<Tensor>> {
        match &mut *locked(&self.plain) {
            Plain::Held(plain) => Ok(plain.clone()),
            Plain::Elsewhere(twin) => twin.plain(),
            Plain::Packed { unpack, lent } => {
                let plain = lent.upgrade().map_or_else(|| unpack().map(Arc::new), Ok)?;
                *lent = Arc::downgrade(&plain);
                Ok(plain)
            }
        }
    }

    fn held(&self) -> Option<Arc<Tensor>> {
        if let Plain::Held(plain) = &*locked(&self.root().plain) { Some(plain.clone()) } else { None }
    }

    /// The form with this key, if a plan still has it.
    pub fn form(&self, key: &Attrs) -> Option<Object> {
        locked(&self.root().forms).iter().filter(|(known, _)| known == key).find_map(|(_, form)| form.upgrade())
    }

    /// Offers a form to other plans, and gives the one that all are to use.
    pub fn add_form(&self, key: Attrs, form: Object) -> Object {
        let mut forms = locked(&self.root().forms);
        forms.retain(|(_, form)| form.strong_count() > 0);
        let earlier = forms.iter().filter(|(known, _)| *known == key).find_map(|(_, form)| form.upgrade());
        if let Some(earlier) = earlier {
            return earlier;
        }
        forms.push((key, Arc::downgrade(&form)));
        form
    }

    /// Frees the plain bytes once no view holds them. `unpack` must give exactly those bytes.
    pub fn give_up_plain(&self, unpack: Unpack) {
        let mut plain = locked(&self.root().plain);
        if let Plain::Held(held) = &*plain
            && !held.is_mapped()
        {
            *plain = Plain::Packed { unpack, lent: Arc::downgrade(held) };
        }
    }
}

pub(super) struct View {
    weight: Arc<Weight>,
    plain: OnceLock<Arc<Tensor>>,
}

impl View {
    fn plain(&self) -> Result<&Arc<Tensor>> {
        match self.plain.get() {
            Some(plain) => Ok(plain),
            None => self.weight.plain().map(|plain| self.plain.get_or_init(|| plain)),
        }
    }

    /// Unwinds as refused working memory does if the bytes cannot be unpacked.
    pub(super) fn bytes(&self) -> &[u8] {
        let refused =
            |_| resume_unwind(Box::new(Layout::array::<u8>(self.weight.byte_len).unwrap_or(Layout::new::<u8>())));
        self.plain().unwrap_or_else(refused).bytes()
    }
}

/// Samples suffice to tell weights apart, and keep hashing independent of their size.
fn fingerprint(bytes: &[u8]) -> u64 {
    const SAMPLES: usize = 16;
    const SAMPLE_BYTES: usize = 64;
    let mut hasher = DefaultHasher::new();
    hasher.write_usize(bytes.len());
    let chunks = bytes.chunks(SAMPLE_BYTES);
    let stride = chunks.len().div_ceil(SAMPLES).max(1);
    for chunk in chunks.step_by(stride) {
        hasher.write(chunk);
    }
    hasher.finish()
}

#[doc(hidden)]
impl Tensor {
    fn whole_view(&self) -> Option<&View> {
        let Data::Plain { buffer, offset: 0 } = &self.data else { return None };
        let Buffer::Weight(view) = &*buffer.0 else { return None };
        (view.weight.byte_len == self.byte_len()).then_some(view)
    }

    fn with_data(&self, data: Data) -> Self {
        Self { dtype: self.dtype, len: self.len, shape: self.shape.clone(), data }
    }

    /// The weight that this is a whole view of.
    pub fn weight(&self) -> Option<&Arc<Weight>> {
        self.whole_view().map(|view| &view.weight)
    }

    /// A new view, which holds no plain bytes yet. A tensor that is too small to be a weight stays as it is.
    #[must_use]
    pub fn to_weight(&self) -> Self {
        let weight = match self.weight() {
            Some(weight) => weight.clone(),
            None if self.byte_len() < SMALLEST_WEIGHT || self.dtype == DType::Bool => return self.clone(),
            None => Arc::new(Weight {
                byte_len: self.byte_len(),
                fingerprint: fingerprint(self.bytes()),
                twin: OnceLock::new(),
                plain: Mutex::new(Plain::Held(Arc::new(self.clone()))),
                forms: Mutex::default(),
            }),
        };
        self.with_data(Data::of(Buffer::Weight(View { weight, plain: OnceLock::new() })))
    }

    /// The same value with no view between. This view holds the plain bytes from now on.
    pub fn to_plain(&self) -> Result<Self> {
        let Some(view) = self.whole_view() else { return Ok(self.clone()) };
        view.plain()?.as_ref().clone().bitcast(self.dtype, &self.shape)
    }

    /// Stops being a view, unless that would take unpacking. If nothing else has the weight, it is then unique.
    pub fn leave_weight(&mut self) {
        let plain = self.whole_view().and_then(|view| view.plain.get().cloned().or_else(|| view.weight.held()));
        if let Some(Ok(plain)) = plain.map(|plain| plain.as_ref().clone().bitcast(self.dtype, &self.shape)) {
            *self = plain;
        }
    }

    /// A hash of samples of a plain tensor's bytes, which does not make a view hold them.
    pub(crate) fn fingerprint(&self) -> u64 {
        self.weight().map_or_else(|| fingerprint(self.bytes()), |weight| weight.fingerprint)
    }

    /// Whether two tensors of one size have the same bytes, if both are views and it can be told without them.
    pub(super) fn same_weight(&self, other: &Self) -> Option<bool> {
        let (a, b) = (self.weight()?, other.weight()?);
        if std::ptr::eq(a.root(), b.root()) { Some(true) } else { (a.fingerprint != b.fingerprint).then_some(false) }
    }
}

/// Finds the weights that have the same bytes, and makes them one. It keeps none alive.
#[derive(Default)]
pub struct WeightStore(Mutex<Known>);

impl std::fmt::Debug for WeightStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("WeightStore").finish_non_exhaustive()
    }
}

#[derive(Default)]
struct Known {
    by_fingerprint: HashMap<u64, Vec<Weak<Weight>>>,
    /// When the map has this many entries, the dead ones are swept out.
    sweep_at: usize,
}

impl WeightStore {
    /// Bounds the comparisons among weights that differ only between their samples.
    const MOST_CANDIDATES: usize = 4;

    /// A new view of the one weight with this value. A tensor that is too small to be a weight stays as it is.
    pub fn share(&self, value: &Tensor) -> Result<Tensor> {
        let value = value.to_weight();
        let Some(weight) = value.weight().filter(|weight| weight.twin.get().is_none()) else { return Ok(value) };

        let twin = self.twin_of(weight)?;
        if weight.twin.set(twin.clone()).is_ok() {
            match twin {
                Some(twin) => *locked(&weight.plain) = Plain::Elsewhere(twin),
                None => self.add(weight),
            }
        }
        Ok(value)
    }

    fn twin_of(&self, weight: &Weight) -> Result<Option<Arc<Weight>>> {
        let candidates = locked(&self.0).by_fingerprint.get(&weight.fingerprint).cloned().unwrap_or_default();
        for candidate in candidates.iter().filter_map(Weak::upgrade) {
            let (own, other) = (weight.plain()?, candidate.plain()?);
            let is_cheap = !own.is_mapped() || own.byte_len() <= LARGEST_COMPARED_MAPPING;
            if std::ptr::eq(own.bytes(), other.bytes()) || is_cheap && own.bytes() == other.bytes() {
                return Ok(Some(candidate));
            }
        }
        Ok(None)
    }

    fn add(&self, weight: &Arc<Weight>) {
        let known = &mut *locked(&self.0);
        if known.by_fingerprint.len() >= known.sweep_at {
            known.by_fingerprint.retain(|_, weights| weights.iter().any(|weight| weight.strong_count() > 0));
            known.sweep_at = 2 * known.by_fingerprint.len() + 64;
        }
        let alike = known.by_fingerprint.entry(weight.fingerprint).or_default();
        alike.retain(|weight| weight.strong_count() > 0);
        alike.insert(0, Arc::downgrade(weight));
        alike.truncate(Self::MOST_CANDIDATES);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;
    use crate::BufferPool;

    fn ramp() -> Tensor {
        Tensor::vector((0..5000).collect())
    }

    #[test]
    fn a_long_vector_keeps_its_memory_as_a_tensor_and_as_a_weight() {
        let values = vec![1f32; 5000];
        let start = values.as_ptr();
        let mut tensor = Tensor::from_vec(&[50, 100], values).unwrap();
        assert_eq!(tensor.as_mut_slice::<f32>().unwrap().as_ptr(), start);
        assert_eq!(tensor.to_weight().as_slice::<f32>().unwrap().as_ptr(), start);
    }

    #[test]
    fn equal_weights_become_one_and_others_do_not() {
        let (store, mut other) = (WeightStore::default(), ramp());
        other.as_mut_slice::<i32>().unwrap()[20] = -1;
        assert_eq!(other.fingerprint(), ramp().fingerprint(), "the change lies between the samples");

        let [first, changed, again] = [ramp(), other.clone(), ramp()].map(|value| store.share(&value).unwrap());
        assert!(std::ptr::eq(first.bytes(), again.bytes()));
        assert!(changed == other && first == ramp() && changed != first);
    }

    #[test]
    fn plain_bytes_are_given_up_and_unpacked_once_for_all_views() {
        let pool = BufferPool::new(None);
        let mut plain = Tensor::lasting(DType::I32, &[5000], &pool).unwrap();
        plain.bytes_mut().unwrap().copy_from_slice(ramp().bytes());
        let view = std::mem::take(&mut plain).to_weight();

        let unpacked = Arc::new(AtomicUsize::new(0));
        let counter = unpacked.clone();
        view.weight().unwrap().give_up_plain(Arc::new(move || {
            counter.fetch_add(1, Ordering::Relaxed);
            Ok(ramp())
        }));
        assert_eq!(pool.live_bytes(), 0);
        assert!(view == view.to_weight() && unpacked.load(Ordering::Relaxed) == 0);
        assert!(view == ramp() && view.to_weight() == ramp());
        assert_eq!(unpacked.load(Ordering::Relaxed), 1);
    }

    #[test]
    fn the_last_view_gets_its_memory_back_and_others_keep_their_value() {
        let mut view = ramp().to_weight();
        let other = view.to_weight();
        view.leave_weight();
        assert!(!view.is_unique());
        drop(other);
        assert!(view.is_unique() && view == ramp());
    }
}
