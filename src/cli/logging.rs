//! Logs, on standard error.

use std::io::{IsTerminal, stderr};

use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

#[derive(Clone, clap::Args)]
#[group(id = "logging")]
pub struct Args {
    /// The least severe level to log
    #[arg(long, global = true, value_parser = level_parser(), ignore_case = true, default_value = "info")]
    log_level: LevelFilter,
    /// Lines for people, or one JSON object a line
    #[arg(long, global = true, value_enum, ignore_case = true, default_value = "text")]
    log_format: Format,
}

fn level_parser() -> impl TypedValueParser<Value = LevelFilter> {
    PossibleValuesParser::new(["error", "warn", "info", "debug", "trace"]).try_map(|name| name.parse())
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Args {
    /// The same settings, for a process that this one starts.
    pub fn to_flags(&self) -> Vec<String> {
        let format = match self.log_format {
            Format::Text => "text",
            Format::Json => "json",
        };
        vec![format!("--log-level={}", self.log_level), format!("--log-format={format}")]
    }
}

pub fn init(args: &Args) {
    let level = args.log_level;
    // Libraries stay off at every level: kube logs the body of a reply that it cannot parse, and
    // that can be a Secret. Their errors reach us as values and are logged from there.
    let ours = Targets::new().with_target("hsm_", level).with_target("audit", level.max(LevelFilter::INFO));
    let lines = fmt::layer().with_writer(stderr).with_ansi(stderr().is_terminal());
    let registry = tracing_subscriber::registry().with(ours);
    match args.log_format {
        Format::Text => registry.with(lines.with_target(false)).init(),
        Format::Json => registry.with(lines.json().flatten_event(true).with_span_list(false)).init(),
    }
}
