//! `hsm-operator agent`: serves one token.

use std::{net::IpAddr, path::PathBuf, time::Duration};

use clap::ValueEnum;
use hsm_agent::{AgentConfig, Interface, Listen, Timing, pkcs11::Library};
use hsm_supervisor::{Failure, Outcome};
use tokio::io::{copy, sink, stdin};

use super::{grpc_flags, process, token_flags};

#[derive(clap::Args)]
pub struct Args {
    /// The HSMDevice that the token belongs to, for the log
    #[arg(long, value_name = "NAME")]
    device_name: Option<String>,
    /// The address for both ports; :: means all, of IPv4 too
    #[arg(long, value_name = "IP", default_value = "::")]
    bind_address: IpAddr,
    #[command(flatten)]
    grpc: grpc_flags::Flags,
    /// Serve on this Unix socket, in a private directory, instead of the ports
    #[arg(long, value_name = "PATH", conflicts_with_all = ["port", "health_port", "bind_address", "tls_cert_file"])]
    socket: Option<PathBuf>,
    /// Finish the commit in hand and exit when standard input closes
    #[arg(long)]
    exit_with_stdin: bool,
    /// How often to check that the token is still there
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = positive_duration)]
    probe_interval: Duration,
    /// A PKCS#11 call that takes longer fails /healthz; after a third of it, /readyz
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = positive_duration)]
    call_timeout: Duration,
    /// When to run pcscd, if none is serving; auto does for OpenSC's module
    #[arg(long, value_enum, ignore_case = true, default_value = "auto")]
    pcscd: Pcscd,
    #[command(flatten)]
    token: token_flags::Flags,
}

#[derive(Clone, Copy, ValueEnum)]
enum Pcscd {
    Auto,
    Always,
    Never,
}

fn positive_duration(text: &str) -> Result<Duration, Failure> {
    Ok(Some(hsm_crds::duration::parse(text)?)
        .filter(|duration| !duration.is_zero())
        .ok_or("it must be above zero")?)
}

impl Args {
    fn listen(&self) -> Result<Listen, Failure> {
        if let Some(path) = &self.socket {
            return Ok(Listen::Socket(path.clone()));
        }
        let tls = self.grpc.tls(self.bind_address)?;
        Ok(Listen::Tcp {
            grpc: (self.bind_address, self.grpc.port).into(),
            health: (self.bind_address, self.grpc.health_port).into(),
            tls,
        })
    }
}

pub fn run(args: Args) -> Outcome {
    let listen = args.listen()?;
    let token = args.token.apply()?;
    let run_pcscd = match args.pcscd {
        Pcscd::Auto => {
            matches!(&token.interface, Interface::Pkcs11(library) if Library::new(library.clone()).is_opensc())
        }
        Pcscd::Always => true,
        Pcscd::Never => false,
    };
    tracing::info!(device = args.device_name, serial = token.selector.serial, "starting the agent");
    let timing = Timing { probe_interval: args.probe_interval, call_timeout: args.call_timeout };
    process::serve(|signal| {
        let shutdown = async move {
            let mut input = stdin();
            let mut nowhere = sink();
            tokio::select! {
                () = signal => {}
                _ = copy(&mut input, &mut nowhere), if args.exit_with_stdin => {}
            }
        };
        hsm_agent::run(AgentConfig { token, timing, listen, run_pcscd }, shutdown)
    })
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        args: super::Args,
    }

    #[test]
    fn plaintext_beyond_loopback_must_be_asked_for() {
        for (flags, is_allowed) in [
            ("", false),
            ("--bind-address ::1", true),
            ("--allow-plaintext", true),
            ("--tls-cert-file a --tls-key-file b --tls-client-ca-file c", true),
        ] {
            let line = Line::parse_from(["agent"].into_iter().chain(flags.split_whitespace()));
            assert_eq!(line.args.listen().is_ok(), is_allowed, "{flags}");
        }
    }
}
