//! What a run did and saw, in order. Times are milliseconds since it began.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::Write as _,
    path::Path,
    time::Instant,
};

use hsm_proto::Version;
use parking_lot::Mutex;
use serde::Serialize;

use crate::layout::{Data, Item};

#[derive(Clone, Debug, Serialize)]
pub struct Entry {
    pub at: u64,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "event")]
pub enum Event {
    Phase {
        name: String,
    },
    Fault {
        kind: String,
        target: String,
    },
    /// Recorded when it ends.
    Write(Write),
    /// The API answered. No `value` means that there is no such secret.
    Read {
        item: Item,
        began: u64,
        reign: Reign,
        value: Option<Held>,
    },
    /// A watch showed this state of a Secret.
    Secret {
        place: Place,
        item: Item,
        state: Option<SecretState>,
    },
    /// A value beside those of the items, which the operator now has to keep.
    Entrusted(Entrusted),
    /// The Secret of a generator showed this value.
    Generated {
        name: String,
        value: String,
    },
    /// Recorded before the request.
    RotationAsked {
        name: String,
    },
    /// Recorded before the request.
    PinRotation,
    /// Recorded after the last try, whatever came of it.
    Purge,
    /// etcd went back to its snapshot, and every Secret with it.
    Rewind,
    /// The intruder got something.
    Trespass {
        what: String,
    },
    /// A watch showed someone else's Secret.
    Theirs {
        namespace: String,
        is_intact: bool,
    },
    /// What a search for the values and the PINs found.
    Search {
        place: String,
        found: Vec<String>,
    },
    /// At rest, after one actor was made to panic: the writes of the quietest few seconds, and its ancestors that
    /// restarted.
    Idle {
        writes: Vec<String>,
        restarted: Vec<String>,
    },
    /// All at rest, or as far as it got by the deadline.
    Rest(Box<Rest>),
    /// What a token or a backup holds, read without the operator after the run.
    Dump {
        serial: String,
        secrets: BTreeMap<Item, Held>,
    },
    Pins {
        token: String,
        is_member: bool,
        wrong_in_a_row: u32,
        rejected_ever: u64,
    },
    /// By process.
    Usage {
        leader: u32,
        of: BTreeMap<String, Usage>,
    },
    /// A manager ended for no good reason, or something panicked that was not told to.
    Crash {
        what: String,
    },
    /// How often the API server told a manager that its watch had expired.
    Expired {
        watches: u64,
    },
}

/// One life of one manager's pool. The high-water mark is exact within it, and may lag across two.
pub type Reign = (u32, u64);

#[derive(Clone, Debug, Serialize)]
pub struct Write {
    pub item: Item,
    pub id: u64,
    pub deletes: bool,
    pub began: u64,
    pub reign: Reign,
    pub outcome: Outcome,
    /// The TPM has it too, which never lacks room for history.
    pub reached_every_token: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Entrusted {
    pub path: String,
    pub key: String,
    pub value: String,
    /// Otherwise an earlier version or a conflict may hold it.
    pub stays_current: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Outcome {
    /// A deletion and a push give no version.
    Acknowledged(Option<Version>),
    /// It may have landed, or may yet.
    InDoubt(String),
    /// It certainly changed nothing.
    Refused(String),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Held {
    pub version: Version,
    pub data: Data,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Place {
    Synced,
    Replica,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SecretState {
    pub uid: String,
    pub revision: u64,
    /// A replica has none.
    pub version: Option<Version>,
    pub data: Data,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Rest {
    pub stored: BTreeMap<Item, Held>,
    /// Deleted and not purged.
    pub tombstones: BTreeSet<Item>,
    /// By path, the versions that can be read, newest first. Only once it has settled.
    pub versions: BTreeMap<String, Vec<Held>>,
    pub synced: BTreeMap<Item, SecretState>,
    pub replicas: BTreeMap<Item, SecretState>,
    /// What the pushes read.
    pub sources: BTreeMap<Item, Data>,
    pub workloads: BTreeMap<Item, Workload>,
    /// Tokens, copies, statuses and actors that are not as they should be.
    pub troubles: Vec<String>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Workload {
    pub revision: u64,
    pub restarted: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Usage {
    pub memory_kib: u64,
    pub descriptors: u64,
    /// Tokio's for a manager, threads for an agent.
    pub tasks: u64,
}

/// Also writes each entry to a file at once, so that a run that dies leaves its history.
pub struct History {
    began: Instant,
    kept: Mutex<(Vec<Entry>, File)>,
    /// When each write began that is not recorded yet.
    in_flight: Mutex<BTreeMap<u64, u64>>,
}

impl History {
    pub fn create(file: &Path) -> Self {
        let kept = Mutex::new((Vec::new(), File::create(file).unwrap()));
        Self { began: Instant::now(), kept, in_flight: Mutex::default() }
    }

    pub fn begin_write(&self, id: u64) -> u64 {
        *self.in_flight.lock().entry(id).or_insert(self.now())
    }

    /// What was seen from this time on may be explained by a write that is not recorded yet.
    pub fn complete_until(&self) -> u64 {
        self.in_flight.lock().values().copied().min().unwrap_or(self.now())
    }

    pub fn now(&self) -> u64 {
        self.began.elapsed().as_millis().try_into().unwrap()
    }

    pub fn record(&self, event: Event) {
        let entry = Entry { at: self.now(), event };
        match &entry.event {
            Event::Phase { name } => println!("{:>5} s  {name}", entry.at / 1000),
            Event::Rest(_) => println!("{:>5} s  at rest", entry.at / 1000),
            Event::Write(write) => drop(self.in_flight.lock().remove(&write.id)),
            _ => {}
        }
        let (entries, file) = &mut *self.kept.lock();
        file.write_all((serde_json::to_string(&entry).unwrap() + "\n").as_bytes()).unwrap();
        entries.push(entry);
    }

    pub fn entries(&self) -> Vec<Entry> {
        self.kept.lock().0.clone()
    }
}

pub fn summary(history: &[Entry]) -> String {
    let (mut counts, mut lines) = (BTreeMap::<String, u64>::new(), Vec::new());
    for Entry { event, .. } in history {
        let (name, count) = match event {
            Event::Fault { kind, .. } => (format!("fault: {kind}"), 1),
            Event::Write(Write { outcome: Outcome::Acknowledged(_), .. }) => {
                ("writes acknowledged".into(), 1)
            }
            Event::Write(Write { outcome: Outcome::InDoubt(_), .. }) => ("writes in doubt".into(), 1),
            Event::Write(_) => ("writes refused".into(), 1),
            Event::Read { .. } => ("reads".into(), 1),
            Event::Secret { state: Some(_), .. } => ("Secret changes".into(), 1),
            Event::Secret { .. } => ("Secret deletions".into(), 1),
            Event::Entrusted(_) => ("merged, undone and conflicting values".into(), 1),
            Event::Rewind => ("etcd restores".into(), 1),
            Event::Expired { watches } => ("watches expired".into(), *watches),
            Event::Usage { leader, of } => {
                lines.push(format!("leader (process {leader}): {:?}", of["leader"]));
                continue;
            }
            _ => continue,
        };
        *counts.entry(name).or_default() += count;
    }
    lines.extend(counts.iter().map(|(name, count)| format!("{count:>7}  {name}")));
    lines.join("\n")
}
