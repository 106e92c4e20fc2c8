//! The Go operator's way of writing a command line, turned into ours.

use std::ffi::OsString;

/// `--mode=NAME` becomes the subcommand, and Go's `-flag` becomes `--flag`. A command line without
/// `--mode` is left as it is.
pub fn modernise(arguments: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut arguments: Vec<OsString> = arguments.into_iter().collect();
    let mode = arguments.iter().enumerate().skip(1).find_map(|(at, argument)| match argument.to_str()? {
        "--mode" => Some((at..at + 2, arguments.get(at + 1)?.clone())),
        other => Some((at..at + 1, other.strip_prefix("--mode=")?.into())),
    });
    let Some((place, mode)) = mode else { return arguments };
    arguments.drain(place);
    for argument in &mut arguments {
        let name = argument.to_str().and_then(|text| text.strip_prefix('-'));
        if let Some(name) = name.filter(|name| name.len() > 1 && name.starts_with(char::is_alphabetic)) {
            *argument = format!("--{name}").into();
        }
    }
    arguments.insert(1, mode);
    arguments
}

#[cfg(test)]
mod tests {
    #[test]
    fn go_command_lines_become_subcommands() {
        for (given, meant) in [
            ("op --mode=agent -port=1 -slot-id -1", "op agent --port=1 --slot-id -1"),
            ("op --log-level debug --mode manager -h", "op manager --log-level debug -h"),
            ("op token get -path", "op token get -path"),
            ("op --mode", "op --mode"),
        ] {
            assert_eq!(
                super::modernise(given.split(' ').map(Into::into)),
                meant.split(' ').collect::<Vec<_>>()
            );
        }
    }
}
