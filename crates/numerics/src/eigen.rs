//! The eigenvalues of a general matrix.

use faer::MatRef;
use num_complex::Complex64;

/// Writes the eigenvalues of a square matrix by rising magnitude, and its unit eigenvectors as the columns of `vectors`.
/// Both matrices are by rows. None if the iteration does not converge, as with an element that is not finite.
pub fn eigen(matrix: &[Complex64], values: &mut [Complex64], vectors: &mut [Complex64]) -> Option<()> {
    let size = values.len();
    if !matrix.iter().all(|element| element.is_finite()) {
        return None;
    }
    let found = MatRef::from_row_major_slice(matrix, size, size).eigen().ok()?;
    let mut order = Vec::from_iter(0..size);
    order.sort_by(|&a, &b| found.S()[a].norm().total_cmp(&found.S()[b].norm()));

    for (column, source) in order.into_iter().enumerate() {
        values[column] = found.S()[source];
        let length = (0..size).map(|row| found.U()[(row, source)].norm_sqr()).sum::<f64>().sqrt();
        for row in 0..size {
            vectors[row * size + column] = found.U()[(row, source)] / length;
        }
    }
    Some(())
}
