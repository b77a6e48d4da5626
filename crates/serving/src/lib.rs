//! A model server that speaks TensorFlow Serving's protocols. It is a program: this library has no public API.
//!
//! `net` accepts connections; `rest` and `grpc` convert them for `api`, which finds a version in `models` and has
//! `runs` call it. Asynchronous tasks only move bytes, and never run a model.
#![deny(unsafe_code)]

mod api;
mod flags;
mod grpc;
mod metrics;
mod models;
mod net;
mod pb;
mod rest;
mod runs;
mod server;

use std::process::ExitCode;

#[doc(hidden)]
pub use self::rest::read_any_request;

#[doc(hidden)]
pub fn main() -> ExitCode {
    tracing_subscriber::fmt().with_target(false).with_writer(std::io::stderr).log_internal_errors(false).init();
    match server::run(flags::Flags::from_command_line()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("Failed to start server. Error: {}", one_line(format_args!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

/// Text for the log, which cannot end its line or steer a terminal.
fn one_line(text: impl std::fmt::Display) -> String {
    let mut line = String::new();
    for letter in text.to_string().chars() {
        if letter.is_control() {
            line.extend(letter.escape_default());
        } else {
            line.push(letter);
        }
    }
    line
}
