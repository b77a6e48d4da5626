//! Printing where the values of two models part.

use anyhow::Result;
use serde_json::{Value, json};

use super::trace::Match;
use crate::output::{self, one_line};

pub(super) struct Report {
    pub(super) matches: Vec<Match>,
    pub(super) tolerance: f64,
    pub(super) made_up: Value,
}

impl Report {
    fn parted(&self) -> impl Iterator<Item = &Match> {
        self.matches.iter().filter(|found| found.parts_at.is_some() && !found.is_regrouped)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.parted().next().is_none()
    }

    pub(super) fn print(&self, as_json: bool) -> Result<()> {
        let regrouped: Vec<_> =
            self.matches.iter().filter(|found| found.is_regrouped).map(|found| &found.name).collect();
        let (compared, parted) = (self.matches.len() - regrouped.len(), self.parted().count());
        if as_json {
            return output::print_json(&json!({
                "compared": compared, "parted": parted, "tolerance": self.tolerance, "regrouped": regrouped,
                "made_up": self.made_up, "tensors": self.parted().map(Match::to_json).collect::<Value>(),
            }));
        }

        if parted > 0 {
            output::print(format_args!("{:>10} {:>9} {:>17}  tensor", "difference", "relative", "elements"))?;
        }
        self.parted().try_for_each(|found| output::print(found.row()))?;
        if let Some(first) = regrouped.first() {
            let count = regrouped.len();
            output::report(format_args!(
                "{count} differ where what is computed from them agrees, as {first} does: regrouped"
            ));
        }
        let kept = self.matches.iter().filter(|found| !found.is_regrouped);
        let widest = kept.map(|found| found.gap.relative).fold(0.0, f64::max);
        output::report(match parted {
            0 if widest == 0.0 => format!("all {compared} matching tensors are equal"),
            0 => format!("all {compared} matching tensors agree, to within {widest:.1e} of their largest magnitudes"),
            _ => format!(
                "{parted} of {compared} matching tensors part by more than {} of their largest magnitudes",
                self.tolerance
            ),
        });
        Ok(())
    }
}

impl Match {
    fn note(&self) -> Option<String> {
        let time = self.parts_at.filter(|_| self.times > 1).map(|time| format!("from time {time} of {}", self.times));
        let is_random =
            self.op.is_some_and(|op| op.starts_with("Random") || matches!(op, "TruncatedNormal" | "Multinomial"));
        let random = is_random.then(|| "it draws random numbers".into());
        let notes: Vec<_> = self.gap.mismatch.clone().into_iter().chain(time).chain(random).collect();
        (!notes.is_empty()).then(|| notes.join(", "))
    }

    fn row(&self) -> String {
        let gap = &self.gap;
        let elements = format!("{}/{}", gap.differing, gap.elements);
        let name = self.op.map_or_else(|| format!("result {}", self.name), |op| format!("{} ({op})", self.name));
        let note = self.note().map(|note| format!(": {note}")).unwrap_or_default();
        one_line(&format!("{:>10.2e} {:>9.2e} {elements:>17}  {name}{note}", gap.largest, gap.relative))
    }

    fn to_json(&self) -> Value {
        let number = |number: f64| if number.is_finite() { json!(number) } else { json!("inf") };
        json!({
            "name": self.name, "op": self.op, "is_result": self.op.is_none(), "difference": number(self.gap.largest),
            "relative": number(self.gap.relative), "differing": self.gap.differing, "elements": self.gap.elements,
            "note": self.note(),
        })
    }
}
