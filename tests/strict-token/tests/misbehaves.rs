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
use strict_token::{Call, Effect, Profile, StrictToken, module_path};

/// One token at a time: a module is global to its process.
struct Bench {
    token: StrictToken,
    module: Pkcs11,
    session: Option<Session>,
    _directory: tempfile::TempDir,
    _turn: MutexGuard<'static, ()>,
}

impl Bench {
    fn new(profile: Profile) -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let directory = tempfile::tempdir().unwrap();
        let token = StrictToken::create(directory.path(), profile, "lab").unwrap();
        // SAFETY: every test that reads the environment holds the lock.
        unsafe { std::env::set_var("SOFTHSM2_CONF", token.configuration().unwrap()) };
        let module = Pkcs11::new(module_path().unwrap()).unwrap();
        let mut bench = Self { token, module, session: None, _directory: directory, _turn: turn };
        bench.reload();
        bench
    }

    fn restart(&mut self) {
        self.session = None;
        self.module.clone().finalize().ok();
        self.module.initialize(CInitializeArgs::new(CInitializeFlags::OS_LOCKING_OK)).unwrap();
    }

    fn reload(&mut self) {
        self.restart();
        self.login(Profile::PIN).unwrap();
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

    fn create(&self, label: &str, value: &[u8]) -> Result<ObjectHandle> {
        let (label, value) = (Attribute::Label(label.into()), Attribute::Value(value.into()));
        self.session().create_object(&[DATA, Attribute::Token(true), Attribute::Private(true), label, value])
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
        tool.arg("--module").arg(module_path().unwrap()).args(["--login", "--pin", Profile::PIN]);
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
    for (profile, maker) in Profile::ALL.into_iter().zip(["SoftHSM", "OpenSC Project"]) {
        let mut bench = Bench::new(profile);
        assert_eq!(bench.module.get_library_info().unwrap().manufacturer_id(), maker);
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
fn a_card_hides_refused_writes_until_a_reload() {
    let mut bench = Bench::new(Profile::Card);
    bench.token.set_limits(|limits| limits.total_bytes = 1000).unwrap();
    bench.reload();
    let no_room = bench.create("full", &[2; 2000]).unwrap();
    bench.token.lose_login().unwrap();
    let logged_out = bench.create("lost", &[3; 10]).unwrap();
    assert_eq!([no_room, logged_out].map(|object| bench.read(object).unwrap().len()), [2000, 10]);
    bench.reload();
    assert_eq!(bench.list(), []);
}

#[test]
fn a_stale_handle_reaches_another_object() {
    let mut bench = Bench::new(Profile::Card);
    bench.create("mine", b"mine").unwrap();
    bench.reload();
    bench.token.erase("mine").unwrap();
    bench.token.plant("theirs", "", b"theirs").unwrap();
    let stale = bench.session().find_objects(&[Attribute::Label(b"mine".into())]).unwrap()[0];
    assert_eq!(bench.read(stale).unwrap(), b"theirs");
}

#[test]
fn a_kill_during_destroy_leaves_an_undeletable_object() {
    let mut bench = Bench::new(Profile::Card);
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
    for (profile, objects) in [(Profile::Plain, 1), (Profile::Card, 0)] {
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
    let mut bench = Bench::new(Profile::Card);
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
    assert_eq!(code(bench.login(Profile::PIN)), RvError::PinLocked);
    assert_eq!(bench.token.counts().unwrap().rejected_pins(), 3);
    bench.session().login(UserType::So, Some(&AuthPin::from(Profile::SO_PIN))).unwrap();
    bench.session().init_pin(&AuthPin::from("111111")).unwrap();
    bench.login("111111").unwrap();
}

#[test]
fn a_pulled_token_still_answers_searches_and_comes_back_without_a_reload() {
    let mut bench = Bench::new(Profile::Card);
    let (object, slot) = (bench.create("a", b"x").unwrap(), bench.slot());
    bench.token.remove().unwrap();
    assert_eq!(bench.list(), [object]);
    assert!(bench.module.get_token_info(slot).is_ok());
    assert_eq!(code(bench.read(object)), RvError::DeviceRemoved);
    assert_eq!(code(bench.session().generate_random_vec(1)), RvError::DeviceRemoved);
    assert_eq!(code(bench.session().get_session_info()), RvError::SessionHandleInvalid);
    assert_eq!(bench.module.get_slots_with_token().unwrap(), []);
    bench.token.replug().unwrap();
    bench.login(Profile::PIN).unwrap();
    assert_eq!(bench.read(bench.list()[0]).unwrap(), b"x");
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
