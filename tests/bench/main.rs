//! `make bench`: the release operator against the floor, which is what a bare client needs for the
//! same writes. A wrong Secret fails it; a slow one is only reported. See docs/performance.md.

// A helper that cannot do its job ends the benchmark.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod abuse;
mod bare_token;
mod capacity;
mod card;
mod cold;
mod import;
mod peer;
mod report;
mod sealed;
mod setup;
mod steady;
mod stores;
mod token;
mod tpm;
mod vault;

use clap::{Parser, ValueEnum};

const OPERATOR: &str = env!("CARGO_BIN_EXE_hsm-operator");

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Vault,
    Import,
    Cold,
    Sealed,
    Steady,
    Memory,
    Token,
    /// Needs root, so it runs only when it is named
    Abuse,
    Capacity,
    Tpm,
}

#[derive(Parser)]
struct Args {
    /// Run only these parts
    #[arg(value_enum)]
    parts: Vec<Part>,
    /// How often each measure is taken
    #[arg(long, default_value_t = 3)]
    repeats: usize,
    /// The numbers of HSMSecrets for the cold sync
    #[arg(long, value_delimiter = ',', default_value = "1000,10000")]
    sizes: Vec<usize>,
    #[arg(long, default_value_t = 120)]
    idle_seconds: u64,
    #[arg(long, default_value_t = 120)]
    abuse_seconds: u64,
    /// The manager's memory cap under abuse, in place of the chart's
    #[arg(long)]
    abuse_manager_mib: Option<u64>,
    /// The benchmark runs itself with this, since a process can point SoftHSM at a token only when it starts
    #[arg(long, hide = true)]
    bare_writes: Option<usize>,
}

#[tokio::main]
async fn main() {
    let args = Args::parse();
    if let Some(count) = args.bare_writes {
        return bare_token::print_times(count);
    }
    hsm_proto::tls::provider().install_default().ok();
    let wanted = |part| args.parts.is_empty() || args.parts.contains(&part);
    let mut report = report::Report::default();
    if wanted(Part::Vault) {
        peer::measure(args.repeats, &mut report).await;
    }
    if wanted(Part::Import) {
        import::measure(args.repeats, &mut report).await;
    }
    if wanted(Part::Cold) {
        cold::measure(&args.sizes, args.repeats, &mut report).await;
    }
    if wanted(Part::Sealed) {
        sealed::measure(args.repeats, &mut report).await;
    }
    if wanted(Part::Steady) {
        steady::measure(args.repeats, std::time::Duration::from_secs(args.idle_seconds), &mut report).await;
    }
    if wanted(Part::Memory) {
        steady::memory(args.repeats, &mut report).await;
    }
    if wanted(Part::Token) {
        token::measure(&mut report).await;
        card::measure(args.repeats, &mut report).await;
    }
    if wanted(Part::Capacity) {
        capacity::measure(&mut report).await;
    }
    if wanted(Part::Tpm) {
        tpm::kms(&mut report).await;
        tpm::stores(args.repeats, &mut report).await;
    }
    if args.parts.contains(&Part::Abuse) {
        let duration = std::time::Duration::from_secs(args.abuse_seconds);
        abuse::measure(duration, args.abuse_manager_mib, &mut report).await;
    }
    println!("{report}");
}
