//! Running sums and products.

use num_traits::{Float, One, Zero};

use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("Cumsum Cumprod CumulativeLogsumexp", scan);
}

#[derive(Clone, Copy)]
struct Scan {
    exclusive: bool,
    reverse: bool,
}

fn scan(site: &Site<'_>) -> Made {
    let (op, scan) =
        (site.node.op().to_owned(), Scan { exclusive: site.attr("exclusive")?, reverse: site.attr("reverse")? });
    let made = kernel(move |context, inputs| {
        let mut x = context.writable(take(&mut inputs[0]))?;
        let sizes = around(x.shape(), resolve_axis(scalar_int(&inputs[1], "axis")?, x.rank())?);
        match &*op {
            "Cumsum" => {
                typed!(x.dtype(), T in NUMBER => scan.run(context, x.as_mut_slice()?, sizes, T::zero(), T::plus))
            }
            "Cumprod" => {
                typed!(x.dtype(), T in NUMBER => scan.run(context, x.as_mut_slice()?, sizes, T::one(), T::times))
            }
            _ => {
                typed!(x.dtype(), T in FLOAT => scan.run(context, x.as_mut_slice()?, sizes, T::NEG_INFINITY, log_add_exp))
            }
        }
        Ok(x)
    });
    halves_as_f32(site, made)
}

fn log_add_exp<T: Float + Real>(a: T, b: T) -> T {
    let (high, low) = (a.greater(b), a.lesser(b));
    if high.is_infinite() { high } else { high + (low - high).exp().ln_1p() }
}

impl Scan {
    fn run<T: Number>(
        self,
        context: &Context<'_>,
        x: &mut [T],
        [_, len, inner]: [usize; 3],
        identity: T,
        combine: impl Fn(T, T) -> T + Sync,
    ) {
        let step = |total: &mut T, x: &mut T| {
            let before = std::mem::replace(total, combine(*total, *x));
            *x = if self.exclusive { before } else { *total };
        };
        for_each_part(context, x, len * inner, 4 * len * inner, &|_, part| {
            let mut totals = SmallVec::<[T; 8]>::from_elem(identity, inner);
            for block in part.chunks_exact_mut(len * inner) {
                let rows = (0..len).map(|row| if self.reverse { len - 1 - row } else { row });
                if inner == 1 {
                    let mut total = identity;
                    rows.for_each(|row| step(&mut total, &mut block[row]));
                } else {
                    totals.fill(identity);
                    rows.for_each(|row| {
                        totals.iter_mut().zip(&mut block[row * inner..]).for_each(|(total, x)| step(total, x))
                    });
                }
            }
        });
    }
}
