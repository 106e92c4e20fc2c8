//! What a pool's device actors share, and its status is made from.

use std::{collections::BTreeMap, ops::Deref, sync::Arc};

use hsm_proto::Pin;
use hsm_store::{Serial, Store};
use hsm_supervisor::Published;

use super::TokenReport;
use crate::{
    shared::{PoolObjects, keyring::SharedKeyring},
    tree::pool::{backup::BackupReport, discovery::Survey, pin::SecretPin, state::StateSecret},
};

/// Cloning is cheap.
#[derive(Clone)]
pub struct Handles {
    pub objects: PoolObjects,
    pub store: Store,
    pub(in crate::tree::pool) state: Arc<StateSecret>,
    pub survey: Arc<Published<Survey>>,
    pub(in crate::tree::pool) secret_pin: Arc<Published<SecretPin>>,
    pub(in crate::tree::pool) backup: Arc<Published<BackupReport>>,
    pub(in crate::tree::pool) keyring: SharedKeyring,
    /// What each device actor says of its token.
    pub tokens: Arc<Published<BTreeMap<Serial, TokenReport>>>,
}

impl Deref for Handles {
    type Target = PoolObjects;

    fn deref(&self) -> &PoolObjects {
        &self.objects
    }
}

impl Handles {
    /// The PIN that a token new to the pool most likely has, or is to be given.
    pub(super) fn likeliest_pin(&self) -> Option<Pin> {
        let secret = self.secret_pin.get();
        self.state.read(|state| state.offered_pins(secret.pin())).into_iter().next().map(|pin| pin.0)
    }
}
