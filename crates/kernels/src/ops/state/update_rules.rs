//! The arithmetic of each optimizer, on one element of a variable and of each of its slots.

use num_traits::Float;

use crate::support::Real;

pub(super) const MOST_SLOTS: usize = 4;
pub(super) const MOST_SETTINGS: usize = 6;

/// A run of elements to update.
pub(super) struct Step<'a, T> {
    /// The variable, then its slots; the rest are empty.
    pub(super) slots: [&'a mut [T]; MOST_SLOTS],
    pub(super) gradient: &'a [T],
    /// The op's scalar inputs, in order.
    pub(super) settings: [T; MOST_SETTINGS],
    /// `use_nesterov`, `update_slots` or `multiply_linear_by_lr`.
    pub(super) variant: bool,
}

pub(super) type Rule<T> = fn(&mut Step<'_, T>);

impl<T: Copy> Step<'_, T> {
    /// Replaces the elements of the first `N` slots by a function of them and the gradient.
    #[inline(always)]
    fn map<const N: usize>(&mut self, function: impl Fn([T; N], T) -> [T; N]) {
        let (gradient, mut all) = (self.gradient, self.slots.iter_mut());
        let slots: [&mut [T]; N] =
            std::array::from_fn(|_| &mut all.next().expect("a rule has few slots")[..gradient.len()]);
        for at in 0..gradient.len() {
            let updated = function(std::array::from_fn(|slot| slots[slot][at]), gradient[at]);
            (0..N).for_each(|slot| slots[slot][at] = updated[slot]);
        }
    }
}

#[inline(always)]
fn sign<T: Float>(x: T) -> T {
    if x.is_zero() { x } else { x.signum() }
}

/// Moves `x` toward zero by `amount`, and no further.
#[inline(always)]
fn shrunk<T: Float + Real>(x: T, amount: T) -> T {
    sign(x) * (x.abs() - amount.greater(T::zero())).greater(T::zero())
}

/// An exponential moving average.
#[inline(always)]
fn decayed<T: Float>(average: T, sample: T, decay: T) -> T {
    average + (sample - average) * (T::one() - decay)
}

/// The rule of the ops whose names end with `Apply` and this name.
pub(super) fn named<T: Float + Real>(name: &str) -> Option<Rule<T>> {
    macro_rules! rule {
        ([$($setting:ident),*] $(if $variant:ident)?, |[$($slot:ident),*], $gradient:ident| $body:expr) => {
            |step| {
                let [$($setting,)* ..] = step.settings;
                $(let $variant = step.variant;)?
                step.map(|[$($slot),*], $gradient| $body)
            }
        };
    }
    Some(match name {
        "GradientDescent" => rule!([rate], |[var], g| [var - g * rate]),
        "ProximalGradientDescent" => {
            rule!([rate, l1, l2], |[var], g| [shrunk(var - g * rate, rate * l1) / (T::one() + l2 * rate)])
        }
        "Momentum" => rule!([rate, momentum] if nesterov, |[var, velocity], g| {
            let velocity = velocity * momentum + g;
            [var - if nesterov { g * rate + velocity * momentum * rate } else { velocity * rate }, velocity]
        }),
        "KerasMomentum" => rule!([rate, momentum] if nesterov, |[var, velocity], g| {
            let velocity = velocity * momentum - g * rate;
            [var + if nesterov { velocity * momentum - g * rate } else { velocity }, velocity]
        }),
        "Adam" => rule!([power1, power2, rate, beta1, beta2, epsilon] if nesterov, |[var, m, v], g| {
            let (m, v) = (decayed(m, g, beta1), decayed(v, g * g, beta2));
            let direction = if nesterov { g * (T::one() - beta1) + beta1 * m } else { m };
            [var - direction * (rate * (T::one() - power2).sqrt() / (T::one() - power1)) / (v.sqrt() + epsilon), m, v]
        }),
        "AdamWithAmsgrad" => rule!([power1, power2, rate, beta1, beta2, epsilon], |[var, m, v, peak], g| {
            let (m, v) = (decayed(m, g, beta1), decayed(v, g * g, beta2));
            let peak = peak.greater(v);
            [var - m * (rate * (T::one() - power2).sqrt() / (T::one() - power1)) / (peak.sqrt() + epsilon), m, v, peak]
        }),
        "AdaMax" => rule!([power1, rate, beta1, beta2, epsilon], |[var, m, v], g| {
            let (m, v) = (decayed(m, g, beta1), (beta2 * v).greater(g.abs()));
            [var - rate / (T::one() - power1) * (m / (v + epsilon)), m, v]
        }),
        "Adadelta" => rule!([rate, rho, epsilon], |[var, squares, moves], g| {
            let squares = decayed(squares, g * g, rho);
            let change = (moves + epsilon).sqrt() / (squares + epsilon).sqrt() * g;
            [var - change * rate, squares, decayed(moves, change * change, rho)]
        }),
        // The first version has no epsilon, which leaves that setting zero.
        "Adagrad" | "AdagradV2" => rule!([rate, epsilon] if update_slots, |[var, squares], g| {
            let squares = if update_slots { squares + g * g } else { squares };
            [var - g * rate / (squares.sqrt() + epsilon), squares]
        }),
        "AdagradDA" => rule!([rate, l1, l2, steps], |[_var, sum, squares], g| {
            let (sum, squares) = (sum + g, squares + g * g);
            [-rate * shrunk(sum, l1 * steps) / (l2 * steps * rate + squares.sqrt()), sum, squares]
        }),
        "ProximalAdagrad" => rule!([rate, l1, l2], |[var, squares], g| {
            let squares = squares + g * g;
            let rate = rate / squares.sqrt();
            [shrunk(var - g * rate, rate * l1) / (T::one() + l2 * rate), squares]
        }),
        "RMSProp" => rule!([rate, rho, momentum, epsilon], |[var, squares, velocity], g| {
            let squares = decayed(squares, g * g, rho);
            let velocity = velocity * momentum + g * rate / (squares + epsilon).sqrt();
            [var - velocity, squares, velocity]
        }),
        "CenteredRMSProp" => rule!([rate, rho, momentum, epsilon], |[var, mean, squares, velocity], g| {
            let (mean, squares) = (decayed(mean, g, rho), decayed(squares, g * g, rho));
            let velocity = velocity * momentum + g * rate / (squares - mean * mean + epsilon).sqrt();
            [var - velocity, mean, squares, velocity]
        }),
        "Ftrl" => rule!([rate, l1, l2, power] if scaled, |[var, squares, linear], g| {
            ftrl([var, squares, linear], g, [rate, l1, l2, T::zero(), power], scaled)
        }),
        "FtrlV2" => rule!([rate, l1, l2, shrinkage, power] if scaled, |[var, squares, linear], g| {
            ftrl([var, squares, linear], g, [rate, l1, l2, shrinkage, power], scaled)
        }),
        "AddSign" => rule!([rate, alpha, decay, beta], |[var, m], g| {
            let m = decayed(m, g, beta);
            [var - rate * (alpha + decay * sign(g) * sign(m)) * g, m]
        }),
        "PowerSign" => rule!([rate, log_base, decay, beta], |[var, m], g| {
            let m = decayed(m, g, beta);
            [var - rate * (log_base * decay * sign(g) * sign(m)).exp() * g, m]
        }),
        _ => return None,
    })
}

/// Follow the regularized leader. If `scaled`, the linear slot is kept multiplied by the learning rate.
#[inline(always)]
fn ftrl<T: Float + Real>(
    [var, squares, linear]: [T; 3],
    g: T,
    [rate, l1, l2, shrinkage, power]: [T; 5],
    scaled: bool,
) -> [T; 3] {
    let root = |x: T| if power + power == -T::one() { x.sqrt() } else { x.powf(-power) };
    let (scale, divisor) = if scaled { (rate, T::one()) } else { (T::one(), rate) };
    let new_squares = squares + g * g;
    let linear =
        linear + (g + (shrinkage + shrinkage) * var) * scale - (root(new_squares) - root(squares)) / divisor * var;
    let quadratic = root(new_squares) / divisor + (l2 + l2) * scale;
    let var = if linear.abs() > l1 * scale { -shrunk(linear, l1 * scale) / quadratic } else { T::zero() };
    [var, new_squares, linear]
}
