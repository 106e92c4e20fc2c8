//! Kubernetes names for things whose own names may be anything.

use ring::digest::{SHA256, digest};

/// The longest label value, and the longest name of an extended resource after its domain.
pub const MAX_NAME_LENGTH: usize = 63;

/// The first `digits` of the SHA-256 of `text`, in hex.
pub fn short_hash(text: &str, digits: usize) -> String {
    hex::encode(digest(&SHA256, text.as_bytes())).chars().take(digits).collect()
}

/// Lower case, with a dash for all but letters and digits, and no dash at either end.
pub fn slug(text: &str) -> String {
    let dashed: String =
        text.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' }).collect();
    dashed.trim_matches('-').into()
}

/// A DNS label of at most `length` characters that starts like `parts` joined, and differs when they do.
pub fn distinct_name(parts: &[&str], length: usize) -> String {
    const DIGITS: usize = 10;
    let readable: String = slug(&parts.join("-")).chars().take(length.saturating_sub(DIGITS + 1)).collect();
    slug(&format!("{}-{}", readable.trim_end_matches('-'), short_hash(&parts.join("\0"), DIGITS)))
}

/// The extended resource that stands for one token. The chart's admission policy recognises an operator's
/// resources by the last part, which depends on its namespace alone.
pub fn resource_name(namespace: &str, device: &str, serial: &str) -> String {
    let owner = short_hash(namespace, 8);
    format!("hsm.j5t.io/{}.{owner}", distinct_name(&[device, serial], MAX_NAME_LENGTH - owner.len() - 1))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn look_alikes_get_different_names() {
        let long = "d".repeat(200);
        for (one, other) in [
            (["a", "b-c"], ["a-b", "c"]),
            (["lab", "AB"], ["lab", "ab"]),
            (["lab", "é"], ["lab", "ü"]),
            ([&long, "1"], [&long, "2"]),
        ] {
            assert_ne!(resource_name("ns", one[0], one[1]), resource_name("ns", other[0], other[1]));
        }
    }

    proptest! {
        #[test]
        fn any_text_gives_a_dns_label(device in ".{0,80}", serial in ".{0,80}") {
            let name = distinct_name(&[&device, &serial], MAX_NAME_LENGTH);
            prop_assert!((1..=MAX_NAME_LENGTH).contains(&name.len()));
            prop_assert_eq!(slug(&name), name);
            prop_assert!(resource_name("ns", &device, &serial).len() <= "hsm.j5t.io/".len() + MAX_NAME_LENGTH);
        }
    }
}
