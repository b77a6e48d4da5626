//! The value of a tensor attribute.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use tfgraph_proto::TensorProto;

use crate::proto::{tensor_from_proto, tensor_header, tensor_to_proto};
use crate::{BufferPool, DType, Result, Shape, Tensor, element_count};

/// Above this many elements, a tensor stored as a few repeated values is expanded only when read.
const LARGEST_EAGER: usize = 1 << 12;

/// A tensor in a graph.
///
/// A file can describe a huge tensor in a few bytes, or hold one that we cannot decode. Such a constant stays as
/// it was read until its value is asked for, and is written back unchanged.
#[derive(Clone, Debug)]
pub struct Constant(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    encoded: Option<Box<TensorProto>>,
    tensor: OnceLock<Result<Tensor>>,
}

impl Constant {
    pub(crate) fn from_proto(proto: TensorProto) -> Self {
        let is_cheap = tensor_header(&proto).is_ok_and(|(dtype, shape)| {
            let listed = (proto.float_val.len()).max(proto.int_val.len()).max(proto.int64_val.len());
            let small = element_count(&shape).is_ok_and(|count| count <= LARGEST_EAGER.max(listed));
            !dtype.is_handle() && (small || !proto.tensor_content.is_empty())
        });
        match is_cheap.then(|| tensor_from_proto(&proto)) {
            Some(Ok(tensor)) => Self::from_decoded(tensor),
            _ => Self(Arc::new(Inner { encoded: Some(Box::new(proto)), tensor: OnceLock::new() })),
        }
    }

    pub(crate) fn from_decoded(tensor: Tensor) -> Self {
        // A matrix may give up its plain bytes once a session has packed it.
        if tensor.rank() >= 2 { tensor.to_weight().into() } else { tensor.into() }
    }

    /// The message that a file holds it as.
    #[doc(hidden)]
    pub fn to_proto(&self) -> Result<TensorProto> {
        self.encoded().map_or_else(|| tensor_to_proto(self.tensor()?), |proto| Ok(proto.clone()))
    }

    pub(crate) fn encoded(&self) -> Option<&TensorProto> {
        self.0.encoded.as_deref()
    }

    /// The value, expanded on first use.
    pub fn tensor(&self) -> Result<&Tensor> {
        let expand = || self.encoded().map_or_else(|| Ok(Tensor::default()), tensor_from_proto);
        self.0.tensor.get_or_init(expand).as_ref().map_err(Clone::clone)
    }

    /// The value, if expanding it fits the pool's limit. A few bytes of a file can stand for a tensor of any size.
    #[doc(hidden)]
    pub fn tensor_admitted(&self, pool: &BufferPool) -> Result<&Tensor> {
        self.unexpanded_bytes()?.map_or(Ok(()), |size| pool.admit(size))?;
        self.tensor()
    }

    fn unexpanded_bytes(&self) -> Result<Option<usize>> {
        let Some(proto) = self.encoded().filter(|_| self.0.tensor.get().is_none()) else { return Ok(None) };
        let (dtype, shape) = tensor_header(proto)?;
        let each = if dtype.size() == 0 { size_of::<bytes::Bytes>() } else { dtype.size() };
        Ok(Some(element_count(&shape)?.saturating_mul(each)))
    }

    /// The dtype and shape, without expanding the value.
    pub fn header(&self) -> Result<(DType, Shape)> {
        match self.encoded() {
            Some(proto) => tensor_header(proto),
            None => self.tensor().map(|tensor| (tensor.dtype(), Shape::from_slice(tensor.shape()))),
        }
    }

    /// The value, unless expanding it would take more than `limit` bytes.
    pub fn tensor_within(&self, limit: usize) -> Option<&Tensor> {
        self.unexpanded_bytes().ok()?.is_none_or(|size| size <= limit).then(|| self.tensor().ok())?
    }
}

impl From<Tensor> for Constant {
    fn from(tensor: Tensor) -> Self {
        Self(Arc::new(Inner { encoded: None, tensor: OnceLock::from(Ok(tensor)) }))
    }
}

/// An unexpanded constant equals only another with the same encoding.
impl PartialEq for Constant {
    fn eq(&self, other: &Self) -> bool {
        use prost::Message;
        match (self.encoded(), other.encoded()) {
            (None, None) => self.tensor() == other.tensor(),
            // Bytes, not fields: those would equate 0.0 with -0.0.
            (Some(a), Some(b)) => a.encode_to_vec() == b.encode_to_vec(),
            _ => false,
        }
    }
}

impl Eq for Constant {}

impl Hash for Constant {
    fn hash<H: Hasher>(&self, state: &mut H) {
        const SAMPLES: usize = 16;
        self.header().ok().hash(state);
        if let Some(proto) = self.encoded() {
            (proto.float_val.first().map(|value| value.to_bits()), proto.int_val.first()).hash(state);
        } else if let Ok(tensor) = self.tensor() {
            if tensor.len() <= SAMPLES {
                tensor.bytes().hash(state)
            } else {
                tensor.fingerprint().hash(state)
            }
            tensor.as_slice::<bytes::Bytes>().into_iter().flatten().take(SAMPLES).for_each(|text| text.hash(state));
        }
    }
}
