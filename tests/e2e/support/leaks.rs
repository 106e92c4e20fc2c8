//! Finding a value in what others may read, however it is spelled.

use hsm_harness::Fixture;
pub use hsm_harness::spellings;
use serde_json::Value;

/// The first spelling that is there, with what stands before it.
pub fn find_leak(public: &[u8], spellings: &[Vec<u8>]) -> Option<String> {
    spellings.iter().find_map(|spelling| {
        let at = memchr::memmem::find(public, spelling)?;
        Some(public[at.saturating_sub(200)..at + spelling.len()].escape_ascii().to_string())
    })
}

/// Fails if the value is in the log, or in the tenant's objects but for a Secret's data.
pub async fn assert_not_leaked(f: &Fixture, kinds: &str, value: &str) {
    let kinds = format!("{kinds},hsm,events,secrets");
    let listed = f.kubectl(&["get", &kinds, "-n", f.tenant(), "-o", "json"]).await.unwrap();
    let mut listed: Value = serde_json::from_str(&listed).unwrap();
    listed["items"].as_array_mut().unwrap().iter_mut().for_each(|item| item["data"] = Value::Null);
    let public = format!("{listed}{}", f.operator.log());
    assert_eq!(find_leak(public.as_bytes(), &spellings("k", value.as_bytes())), None);
}

#[test]
fn the_search_finds_what_other_tools_make_of_a_value() {
    let spellings = spellings("password", b"canary-7f3a");
    for pipeline in [
        "printf canary-7f3a",
        "printf x:canary-7f3a | base64",
        "printf u:xx:canary-7f3a!! | base64",
        "printf canary-7f3a | od -An -tx1 | tr -d ' '",
        "echo canary-7f3a | sha1sum",
        "printf passwordcanary-7f3a | sha256sum | cut -c 1-12",
        "printf canary-7f3a | openssl dgst -sha512 -binary | base64",
    ] {
        let output = std::process::Command::new("sh").args(["-c", pipeline]).output().unwrap().stdout;
        assert!(find_leak(&output, &spellings).is_some(), "{pipeline}");
    }
    assert_eq!(find_leak(b"canary-7f3b", &spellings), None);
}
