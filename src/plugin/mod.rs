//! `kubectl hsm`: a client of the REST API. It uses no PKCS#11 and nothing that only Linux has.

mod client;
mod cluster;
mod commands;
mod error;
mod login;
mod options;
pub(crate) mod output;
mod prompt;
mod trust;

use std::{io::ErrorKind, process::ExitCode};

use clap::Parser;

use self::{commands::Command, error::Error, options::Options};

/// Manage the secrets on the tokens of hsm-secrets-operator
#[derive(Parser)]
#[command(name = "kubectl-hsm", bin_name = "kubectl hsm", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

pub fn main() -> ExitCode {
    // It fails only if a provider is installed already.
    let _ = hsm_proto::tls::provider().install_default();
    // Half-typed words do not parse, so completion takes them as they are.
    let words: Vec<String> = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into()).collect();
    if let Some(("__complete", words)) = words.split_first().map(|(first, rest)| (first.as_str(), rest)) {
        return finish(commands::complete(words));
    }
    match Cli::try_parse() {
        Ok(cli) => finish(cli.command.run(&cli.options)),
        // Scripts written for the Go plugin expect 1 of every failure, where clap exits with 2.
        Err(error) => ExitCode::from(u8::from(error.print().is_err() || error.use_stderr())),
    }
}

fn finish(command: impl Future<Output = error::Result>) -> ExitCode {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(command);
        // An interrupted question is still waiting for its answer.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(Error::Io(error)) if error.kind() == ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(error) => {
            output::note(format!("Error: {error}"));
            ExitCode::FAILURE
        }
    }
}
