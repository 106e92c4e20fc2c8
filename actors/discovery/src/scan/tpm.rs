//! The node's TPM. It is named for its node: only a pod that was given the device could ask it for a name of its own.

use std::io::ErrorKind;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use hsm_proto::discovery::{Attachment, Report};

use super::{Host, explicit};

pub(super) fn scan(host: &Host, path: &str, found: &mut Report) {
    let group = match std::fs::metadata(host.root.join(path.trim_start_matches('/'))) {
        _ if path.is_empty() => Ok(0),
        Ok(node) if node.file_type().is_char_device() => Ok(node.gid()),
        Ok(_) => Err(format!("{path} is not a character device")),
        Err(error) if error.kind() == ErrorKind::NotFound => Err(format!(
            "there is no {path}; turn on TPM 2.0 in the machine's firmware, or leave the node out of spec.nodeSelector"
        )),
        Err(error) => Err(format!("cannot look at {path}: {error}")),
    };
    match group {
        Ok(group) => {
            let attachment = Attachment::Tpm { path: path.into(), group };
            found.tokens.push(explicit(&format!("tpm-{}", host.node_name), attachment, "tpm"));
        }
        Err(problem) => found.problems.push(problem),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_character_device_is_a_tpm() {
        let scanned = |path| {
            let mut found = Report::default();
            scan(&Host::local("node-1"), path, &mut found);
            found
        };
        assert_eq!(scanned("/dev/null").tokens[0].serial, "tpm-node-1");
        for (path, problem) in [("/dev", "not a character device"), ("/dev/no-such-tpm", "firmware")] {
            let Report { tokens, problems } = scanned(path);
            assert!(tokens.is_empty() && problems[0].contains(problem), "{problems:?}");
        }
    }
}
