//! What standard error shows during the work: warnings, the log of `-v`, and on a terminal a line of progress.

use std::fmt::Debug;
use std::io::IsTerminal;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use crate::output;

/// Work that ends sooner shows no progress.
const QUIET_TIME: Duration = Duration::from_millis(400);
const FRAME_TIME: Duration = Duration::from_millis(100);

struct Progress {
    line: Option<ProgressBar>,
    /// The command's own step, and then each span that is open in the libraries.
    activities: Vec<String>,
}

fn progress() -> MutexGuard<'static, Progress> {
    static PROGRESS: Mutex<Progress> = Mutex::new(Progress { line: None, activities: Vec::new() });
    PROGRESS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Redraws the line for as long as the process lives.
fn animate() {
    let began = Instant::now();
    std::thread::sleep(QUIET_TIME);
    loop {
        let mut progress = progress();
        if let Some(activity) = progress.activities.last() {
            let message = format!("{activity} ({} s)", began.elapsed().as_secs());
            let line = progress.line.get_or_insert_with(ProgressBar::new_spinner);
            line.set_message(message);
            line.tick();
        }
        drop(progress);
        std::thread::sleep(FRAME_TIME);
    }
}

pub(crate) fn start(verbosity: u8) {
    if verbosity > 0 {
        return tracing_subscriber::fmt()
            .with_max_level(if verbosity == 1 { Level::DEBUG } else { Level::TRACE })
            .with_span_events(FmtSpan::CLOSE)
            .with_target(false)
            .with_timer(tracing_subscriber::fmt::time::uptime())
            .with_writer(std::io::stderr)
            .log_internal_errors(false)
            .init();
    }
    let shows_progress = std::io::stderr().is_terminal() && std::thread::Builder::new().spawn(animate).is_ok();
    let level = if shows_progress { LevelFilter::DEBUG } else { LevelFilter::WARN };
    tracing_subscriber::registry().with(level).with(Reporter).init();
}

/// Says what the command does from now on.
pub(crate) fn step(activity: &'static str) {
    tracing::info!("{activity}");
    progress().activities = vec![activity.into()];
}

/// Takes the line of progress off the screen while `print` runs.
pub(crate) fn aside<T>(print: impl FnOnce() -> T) -> T {
    let mut progress = progress();
    progress.line.take().inspect(|line| line.finish_and_clear());
    print()
}

/// Shows no more progress, until the next step.
pub(crate) fn stop() {
    progress().activities.clear();
    aside(|| ());
}

/// Prints the libraries' warnings, and shows their spans as progress.
struct Reporter;

impl<S: Subscriber> Layer<S> for Reporter {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        if *event.metadata().level() <= Level::WARN {
            let mut text = String::from("warning:");
            event.record(&mut |_: &Field, value: &dyn Debug| text += &format!(" {value:?}"));
            output::report(text);
        }
    }

    fn on_new_span(&self, span: &Attributes<'_>, _: &Id, _: Context<'_, S>) {
        let mut text = String::new();
        span.record(&mut |field: &Field, value: &dyn Debug| match field.name() {
            "name" => text += &format!(": {value:?}").replace('"', ""),
            unit => text += &format!(" {value:?} {unit}"),
        });
        let activity = match span.metadata().name() {
            "plan" => "planning",
            "pass" => "optimizing",
            "compile" => "compiling",
            other => other,
        };
        progress().activities.push(format!("{activity}{text}"));
    }

    fn on_close(&self, _: Id, _: Context<'_, S>) {
        progress().activities.pop();
    }
}
