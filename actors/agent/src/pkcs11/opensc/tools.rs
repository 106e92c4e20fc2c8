//! Reaches a SmartCard-HSM or a Pico through OpenSC's tools, for what its module cannot do safely.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    process::{Command, Stdio},
};

use hsm_proto::Pin;

use crate::pkcs11::TokenDescription;

const SELECT_APPLET: &str = "00A404000BE82B0601040181C31F020100";
/// VERIFY without data asks how a PIN stands, and spends no try.
const ASK_USER_PIN: &str = "00200081";
const ASK_SO_PIN: &str = "00200088";
const SUCCESS: u16 = 0x9000;
const NO_SUCH_PIN: u16 = 0x6a88;
const PIN_BLOCKED: u16 = 0x6983;
/// The status word's last digit is the number of tries left.
const TRIES_LEFT: std::ops::RangeInclusive<u16> = 0x63c0..=0x63cf;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Answer {
    /// It has neither a user PIN nor an SO PIN.
    Blank,
    HasPin,
    /// With the reason.
    Unclear(String),
}

/// Runs one of the tools on the token's reader. Gives its standard output and standard error.
fn run(
    program: &str,
    token: &TokenDescription,
    add: impl FnOnce(&mut Command),
) -> Result<(String, String), String> {
    let mut command = Command::new(program);
    add(command.args(["--reader", &token.reader]).stdin(Stdio::null()));
    let output =
        command.output().map_err(|error| format!("cannot run {program}: {error}; install OpenSC"))?;
    let complaint = String::from_utf8_lossy(&output.stderr).split_whitespace().collect::<Vec<_>>().join(" ");
    match output.status.success() {
        true => Ok((String::from_utf8_lossy(&output.stdout).into(), complaint)),
        false => Err(format!("{program} ended with {}: {complaint}", output.status)),
    }
}

/// Asks the card itself about its PINs. The module must be finalised.
///
/// `sc-hsm-tool` would not do: it reports a count of tries that it never got, and ends with 0 regardless.
pub fn ask(token: &TokenDescription) -> Answer {
    let outcome = run("opensc-tool", token, |command| {
        // This driver sends nothing of its own.
        command.args(["--card-driver", "default"]);
        command.args(
            [SELECT_APPLET, ASK_USER_PIN, ASK_SO_PIN].into_iter().flat_map(|apdu| ["--send-apdu", apdu]),
        );
    });
    outcome.map_or_else(Answer::Unclear, |(output, _)| interpret(&output))
}

fn interpret(output: &str) -> Answer {
    let status = |line: &str| {
        let (first, rest) = line.strip_prefix("Received (SW1=0x")?.split_once(", SW2=0x")?;
        u16::from_str_radix(&format!("{first}{}", rest.split_once(')')?.0), 16).ok()
    };
    let exists = |status| [SUCCESS, PIN_BLOCKED].contains(&status) || TRIES_LEFT.contains(&status);
    match output.lines().filter_map(status).collect::<Vec<_>>()[..] {
        [SUCCESS, NO_SUCH_PIN, NO_SUCH_PIN] => Answer::Blank,
        [SUCCESS, user, so] if exists(user) || exists(so) => Answer::HasPin,
        [SUCCESS, user, so] => {
            Answer::Unclear(format!("asked about its PINs, the card answered {user:04X} and {so:04X}"))
        }
        _ => Answer::Unclear("the card does not answer as a SmartCard-HSM".into()),
    }
}

/// Wipes the card, whatever it holds, and gives the tool's standard error: it can fail and still end with 0.
/// `C_InitToken` crashes a Pico, and so does this tool if it is given a label.
pub fn initialize(token: &TokenDescription, pin: &Pin, so_pin: &Pin) -> Result<String, String> {
    let outcome = run("sc-hsm-tool", token, |command| {
        command.args(["--initialize", "--so-pin", "env:HSM_SO_PIN", "--pin", "env:HSM_PIN"]);
        let pins = [("HSM_PIN", pin), ("HSM_SO_PIN", so_pin)];
        command.envs(pins.map(|(name, pin)| (name, OsStr::from_bytes(pin.expose()))));
    });
    outcome.map(|(_, complaint)| complaint)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(statuses: &[u16]) -> Answer {
        let exchange = |status: &u16| {
            format!(
                "Sending: 00 20 \nReceived (SW1=0x{:02X}, SW2=0x{:02X}):\n62 22 b\"\n",
                status >> 8,
                status & 0xff
            )
        };
        interpret(&statuses.iter().map(exchange).collect::<String>())
    }

    #[test]
    fn only_a_selected_applet_that_knows_neither_pin_is_blank() {
        assert_eq!(answer(&[0x9000, 0x6a88, 0x6a88]), Answer::Blank);
        for pins in [[0x63c3, 0x63cf], [0x63c1, 0x6f00], [0x6983, 0x6983], [0x9000, 0x6a88], [0x6a88, 0x63cf]]
        {
            assert_eq!(answer(&[0x9000, pins[0], pins[1]]), Answer::HasPin, "{pins:x?}");
        }
        let unclear: [&[u16]; 5] = [
            &[],
            &[0x9000, 0x6a88],
            &[0x6a82, 0x6a88, 0x6a88],
            &[0x9000, 0x6f00, 0x6a88],
            &[0x9000, 0x6a88, 0x6f00],
        ];
        for statuses in unclear {
            assert!(matches!(answer(statuses), Answer::Unclear(_)), "{statuses:x?}");
        }
    }
}
