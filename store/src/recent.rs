//! The short records that were read lately, so that another read of the same version needs no agent.

use std::collections::HashMap;

use hsm_proto::{Record, SecretPath, Value, Version};

/// Of each of the two generations.
const BYTES: usize = 512 << 10;
const LONGEST_RECORD: usize = 4 << 10;
const ENTRY_BYTES: usize = 128;

/// When the young generation is full it becomes the old one, so what is not read again leaves. Records are kept
/// encoded, since a decoded one can take many times that.
#[derive(Default)]
pub struct Recent {
    young: HashMap<SecretPath, Value>,
    young_bytes: usize,
    old: HashMap<SecretPath, Value>,
}

impl Recent {
    pub fn get(&self, path: &SecretPath, version: Version) -> Option<Record> {
        let encoded = self.young.get(path).or_else(|| self.old.get(path))?;
        Record::decode(encoded.expose()).ok().filter(|record| record.version() == version)
    }

    pub fn keep(&mut self, record: &Record) {
        // The Go operator's versions do not tell values apart.
        if record.encoded().len() > LONGEST_RECORD || record.version().is_legacy() {
            return;
        }
        if self.young.get(record.path()).is_some_and(|kept| kept.expose() == record.encoded().expose()) {
            return;
        }
        self.forget(record.path());
        if self.young_bytes + cost(record.encoded()) > BYTES {
            (self.old, self.young_bytes) = (std::mem::take(&mut self.young), 0);
        }
        self.young_bytes += cost(record.encoded());
        self.young.insert(record.path().clone(), record.encoded().clone());
    }

    /// A value that was replaced, deleted or destroyed must not stay in memory.
    pub fn forget(&mut self, path: &SecretPath) {
        self.old.remove(path);
        self.young_bytes -= self.young.remove(path).as_ref().map_or(0, cost);
    }
}

fn cost(encoded: &Value) -> usize {
    ENTRY_BYTES + encoded.len()
}

#[cfg(test)]
mod tests {
    use hsm_proto::{Content, VersionVector};

    use super::*;

    fn record(number: usize, clock: u64, bytes: usize) -> Record {
        let content = Content::new([("k".parse().unwrap(), Value::new(vec![7; bytes]))]);
        let (path, version) = (format!("p{number}").parse().unwrap(), Version { clock, write_id: 1 });
        Record::new(path, version, VersionVector::default(), Some(content))
    }

    #[test]
    fn it_gives_only_the_version_that_is_asked_for_and_keeps_what_is_read_again() {
        let (mut recent, often) = (Recent::default(), record(0, 1, 10));
        let has = |recent: &Recent, record: &Record| recent.get(record.path(), record.version()).is_some();
        for (kept, asked) in [
            (record(1, 1, 10), record(1, 2, 10)),
            (record(2, 0, 10), record(2, 0, 10)),
            (record(3, 1, 5000), record(3, 1, 5000)),
        ] {
            recent.keep(&kept);
            assert!(!has(&recent, &asked), "{}", asked.path());
        }
        recent.keep(&often);
        for number in 1..2000 {
            recent.keep(&record(number, 1, 4000));
            assert!(has(&recent, &often));
            recent.keep(&often);
        }
        assert!(recent.young.values().chain(recent.old.values()).map(cost).sum::<usize>() <= 2 * BYTES);
        assert!(!has(&recent, &record(1, 1, 4000)));
        recent.forget(often.path());
        assert!(!has(&recent, &often));
    }
}
