//! The formats of tables, and the endings that stand for them.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use super::write::is_standard_stream;
use crate::ending;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Format {
    Csv,
    Tsv,
    #[value(alias = "ndjson")]
    Jsonl,
    Parquet,
    Tfrecord,
}

impl Format {
    pub(super) fn of(path: &Path) -> Option<Self> {
        match &*ending::of(path)? {
            "csv" => Some(Self::Csv),
            "tsv" | "tab" => Some(Self::Tsv),
            "jsonl" | "ndjson" | "json" => Some(Self::Jsonl),
            "parquet" | "pq" | "parq" => Some(Self::Parquet),
            // Shards are named like `train.tfrecord-00003-of-00010`.
            other if other == "tfr" || other.starts_with("tfrec") => Some(Self::Tfrecord),
            _ => None,
        }
    }

    pub(super) fn to_read(path: &Path, stated: Option<Self>) -> Result<Self> {
        ensure!(!path.is_dir(), "{} is a folder; score its files one at a time", path.display());
        let inner = if ending::of(path).as_deref() == Some("gz") { path.with_extension("") } else { path.into() };
        stated.or(Self::of(&inner)).or(is_standard_stream(path).then_some(Self::Csv)).with_context(|| {
            let choices = "csv, tsv, jsonl, parquet or tfrecord";
            format!(
                "the ending of {} names no format that tfgraph reads; if it is {choices}, say so with --from",
                path.display()
            )
        })
    }

    pub(super) fn to_write(path: &Path, stated: Option<Self>, from: Self) -> Result<Self> {
        let is_stream = is_standard_stream(path) || path.metadata().is_ok_and(|metadata| !metadata.is_file());
        let format = stated.or(Self::of(path)).or(is_stream.then(|| Self::text_like(from)));
        format.filter(|&format| format != Self::Tfrecord).with_context(|| {
            format!("{} must end in .csv, .tsv, .jsonl or .parquet, unless --to names one of those", path.display())
        })
    }

    /// The text format that best holds a table that was read from `format`.
    pub(super) fn text_like(format: Self) -> Self {
        if matches!(format, Self::Csv | Self::Tsv) { format } else { Self::Jsonl }
    }
}
