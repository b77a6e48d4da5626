//! Draws programs, and checks that optimizing keeps their results. The README says how.
#![forbid(unsafe_code)]

mod compare;
mod draw;
mod idiom;
mod noise;
mod program;
mod shrink;
mod tally;
mod values;

use std::ops::Range;

use tfgraph_session::optimizer::Options;

pub use self::program::Program;
pub use self::shrink::Finding;
pub use self::tally::Tally;

/// What a range of programs showed.
#[derive(Debug, Default)]
pub struct Outcome {
    /// How many ran as written, and so could be compared.
    pub compared: u64,
    /// Those that differ, each with its number.
    pub findings: Vec<(u64, Finding)>,
}

/// Program `number` of a seed.
pub fn program(seed: u64, number: u64) -> Program {
    draw::program(&mut fastrand::Rng::with_seed(seed.rotate_left(32) ^ number.wrapping_mul(0x9e37_79b9_7f4a_7c15)))
}

/// Tests the programs with these numbers, and stops early at `most_findings`.
pub fn search(seed: u64, numbers: Range<u64>, optimizer: &Options, most_findings: usize) -> Outcome {
    let mut outcome = Outcome::default();
    for number in numbers {
        let program = program(seed, number);
        match compare::verdict(&program, optimizer) {
            compare::Verdict::Invalid => continue,
            compare::Verdict::Same => {}
            compare::Verdict::Differs(_) => outcome.findings.push((number, shrink::finding(program, optimizer))),
        }
        outcome.compared += 1;
        if outcome.findings.len() >= most_findings {
            break;
        }
    }
    outcome
}
