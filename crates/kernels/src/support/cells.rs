//! Elements seen only as things to move, so that one kernel serves every dtype of a size.

use tfgraph_graph_ir::Object;

use super::*;

pub(crate) trait Cell: Clone + Send + Sync {
    fn of(tensor: &Tensor) -> Result<&[Self]>;
    fn of_mut(tensor: &mut Tensor) -> Result<&mut [Self]>;
}

macro_rules! cells {
    ($($type:ty),* => |$tensor:ident| $of:expr, $of_mut:expr) => {$(
        impl Cell for $type {
            #[inline]
            fn of($tensor: &Tensor) -> Result<&[Self]> {
                $of
            }
            #[inline]
            fn of_mut($tensor: &mut Tensor) -> Result<&mut [Self]> {
                $of_mut
            }
        }
    )*};
}

cells!(u8, u16, u32, u64, [u64; 2] => |tensor|
    bytemuck::try_cast_slice(tensor.bytes()).map_err(misfit),
    bytemuck::try_cast_slice_mut(tensor.bytes_mut()?).map_err(misfit)
);
cells!(Bytes, Object => |tensor| tensor.as_slice(), tensor.as_mut_slice());

fn misfit(_: bytemuck::PodCastError) -> tfgraph_graph_ir::Error {
    invalid_argument!("the tensors differ in type")
}

/// Evaluates the body with the named type set to the [`Cell`] of a dtype.
macro_rules! by_size {
    ($dtype:expr, $t:ident => $body:expr) => {
        match ($dtype.size(), $dtype) {
            (4, _) => {
                type $t = u32;
                $body
            }
            (1, _) => {
                type $t = u8;
                $body
            }
            (2, _) => {
                type $t = u16;
                $body
            }
            (8, _) => {
                type $t = u64;
                $body
            }
            (16, _) => {
                type $t = [u64; 2];
                $body
            }
            (_, DType::String) => {
                type $t = Bytes;
                $body
            }
            _ => {
                type $t = tfgraph_graph_ir::Object;
                $body
            }
        }
    };
}
pub(crate) use by_size;

/// A tensor whose every element is the first of `value`.
pub(crate) fn filled(context: &Context<'_>, shape: &[usize], value: &Tensor) -> Result<Tensor> {
    require!(!value.is_empty(), "the value to fill with is empty");
    let mut out = context.allocate(value.dtype(), shape)?;
    by_size!(value.dtype(), T => {
        let value = &T::of(value)?[0];
        for_each_part(context, T::of_mut(&mut out)?, 1, 1, &|_, part| part.fill(T::clone(value)));
    });
    Ok(out)
}
