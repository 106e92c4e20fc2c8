//! The module misbehaves as it says, seen through PKCS#11 alone.
#![allow(unsafe_code, clippy::unwrap_used, clippy::panic)]

use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cryptoki::context::{CInitializeArgs, CInitializeFlags, Pkcs11};
use cryptoki::error::{Error, Result, RvError};
use cryptoki::object::{Attribute, AttributeType, ObjectClass, ObjectHandle};
use cryptoki::session::{Session, UserType};
use cryptoki::slot::{Slot, TokenInfo};
use cryptoki::types::AuthPin;
use strict_token::{Call, Effect, Profile, StrictToken, module_path, tools_directory};

/// One token at a time: a module is global to its process.
struct Bench {
    token: StrictToken,
    profile: Profile,
    module: Pkcs11,
    session: Option<Session>,
    _directory: tempfile::TempDir,
    _turn: MutexGuard<'static, ()>,
}

impl Bench {
    fn new(profile: Profile) -> Self {
        let mut bench = Self::with(profile, |path| StrictToken::create(path, profile, "lab").unwrap());
        bench.reload();
        bench
    }

    fn with(profile: Profile, make: impl FnOnce(&std::path::Path) -> StrictToken) -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let directory = tempfile::tempdir().unwrap();
        let token = make(directory.path());
        // SAFETY: every test that reads the environment holds the lock.
        unsafe { std::env::set_var("SOFTHSM2_CONF", token.configuration().unwrap()) };
        let module = Pkcs11::new(module_path().unwrap()).unwrap();
        let mut bench = Self { token, profile, module, session: None, _directory: directory, _turn: turn };
        bench.restart();
        bench
    }

    fn restart(&mut self) {
        self.session = None;
        self.module.clone().finalize().ok();
        self.module.initialize(CInitializeArgs::new(CInitializeFlags::OS_LOCKING_OK)).unwrap();
    }

    fn reload(&mut self) {
        self.restart();
        self.login(self.profile.pin()).unwrap();
    }

    fn slot(&self) -> Slot {
        self.module.get_slots_with_token().unwrap()[0]
    }

    fn info(&self) -> TokenInfo {
        self.module.get_token_info(self.slot()).unwrap()
    }

    fn login(&mut self, pin: &str) -> Result<()> {
        self.session = None;
        self.session = Some(self.module.open_rw_session(self.slot())?);
        self.session().login(UserType::User, Some(&AuthPin::from(pin)))
    }

    fn session(&self) -> &Session {
        self.session.as_ref().unwrap()
    }

    fn create_with(&self, label: &str, value: &[u8], extra: &[Attribute]) -> Result<ObjectHandle> {
        let base =
            [DATA, Attribute::Token(true), Attribute::Label(label.into()), Attribute::Value(value.into())];
        self.session().create_object(&[&base, extra].concat())
    }

    fn create(&self, label: &str, value: &[u8]) -> Result<ObjectHandle> {
        self.create_with(label, value, &[Attribute::Private(self.profile != Profile::YubiHsm)])
    }

    fn list(&self) -> Vec<ObjectHandle> {
        self.session().find_objects(&[DATA]).unwrap()
    }

    fn read(&self, object: ObjectHandle) -> Result<Vec<u8>> {
        match self.session().get_attributes(object, &[AttributeType::Value])?.pop() {
            Some(Attribute::Value(value)) => Ok(value),
            other => panic!("no value: {other:?}"),
        }
    }

    fn tool(&self, arguments: &[&str]) -> std::process::Output {
        let mut tool = Command::new("pkcs11-tool");
        tool.arg("--module").arg(module_path().unwrap()).args(["--login", "--pin", self.profile.pin()]);
        tool.args(arguments).output().unwrap()
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        self.session = None;
        self.module.clone().finalize().ok();
    }
}

const DATA: Attribute = Attribute::Class(ObjectClass::DATA);

#[track_caller]
fn code<T: std::fmt::Debug>(result: Result<T>) -> RvError {
    match result {
        Err(Error::Pkcs11(code, _)) => code,
        other => panic!("expected a PKCS#11 error, got {other:?}"),
    }
}

#[test]
fn every_profile_stores_and_names_itself() {
    let expected = [
        ("SoftHSM", "lab"),
        ("OpenSC Project", "lab (UserPIN)"),
        ("OpenSC Project", "lab"),
        ("OpenSC Project", "lab"),
        ("Yubico (www.yubico.com)", "YubiHSM"),
    ];
    for (profile, (maker, label)) in Profile::ALL.into_iter().zip(expected) {
        let mut bench = Bench::new(profile);
        assert_eq!(bench.module.get_library_info().unwrap().manufacturer_id(), maker);
        assert_eq!(bench.info().label(), label);
        let pico = matches!(profile, Profile::Pico023 | Profile::Pico027);
        assert_eq!(bench.info().serial_number() == "ESPICOHSMTR", pico);
        bench.create("a", b"one").unwrap();
        bench.reload();
        let object = bench.list()[0];
        assert_eq!(bench.read(object).unwrap(), b"one");
        let search = bench.session().iter_objects(&[DATA]).unwrap();
        assert_eq!(code(bench.session().destroy_object(object)), RvError::OperationActive);
        drop(search);
        bench.session().destroy_object(object).unwrap();
        assert_eq!(bench.list(), []);
    }
}

#[test]
fn objects_past_the_limit_get_handle_zero_and_stay_invisible() {
    let mut bench = Bench::new(Profile::Pico023);
    let handles: Vec<_> = (0..128).map(|n| bench.create(&n.to_string(), b"x").unwrap().handle()).collect();
    assert_eq!(handles.iter().position(|handle| *handle == 0), Some(125));
    assert_eq!(code(bench.create("more", b"x")), RvError::DeviceMemory);
    let before = bench.token.counts().unwrap();
    bench.reload();
    assert_eq!((bench.list().len(), bench.token.objects().len()), (126, 128));
    assert_eq!(bench.token.counts().unwrap().since(&before).exchanges(), 25 + 3 * 128);
}

#[test]
fn new_opensc_hides_refused_writes_until_a_reload() {
    let mut bench = Bench::new(Profile::SmartCardHsm);
    bench.token.set_limits(|limits| limits.total_bytes = 4000).unwrap();
    bench.reload();
    let oversize = bench.create("cut", &[1; 3000]).unwrap();
    let no_room = bench.create("full", &[2; 2000]).unwrap();
    bench.token.lose_login().unwrap();
    let logged_out = bench.create("lost", &[3; 10]).unwrap();
    assert_eq!(
        [oversize, no_room, logged_out].map(|object| bench.read(object).unwrap().len()),
        [3000, 2000, 10]
    );
    bench.reload();
    assert_eq!(
        bench.list().into_iter().map(|object| bench.read(object).unwrap()).collect::<Vec<_>>(),
        [[1; 2000]]
    );
}

#[test]
fn a_yubihsm_refuses_attributes_and_cuts_labels() {
    let bench = Bench::new(Profile::YubiHsm);
    assert_eq!(
        code(bench.create_with("a", b"x", &[Attribute::Private(true)])),
        RvError::AttributeValueInvalid
    );
    assert_eq!(
        code(bench.create_with("a", b"x", &[Attribute::Modifiable(false)])),
        RvError::AttributeTypeInvalid
    );
    assert_eq!(code(bench.create("a", &[0; 1976])), RvError::DataLenRange);
    bench.create(&"l".repeat(41), b"x").unwrap();
    assert_eq!(bench.token.objects()[0].label.len(), 40);
}

#[test]
fn a_stale_handle_reaches_another_object() {
    let mut bench = Bench::new(Profile::Pico027);
    bench.create("mine", b"mine").unwrap();
    bench.reload();
    bench.token.erase("mine").unwrap();
    bench.token.plant("theirs", "", b"theirs").unwrap();
    let stale = bench.session().find_objects(&[Attribute::Label(b"mine".into())]).unwrap()[0];
    assert_eq!(bench.read(stale).unwrap(), b"theirs");
}

#[test]
fn a_kill_during_destroy_leaves_an_undeletable_object() {
    let mut bench = Bench::new(Profile::Pico023);
    bench.create("a", b"x").unwrap();
    bench.token.at_call(Some(Call::DestroyObject), 1, Effect::KillMidway).unwrap();
    let output = bench.tool(&["--delete-object", "--type", "data", "--label", "a"]);
    assert_eq!(output.status.signal(), Some(9), "{output:?}");
    bench.reload();
    let leftover = bench.list()[0];
    assert_eq!(code(bench.read(leftover)), RvError::GeneralError);
    assert_eq!(code(bench.session().destroy_object(leftover)), RvError::GeneralError);
}

#[test]
fn an_interrupted_create_leaves_what_each_token_leaves() {
    for (profile, objects) in [(Profile::Plain, 1), (Profile::Pico027, 0), (Profile::YubiHsm, 1)] {
        let mut bench = Bench::new(profile);
        bench.token.at_call(None, 1, Effect::RemoveMidway).unwrap();
        assert_eq!(code(bench.create("a", b"x")), RvError::DeviceRemoved);
        bench.token.replug().unwrap();
        bench.reload();
        assert_eq!(bench.list().len(), objects, "{profile:?}");
    }
}

#[test]
fn the_third_wrong_pin_locks_until_the_officer_unlocks() {
    let mut bench = Bench::new(Profile::Pico023);
    let flags =
        |info: TokenInfo| [info.user_pin_count_low(), info.user_pin_final_try(), info.user_pin_locked()];
    assert_eq!(code(bench.login("123")), RvError::PinLenRange);
    assert_eq!(code(bench.login("000000")), RvError::PinIncorrect);
    assert_eq!(flags(bench.info()), [true, false, false]);
    assert_eq!(code(bench.login("000000")), RvError::PinIncorrect);
    assert_eq!(flags(bench.info()), [false, true, false]);
    assert_eq!(code(bench.login("000000")), RvError::PinLocked);
    bench.restart();
    assert_eq!(flags(bench.info()), [false, false, true]);
    assert_eq!(code(bench.login(bench.profile.pin())), RvError::PinLocked);
    assert_eq!(bench.token.counts().unwrap().rejected_pins(), 3);
    bench.session().login(UserType::So, Some(&AuthPin::from(Profile::SO_PIN))).unwrap();
    bench.session().init_pin(&AuthPin::from("111111")).unwrap();
    bench.login("111111").unwrap();
}

#[test]
fn a_pulled_token_still_answers_searches_and_comes_back_without_a_reload() {
    let mut bench = Bench::new(Profile::Pico027);
    let (object, slot) = (bench.create("a", b"x").unwrap(), bench.slot());
    bench.token.remove().unwrap();
    assert_eq!(bench.list(), [object]);
    assert!(bench.module.get_token_info(slot).is_ok());
    assert_eq!(code(bench.read(object)), RvError::DeviceRemoved);
    assert_eq!(code(bench.session().generate_random_vec(1)), RvError::DeviceRemoved);
    assert_eq!(code(bench.session().get_session_info()), RvError::SessionHandleInvalid);
    assert_eq!(bench.module.get_slots_with_token().unwrap(), []);
    bench.token.replug().unwrap();
    bench.login(bench.profile.pin()).unwrap();
    assert_eq!(bench.read(bench.list()[0]).unwrap(), b"x");
}

#[test]
fn a_pcscd_restart_needs_a_reload() {
    let mut bench = Bench::new(Profile::Pico023);
    bench.token.restart_pcscd().unwrap();
    assert_eq!(code(bench.login(bench.profile.pin())), RvError::GeneralError);
    bench.reload();
}

#[test]
fn a_hung_call_returns_when_released() {
    let bench = Bench::new(Profile::Plain);
    bench.token.at_call(Some(Call::GetInfo), 1, Effect::Hang).unwrap();
    let (token, module) = (bench.token.clone(), bench.module.clone());
    let call = std::thread::spawn(move || module.get_library_info().is_ok());
    let mut hung = false;
    while !hung {
        std::thread::sleep(std::time::Duration::from_millis(10));
        hung = token.faults().hung;
    }
    assert!(!call.is_finished());
    token.set_faults(|faults| faults.hung = false).unwrap();
    assert!(call.join().unwrap());
}

#[test]
fn init_token_wipes_and_crashes_a_pico() {
    let mut bench = Bench::new(Profile::Pico027);
    bench.create("a", b"x").unwrap();
    bench.session = None;
    assert!(bench.module.init_token(bench.slot(), &AuthPin::from("0000000000000000"), "new").is_err());
    assert_eq!(bench.token.objects(), []);
    bench.restart();
    assert_eq!(bench.module.get_slots_with_token().unwrap(), []);
    bench.token.replug().unwrap();
    assert_eq!(bench.info().label(), "Pico-HSM");
}

#[test]
fn a_used_card_that_opensc_fails_to_bind_looks_blank_until_the_next_try() {
    let looks = |bench: &Bench| {
        let info = bench.info();
        let flags = [info.token_initialized(), info.user_pin_initialized(), info.user_pin_count_low()];
        (flags, info.label().to_owned(), info.serial_number().to_owned())
    };
    let answer = || {
        let apdus = ["--send-apdu", "00A404000BE82B0601040181C31F020100", "--send-apdu", "00200081"];
        let output = Command::new(tools_directory().join("opensc-tool")).args(apdus).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    let bench =
        Bench::with(Profile::Pico027, |path| StrictToken::create_blank(path, Profile::Pico027).unwrap());
    let blank = looks(&bench);
    assert!(answer().contains("SW1=0x6A, SW2=0x88"));
    drop(bench);

    let mut bench =
        Bench::with(Profile::Pico027, |path| StrictToken::create(path, Profile::Pico027, "lab").unwrap());
    bench.token.set_wrong_pins(1).and(bench.token.set_faults(|faults| faults.failed_binds = 1)).unwrap();
    bench.restart();
    assert_eq!(looks(&bench), blank);
    assert_eq!(code(bench.login(Profile::Pico027.pin())), RvError::UserPinNotInitialized);
    assert!(answer().contains("SW1=0x63, SW2=0xC2"));
    bench.reload();
}

#[test]
fn a_blank_pico_claims_to_be_initialised_and_takes_its_pins_from_the_tool() {
    let mut bench =
        Bench::with(Profile::Pico023, |path| StrictToken::create_blank(path, Profile::Pico023).unwrap());
    assert!(bench.info().token_initialized() && !bench.info().user_pin_initialized());
    assert_eq!(code(bench.login("123456")), RvError::UserPinNotInitialized);
    let mut tool = Command::new(tools_directory().join("sc-hsm-tool"));
    tool.args(["--initialize", "--so-pin", "env:SO", "--pin=env:PIN"])
        .envs([("SO", Profile::SO_PIN), ("PIN", "123456")]);
    assert!(tool.status().unwrap().success());
    bench.restart();
    bench.login("123456").unwrap();
}
