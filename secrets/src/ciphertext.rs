//! Tells the ciphertext of other tools. Stored by mistake, it would replace a live password with noise.

use hsm_proto::{KeyName, Value};

/// A value that is still encrypted.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the value of {key} is encrypted with {tool}; decrypt it first, with `{command}`")]
pub struct Ciphertext {
    key: KeyName,
    tool: &'static str,
    command: &'static str,
}

/// How a whole value starts, the tool that writes it so, and the command that opens it.
const STARTS: [(&str, &str, &str); 6] = [
    ("age-encryption.org/v1\n", "age", "age --decrypt"),
    ("-----BEGIN AGE ENCRYPTED FILE-----", "age", "age --decrypt"),
    ("-----BEGIN PGP MESSAGE-----", "PGP", "gpg --decrypt"),
    ("$ANSIBLE_VAULT;", "Ansible Vault", "ansible-vault view"),
    ("ENC[PKCS7,", "hiera-eyaml", "eyaml decrypt"),
    ("EJ[1:", "ejson", "ejson decrypt"),
];

/// The tool, and the command that opens what it made.
pub(crate) fn recognise(value: &[u8]) -> Option<(&'static str, &'static str)> {
    // SOPS encrypts the values within a file.
    if memchr::memmem::find(value, b"ENC[AES256_GCM,data:").is_some() {
        return Some(("SOPS", "sops decrypt"));
    }
    let value = value.trim_ascii();
    if is_of_vault_transit(value) {
        return Some(("Vault's transit engine", "vault write transit/decrypt/KEY"));
    }
    let found = STARTS.iter().find(|(start, ..)| value.starts_with(start.as_bytes()));
    found.map(|(_, tool, command)| (*tool, *command))
}

/// `vault:v1:`, and in base64 at least a nonce and a tag.
fn is_of_vault_transit(value: &[u8]) -> bool {
    let parts = value.strip_prefix(b"vault:v").and_then(|rest| str::from_utf8(rest).ok()?.split_once(':'));
    parts.is_some_and(|(version, rest)| {
        let is_base64 = rest.chars().all(|c| c.is_ascii_alphanumeric() || "+/=".contains(c));
        version.parse::<u32>().is_ok() && rest.len() >= 40 && is_base64
    })
}

/// Fails on the first value that is ciphertext.
pub fn check<'a>(values: impl IntoIterator<Item = (&'a KeyName, &'a Value)>) -> Result<(), Ciphertext> {
    values.into_iter().try_for_each(|(key, value)| match recognise(value.expose()) {
        Some((tool, command)) => Err(Ciphertext { key: key.clone(), tool, command }),
        None => Ok(()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_tool_has_encrypted_is_ciphertext() {
        let transit = format!("vault:v12:{}\n", "Ab+/".repeat(10));
        for (value, tool) in [
            ("a:\n  b: ENC[AES256_GCM,data:Jw==,iv:x]", Some("SOPS")),
            (&transit, Some("Vault's transit engine")),
            ("\n-----BEGIN PGP MESSAGE-----\n", Some("PGP")),
            ("$ANSIBLE_VAULT;1.1;AES256\n6231", Some("Ansible Vault")),
            ("vault:v1:secret/data/db#password", None),
            ("ENC[it]", None),
            ("-----BEGIN PGP PRIVATE KEY BLOCK-----", None),
            ("AGE-SECRET-KEY-1QQ", None),
        ] {
            assert_eq!(recognise(value.as_bytes()).map(|(tool, _)| tool), tool, "{value}");
        }
    }
}
