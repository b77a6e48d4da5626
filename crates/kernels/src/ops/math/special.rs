//! Special functions of real numbers, with TensorFlow's values at the edges of their domains.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use spec_math::cephes64 as cephes;

fn is_pole_of_gamma(x: f64) -> bool {
    x <= 0.0 && x == x.floor()
}

pub(super) fn digamma(x: f64) -> f64 {
    if x == 0.0 {
        f64::NEG_INFINITY
    } else if is_pole_of_gamma(x) {
        f64::NAN
    } else {
        cephes::psi(x)
    }
}

pub(super) fn ndtri(p: f64) -> f64 {
    if (0.0..=1.0).contains(&p) { cephes::ndtri(p) } else { f64::NAN }
}

pub(super) fn erfinv(y: f64) -> f64 {
    let x = ndtri(0.5 * y + 0.5) * FRAC_1_SQRT_2;
    // Adding a half has rounded off the low bits of a small `y`; one Newton step brings them back.
    if y.abs() < 0.5 { x - (libm::erf(x) - y) / (FRAC_2_SQRT_PI * (-x * x).exp()) } else { x }
}

pub(super) fn igamma(a: f64, x: f64) -> f64 {
    match (x == 0.0, a > 0.0 && x > 0.0) {
        (true, _) => 0.0,
        (_, true) => cephes::igam(a, x),
        _ => f64::NAN,
    }
}

pub(super) fn igammac(a: f64, x: f64) -> f64 {
    if a > 0.0 && x >= 0.0 { cephes::igamc(a, x) } else { f64::NAN }
}

/// The derivative of [`igamma`] by `a`.
pub(super) fn igamma_grad_a(a: f64, x: f64) -> f64 {
    const MAX_TERMS: usize = 2000;
    if x == 0.0 {
        return 0.0;
    }
    if !(a > 0.0 && x > 0.0) {
        return f64::NAN;
    }
    let front = (a * x.ln() - x - libm::lgamma(a)).exp();
    if front == 0.0 || x == f64::INFINITY {
        return 0.0;
    }
    let log_front_slope = x.ln() - cephes::psi(a);
    if x <= a.max(1.0) {
        // P = front * sum of x^n / (a (a + 1) ... (a + n)), differentiated term by term.
        let (mut term, mut log_slope) = (1.0 / a, -1.0 / a);
        let (mut sum, mut slope) = (term, term * log_slope);
        for n in 1..MAX_TERMS {
            term *= x / (a + n as f64);
            log_slope -= 1.0 / (a + n as f64);
            sum += term;
            slope += term * log_slope;
            if term <= f64::EPSILON * sum {
                break;
            }
        }
        return front * (slope + sum * log_front_slope);
    }
    // 1 - P = front / f, with Legendre's continued fraction f, evaluated from its tail along with its derivative.
    let depth = (120.0 + 4.0 * a.sqrt()).min(MAX_TERMS as f64) as usize;
    let (mut f, mut slope) = (x + 2.0 * depth as f64 + 1.0 - a, -1.0);
    for n in (1..=depth).rev().map(|n| n as f64) {
        let quotient = n * (a - n) / f;
        slope = (n - quotient * slope) / f - 1.0;
        f = x + 2.0 * n - 1.0 - a + quotient;
    }
    front / f * (slope / f - log_front_slope)
}

pub(super) fn zeta(x: f64, q: f64) -> f64 {
    // The series takes one step for each unit that `q` lies below zero.
    const LEAST_Q: f64 = -1e6;
    if x > 1.0 && is_pole_of_gamma(q) {
        return if x % 2.0 == 0.0 { f64::INFINITY } else { f64::NAN };
    }
    if x.is_nan() || q.is_nan() || q < LEAST_Q { f64::NAN } else { cephes::zeta(x, q) }
}

pub(super) fn polygamma(n: f64, x: f64) -> f64 {
    if n == 0.0 {
        if x == 0.0 { f64::NAN } else { digamma(x) }
    } else if n > 0.0 && n == n.floor() {
        (-1f64).powf(n + 1.0) * libm::tgamma(n + 1.0) * zeta(n + 1.0, x)
    } else {
        f64::NAN
    }
}

pub(super) fn betainc(a: f64, b: f64, x: f64) -> f64 {
    let valid = a > 0.0 && b > 0.0 && (a + b).is_finite() && (0.0..=1.0).contains(&x);
    if valid { cephes::incbet(a, b, x) } else { f64::NAN }
}

/// The exponential integral Ei, for positive `x`.
pub(super) fn expint(x: f64) -> f64 {
    const EULER: f64 = 0.577_215_664_901_532_9;
    if x == f64::INFINITY {
        return x;
    }
    let mut term = 1.0;
    if x > 40.0 {
        let tail: f64 = (1..40)
            .map(|k| {
                term *= f64::from(k) / x;
                term
            })
            .sum();
        return x.exp() / x * (1.0 + tail);
    }
    let series: f64 = (1..160)
        .map(f64::from)
        .map(|k| {
            term *= x / k;
            term / k
        })
        .sum();
    EULER + x.ln() + series
}
