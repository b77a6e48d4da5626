//! The libraries' warnings as Python's.

use std::fmt::Debug;
use std::sync::mpsc::{Sender, channel};

use pyo3::prelude::*;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

struct Collector(Sender<String>);

impl<S: Subscriber> Layer<S> for Collector {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        event.record(&mut |_: &Field, text: &dyn Debug| drop(self.0.send(format!("{text:?}"))));
    }
}

/// Issues what `work` warns of on this thread, once it is done.
pub(crate) fn forwarding<T>(py: Python<'_>, work: impl FnOnce() -> T) -> PyResult<T> {
    let (sender, warnings) = channel();
    let subscriber = tracing_subscriber::registry().with(LevelFilter::WARN).with(Collector(sender));
    let result = tracing::subscriber::with_default(subscriber, work);
    for text in warnings.try_iter() {
        // Level 2 is the caller of the package's function.
        py.import("warnings")?.call_method1("warn", (text, py.None(), 2))?;
    }
    Ok(result)
}
