//! The command of the differential tester.

use std::process::ExitCode;

use clap::Parser;
use tfgraph_differential::{Tally, program, search};
use tfgraph_session::optimizer::Options;

/// Draws programs, and checks that optimizing keeps their results.
#[derive(Parser)]
struct Arguments {
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How many programs to draw.
    #[arg(long, default_value_t = 10_000)]
    programs: u64,
    /// Stop after this many differences.
    #[arg(long, default_value_t = 20)]
    findings: usize,
    /// Print and test only the program with this number.
    #[arg(long, value_name = "N")]
    only: Option<u64>,
}

fn main() -> ExitCode {
    let Arguments { seed, programs, findings, only } = Arguments::parse();
    if let Some(number) = only {
        println!("{}", program(seed, number));
    }
    let numbers = only.map_or(0..programs, |number| number..number + 1);
    let (outcome, tally) = Tally::during(|| search(seed, numbers, &Options::default(), findings));

    for (number, finding) in &outcome.findings {
        println!("--- program {number} of seed {seed}\n{finding}");
    }
    if only.is_none() {
        print!("{tally}");
    }
    println!("{} programs were compared, and {} differ", outcome.compared, outcome.findings.len());
    let is_covered = only.is_some() || tally.never_fired().is_empty();
    if outcome.findings.is_empty() && is_covered { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
