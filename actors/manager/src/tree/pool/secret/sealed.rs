//! Opens an HSMSecret's sealed values.

use std::collections::{BTreeMap, BTreeSet};

use hsm_crds::{HSMSecret, reasons};
use hsm_proto::{Content, KeyName};
use hsm_secrets::sealed::{Holder, SealError};
use kube::ResourceExt;

use crate::shared::{
    driver::Inputs,
    keyring::{KeyringState, OpenKeyring},
    problem::{Failure, Problem},
    secret_store::SecretStore,
};
use crate::tree::fan_out;

/// A few values. More are opened on a thread of their own, since a tenant can make each cost a thousand tries.
const INLINE_BYTES: usize = 2 << 10;

/// What it takes to open them.
#[derive(Clone)]
pub struct Opener {
    keyring: OpenKeyring,
    /// The resource is exactly what a ClusterHSMSecret wants here, so the values of that may be opened for it.
    is_fanned_out: bool,
}

#[derive(Default)]
pub struct Opened {
    pub content: Content,
    /// The recipients of the keys that opened them.
    pub keys: Vec<String>,
}

impl Opener {
    /// The outer error is a state to wait in, and the inner one says why no token has the keys.
    pub fn observe(
        pool: &SecretStore,
        resource: &HSMSecret,
        inputs: &mut Inputs,
    ) -> Result<Result<Self, Problem>, &'static str> {
        inputs.subscribe("keyring", |waker| pool.keyring.subscribe(waker));
        let is_fanned_out = fan_out::vouches_for(&pool.cluster, resource, inputs)?;
        match pool.keyring.get() {
            KeyringState::Starting => Err("WaitingForTokens"),
            KeyringState::Unavailable(problem) => Ok(Err(problem)),
            KeyringState::Open(keyring) => {
                keyring.keys.keys().iter().for_each(|key| inputs.note((&key.recipient, key.is_published)));
                inputs.note((is_fanned_out, keyring.is_whole));
                Ok(Ok(Self { keyring, is_fanned_out }))
            }
        }
    }

    pub fn has(&self, recipient: &str) -> bool {
        self.keyring.keys.get(recipient).is_some()
    }

    pub async fn open(&self, resource: &HSMSecret) -> Result<Opened, Failure> {
        let (name, sealed) = (resource.name_any(), &resource.spec.sealed);
        let parent = self.is_fanned_out.then(|| Holder { namespace: None, name: name.clone() });
        let own = Holder { namespace: Some(resource.namespace().unwrap_or_default()), name };
        let holders = Vec::from_iter([own].into_iter().chain(parent));
        if sealed.values().map(String::len).sum::<usize>() <= INLINE_BYTES {
            return Ok(self.open_all(sealed, &holders)?);
        }
        let (opener, sealed) = (self.clone(), sealed.clone());
        let opened = tokio::task::spawn_blocking(move || opener.open_all(&sealed, &holders)).await;
        Ok(opened.map_err(|_| hsm_store::StoreError::Interrupted)??)
    }

    fn open_all(&self, sealed: &BTreeMap<String, String>, holders: &[Holder]) -> Result<Opened, Problem> {
        let (mut content, mut keys) = (Content::default(), BTreeSet::new());
        for (key, text) in sealed {
            let name: KeyName = key
                .parse()
                .map_err(|error| Problem::new(reasons::INVALID_SPEC, format!("sealed: {error}")))?;
            let opened = text.parse().and_then(|value| self.keyring.keys.open(&value, holders, key));
            let (value, opener) = opened.map_err(|error| self.problem(key, &error))?;
            keys.insert(&opener.recipient);
            content.data.insert(name, value);
        }
        Ok(Opened { content, keys: keys.into_iter().cloned().collect() })
    }

    fn problem(&self, key: &str, error: &SealError) -> Problem {
        let reason = match error {
            SealError::UnknownKey => reasons::SEALING_KEY_UNKNOWN,
            SealError::Unbound | SealError::Misplaced(_) => reasons::SEALED_FOR_ANOTHER,
            _ => reasons::SEALED_VALUE_INVALID,
        };
        let restore = "an administrator can attach a token or restore a backup that has its key";
        let advice = match self.keyring.keys.current() {
            _ if *error != SealError::UnknownKey => String::new(),
            _ if !self.keyring.is_whole => format!(", and a token is damaged or away; {restore}"),
            Some(current) => format!("; seal it again to {}, or {restore}", current.recipient),
            None => format!(", and this store has published none; {restore}"),
        };
        Problem::new(reason, format!("the sealed value of {key} {error}{advice}"))
    }
}
