//! Results go to standard output, and remarks to standard error.

use std::io::{Write, stderr, stdout};

use hsm_rest::Revision;
use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;
use serde::Serialize;

use super::error::{Error, Result};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[value(alias = "table")]
    Text,
    Json,
    Yaml,
    /// KEY=VALUE lines, for `get` only
    Env,
}

impl Format {
    /// Prints `data`, or for people what `text` makes.
    pub fn print(self, data: &impl Serialize, text: impl FnOnce() -> String) -> Result {
        let printed = zeroize::Zeroizing::new(match self {
            Self::Text | Self::Env => printable(text().trim_end()) + "\n",
            Self::Json => serde_json::to_string_pretty(data).map_err(Error::stopped)? + "\n",
            Self::Yaml => {
                // A long value stays on the line of its key, where grep and a diff find it.
                let unfolded = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX };
                serde_saphyr::to_string_with_options(data, unfolded).map_err(Error::stopped)?
            }
        });
        write(printed.as_bytes())
    }
}

pub fn write(bytes: &[u8]) -> Result {
    let mut out = stdout().lock();
    Ok(out.write_all(bytes).and_then(|()| out.flush())?)
}

pub fn note(text: impl AsRef<str>) {
    // With standard error closed there is nobody left to tell.
    let _ = writeln!(stderr(), "{}", printable(text.as_ref()));
}

pub fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| note(format!("Warning: {warning}")));
}

/// Drawn on standard error, and only if that is a terminal.
pub fn progress(secrets: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} secrets, {eta} left");
    ProgressBar::new(secrets as u64).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}

/// Others wrote descriptions and labels, and an escape sequence in one must not reach the terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() && c != '\n' { '\u{fffd}' } else { c }).collect()
}

/// Aligns columns as kubectl does.
pub fn table(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    // A row's last cell may run on, so it does not widen its column.
    let width = |column: usize| {
        let cells = rows.iter().filter(|row| column + 1 < row.len()).map(|row| row[column].chars().count());
        cells.max().unwrap_or(0)
    };
    let widths: Vec<_> = (0..columns).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells =
            row.iter().zip(&widths).map(|(cell, width)| format!("{:width$}   ", cell.replace('\n', " ")));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}
pub(super) use row;

pub fn history_table(revisions: &[Revision], with_paths: bool) -> String {
    let row = |path: &str, cells: [String; 5]| {
        with_paths.then(|| path.to_owned()).into_iter().chain(cells).collect()
    };
    let rows = revisions.iter().map(|revision| row(revision.path.as_str(), revision.cells()));
    table([row("NAME", Revision::COLUMNS.map(String::from))].into_iter().chain(rows))
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).filter(|text| !text.is_empty()).unwrap_or_else(|| "-".to_owned())
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The time from `earlier` to `later`, in the largest unit that gives 2 or more.
pub fn span(earlier: Timestamp, later: Timestamp) -> String {
    match (later.as_second() - earlier.as_second()).max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}
