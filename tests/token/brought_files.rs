//! Files as other programs write them, and as people save them.

use std::process::Command;

use hsm_harness::{Process, eventually, free_port, run, tool};
use strict_token::Profile;

use crate::offline::{AGE_KEYS, OfflineToken, text};

fn with_arguments(mut command: Command, line: &str) -> Command {
    command.args(line.split(' '));
    command
}

/// As Notepad, PowerShell and a paste leave it.
fn saved(text: &str) -> [Vec<u8>; 3] {
    let windows = format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    [windows.into(), utf16, format!("\n{text}\n\n").into()]
}

#[tokio::test]
async fn what_vault_prints_gives_the_secret_inside_or_is_refused_by_name() {
    let (offline, address) = (OfflineToken::strict(Profile::Plain), format!("127.0.0.1:{}", free_port()));
    let vault = |line: &str| {
        let mut command = with_arguments(tool("vault"), line);
        command
            .env("HOME", offline.path(""))
            .env("VAULT_TOKEN", "root")
            .env("VAULT_ADDR", format!("http://{address}"));
        command
    };
    // Otherwise it would take the next port too.
    let config = offline.file("vault.hcl", "disable_clustering = true").path("vault.hcl");
    let _server = Process::spawn(
        "Vault",
        vault(&format!(
            "server -dev -dev-root-token-id=root -dev-listen-address={address} -config={}",
            config.display()
        )),
    );
    let secret = br#"{"password": "007", "data": "a\nb\n", "on": "null"}"#;
    eventually("Vault takes a secret", async || run(vault("kv put secret/db -"), secret).await).await;
    for line in [
        "secrets enable -path=old -version=1 kv",
        "kv put old/db -",
        "secrets enable transit",
        "write -f transit/keys/k",
    ] {
        run(vault(line), secret).await.unwrap();
    }
    let export = async |line: &str| offline.file("export", run(vault(line), b"").await.unwrap());
    let expected: serde_json::Value = serde_json::from_slice(secret).unwrap();
    for what in ["json secret/db", "yaml secret/db", "json old/db", "yaml old/db"] {
        export(&format!("kv get -format={what}")).await;
        for line in ["import export --path db --replace", "put db --from-file export"] {
            offline.ok("put db --from-literal other=1");
            offline.ok(line);
            assert_eq!(
                offline.ok("get db").parse::<serde_json::Value>().unwrap(),
                expected,
                "{what}: {line}"
            );
        }
    }
    run(vault("kv delete secret/db"), b"").await.unwrap();
    for (line, cause) in [
        ("kv get old/db", "-format=json"),
        ("kv get -format=json secret/db", "deleted in Vault"),
        ("kv metadata get -format=json secret/db", "holds no values"),
        ("kv get -wrap-ttl=1m -format=json old/db", "vault unwrap"),
        ("write -format=json transit/encrypt/k plaintext=cHc=", "transit engine"),
    ] {
        export(line).await;
        offline.fails("import export --path db", cause);
        offline.fails("put db --from-file export", cause);
    }
}

#[tokio::test]
async fn what_sops_has_encrypted_is_refused_on_every_route_and_imports_once_decrypted() {
    let offline = OfflineToken::strict(Profile::Plain);
    offline.ok("put db --from-literal PASSWORD=live");
    let sops = async |line: String| {
        let mut command = with_arguments(tool("sops"), &line);
        command.current_dir(offline.path("")).env("SOPS_AGE_KEY", &AGE_KEYS.1);
        run(command, b"").await.unwrap()
    };
    let manifest = "apiVersion: v1\nkind: Secret\nmetadata: {name: db}\nstringData: {PASSWORD: new}\n";
    for (file, plain, flags) in [
        ("a.env", "PASSWORD=new\n", ""),
        ("a.json", r#"{"PASSWORD": "new"}"#, ""),
        ("a.yaml", "PASSWORD: new\n", ""),
        ("secret.yaml", manifest, " --encrypted-regex stringData"),
    ] {
        offline.file(file, plain);
        sops(format!("encrypt -i --age {}{flags} {file}", AGE_KEYS.0)).await;
        for route in ["import FILE --path db", "put db --from-file FILE", "put db --from-file PASSWORD=FILE"]
        {
            offline.fails(&route.replace("FILE", file), "sops decrypt");
        }
        offline.file("piped", sops(format!("decrypt {file}")).await).ok("import piped --path moved");
        assert_eq!(offline.ok("get moved --key PASSWORD"), "new");
        offline.ok("delete moved");
    }
    offline.fails("put db --from-env-file a.env", "sops decrypt");
    assert_eq!(offline.ok("get db --key PASSWORD"), "live");
    offline.ok("put kept --from-file file=a.yaml --allow-ciphertext");
}

#[test]
fn what_the_tool_prints_imports_back() {
    let offline = OfflineToken::strict(Profile::Plain);
    offline.file("binary", Vec::from_iter(0..=255));
    for values in ["--from-file k=binary", "--from-file k=binary --from-literal base64=cHc="] {
        offline.ok(&format!("put a {values}"));
        offline.file("b.json", offline.ok("get a")).ok("import b.json --replace");
        offline.ok("put c --from-file b.json");
        let secrets = offline.secrets();
        assert!(secrets["a"] == secrets["b"] && secrets["a"] == secrets["c"]);
    }
}

#[test]
fn a_pin_file_works_however_it_was_saved_or_costs_no_try() {
    let offline = OfflineToken::strict(Profile::Card);
    for bytes in saved(offline.pin) {
        offline.file("pin", bytes).ok("list --pin-file pin");
    }
    for (text, cause) in [
        (format!("{} \n", offline.pin), "ends with a space"),
        (format!("# PIN\n{}", offline.pin), "several lines"),
    ] {
        offline.file("pin", text).fails("list --pin-file pin", cause);
    }
    assert_eq!(offline.token.wrong_pins(), 0);
}

#[test]
fn keys_and_backups_open_however_they_were_saved() {
    let offline = OfflineToken::strict(Profile::Plain);
    offline.ok("put a --from-literal k=1");
    for (recipients, key) in saved(&AGE_KEYS.0).into_iter().zip(saved(&format!("# mine\n{} ", AGE_KEYS.1))) {
        let armored =
            offline.file("recipients", recipients).file("key", key).ok("export -R recipients --armor");
        let mut age = with_arguments(tool("age"), "--decrypt --identity clean backup");
        offline.file("clean", &AGE_KEYS.1).file("backup", &armored);
        let plain = age.current_dir(offline.path("")).output().unwrap();
        assert!(plain.status.success(), "{}", text(&plain));
        for backup in saved(&armored).into_iter().chain(saved(str::from_utf8(&plain.stdout).unwrap())) {
            assert_eq!(offline.file("backup", backup).ok("import backup --identity key"), "a unchanged\n");
        }
    }
}
