//! Any bytes as a record. One that decodes keeps its bytes, and means the same when written afresh.

#![no_main]

use hsm_fuzz::Record;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(record) = Record::decode(bytes) else { return };
    assert_eq!(record.encoded().expose(), bytes);
    let (path, seen, content) = (record.path().clone(), record.seen().clone(), record.content().cloned());
    for derived in
        [record.moved_to(path.conflict(record.version())), Record::new(path, record.version(), seen, content)]
    {
        assert_eq!(derived.content(), record.content());
        assert_eq!(Record::decode(derived.encoded().expose()), Ok(derived));
    }
});
