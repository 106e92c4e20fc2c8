use hsm_proto::{MAX_SECRET_BYTES, Value};
use proptest::prelude::*;

use super::nesting::{MAX_BRANCHES, MAX_TAG_BYTES};
use super::*;

fn render(source: &str, value: &[u8]) -> Result<Vec<u8>, String> {
    let data = ["v", "tls.crt"].map(|key| (key.to_owned(), Value::new(value))).into();
    let rendered = engine::render(&[("out".into(), source.into())].into(), &data, Purpose::Values)
        .map_err(|e| e.to_string())?;
    assert_eq!(rendered.len(), 1);
    Ok(rendered["out"].expose().to_vec())
}

#[test]
fn helpers_encode_and_decode() {
    for (source, value, expected) in [
        ("{{ v }}\n", "a\r\n", "a\r\n\n"),
        ("{{ keys['tls.crt'] }}", "<&>", "<&>"),
        ("{{ v | b64encode }}", "hi", "aGk="),
        ("{{ v | b64decode }}", "aGk=\n", "hi"),
        ("{{ v | urlencode }}", "p@ss/w: +é~", "p%40ss%2Fw%3A%20%2B%C3%A9~"),
        ("{{ {'a': [v, 1, true, none]} | tojson }}", "q\"\n", r#"{"a":["q\"\n",1,true,null]}"#),
        ("{{ (v | fromjson).db.port }}", r#"{"db": {"port": 5432}}"#, "5432"),
        ("{{ v | b64enc | b64dec | quote }}", "a\"\n\u{85}", r#""a\"\n\u0085""#),
        ("{{ v | sha256 }}", "abc", "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"),
        (
            "{{ {'db': {'no': v, 'hosts': [{'a': 1, 'b': []}, true]}} | toyaml }}",
            "007\n",
            "db:\n  hosts:\n    - a: 1\n      b: []\n    - true\n  \"no\": \"007\\n\"",
        ),
        ("{% for x in v | fromjson %}{{ x }} {% endfor %}", "[true, 1.10, 1e3, -7]", "true 1.10 1e3 -7 "),
        ("{{ (v | fromjson)[0] * 2 }} {{ (v | fromjson)[0] | quote }}", "[1.250]", "2.5 \"1.250\""),
        ("{{ (v | fromjson).x or 'd' }}", r#"{"x": null}"#, "d"),
        ("{{ missing | default('d') }}", "", "d"),
        (
            "{{ dockerconfigjson('r.example', 'u', v) }}",
            "p",
            r#"{"auths":{"r.example":{"auth":"dTpw","password":"p","username":"u"}}}"#,
        ),
    ] {
        assert_eq!(render(source, value.as_bytes()), Ok(expected.into()), "{source}");
    }
}

#[test]
fn an_error_names_its_cause_and_never_a_value() {
    let chain = format!("{{{{ v{} }}}}", "~v".repeat(50_000));
    for (source, cause) in [
        ("\n{{ pasword }}", "line 2: pasword is undefined; the names here are:"),
        ("{{ pasword | b64encode }}", "pasword is undefined"),
        ("{{ keys[v] }}", "undefined"),
        ("{{ v | fromjson }}", "not JSON"),
        ("{{ v | b64decode }}", "not base64"),
        ("{{ v | int }}", "invalid operation"),
        ("{{ [1] | map(v) | join }}", "unknown filter"),
        ("{{ v | trim | toYaml }}", "unknown filter toYaml; use toyaml"),
        ("{{ .v | b64enc }}", "; write {{ v }}"),
        ("{{ index . \"tls.crt\" }}", "; write {{ keys['tls.crt'] }}"),
        ("{{ tls.crt }}", "; write {{ keys['tls.crt'] }}"),
        ("{{ 'null' | fromjson }}", "null cannot be printed"),
        ("{{ ('[1.1, 1.10]' | fromjson)[0] }}", "in two ways"),
        ("{{ keys }}", "use tojson"),
        ("{{ v", "syntax error"),
        ("{% include '/etc/passwd' %}", "syntax error"),
        ("{{ env('HOME') }}", "unknown function"),
        ("{{ lookup('v1', 'Secret', 'other', 'x') }}", "unknown function"),
        ("{{ getHostByName('example.com') }}", "unknown function"),
        ("{{ debug() }}", "unknown function"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "too many steps"),
        ("{{ (v * 9000000) | length }}", "too much memory"),
        ("{{ v * 200000 }}", "larger than"),
        (&chain, "split it"),
        (&format!("{{# {{{{ ' #}}{chain}"), "split it"),
        (&"{% elif v %}".repeat(50_000), "elif"),
    ] {
        let error = render(source, b"canary!").unwrap_err();
        assert!(error.contains(cause) && !error.contains("canary"), "{source:.80}: {error}");
    }
}

#[test]
fn the_longest_allowed_chain_fits_the_stack() {
    let chain = format!("{{{{v{}}}}}", "~v".repeat(MAX_TAG_BYTES / 2 - 1));
    assert_eq!(render(&chain, b"x").unwrap().len(), MAX_TAG_BYTES / 2);
    let branches =
        format!("{{% if 0 %}}{}{{% else %}}{chain}{{% endif %}}", "{% elif 0 %}".repeat(MAX_BRANCHES));
    assert_eq!(render(&branches, b"x").unwrap().len(), MAX_TAG_BYTES / 2);
}

#[test]
fn labels_see_no_value() {
    let variables = [("name".into(), Value::new("db"))].into();
    let label =
        |source: &str| engine::render(&[("l".into(), source.into())].into(), &variables, Purpose::Metadata);
    assert_eq!(label("{{ name }}-x").unwrap()["l"].expose(), b"db-x");
    assert!(label("{{ keys }}").is_err() && label("{{ password }}").is_err());
}

#[test]
fn a_largest_binary_value_passes_through() {
    let value = vec![0xff; MAX_SECRET_BYTES];
    assert!(render("{{ v }}", &value) == Ok(value));
}

proptest! {
    #[test]
    fn yaml_reads_back_any_text(text in "[ -~\\x00-\\x1f\\x7f-\\xa1\\u{2028}\\u{feff}]{0,20}") {
        let yaml = render("{{ {v: [v]} | toyaml }}", text.as_bytes()).unwrap();
        let read: BTreeMap<String, Vec<String>> = serde_saphyr::from_slice(&yaml).unwrap();
        prop_assert_eq!(read, [(text.clone(), vec![text])].into());
    }

    #[test]
    fn bytes_pass_through_unharmed(parts in prop::collection::vec(prop_oneof![
        any::<u8>().prop_map(|byte| vec![byte]),
        (0x10_FDFEu32..0x10_FF02).prop_map(|c| char::from_u32(c).unwrap().to_string().into_bytes()),
    ], 0..40)) {
        let value = parts.concat();
        prop_assert_eq!(render("{{ v }}", &value), Ok(value.clone()));
        prop_assert_eq!(render("{{ ('' ~ v) | b64encode | b64decode }}", &value), Ok(value));
    }
}
