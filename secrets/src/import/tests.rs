use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

/// One line a key: `path key "value"`.
fn read_with(file: &str, bytes: impl AsRef<[u8]>, options: &Options) -> Result<Vec<String>, String> {
    let import = parse(Path::new(file), bytes.as_ref(), options).map_err(|error| error.to_string())?;
    let lines = import.secrets.iter().flat_map(|(path, content)| {
        let show = |value: &hsm_proto::Value| String::from_utf8_lossy(value.expose()).into_owned();
        content.data.iter().map(move |(key, value)| format!("{path} {key} {:?}", show(value)))
    });
    Ok(lines.collect())
}

fn read(file: &str, bytes: impl AsRef<[u8]>) -> Result<Vec<String>, String> {
    read_with(file, bytes, &Options::default())
}

const ENV: &str = "# note\nexport PIN=007\n\nRATE = 1.10 # percent\nKEY=\"a\nbé\"\n";
const JSON: &str = "{\n  \"PIN\": \"007\",\n  \"RATE\": 1.10,\n  \"KEY\": \"a\\nbé\"\n}\n";
const YAML: &str = "---\n# note\nPIN: 007\nRATE: 1.10 # percent\nKEY: |-\n  a\n  bé\n";
const NESTED: &str = "db:\n  PIN: 007\n  RATE: 1.10\n  KEY: \"a\\nbé\"\n";
const MANIFEST: &str = "apiVersion: v1\nkind: Secret\nmetadata:\n  name: db\n  creationTimestamp: null\n\
                        data:\n  PIN: MDA3\n  RATE: eA==\nstringData:\n  RATE: 1.10\n  KEY: \"a\\nbé\"\n";

#[test]
fn every_way_of_saving_a_file_gives_the_same_secret() {
    let utf16 =
        |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    for (file, text) in
        [("db.env", ENV), ("db.json", JSON), ("db.yaml", YAML), ("x.yml", NESTED), ("x.yaml", MANIFEST)]
    {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        for saved in [
            text.into(),
            text.trim_end().into(),
            text.replace('\n', "\r").into(),
            format!("{windows}\u{1a}").into(),
            utf16(&windows, u16::to_le_bytes),
            utf16(&windows, u16::to_be_bytes),
        ] {
            for file in [file, "db.txt"] {
                let expected = [r#"db KEY "a\nbé""#, r#"db PIN "007""#, r#"db RATE "1.10""#];
                assert_eq!(read(file, &saved).unwrap(), expected, "{file} {saved:?}");
            }
        }
    }
}

#[test]
fn no_encoding_is_guessed() {
    for bytes in [&b"k\0=\0v\0"[..], b"\0k\0=\0v", b"\xff\xfe\0\0k\0\0\0", b"\xff\xfek\0=\0v", b"k=\xe9"] {
        let error = read("s.env", bytes).unwrap_err();
        assert!(error.contains("nor UTF-16 with a byte order mark; save it as UTF-8"), "{error}");
    }
    assert_eq!(read("s.env", "k=\u{fffd}").unwrap(), ["s k \"\u{fffd}\""]);
}

#[test]
fn values_are_kept_as_typed() {
    for (file, text, value) in [
        ("s.env", "k=a=b#c$HOME", "a=b#c$HOME"),
        ("s.env", "k=#a", "#a"),
        ("s.env", "k=", ""),
        ("s.env", "k=' a \\n \"b\" # c' # d", " a \\n \"b\" # c"),
        ("s.env", r#"k="a\n\"b\" \\ \d""#, "a\n\"b\" \\ \\d"),
        ("s.env", "k=`one #two`", "one #two"),
        ("s.env", r"k='it\'s'", "it's"),
        ("s.env", r"k='C:\dir\' # c", r"C:\dir\"),
        ("s.env", "\texport\tk=it's", "it's"),
        ("s.json", r#"{"k": 1e3}"#, "1e3"),
        ("s.json", r#"{"k": 12345678901234567890123}"#, "12345678901234567890123"),
        ("s.json", r#"{"k": null}"#, ""),
        ("s.json", r#"{"k": [1, "a \" b"]}"#, r#"[1,"a \" b"]"#),
        ("s.yaml", "k: no", "no"),
        ("s.yaml", "k: 0x1F", "0x1F"),
        ("s.yaml", "k: 'null'", "null"),
        ("s.yaml", "k:", ""),
        ("s.yaml", "k: !!binary YQo=", "a\n"),
        ("s.yaml", "<<: &base {k: 1}\nk: 2", "2"),
    ] {
        assert_eq!(read(file, text).unwrap(), [format!("s k {value:?}")], "{text}");
    }
}

#[test]
fn errors_give_the_line_and_the_cause_but_not_the_value() {
    for (file, text, cause) in [
        ("s.env", &b"a=1\ncanary"[..], "expected KEY=VALUE"),
        ("s.env", b"a=1\nb=\"canary\nc=3", "never closed"),
        ("s.env", b"a=1\nb=\"canary\nc=\"3\"", "middle of line 3"),
        ("s.env", b"a=1\nb='can'ary", "follows the closing quote"),
        ("s.env", b"canary=1\ncanary=2", "on line 1 too"),
        ("s.env", b"a=1\nthe canary=2", "a key must be"),
        ("s.env", b"a=1\nb=canary\xe9", "not UTF-8"),
        ("s.env", "a=1\nb=“canary”".as_bytes(), "typographic"),
        ("s.json", b"{\n\"a\": canary}", "not valid JSON"),
        ("s.json", b"{\n\"a\": 007}", "put it in quotes"),
        ("s.json", b"{\"a\": 1,\n\"a\": \"canary\"}", "on line 1 too"),
        ("s.json", b"{\"a\": {\"k\": 1},\n\"b\": \"canary\"}", "--path"),
        ("s.json", b"{\"a\": \"canary\",\n}", "remove the comma"),
        ("s.json", b"{\n// canary\n}", "no comments"),
        ("s.json", b"\n```json\n{}", "Markdown"),
        ("s.yaml", "a:\u{a0}canary\nb: 1".as_bytes(), "no-break space"),
        ("s.yaml", b"a: 1\nb: #canary", "quote it"),
        ("s.yaml", b"a: 1\nb: &canary", "quote it"),
        ("s.yaml", b"a: 1\nb: !canary", "quote it"),
        ("s.yaml", b"a: 1\nb: *canary", "anchor"),
        ("s.yaml", b"a: 1\nb: @canary", "quote the value"),
        ("s.yaml", b"a: 1\nb: [canary]", "quote it"),
        (
            "s.yaml",
            b"{apiVersion: v1, kind: Secret, metadata: {name: a},\n data: {a: canary!}}",
            "not base64",
        ),
    ] {
        let error = read(file, text).unwrap_err();
        assert!(error.starts_with(&format!("{file}: line 2: ")) && error.contains(cause), "{error}");
        assert!(!error.contains("canary"), "{error}");
    }
}

#[test]
fn a_manifest_lands_where_an_hsmsecret_of_its_name_looks() {
    let list = "apiVersion: v1\nkind: List\nitems:\n- {kind: ConfigMap, data: {a: b}}\n\
                - {kind: Secret, metadata: {name: db, namespace: prod}, data: {a: Yg==}}\n---\n";
    assert_eq!(read("all.yaml", list).unwrap(), [r#"ns/prod/db a "b""#]);
    let elsewhere = Options { prefix: Some("ns/test/".into()), ..Options::default() };
    assert_eq!(read_with("all.yaml", list, &elsewhere).unwrap(), [r#"ns/test/db a "b""#]);
}

#[test]
fn a_bitwarden_export_gives_one_secret_for_each_entry() {
    let export = r#"{"projects": [{"id": "1", "name": "Shop"}, {"id": "2", "name": "Blog"}], "secrets": [
        {"key": "Stripe key (live)", "value": "sk", "note": "billing", "projectIds": ["1"]},
        {"key": "db", "value": "a", "projectIds": ["1"]}, {"key": "db", "value": "b", "projectIds": ["2"]}]}"#;
    let expected = [r#"Stripe-key-live value "sk""#, r#"Shop/db value "a""#, r#"Blog/db value "b""#];
    assert_eq!(read("export.json", export).unwrap(), expected);
    let import = parse(Path::new("-"), export.as_bytes(), &Options::default()).unwrap();
    assert_eq!(import.secrets[0].1.metadata.description, "billing");
    assert_eq!(import.notes[0], "line 2: stored as Stripe-key-live");
}

#[test]
fn files_that_would_be_misread_are_refused() {
    let bomb: String =
        (1..12).map(|n| format!("k{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9))).collect();
    for (file, text, cause) in [
        (".env", "a=1", "give --path"),
        ("s.env", "# nothing\n", "no secret"),
        ("s.yaml", "apiVersion: v1\nkind: secret", "kind is not Secret"),
        ("s.yaml", "a: ENC[x]\nsops: {mac: x}", "SOPS"),
        ("s.env", "a=ENC[AES256_GCM,data:x]\nsops_version=3", "the value of a is encrypted with SOPS"),
        ("s.yaml", "$ANSIBLE_VAULT;1.1;AES256\n62", "encrypted with Ansible Vault"),
        ("s.yaml", "apiVersion: bitnami.com/v1alpha1\nkind: SealedSecret", "--from-namespace"),
        (
            "s.yaml",
            "{apiVersion: v1, kind: Secret, type: helm.sh/release.v1, metadata: {name: h}}",
            "skipped h",
        ),
        ("s.p12", "0\u{2}\u{1}\0", "--from-file KEY=FILE"),
        ("s.json", r#"{"ARN": "a", "Name": "n", "VersionIdsToStages": {}}"#, "no SecretString"),
        ("s.json", r#"{"SecretValues": [], "Errors": [{}]}"#, "could not give every secret"),
        (
            "s.json",
            r#"{"Parameter": {"Name": "n", "Type": "SecureString", "Value": "AQICAHx"}}"#,
            "--with-decryption",
        ),
        (
            "s.json",
            r#"{"path": "p", "data": {"k": "dg=="}, "checksum": "c", "deviceCount": 1}"#,
            "text or base64",
        ),
        ("s.yaml", "p:\n  a.b: 1\n  a: {b: 2}", "same key"),
        ("s.json", r#"{"encrypted": false, "items": []}"#, "Secrets Manager"),
        ("s.json", &format!("{}{}", "[".repeat(100), "]".repeat(100)), "too deep"),
        ("s.yaml", &format!("k0: &a0 {}\n{bomb}", "x".repeat(10_000)), "expand too far"),
    ] {
        let error = read(file, text).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_file_under_an_explicit_key_is_never_interpreted() {
    let directory = tempfile::tempdir().unwrap();
    let all_bytes: Vec<u8> = (0..=255).collect();
    for (argument, name, bytes, key, value) in [
        ("k=", "a.env", &b"x=1\r\n"[..], "k", &b"x=1\r\n"[..]),
        ("k=", "a.der", &all_bytes, "k", &all_bytes),
        ("", "a.env", b"x=1\r\n", "x", b"1"),
        ("", "settings", br#"{"x": 1}"#, "x", b"1"),
        ("", "pw.txt", b"Tr0ub4dor=xK9", "pw", b"Tr0ub4dor=xK9"),
        ("", "settings", b"# two lines\nx=1\n", "x", b"1"),
        ("", "aws.json", br#"{"ARN": "a", "Name": "n", "SecretString": "{\"x\": 1}"}"#, "x", b"1"),
        ("", "s.yaml", b"{apiVersion: v1, kind: Secret, metadata: {name: s}, data: {x: MQ==}}", "x", b"1"),
        ("", "config.yaml", b"{apiVersion: v1, kind: Config}", "config", b"{apiVersion: v1, kind: Config}"),
        ("", "token.txt", b"dGVzdA==\n", "token", b"dGVzdA==\n"),
    ] {
        let file = directory.path().join(name);
        std::fs::write(&file, bytes).unwrap();
        let sources =
            ValueSources { from_file: vec![format!("{argument}{}", file.display())], ..Default::default() };
        assert_eq!(
            sources.read().unwrap().data,
            [(key.parse().unwrap(), hsm_proto::Value::new(value))].into()
        );
    }
}

#[test]
fn an_export_gives_the_secret_inside() {
    for (export, expected) in [
        (r#"{"ARN": "a", "Name": "prod/db", "SecretString": "{\"k\": \"007\"}"}"#, r#"prod/db k "007""#),
        (
            r#"{"SecretValues": [{"ARN": "a", "Name": "n", "SecretString": "pw"}], "Errors": []}"#,
            r#"n value "pw""#,
        ),
        (r#"{"ARN": "a", "Name": "n", "SecretBinary": "cHc="}"#, r#"n value "pw""#),
        (
            r#"{"Parameters": [{"Name": "/app/pw", "Type": "SecureString", "Value": "pw"}]}"#,
            r#"app/pw value "pw""#,
        ),
        (r#"{"name": "projects/1/secrets/n/versions/2", "payload": {"data": "Pz8_"}}"#, r#"n value "???""#),
        (
            r#"{"id": "https://v.example/secrets/n/1", "value": "pw", "attributes": {"enabled": true, "recoveryLevel": "x"}}"#,
            r#"n value "pw""#,
        ),
        (
            r#"{"title": "My DB", "vault": {"id": "v"}, "category": "LOGIN", "fields": [{"id": "n"}, {"label": "api key", "value": "pw"}]}"#,
            r#"My-DB api-key "pw""#,
        ),
        (r#"{"k": {"sensitive": true, "type": "string", "value": "pw"}}"#, r#"s k "pw""#),
        (r#"{"K": {"computed": "pw", "note": ""}}"#, r#"s K "pw""#),
        (
            r#"{"success": true, "message": "m", "data": {"path": "p", "checksum": "c", "data": {"k": "cHc="}}}"#,
            r#"p k "pw""#,
        ),
        (r#"{"k": {"base64": "/w=="}}"#, "s k \"\u{fffd}\""),
        (r#"{"p": {"base64": "cHc="}}"#, r#"p base64 "cHc=""#),
    ] {
        assert_eq!(read("s.json", export), Ok(vec![expected.into()]), "{export}");
    }
}

#[test]
fn nested_yaml_gives_dotted_keys() {
    let values =
        "replicas: 2\nresources: {}\ndb:\n  auth: {password: 007}\n  tls: null\n  hosts: [a]\n  a/b: c\n";
    assert!(read("values.yaml", values).unwrap_err().contains("give --path"));
    let options = Options { path: "v".parse().ok(), ..Options::default() };
    assert_eq!(
        read_with("values.yaml", values, &options).unwrap(),
        [
            r#"v db.a-b "c""#,
            r#"v db.auth.password "007""#,
            r#"v db.hosts.0 "a""#,
            r#"v db.tls """#,
            r#"v replicas "2""#
        ]
    );
    assert!(read_with("values.yaml", "db:\n  password: #canary", &options).unwrap_err().contains("quote it"));
}

#[test]
fn a_line_that_dialects_read_differently_gets_a_remark() {
    for (text, remark) in [
        ("a=1\nb=x\\ny", "two characters"),
        ("a=1\nb=${PASS}", "not expanded"),
        ("a=1\nb=abc #1", "comment"),
        ("a=QUJD\nZGVm==", "ends the value above"),
        ("a=QUJD\nZGVmZ2g=", "ends the value above"),
    ] {
        let notes = parse_env(Path::new("s.env"), text.as_bytes()).unwrap().notes;
        assert!(
            matches!(&*notes, [only] if only.starts_with("line 2: ") && only.contains(remark)),
            "{notes:?}"
        );
    }
    assert!(parse_env(Path::new("s.env"), b"a='${A} #\\n'\nEMPTY=\nb=p$#w").unwrap().notes.is_empty());
}

#[test]
fn files_that_would_share_a_key_are_refused_and_a_directory_names_each() {
    let directory = tempfile::tempdir().unwrap();
    let files = ["tls.crt", "tls.key"].map(|name| directory.path().join(name).display().to_string());
    files.iter().for_each(|file| std::fs::write(file, "a=b\n").unwrap());
    std::fs::create_dir(directory.path().join("below")).unwrap();
    let read = |from_file| ValueSources { from_file, ..Default::default() }.read();
    let error = read(files.to_vec()).unwrap_err().to_string();
    assert!(
        error.ends_with(&format!("--from-file tls.crt={} --from-file tls.key={}", files[0], files[1])),
        "{error}"
    );
    let values = read(vec![directory.path().display().to_string()]).unwrap();
    assert_eq!(Vec::from_iter(values.data.keys().map(KeyName::as_str)), ["tls.crt", "tls.key"]);
    assert!(values.notes[0].contains("ends with a newline"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_printed_env_line_reads_back(text in "[ab'\"`$#= \\\\\r\n\t\u{1a}\u{feff}]{0,12}") {
        let (key, value): (KeyName, _) = ("k".parse().unwrap(), hsm_proto::Value::new(&*text));
        let values = parse_env(Path::new("s.env"), print_env(&key, &value).unwrap().as_bytes()).unwrap();
        prop_assert!(values.data == [(key, value)].into() && values.notes.is_empty());
    }

    #[test]
    fn any_text_survives_quoting_and_no_text_panics(value in "[ -~é\n\t]{0,24}") {
        let json = serde_json::to_string(&value).unwrap();
        for (file, text) in [("s.env", format!("k={json}")), ("s.json", format!("{{\"k\":{json}}}")), ("s.yaml", format!("k: {json}"))] {
            prop_assert_eq!(read(file, text), Ok(vec![format!("s k {value:?}")]));
            read(file, &value).ok();
        }
    }
}
