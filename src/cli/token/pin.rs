//! Where a PIN comes from: a file, the environment or a prompt, and never the command line.

use std::{
    io::{IsTerminal, stdin},
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
};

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
    pub final_try: bool,
}

/// From the file if there is one, else from the variable if it is set.
pub fn given(file: Option<&Path>, variable: &str) -> Result<Option<Pin>, Failure> {
    let line = match file {
        Some(file) => Some(hsm_secrets::import::read_file(file)?),
        None => std::env::var_os(variable).map(|text| Value::new(text.into_vec())),
    };
    match line.map(|line| Pin::from_line(line.expose())) {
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
    pub fn read(&self) -> Result<Pin, Failure> {
        given(self.pin_file.as_deref(), "HSM_PIN")?.map_or_else(|| prompt("PIN: "), Ok)
    }

    /// A prompt asks twice, since a slip would set a PIN that no one knows.
    pub fn read_new(&self) -> Result<Pin, Failure> {
        if let Some(pin) = given(self.pin_file.as_deref(), "HSM_PIN")? {
            return Ok(pin);
        }
        let pin = prompt("New PIN: ")?;
        if prompt("Again: ")? == pin {
            Ok(pin)
        } else {
            Err("the two PINs differ; nothing was changed".into())
        }
    }
}
