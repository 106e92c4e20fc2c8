//! `run`.

use std::{ffi::OsString, process::Command};

use hsm_proto::Value;

use crate::plugin::{
    client::Client,
    error::{Error, Result},
};

#[derive(clap::Args)]
pub struct Run {
    /// The secret's path. Of several, a later one's key wins
    #[arg(required = true)]
    name: Vec<String>,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Run {
    pub async fn run(self, client: &Client<'_>) -> Result {
        let Some((program, arguments)) = self.command.split_first() else { return Ok(()) };
        let mut command = Command::new(program);
        for name in &self.name {
            let path = client.options.path(name)?;
            for (key, value) in client.read(&path).await?.ok_or_else(|| Error::no_secret(&path))?.data {
                let binary = || {
                    Error::stopped(format!(
                        "the value of {key} in {path} is binary, which no variable can hold"
                    ))
                };
                command.env(&key, as_variable(&value.0).ok_or_else(binary)?);
            }
        }
        let error = hand_over(command.args(arguments));
        Err(Error::stopped(format!("cannot run {}: {error}", program.display())))
    }
}

fn as_variable(value: &Value) -> Option<&str> {
    str::from_utf8(value.expose()).ok().filter(|text| !text.contains('\0'))
}

/// The program takes this process's place, so signals and the exit status are its own. Returns only on failure.
#[cfg(unix)]
fn hand_over(command: &mut Command) -> std::io::Error {
    std::os::unix::process::CommandExt::exec(command)
}

#[cfg(not(unix))]
fn hand_over(command: &mut Command) -> std::io::Error {
    command.status().map_or_else(|error| error, |status| std::process::exit(status.code().unwrap_or(1)))
}
