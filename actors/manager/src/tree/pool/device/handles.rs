//! What a pool's device actors share, and its status is made from.

use std::{collections::BTreeMap, sync::Arc};

use hsm_store::{Serial, Store};
use hsm_supervisor::Published;

use super::TokenReport;
use crate::{
    shared::PoolObjects,
    tree::pool::{discovery::Survey, pin::SecretPin, state::StateSecret},
};

/// Cloning is cheap.
#[derive(Clone)]
pub struct Handles {
    pub objects: PoolObjects,
    pub store: Store,
    pub state: Arc<StateSecret>,
    pub survey: Arc<Published<Survey>>,
    pub secret_pin: Arc<Published<SecretPin>>,
    pub tokens: Arc<Published<BTreeMap<Serial, TokenReport>>>,
}
