//! `hsm-operator`: one binary for the manager, the agents, discovery, the offline token tool and the KMS plugin.

mod agent;
mod capabilities;
mod cgroup;
mod crds;
mod discovery;
mod election;
mod go_flags;
mod grpc_flags;
mod kms;
mod logging;
mod manager;
mod operator;
mod pin;
mod process;
mod seat;
mod serving;
mod standalone;
mod token;
mod token_flags;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use hsm_supervisor::{Outcome, describe};

#[derive(Parser)]
#[command(name = "hsm-operator", version, about)]
struct Cli {
    #[command(flatten)]
    logging: logging::Args,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the operator in a cluster, with discovery and agents as pods
    Manager(Box<manager::Args>),
    /// Run the operator against the current kubeconfig, with the tokens of this machine
    Standalone(Box<standalone::Args>),
    /// Find the tokens on one node and offer them to its kubelet; the manager starts this
    Discovery(Box<discovery::Args>),
    /// Serve one token to the manager, which starts this
    Agent(Box<agent::Args>),
    /// Read and write a token directly, with no cluster
    Token(Box<token::Args>),
    /// Encrypt etcd under a TPM or a token, as a Kubernetes KMS v2 plugin
    Kms(Box<kms::Args>),
    /// Print every CustomResourceDefinition
    Crds(crds::Args),
    #[command(name = hsm_secrets::render::SANDBOX_COMMAND, hide = true)]
    TemplateSandbox,
}

pub fn main() -> ExitCode {
    let cli = Cli::parse_from(go_flags::modernise(std::env::args_os()));
    logging::init(&cli.logging);
    // It fails only if a provider is installed already.
    let _ = hsm_proto::tls::provider().install_default();
    match run(cli) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("Error: {}", describe(&*error));
            ExitCode::FAILURE
        }
    }
}

/// For a flag whose value is JSON.
fn parse_json<T: serde::de::DeserializeOwned>(json: &str) -> serde_json::Result<T> {
    serde_json::from_str(json)
}

fn run(cli: Cli) -> Outcome {
    match cli.command {
        Command::Manager(args) => manager::run(*args, &cli.logging),
        Command::Standalone(args) => standalone::run(*args, &cli.logging),
        Command::Discovery(args) => discovery::run(*args),
        Command::Agent(args) => agent::run(*args),
        Command::Token(args) => token::run(*args),
        Command::Kms(args) => kms::run(*args),
        Command::Crds(args) => crds::run(args),
        Command::TemplateSandbox => Ok(hsm_secrets::render::serve_sandbox()?),
    }
}
