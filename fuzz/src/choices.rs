//! The fuzzer's bytes, read as a series of decisions.

use tfgraph_graph_ir::{AttrDef, AttrValue, Bytes, DType, FuncRef, PartialShape, Tensor};

const EXTREME_INTS: [i64; 11] =
    [-2, -7, 33, 256, 70_000, 1 << 30, i32::MAX as i64, i32::MIN as i64, 1 << 40, i64::MAX, i64::MIN];
const EXTREME_FLOATS: [f64; 7] = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 1e30, -1e30, 1e9, 1e-30];
const TEXTS: [&[u8]; 14] = [
    b"",
    b"a",
    b"a b,c",
    b"12",
    b"-1.5",
    b"\xff\x80",
    b"\xe4\xb8\xad",
    b"(a*)|\\1",
    b"%s",
    b"ij,jk->ik",
    b"NHWC",
    b"SAME",
    b"UTF-8",
    b"../x",
];

/// Once the bytes run out, every decision takes its first and plainest option.
pub(crate) struct Choices<'a>(pub(crate) &'a [u8]);

impl Choices<'_> {
    pub(crate) fn is_spent(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn below(&mut self, count: usize) -> usize {
        let mut byte = || usize::from(self.0.split_off_first().copied().unwrap_or(0));
        (if count > 64 { byte() | byte() << 8 } else { byte() }) % count
    }

    pub(crate) fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == count - 1
    }

    pub(crate) fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())].clone()
    }

    pub(crate) fn dtype(&mut self) -> DType {
        use DType::*;
        if self.one_in(4) {
            let any = DType::from_number(self.below(34) as i32).filter(|dtype| !dtype.is_handle());
            return any.unwrap_or(F64);
        }
        self.pick(&[F32, F32, F32, I32, I32, I64, Bool, String])
    }

    pub(crate) fn shape(&mut self) -> Vec<usize> {
        let rank = self.pick(&[0, 1, 1, 2, 2, 2, 3, 4, 4, 5]);
        let mut shape: Vec<_> = (0..rank).map(|_| self.pick(&[2, 2, 2, 1, 1, 3, 3, 4, 0])).collect();
        // An empty tensor can have huge sizes at no cost.
        if rank > 1 && self.one_in(32) {
            shape[self.below(rank)] = self.pick(&[1 << 27, i32::MAX as usize, 1 << 40]);
            let small = shape.iter().position(|&size| size <= 4).unwrap_or(0);
            shape[small] = 0;
        }
        shape
    }

    pub(crate) fn int(&mut self) -> i64 {
        if self.one_in(8) { self.pick(&EXTREME_INTS) } else { self.pick(&[1, 0, 2, -1, 3, 1, 0, 4]) }
    }

    fn float(&mut self) -> f64 {
        if self.one_in(16) { self.pick(&EXTREME_FLOATS) } else { self.pick(&[1.0, 0.0, 2.0, -1.0, 0.5, 3.0, -2.5]) }
    }

    pub(crate) fn tensor(&mut self, dtype: DType, shape: &[usize]) -> Tensor {
        let (len, period) = (shape.iter().product(), self.pick(&[1, 2, 3, 5]));
        fn cycled<T: Clone>(len: usize, period: usize, next: impl FnMut() -> T) -> Vec<T> {
            let first: Vec<_> = std::iter::repeat_with(next).take(period.min(len)).collect();
            first.into_iter().cycle().take(len).collect()
        }
        let tensor = match dtype {
            DType::String => Tensor::from_vec(shape, cycled(len, period, || Bytes::from_static(self.pick(&TEXTS)))),
            DType::I64 => Tensor::from_vec(shape, cycled(len, period, || self.int())),
            _ if dtype.is_float() || dtype.is_complex() => {
                Tensor::from_f64s(dtype, shape, &cycled(len, period, || self.float()))
            }
            _ => Tensor::from_f64s(dtype, shape, &cycled(len, period, || self.int() as f64)),
        };
        tensor.or_else(|_| Tensor::zeros(dtype, shape)).unwrap()
    }

    /// A tensor of the same dtype that differs in its shape, in its values or in one of them.
    pub(crate) fn variation(&mut self, tensor: &Tensor) -> Tensor {
        let (dtype, mut shape) = (tensor.dtype(), tensor.shape().to_vec());
        match self.below(5) {
            0 | 1 if !tensor.is_empty() && dtype.size() > 0 => {
                let (mut changed, at) = (tensor.clone(), self.below(tensor.len()) * dtype.size());
                changed.bytes_mut().unwrap()[at..][..dtype.size()].copy_from_slice(self.tensor(dtype, &[]).bytes());
                return changed;
            }
            0 | 1 if dtype == DType::String && !tensor.is_empty() => {
                let mut changed = tensor.clone();
                let text = &mut changed.as_mut_slice::<Bytes>().unwrap()[self.below(tensor.len())];
                *text = self.damaged(text).into();
                return changed;
            }
            2 if !tensor.is_empty() && !shape.is_empty() => {
                let axis = self.below(shape.len());
                shape[axis] = self.pick(&[0, 1, 2, 5, 17]);
            }
            3 => shape = self.shape(),
            _ => {}
        }
        self.tensor(dtype, &shape)
    }

    pub(crate) fn damaged(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut bytes = bytes.to_vec();
        for _ in 0..=self.below(3) {
            let at = self.below(bytes.len() + 1);
            match (self.below(8), at < bytes.len()) {
                (0, _) => bytes.truncate(at),
                (_, true) => bytes[at] = self.below(256) as u8,
                (_, false) => bytes.push(self.below(256) as u8),
            }
        }
        bytes
    }

    /// A value of the kind that an attribute is declared with.
    pub(crate) fn attr(&mut self, attr: &AttrDef) -> AttrValue {
        let item = |choices: &mut Self, kind: &str| match kind {
            _ if !attr.allowed.is_empty() => choices.pick(&attr.allowed),
            "int" => choices.int().into(),
            "float" => (choices.float() as f32).into(),
            "bool" => choices.one_in(2).into(),
            "type" => choices.dtype().into(),
            "shape" if choices.one_in(3) => PartialShape::unknown().into(),
            "shape" => PartialShape::from_sizes(&Vec::from_iter((0..choices.below(4)).map(|_| choices.int()))).into(),
            "tensor" => {
                let (dtype, shape) = (choices.dtype(), choices.shape());
                choices.tensor(dtype, &shape).into()
            }
            "func" => FuncRef::new(choices.pick(&["function0", "function1", "Neg"])).into(),
            _ => Bytes::from_static(choices.pick(&TEXTS)).into(),
        };
        match attr.item_kind() {
            Some(kind) => Vec::from_iter((0..self.pick(&[1, 2, 0, 4, 4, 5])).map(|_| item(self, kind))).into(),
            None => item(self, &attr.kind),
        }
    }
}
