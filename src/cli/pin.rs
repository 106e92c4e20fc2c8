//! Where a PIN comes from: a file, the environment or a prompt, and never the command line.

use std::{
    io::{IsTerminal, stdin},
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
};

use hsm_agent::hardware::FinalTry;
use hsm_proto::{Pin, Value};
use hsm_supervisor::Failure;

#[derive(clap::Args)]
#[group(id = "pin-flags")]
#[command(next_help_heading = "PIN")]
pub struct Flags {
    /// Read the PIN from this file [default: HSM_PIN, else a prompt]
    #[arg(long, global = true, value_name = "FILE")]
    pin_file: Option<PathBuf>,
    /// Try a PIN again that this token rejected before
    #[arg(long, global = true)]
    pub retry_pin: bool,
    /// Spend the token's last try; a wrong PIN then locks it
    #[arg(long, global = true)]
    final_try: bool,
}

/// From the file if there is one, else from the variable if it is set.
pub fn given(file: Option<&Path>, variable: &str) -> Result<Option<Pin>, Failure> {
    let pin = match file {
        Some(file) => {
            let pin = hsm_secrets::pin::read(hsm_secrets::import::read_file(file)?.expose());
            Some(pin.map_err(|cause| format!("{}: {cause}", file.display()))?)
        }
        // Only its line ending goes, so that this is the way to a PIN that does end in a space.
        None => std::env::var_os(variable).map(|text| Value::new(text.into_vec())).map(|line| {
            let length =
                line.expose().iter().rposition(|byte| !b"\r\n".contains(byte)).map_or(0, |last| last + 1);
            Pin::new(&line.expose()[..length])
        }),
    };
    match pin {
        Some(pin) if pin.is_empty() => {
            Err(format!("{} is empty", file.map_or(variable.into(), Path::to_string_lossy)).into())
        }
        pin => Ok(pin),
    }
}

fn prompt(question: &str) -> Result<Pin, Failure> {
    if !stdin().is_terminal() {
        return Err("no PIN was given; set HSM_PIN or pass --pin-file".into());
    }
    Ok(Pin::new(rpassword::prompt_password(question)?))
}

impl Flags {
    pub fn final_try(&self) -> FinalTry {
        if self.final_try { FinalTry::Spend } else { FinalTry::Refuse }
    }

    /// Whether it can be had with nobody to ask.
    pub fn is_given(&self) -> bool {
        self.pin_file.is_some() || std::env::var_os("HSM_PIN").is_some()
    }

    pub fn read(&self) -> Result<Pin, Failure> {
        given(self.pin_file.as_deref(), "HSM_PIN")?.map_or_else(|| prompt("PIN: "), Ok)
    }

    /// A prompt asks twice, since a slip would set a PIN that no one knows.
    pub fn read_new(&self) -> Result<Pin, Failure> {
        let pin = match given(self.pin_file.as_deref(), "HSM_PIN")? {
            Some(pin) => pin,
            None => {
                let pin = prompt("New PIN: ")?;
                (prompt("Again: ")? == pin)
                    .then_some(pin)
                    .ok_or("the two PINs differ; nothing was changed")?
            }
        };
        match hsm_secrets::pin::read(pin.expose()) {
            Ok(read) if read == pin => Ok(pin),
            _ => {
                Err("no PIN file could hold the new PIN; choose one line with no space at either end".into())
            }
        }
    }
}
