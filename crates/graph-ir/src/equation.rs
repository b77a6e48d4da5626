//! The equation of an `Einsum`.

use crate::{Result, invalid_argument, require};

/// An Einsum's axes as labels: a letter's byte, or a number from [`Equation::ELLIPSIS`] on for an axis of `...`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Equation {
    /// The label of each axis of each input.
    pub inputs: Vec<Vec<usize>>,
    /// The label of each axis of the output.
    pub output: Vec<usize>,
}

impl Equation {
    /// The label of the last axis that `...` stands for. Earlier ones count up. Only these axes broadcast.
    pub const ELLIPSIS: usize = 256;

    /// Labels the axes of one or two inputs of these ranks.
    pub fn resolve(text: &str, ranks: &[usize]) -> Result<Self> {
        let (inputs, output) =
            text.split_once("->").ok_or_else(|| invalid_argument!("equation {text:?} has no \"->\""))?;
        let count = inputs.split(',').count();
        require!(count == ranks.len() && count <= 2, "equation {text:?} must have one term for each of 1 or 2 inputs");
        let letters = |term: &str| term.len() - if term.contains("...") { 3 } else { 0 };
        let label = |term: &str, hidden: usize| {
            let (before, after) = term.split_once("...").unwrap_or((term, ""));
            require!(!before.contains(['.', '>']) && !after.contains(['.', '>']), "equation {text:?} is malformed");
            require!(hidden == 0 || term.contains("..."), "term {term:?} of equation {text:?} lacks {hidden} axes");
            let hidden = (Self::ELLIPSIS..Self::ELLIPSIS + hidden).rev();
            Ok(before.bytes().map(usize::from).chain(hidden).chain(after.bytes().map(usize::from)).collect::<Vec<_>>())
        };
        let (mut labelled, mut most_hidden) = (Vec::new(), 0);
        for (term, &rank) in inputs.split(',').zip(ranks) {
            require!(rank >= letters(term), "term {term:?} of equation {text:?} does not fit an input of rank {rank}");
            most_hidden = most_hidden.max(rank - letters(term));
            labelled.push(label(term, rank - letters(term))?);
        }
        let output = label(output, most_hidden)?;
        let known = output.iter().all(|label| labelled.iter().any(|input| input.contains(label)));
        require!(known, "the output of equation {text:?} has a label that no input has");
        Ok(Self { inputs: labelled, output })
    }
}
