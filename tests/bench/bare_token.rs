//! The floor of a write on SoftHSM: its PKCS#11 calls and its flush, and nothing else.

use std::{collections::HashSet, env, fs, path::Path, process::Command, time::Instant};

use cryptoki::{
    context::{CInitializeArgs, CInitializeFlags, Pkcs11},
    object::{Attribute, AttributeType, ObjectClass, ObjectHandle},
    session::{Session, UserType},
    types::AuthPin,
};
use hsm_harness::{Token, run, softhsm_module};

use crate::report::Samples;

/// The milliseconds of each of `count` writes to a copy of the token.
pub async fn writes(token: &Token, pin: &str, count: usize) -> Samples {
    // Beside the token, since a disk is not equally quick everywhere.
    let place = tempfile::tempdir_in(token.in_drawer().parent().unwrap()).unwrap();
    let mut script = Command::new("sh");
    script.current_dir(&place).env("TOKEN", token.path()).env("HSM_PIN", pin).env("SOFTHSM2_CONF", "softhsm2.conf").args([
        "-ec",
        r#"cp -a "$TOKEN" tokens; echo "directories.tokendir = $PWD/tokens" >softhsm2.conf; sync -f .; exec "$@""#,
        "sh",
    ]);
    script.arg(env::current_exe().unwrap()).arg(format!("--bare-writes={count}"));
    run(script, b"").await.unwrap().lines().map(|line| line.parse().unwrap()).collect()
}

fn attribute(session: &Session, object: ObjectHandle, wanted: AttributeType) -> Vec<u8> {
    match session.get_attributes(object, &[wanted]).unwrap().pop() {
        Some(Attribute::Label(bytes) | Attribute::Value(bytes)) => bytes,
        _ => panic!("an object has no {wanted}"),
    }
}

/// Each write replaces a page, and a bundle of history of the size that most of the operator's do.
pub fn print_times(count: usize) {
    let module = Pkcs11::new(softhsm_module()).unwrap();
    module.initialize(CInitializeArgs::new(CInitializeFlags::OS_LOCKING_OK)).unwrap();
    let session = module.open_rw_session(module.get_slots_with_initialized_token().unwrap()[0]).unwrap();
    session.login(UserType::User, Some(&AuthPin::from(env::var("HSM_PIN").unwrap()))).unwrap();
    let create = |label: &str, value: &[u8]| {
        let template = [
            Attribute::Class(ObjectClass::DATA),
            Attribute::Token(true),
            Attribute::Label(label.into()),
            Attribute::Private(true),
            Attribute::Application("hsm-operator".into()),
            Attribute::Value(value.into()),
        ];
        session.create_object(&template).unwrap()
    };
    let mut pages = session.find_objects(&[Attribute::Class(ObjectClass::DATA)]).unwrap();
    pages.retain(|page| attribute(&session, *page, AttributeType::Label).starts_with(b"hsmop:page:"));
    let values = Vec::from_iter(pages.iter().map(|page| attribute(&session, *page, AttributeType::Value)));
    let history = vec![7; 1 << 10];
    let mut bundle = create("bundle", &history);
    let directory = fs::read_dir("tokens").unwrap().map(|entry| entry.unwrap().path()).find(|it| it.is_dir());
    let (directory, mut flushed) = (directory.unwrap(), HashSet::new());
    flush(&directory, &mut flushed);

    for index in (0..pages.len()).cycle().take(count) {
        let started = Instant::now();
        let new = [create("bundle", &history), create("page", &values[index])];
        flush(&directory, &mut flushed);
        for (object, value) in new.into_iter().zip([&history, &values[index]]) {
            assert!(attribute(&session, object, AttributeType::Value) == *value);
        }
        for (old, new) in [&mut bundle, &mut pages[index]].into_iter().zip(new) {
            session.destroy_object(std::mem::replace(old, new)).unwrap();
        }
        println!("{}", started.elapsed().as_secs_f64() * 1e3);
    }
}

/// SoftHSM flushes nothing by itself, and does not say which file an object is in.
fn flush(directory: &Path, flushed: &mut HashSet<std::ffi::OsString>) {
    for entry in fs::read_dir(directory).unwrap().map(Result::unwrap) {
        if entry.file_name().as_encoded_bytes().ends_with(b".object") && flushed.insert(entry.file_name()) {
            fs::File::open(entry.path()).unwrap().sync_all().unwrap();
        }
    }
    fs::File::open(directory).unwrap().sync_all().unwrap();
}
