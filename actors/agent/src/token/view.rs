//! What the token's thread publishes. Reads and catalog streams are served from it, with no call.

use std::sync::Arc;

use hsm_proto::{
    STORE_LOST, StoreId, TokenId,
    wire::agent_v1::{CatalogEvent, Description, PinOutcome, PinReply, TokenState, TokenStatus},
};

use crate::{
    error::{StoreError, TokenError, Unusable},
    hardware::{self, Token, Writer},
    store::{Catalog, Store, Versions},
};

pub const STARTING: &str = "Starting";
pub const NEEDS_PIN: &str = "NeedsPin";
pub const DIRECTORY_DELETED: &str = "DirectoryDeleted";
/// In one message: about 100 KB, and 600 KB with the longest paths.
const PATHS_A_PART: usize = 1024;

#[derive(Debug, Clone, Default)]
pub struct View {
    pub revision: u64,
    pub status: TokenStatus,
    /// Empty unless the token is open.
    pub catalog: Catalog,
    pub history: Versions,
}

fn reason_for(error: &TokenError) -> &'static str {
    match error {
        TokenError::Library { .. } => "LibraryUnavailable",
        TokenError::NoMatch { .. } => "NoMatchingToken",
        TokenError::Ambiguous(_) => "AmbiguousToken",
        TokenError::InUse | TokenError::Lock(_) => "TokenInUse",
        TokenError::Uninitialized => "Uninitialized",
        TokenError::Unreadable(_) => "TokenUnreadable",
        TokenError::PinRejected | TokenError::PinForm(_) => "PinRejected",
        TokenError::FinalTry => "FinalTry",
        TokenError::Locked => "PinLocked",
        TokenError::Replaced => "TokenReplaced",
        TokenError::DirectoryDeleted => DIRECTORY_DELETED,
        _ => "TokenAbsent",
    }
}

impl View {
    fn closed(state: TokenState, reason: &str, message: String) -> Self {
        Self {
            status: TokenStatus {
                state: state.into(),
                reason: reason.into(),
                message,
                ..TokenStatus::default()
            },
            ..Self::default()
        }
    }

    fn of(mut self, token: &hardware::Description) -> Self {
        self.status.pin_count_low = token.tries.count_low;
        self.status.pin_final_try = token.tries.final_try;
        self.status.description = Some(Description {
            label: token.identity.label.clone(),
            manufacturer: token.identity.manufacturer.clone(),
            model: token.identity.model.clone(),
            serial_number: token.identity.serial.clone(),
            firmware_version: token.firmware.clone(),
            profile: token.profile.into(),
            encrypted: false,
        });
        self
    }

    pub fn pin_reply(&self, outcome: PinOutcome, message: Option<String>) -> PinReply {
        PinReply {
            outcome: outcome.into(),
            message: message.unwrap_or_else(|| self.status.message.clone()),
            revision: self.revision,
            status: Some(self.status.clone()),
        }
    }

    pub fn starting() -> Self {
        Self::closed(TokenState::Absent, STARTING, "the agent has not looked for its token yet".into())
    }

    pub fn absent(error: &TokenError) -> Self {
        Self::closed(TokenState::Absent, reason_for(error), error.to_string())
    }

    /// After an error that needs a reset.
    pub fn lost(error: &StoreError) -> Self {
        match error.token_error() {
            Some(refusal @ (TokenError::Denied { .. } | TokenError::AuditLogFull)) => {
                Self::closed(TokenState::Unusable, "TokenRefuses", refusal.to_string())
            }
            cause => {
                let cause = cause.map_or_else(|| error.to_string(), ToString::to_string);
                Self::closed(
                    TokenState::Absent,
                    "TokenAbsent",
                    format!("the token was lost, and is being looked for: {cause}"),
                )
            }
        }
    }

    pub fn hung(function: &str) -> Self {
        Self::closed(
            TokenState::Absent,
            "TokenHung",
            format!("{function} has not returned; replug the token if this lasts"),
        )
    }

    /// A token that is there, and not logged in to. `obstacle` is why the last PIN did not open it.
    pub fn waiting(
        token: &hardware::Description,
        obstacle: Option<&TokenError>,
        kept_pin_rejected: bool,
    ) -> Self {
        let because = |state, error: &TokenError| Self::closed(state, reason_for(error), error.to_string());
        let mut view = match obstacle {
            _ if let Some(loss) = token.loss => {
                Self::closed(TokenState::Uninitialized, STORE_LOST, loss.to_string())
            }
            _ if !token.tries.has_pin => because(TokenState::Uninitialized, &TokenError::Uninitialized),
            _ if token.tries.locked => because(TokenState::Locked, &TokenError::Locked),
            _ if token.tries.final_try => because(TokenState::NeedsPin, &TokenError::FinalTry),
            Some(error) => because(TokenState::NeedsPin, error),
            None => Self::closed(TokenState::NeedsPin, NEEDS_PIN, "the agent is waiting for the PIN".into()),
        };
        view.status.kept_pin_rejected = kept_pin_rejected;
        view.status.proven_blank = !token.tries.has_pin;
        view.of(token)
    }

    pub fn unusable(token: &hardware::Description, why: &Unusable) -> Self {
        let reason = match why {
            Unusable::NewerFormat(_) => "NewerFormat",
            Unusable::MissingHeader | Unusable::MixedHeaders => "MissingHeader",
            Unusable::MissingKey | Unusable::KeyFails(_) => "MissingKey",
            Unusable::Crowded(_) => "TooManyObjects",
        };
        Self::closed(TokenState::Unusable, reason, why.to_string()).of(token)
    }

    pub fn open(token: &dyn Token, store: &Store) -> Self {
        let status = TokenStatus {
            state: TokenState::Open.into(),
            token_id: store.token_id().map(TokenId::to_vec).unwrap_or_default(),
            store_id: store.store_id().map(StoreId::to_vec).unwrap_or_default(),
            seen: store.lineage().map(|lineage| lineage.seen.to_wire()).unwrap_or_default(),
            purge_horizon: store.lineage().map(|lineage| lineage.purge_horizon.to_wire()).unwrap_or_default(),
            origin: store.token_id().map(|token_id| token.origin(token_id, Writer::Agent).0),
            usage: Some(store.usage()),
            ..TokenStatus::default()
        };
        let mut view =
            Self { revision: 0, status, catalog: store.catalog().clone(), history: store.versions().clone() }
                .of(&token.description());
        view.status
            .description
            .iter_mut()
            .for_each(|description| description.encrypted = store.is_encrypted());
        if store.is_rolled_back() {
            view.status.reason = "RolledBack".into();
            view.status.message = StoreError::RolledBack.to_string();
        } else if store.is_damaged() {
            view.status.reason = "Damaged".into();
            view.status.message =
                "pages are damaged, so their secrets are unknown; `kubectl hsm devices check` says more"
                    .into();
        }
        view
    }

    pub fn is_open(&self) -> bool {
        self.status.state() == TokenState::Open
    }

    pub(super) fn shows_same_as(&self, other: &Self) -> bool {
        self.status == other.status && self.catalog.is_same_snapshot(&other.catalog)
    }

    /// The difference between `earlier` and this view, however many views lay between: one event, in parts.
    pub fn event_since(
        self: Arc<Self>,
        earlier: Option<&Self>,
    ) -> impl Iterator<Item = CatalogEvent> + use<> {
        let is_same_token = |earlier: &&Self| {
            earlier.status.state == self.status.state && earlier.status.token_id == self.status.token_id
        };
        let (whole, paths) = match earlier.filter(is_same_token) {
            Some(earlier) => (false, self.catalog.changed_since(&earlier.catalog)),
            None => (true, self.catalog.iter().map(|(path, _)| path.clone()).collect()),
        };
        let parts = paths.len().div_ceil(PATHS_A_PART).max(1);
        let mut paths = paths.into_iter();
        (1..=parts).map(move |part| {
            let mut event = CatalogEvent {
                revision: self.revision,
                status: (part == parts).then(|| self.status.clone()),
                whole: whole && part == 1,
                ..CatalogEvent::default()
            };
            for path in paths.by_ref().take(PATHS_A_PART) {
                match self.catalog.get(path.as_str()) {
                    Some(entry) => event.entries.push(entry.summary().to_wire(&path)),
                    None => event.removed.push(path.to_string()),
                }
            }
            event
        })
    }
}
