//! How often each stage fired, as the optimizer logs it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use tfgraph_session::optimizer::all_passes;
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

/// A count for every stage that there is.
#[derive(Clone, Debug)]
pub struct Tally(BTreeMap<&'static str, u64>);

impl Tally {
    /// Counts what fires on this thread while `work` runs.
    pub fn during<T>(work: impl FnOnce() -> T) -> (T, Self) {
        let stages = all_passes().into_iter().flat_map(|pass| pass.stages());
        let tally = Arc::new(Mutex::new(Self(stages.map(|stage| (stage.name, 0)).collect())));
        let result = tracing::subscriber::with_default(Listener(tally.clone()), work);
        let tally = tally.lock().unwrap().clone();
        (result, tally)
    }

    /// The stages that no idiom reached.
    pub fn never_fired(&self) -> Vec<&'static str> {
        self.0.iter().filter(|(_, count)| **count == 0).map(|(name, _)| *name).collect()
    }

    pub(crate) fn fired(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().filter(|(_, count)| **count > 0).map(|(name, _)| *name)
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, count) in &self.0 {
            writeln!(f, "{count:>10} {name}{}", if *count == 0 { "    NEVER FIRED" } else { "" })?;
        }
        Ok(())
    }
}

impl Visit for Tally {
    fn record_str(&mut self, field: &Field, value: &str) {
        if let Some(count) = self.0.get_mut(value).filter(|_| field.name() == "fired") {
            *count += 1;
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn fmt::Debug) {}
}

struct Listener(Arc<Mutex<Tally>>);

impl Subscriber for Listener {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.fields().field("fired").is_some()
    }

    fn event(&self, event: &Event<'_>) {
        event.record(&mut *self.0.lock().unwrap());
    }

    // No span is enabled.
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
