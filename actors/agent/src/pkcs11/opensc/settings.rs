//! OpenSC's configuration: the machine's own, and a list of the readers that this process must leave alone.

use std::{env, fs, io, path::PathBuf, sync::OnceLock};

use crate::pkcs11::configuration::{Configuration, provide};

const VARIABLE: &str = "OPENSC_CONF";
const USUAL_FILES: [&str; 2] = ["/etc/opensc/opensc.conf", "/etc/opensc.conf"];

/// The file that OpenSC reads at each start, and the machine's settings.
static IN_USE: OnceLock<(Configuration, Vec<u8>)> = OnceLock::new();

/// Call it before any thread is started.
pub fn configure() -> io::Result<()> {
    let files = env::var_os(VARIABLE).map_or(USUAL_FILES.map(PathBuf::from).into(), |file| vec![file.into()]);
    let machines = files.into_iter().find_map(|file| fs::read(file).ok()).unwrap_or_default();
    let _ = IN_USE.set((provide(VARIABLE, &machines)?, machines));
    Ok(())
}

/// Whether OpenSC may keep the card to itself while it is logged in. A second connection would then wait for ever.
pub fn may_lock_card() -> bool {
    let text = IN_USE.get().map(|(_, machines)| String::from_utf8_lossy(machines)).unwrap_or_default();
    let mut settings =
        text.lines().filter_map(|line| line.split('#').next()).flat_map(|line| line.split(';'));
    settings.any(|setting| {
        ["lock_login", "atomic"].iter().any(|name| setting.contains(name)) && !setting.contains("false")
    })
}

/// Takes effect when the module is next initialised.
pub fn ignore(readers: &[&String]) -> io::Result<()> {
    let Some((file, machines)) = IN_USE.get() else { return Ok(()) };
    let program = env::current_exe()?.display().to_string();
    file.replace(&[machines, ignoring(readers, &program).as_bytes()].concat())
}

/// OpenSC reads the first block for the program's path, and the first for its module. The machine's settings may
/// have taken the second, and older releases do not know the first.
fn ignoring(readers: &[&String], program: &str) -> String {
    let names: Vec<_> = readers.iter().map(|name| quoted(name)).collect();
    let block = |app: &str| format!("\napp {} {{ ignored_readers = {}; }}\n", quoted(app), names.join(", "));
    if names.is_empty() { String::new() } else { block(program) + &block("opensc-pkcs11") }
}

/// A device chooses its reader's name, so only the end of it that needs no escapes is used. OpenSC matches any part.
fn quoted(text: &str) -> String {
    let is_special = |c: char| c == '"' || c == '\\' || c == char::REPLACEMENT_CHARACTER || c.is_control();
    format!("\"{}\"", text.rsplit(is_special).next().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_readers_name_stays_text() {
        let text = super::ignoring(&[&"A\"; debug = 9; x = \"B (CAFE) 00 00".into()], "/hsm-operator");
        assert!(
            text.contains(r#"app "/hsm-operator" { ignored_readers = "B (CAFE) 00 00"; }"#)
                && !text.contains("debug")
        );
        assert_eq!(super::ignoring(&[], "/hsm-operator"), "");
    }
}
