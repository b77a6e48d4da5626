//! Factorizations and solvers of one dense matrix.

use std::ops::{Div, Mul, Neg};

use faer::linalg::solvers::{DenseSolveCore, PartialPivLu, Solve};
use faer::traits::ComplexField;
use faer::traits::math_utils::{abs, from_f64};
use faer::{Accum, Mat, MatMut, MatRef, Par, Scale, Side};
use num_complex::Complex64;

/// What to compute of a matrix `a`, and perhaps a right side `b`. The results are named in their order.
#[derive(Clone, Copy, Debug)]
pub enum Problem {
    /// The lower factor, from the lower triangle. All NaN if `a` is not positive definite.
    Cholesky,
    /// The inverse of `a`, or of its adjoint.
    Inverse {
        /// Whether to take the adjoint.
        adjoint: bool,
    },
    /// The determinant.
    Determinant,
    /// The determinant's sign, and the logarithm of its size.
    LogDeterminant,
    /// `x` with `a x = b`.
    Solve {
        /// Whether to take the adjoint of `a`.
        adjoint: bool,
    },
    /// `x` with `a x = b`, reading one triangle of `a`.
    SolveTriangular {
        /// Which triangle is read.
        lower: bool,
        /// Whether to take the adjoint of that triangle.
        adjoint: bool,
    },
    /// The shortest `x` that minimizes `|a x - b|² + penalty |x|²`, by the normal equations.
    NormalEquations {
        /// The weight of `|x|²`.
        penalty: f64,
    },
    /// The shortest `x` that minimizes `|a x - b|`, whatever the rank of `a`.
    LeastSquares {
        /// The relative precision of `a`, below which a direction counts as absent.
        precision: f64,
    },
    /// Both factors in one matrix, and the row of `a` that each of its rows comes from.
    Lu,
    /// The principal square root. All NaN if none is found.
    SquareRoot,
    /// `q` and `r`.
    Qr {
        /// Whether `q` is square.
        full: bool,
    },
    /// The singular values, falling, and perhaps `u` and `v`.
    Svd {
        /// Whether to give `u` and `v`.
        vectors: bool,
        /// Whether they are square.
        full: bool,
    },
    /// The eigenvalues, rising, and perhaps the eigenvectors, from the lower triangle.
    SelfAdjointEigen {
        /// Whether to give the eigenvectors.
        vectors: bool,
    },
}

/// Why a problem has no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The matrix has not full rank.
    Singular,
    /// The iteration did not converge.
    Diverged,
}

/// A matrix stored row after row.
#[derive(Clone, Copy, Debug)]
pub struct Operand<'a, T> {
    /// Its elements.
    pub values: &'a [T],
    /// Its rows and columns.
    pub shape: [usize; 2],
}

impl<'a, T> Operand<'a, T> {
    fn view(self) -> MatRef<'a, T> {
        MatRef::from_row_major_slice(self.values, self.shape[0], self.shape[1])
    }
}

/// A type whose matrices can be factorized.
pub trait Field: Sized {
    /// Writes the results one after another, each row after row.
    ///
    /// # Panics
    /// If the shapes do not suit the problem.
    fn solve(problem: Problem, a: Operand<'_, Self>, b: Operand<'_, Self>, results: &mut [Self])
    -> Result<(), Failure>;

    /// `out += a b`, for `sizes` of rows, depth and columns. Each operand has its two strides, of which one is 1.
    ///
    /// # Panics
    /// If the shapes do not agree.
    fn add_product(a: (&[Self], [usize; 2]), b: (&[Self], [usize; 2]), sizes: [usize; 3], out: &mut [Self]);
}

trait Scalar:
    ComplexField<Real = f64, Canonical = Self> + Copy + Mul<Output = Self> + Div<Output = Self> + Neg<Output = Self>
{
    /// The principal square root of a real number, which is NaN if this type has none.
    fn root_of(value: f64) -> Self;
}

impl Scalar for f64 {
    fn root_of(value: f64) -> Self {
        value.sqrt()
    }
}

impl Scalar for Complex64 {
    fn root_of(value: f64) -> Self {
        if value < 0.0 { Self::new(0.0, (-value).sqrt()) } else { Self::new(value.sqrt(), 0.0) }
    }
}

macro_rules! fields {
    ($($type:ty),*) => {$(
        impl Field for $type {
            #[inline(never)]
            fn solve(problem: Problem, a: Operand<'_, Self>, b: Operand<'_, Self>, results: &mut [Self]) -> Result<(), Failure> {
                let mut slots = results.iter_mut();
                for result in solve(problem, a.view(), b.view())? {
                    let values = result.row_iter().flat_map(|row| row.iter());
                    values.zip(&mut slots).for_each(|(value, slot)| *slot = *value);
                }
                Ok(())
            }

            #[inline(never)]
            fn add_product(a: (&[Self], [usize; 2]), b: (&[Self], [usize; 2]), sizes: [usize; 3], out: &mut [Self]) {
                let (a, b) = (strided(a, sizes[0], sizes[1]), strided(b, sizes[1], sizes[2]));
                let out = MatMut::from_row_major_slice_mut(out, a.nrows(), b.ncols());
                faer::linalg::matmul::matmul(out, Accum::Add, a, b, from_f64(1.0), Par::Seq);
            }
        }
    )*};
}

fields!(f64, Complex64);

fn strided<T>((values, strides): (&[T], [usize; 2]), rows: usize, columns: usize) -> MatRef<'_, T> {
    match strides {
        [stride, 1] => MatRef::from_row_major_slice_with_stride(values, rows, columns, stride),
        [_, stride] => MatRef::from_column_major_slice_with_stride(values, rows, columns, stride),
    }
}

fn solve<T: Scalar>(problem: Problem, a: MatRef<'_, T>, b: MatRef<'_, T>) -> Result<Vec<Mat<T>>, Failure> {
    let (rows, columns) = a.shape();
    let oriented = |adjoint: bool| if adjoint { a.adjoint().to_owned() } else { a.to_owned() };
    Ok(match problem {
        Problem::Cholesky => {
            vec![a.llt(Side::Lower).map_or_else(|_| not_numbers(rows, rows), |llt| llt.L().to_owned())]
        }
        Problem::Inverse { adjoint } => vec![regular_lu(oriented(adjoint).as_ref())?.inverse()],
        Problem::Determinant => {
            let (sign, logarithm) = log_determinant(a);
            vec![column([sign * from_f64::<T>(logarithm.exp())])]
        }
        Problem::LogDeterminant => {
            let (sign, logarithm) = log_determinant(a);
            vec![column([sign, from_f64(logarithm)])]
        }
        Problem::Solve { adjoint } => vec![regular_lu(oriented(adjoint).as_ref())?.solve(b)],
        Problem::SolveTriangular { lower, adjoint } => {
            let (triangle, mut x) = (oriented(adjoint), b.to_owned());
            if lower != adjoint {
                triangle.solve_lower_triangular_in_place(x.as_mut());
            } else {
                triangle.solve_upper_triangular_in_place(x.as_mut());
            }
            vec![x]
        }
        Problem::NormalEquations { penalty } => {
            let (adjoint, rank) = (oriented(true), rows.min(columns));
            let gram = if rows >= columns { &adjoint * a } else { a * &adjoint };
            let gram = gram + Mat::<T>::identity(rank, rank) * Scale(from_f64::<T>(penalty));
            let llt = gram.llt(Side::Lower).map_err(|_| Failure::Singular)?;
            vec![if rows >= columns { llt.solve(&adjoint * b) } else { &adjoint * llt.solve(b) }]
        }
        Problem::LeastSquares { precision } => {
            let [values, u, v] = svd(a, false);
            let least = abs(&values[(0, 0)]) * precision * rows.min(columns) as f64;
            let inverse = |index: usize| match abs(&values[(index, 0)]) {
                value if value <= least => from_f64(0.0),
                value => from_f64(1.0 / value),
            };
            vec![scale_columns(v.as_ref(), inverse) * (u.adjoint() * b)]
        }
        Problem::Lu => {
            let lu = regular_lu(a)?;
            let both = Mat::from_fn(rows, rows, |row, at| if at < row { lu.L()[(row, at)] } else { lu.U()[(row, at)] });
            vec![both, column(lu.P().arrays().0.iter().map(|&row| from_f64(row as f64)))]
        }
        Problem::SquareRoot => vec![square_root(a).unwrap_or_else(|| not_numbers(rows, rows))],
        Problem::Qr { full } => {
            let qr = a.qr();
            let (q, r) = (if full { qr.compute_Q() } else { qr.compute_thin_Q() }, qr.thin_R());
            let r = Mat::from_fn(q.ncols(), columns, |row, at| if at < row { from_f64(0.0) } else { r[(row, at)] });
            vec![q, r]
        }
        Problem::Svd { vectors: true, full } => svd(a, full).into(),
        Problem::Svd { vectors: false, .. } => match a.is_all_finite().then(|| a.singular_values().ok()).flatten() {
            Some(values) => vec![column(values.into_iter().map(from_f64))],
            None => vec![not_numbers(rows.min(columns), 1)],
        },
        Problem::SelfAdjointEigen { vectors: true } => {
            let eigen = a.self_adjoint_eigen(Side::Lower).map_err(|_| Failure::Diverged)?;
            vec![column(eigen.S().column_vector().iter().copied()), eigen.U().to_owned()]
        }
        Problem::SelfAdjointEigen { vectors: false } => {
            vec![column(
                a.self_adjoint_eigenvalues(Side::Lower).map_err(|_| Failure::Diverged)?.into_iter().map(from_f64),
            )]
        }
    })
}

fn column<T: Scalar>(values: impl IntoIterator<Item = T>) -> Mat<T> {
    let values: Vec<T> = values.into_iter().collect();
    Mat::from_fn(values.len(), 1, |row, _| values[row])
}

fn not_numbers<T: Scalar>(rows: usize, columns: usize) -> Mat<T> {
    Mat::full(rows, columns, from_f64(f64::NAN))
}

fn scale_columns<T: Scalar>(a: MatRef<'_, T>, factor: impl Fn(usize) -> T) -> Mat<T> {
    Mat::from_fn(a.nrows(), a.ncols(), |row, column| a[(row, column)] * factor(column))
}

fn regular_lu<T: Scalar>(a: MatRef<'_, T>) -> Result<PartialPivLu<T>, Failure> {
    let lu = a.partial_piv_lu();
    let singular = lu.U().diagonal().column_vector().iter().any(|pivot| abs(pivot) == 0.0);
    if singular { Err(Failure::Singular) } else { Ok(lu) }
}

fn log_determinant<T: Scalar>(a: MatRef<'_, T>) -> (T, f64) {
    let Ok(lu) = regular_lu(a) else { return (from_f64(0.0), f64::NEG_INFINITY) };
    let mut order = lu.P().arrays().0.to_vec();
    let mut sign = from_f64::<T>(1.0);
    let mut logarithm = 0.0;
    for (row, pivot) in lu.U().diagonal().column_vector().iter().enumerate() {
        (sign, logarithm) = (sign * (*pivot / from_f64::<T>(abs(pivot))), logarithm + abs(pivot).ln());
        while order[row] != row {
            let other = order[row];
            order.swap(row, other);
            sign = -sign;
        }
    }
    (sign, logarithm)
}

/// All NaN if there is none.
fn svd<T: Scalar>(a: MatRef<'_, T>, full: bool) -> [Mat<T>; 3] {
    let ((rows, columns), rank) = (a.shape(), a.nrows().min(a.ncols()));
    match a.is_all_finite().then(|| if full { a.svd() } else { a.thin_svd() }.ok()).flatten() {
        Some(svd) => [column(svd.S().column_vector().iter().copied()), svd.U().to_owned(), svd.V().to_owned()],
        None if full => [not_numbers(rank, 1), not_numbers(rows, rows), not_numbers(columns, columns)],
        None => [not_numbers(rank, 1), not_numbers(rows, rank), not_numbers(columns, rank)],
    }
}

/// From the eigenvalues of a self-adjoint matrix, which may be singular, and otherwise by Denman and Beavers.
fn square_root<T: Scalar>(a: MatRef<'_, T>) -> Option<Mat<T>> {
    const MOST_ROUNDS: usize = 100;
    if (a - a.adjoint()).norm_max() == 0.0 {
        let eigen = a.self_adjoint_eigen(Side::Lower).ok()?;
        let (values, noise) = (eigen.S().column_vector(), f64::EPSILON * a.norm_l2());
        let root = |index: usize| match faer::traits::math_utils::real(&values[index]) {
            value if (-noise..0.0).contains(&value) => from_f64(0.0),
            value => T::root_of(value),
        };
        return Some(scale_columns(eigen.U(), root) * eigen.U().adjoint());
    }
    let (half, size) = (Scale(from_f64::<T>(0.5)), a.norm_max());
    let mut root = a * Scale(from_f64::<T>(1.0 / size));
    let mut inverse = Mat::<T>::identity(a.nrows(), a.nrows());
    for _ in 0..MOST_ROUNDS {
        let next = (&root + regular_lu(inverse.as_ref()).ok()?.inverse()) * half;
        inverse = (&inverse + regular_lu(root.as_ref()).ok()?.inverse()) * half;
        // Convergence is quadratic, so what is left after a step this small is rounding.
        if (&next - &root).norm_max() <= 1e-9 * next.norm_max() {
            return Some(next * Scale(from_f64::<T>(size.sqrt())));
        }
        root = next;
    }
    None
}
