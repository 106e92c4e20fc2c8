//! openCryptoki, NSS and `p11-kit server`, where they differ.

use std::process::Command;

use super::{Module, Rig, new_serial};
use crate::offline::{OfflineToken, failed, text};

#[test]
fn opencryptoki_gets_an_so_pin_that_it_takes() {
    let rig = Rig::blank(Module::OpenCryptoki);
    let init = format!("init --token-label {}", new_serial());
    rig.file("so-pin", "3537363231383830")
        .fails(&format!("{init} --so-pin-file so-pin"), "SO PIN must have 4 to 8 characters");
    let so_pin = rig.ok(&init).lines().next().unwrap().rsplit(' ').next().unwrap().to_owned();
    assert!(so_pin.len() == 8 && so_pin != "87654321");
    rig.pkcs11_tool(&["--login-type", "so", "--so-pin", &so_pin, "--init-pin", "--pin", "another"]);
    // Its clock and its counter are objects too, and take no room.
    assert!(text(&rig.run_with_pin("another", "check")).contains("Objects:    0 used"));
}

#[test]
fn nss_is_named_as_having_no_data_objects_and_is_left_as_it_was() {
    let mut offline = OfflineToken::on_machine("libsoftokn3.so");
    offline.env.push(("NSS_LIB_PARAMS", "configDir=sql:.".into()));
    offline.flags.push("--slot-id=2".into());
    let certutil = |verb: &str| {
        let mut command = Command::new("certutil");
        command.args([verb, "-d", "sql:.", "-f", "pin"]);
        text(&offline.placed(command).output().unwrap())
    };
    offline.file("pin", offline.pin);
    certutil("-N");
    failed(&offline.run("put a --from-literal k=1"), "keeps no data objects");
    assert!(certutil("-K").contains("no keys found"));
}

#[test]
fn softhsm_behind_a_server_is_flushed_with_or_without_its_directory() {
    let rig = Rig::new(Module::SoftHsmBehindServer);
    let elsewhere = format!("--softhsm-token-dir={}", rig.machine().path("var").display());
    for (value, directory, call) in [("k=1", None, "fsync("), ("k=2", Some(&elsewhere), "sync()")] {
        let operator = rig.operator(&format!("token put a --from-literal {value}"));
        let mut strace = Command::new("strace");
        strace.args(["-f", "-etrace=fsync,sync"]).arg(operator.get_program()).env("HSM_PIN", rig.pin);
        let kept = operator.get_args().len() - if directory.is_some() { 2 } else { 0 };
        strace.args(operator.get_args().take(kept)).args(directory);
        let output = strace
            .envs(operator.get_envs().filter_map(|(name, value)| Some((name, value?))))
            .output()
            .unwrap();
        assert!(output.status.success() && text(&output).contains(call), "{}", text(&output));
    }
}
