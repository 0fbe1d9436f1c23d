//! How the commands print: tables for people, JSON for programs, and remarks on standard error.

use std::io::{self, Write};

use serde::Serialize;
use tabwriter::TabWriter;

use crate::app::model::names::one_line;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Debug, clap::Args)]
pub struct Output {
    /// The output format
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    pub output: Format,
}

impl Output {
    pub fn print<T: Serialize>(
        &self,
        report: &T,
        text: impl FnOnce(&T) -> String,
    ) -> anyhow::Result<()> {
        super::print(match self.output {
            Format::Text => text(report),
            Format::Json => serde_json::to_string_pretty(report)? + "\n",
        })
    }
}

/// Someone's text, with nothing in it that would break a line or steer a terminal.
pub fn plain(text: &str) -> String {
    one_line(text, usize::MAX)
}

/// Aligned columns. An empty cell shows as `-`, so that `awk` counts the same fields on every row.
pub fn table(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut writer = TabWriter::new(Vec::new()).padding(3);
    for row in rows {
        let cell = |text: &String| plain(if text.is_empty() { "-" } else { text });
        let cells: Vec<_> = row.iter().map(cell).collect();
        // Writing to a Vec cannot fail.
        let _ = writeln!(writer, "{}", cells.join("\t"));
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into()
}

/// A line on standard error. Unlike `eprintln!`, it does not panic on a closed pipe.
pub fn remark(text: &str) {
    let _ = writeln!(io::stderr(), "{}", plain(text));
}

/// `1 pod`, `2 pods`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
