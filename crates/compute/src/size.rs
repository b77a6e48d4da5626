//! Sizes that unsafe code relies on, which must never wrap.

/// The product of sizes.
///
/// # Panics
/// If it overflows, since no slice then has that length.
#[inline]
pub(crate) fn product<const N: usize>(sizes: [usize; N]) -> usize {
    if sizes.contains(&0) {
        return 0;
    }
    sizes.into_iter().try_fold(1, usize::checked_mul).expect("the sizes overflow")
}

#[cfg(test)]
mod tests {
    use std::panic::catch_unwind;

    use crate::{Epilogue, Matrix, PackedMatrix, Serial, batch_matmul, matmul, matmul_add, transpose};

    /// One value, seen as a matrix of any shape.
    fn repeated(rows: usize, columns: usize) -> Matrix<'static> {
        Matrix::strided(&[1.0], [rows, columns], [0, 0])
    }

    #[test]
    fn sizes_that_wrap_to_the_length_of_a_slice_are_refused() {
        const ROOT: usize = 1 << (usize::BITS / 2);
        let calls: [fn(); 5] = [
            || matmul(repeated(ROOT, 1), repeated(1, ROOT), Epilogue::default(), &mut [], &Serial),
            || matmul_add(repeated(ROOT, 1), repeated(1, ROOT), &mut [], &Serial),
            || batch_matmul(usize::MAX / 2 + 2, 1, &|_| (repeated(2, 1), repeated(1, 1)), &mut [0.0; 2], &Serial),
            || drop(PackedMatrix::new(repeated(usize::MAX / 16 + 2, 1), None, &Serial)),
            || transpose(&[0.0; 2], usize::MAX / 2 + 2, 2, &mut [0.0; 2], &Serial),
        ];
        for (index, call) in calls.into_iter().enumerate() {
            assert!(catch_unwind(call).is_err(), "call {index} was accepted");
        }
    }
}
