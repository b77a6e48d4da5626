//! Arithmetic on sizes that are not known before a run.
//!
//! A sum, product, quotient or broadcast of symbols is a symbol again, and the same one however it was computed.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashMap;
use smallvec::{SmallVec, smallvec};

use crate::Dim;

/// Sizes are simple. Anything longer is some other computation, and may well overflow its dtype.
const MOST_TERMS: usize = 8;
const MOST_FACTORS: usize = 4;
const LARGEST_COEFFICIENT: i64 = 1 << 24;

/// The coefficient of each sorted list of factors. None is zero.
type Polynomial = BTreeMap<SmallVec<[u32; 2]>, i64>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Meaning {
    Sum(Polynomial),
    /// Rounded down.
    Quotient(u32, i64),
    Broadcast(BTreeSet<u32>),
    /// A symbol of the graph that calls this one.
    Outer(u32),
}

/// The symbols of one graph.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sizes {
    last: u32,
    meanings: HashMap<u32, Meaning>,
    symbols: HashMap<Meaning, u32>,
}

impl Sizes {
    /// Symbols that come after those up to `last`, of which nothing is known.
    pub(super) fn after(last: u32) -> Self {
        Self { last, ..Self::default() }
    }

    pub(super) fn fresh(&mut self) -> Dim {
        self.last += 1;
        Dim::Symbol(self.last)
    }

    fn symbol(&mut self, meaning: Meaning) -> Dim {
        if let Some(&symbol) = self.symbols.get(&meaning) {
            return Dim::Symbol(symbol);
        }
        let symbol = self.fresh();
        self.meanings.insert(self.last, meaning.clone());
        self.symbols.insert(meaning, self.last);
        symbol
    }

    /// What stands here for a size of the calling graph.
    pub(crate) fn outer(&mut self, size: Dim) -> Dim {
        if let Dim::Symbol(symbol) = size { self.symbol(Meaning::Outer(symbol)) } else { size }
    }

    fn polynomial(&self, size: Dim) -> Option<Polynomial> {
        match size {
            Dim::Known(0) => Some(Polynomial::new()),
            Dim::Known(value) => Some([(SmallVec::new(), value)].into()),
            Dim::Symbol(symbol) => match self.meanings.get(&symbol) {
                Some(Meaning::Sum(terms)) => Some(terms.clone()),
                _ => Some([(smallvec![symbol], 1)].into()),
            },
            Dim::Unknown => None,
        }
    }

    /// A symbol is never negative, so terms that are subtracted give none.
    fn size(&mut self, mut terms: Polynomial) -> Option<Dim> {
        terms.retain(|_, coefficient| *coefficient != 0);
        match terms.iter().next() {
            None => return Some(Dim::Known(0)),
            Some((factors, &value)) if terms.len() == 1 && factors.is_empty() => return Some(Dim::Known(value)),
            Some((factors, 1)) if terms.len() == 1 && factors.len() == 1 => return Some(Dim::Symbol(factors[0])),
            Some(_) => {}
        }
        let is_simple = |(factors, coefficient): (&SmallVec<_>, &i64)| {
            factors.len() <= MOST_FACTORS && (1..=LARGEST_COEFFICIENT).contains(coefficient)
        };
        (terms.len() <= MOST_TERMS && terms.iter().all(is_simple)).then(|| self.symbol(Meaning::Sum(terms)))
    }

    /// `plain` is what can be said without symbols' meanings.
    fn or_else(&mut self, plain: Dim, compute: impl FnOnce(&Self) -> Option<Polynomial>) -> Dim {
        if plain != Dim::Unknown {
            return plain;
        }
        compute(self).and_then(|terms| self.size(terms)).unwrap_or(Dim::Unknown)
    }

    fn signed_sum(&self, a: Dim, b: Dim, sign: i64) -> Option<Polynomial> {
        let mut terms = self.polynomial(a)?;
        for (factors, coefficient) in self.polynomial(b)? {
            let total = terms.entry(factors).or_default();
            *total = total.checked_add(coefficient.checked_mul(sign)?)?;
        }
        Some(terms)
    }

    pub(crate) fn add(&mut self, a: Dim, b: Dim) -> Dim {
        self.or_else(a + b, |sizes| sizes.signed_sum(a, b, 1))
    }

    pub(crate) fn subtract(&mut self, a: Dim, b: Dim) -> Dim {
        self.or_else(a - b, |sizes| sizes.signed_sum(a, b, -1))
    }

    pub(crate) fn multiply(&mut self, a: Dim, b: Dim) -> Dim {
        self.or_else(a * b, |sizes| {
            let (left, right) = (sizes.polynomial(a)?, sizes.polynomial(b)?);
            let mut terms = Polynomial::new();
            for (left_factors, left_coefficient) in &left {
                for (right_factors, &right_coefficient) in &right {
                    let mut factors: SmallVec<_> = left_factors.iter().chain(right_factors).copied().collect();
                    factors.sort_unstable();
                    let total = terms.entry(factors).or_default();
                    *total = total.checked_add(left_coefficient.checked_mul(right_coefficient)?)?;
                }
            }
            Some(terms)
        })
    }

    pub(crate) fn product(&mut self, sizes: impl IntoIterator<Item = Dim>) -> Dim {
        sizes.into_iter().fold(Dim::Known(1), |product, size| self.multiply(product, size))
    }

    /// Rounds down. Nothing is known unless the divisor is a positive number.
    pub(crate) fn divide(&mut self, size: Dim, divisor: Dim) -> Dim {
        let (Some(mut terms), Dim::Known(divisor @ 1..)) = (self.polynomial(size), divisor) else {
            return Dim::Unknown;
        };
        match size {
            Dim::Known(size) => Dim::Known(size.div_euclid(divisor)),
            Dim::Symbol(symbol) if terms.values().any(|coefficient| coefficient % divisor != 0) => {
                self.symbol(Meaning::Quotient(symbol, divisor))
            }
            _ => {
                for coefficient in terms.values_mut() {
                    *coefficient /= divisor;
                }
                self.size(terms).unwrap_or(Dim::Unknown)
            }
        }
    }

    pub(crate) fn broadcast(&mut self, a: u32, b: u32) -> Dim {
        let parts = |symbol| match self.meanings.get(&symbol) {
            Some(Meaning::Broadcast(parts)) => parts.clone(),
            _ => [symbol].into(),
        };
        let all: BTreeSet<u32> = parts(a).union(&parts(b)).copied().collect();
        match all.len() {
            1 => Dim::Symbol(a),
            2..=MOST_TERMS => self.symbol(Meaning::Broadcast(all)),
            _ => Dim::Unknown,
        }
    }
}
