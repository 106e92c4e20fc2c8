//! What to say of a token: one word for its state, and what to do about it. Pure.

use hsm_proto::{
    STORE_LOST,
    discovery::FoundToken,
    wire::agent_v1::{self as wire, Description, Usage},
};
use jiff::Timestamp;

use hsm_store::{Acceptance, agent::Agent};

use super::{
    agent_status::{AgentStatus, StreamState},
    plan::Block,
    presence::Presence,
};
use crate::tree::pool::{discovery::Reach, pin::SecretPin};

/// These words are public: they stand in the pool's status and serve as reasons of conditions.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum TokenState {
    #[default]
    Starting,
    Ready,
    /// It serves what it can still read.
    Damaged,
    /// It serves from one of the nodes that report it.
    Duplicate,
    PendingApproval,
    AgentUnavailable,
    /// Discovery sees it, and the agent does not.
    TokenUnavailable,
    Uninitialized,
    PinUnavailable,
    PinRejected,
    /// The PIN is not tried on it, because another token rejected it.
    WaitingForPin,
    FinalTry,
    Locked,
    Unusable,
    Lost,
    Removed,
}

impl TokenState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Starting => "Starting",
            Self::Ready => "Ready",
            Self::Damaged => "Damaged",
            Self::Duplicate => "Duplicate",
            Self::PendingApproval => "PendingApproval",
            Self::AgentUnavailable => "AgentUnavailable",
            Self::TokenUnavailable => "TokenUnavailable",
            Self::Uninitialized => "Uninitialized",
            Self::PinUnavailable => "PinUnavailable",
            Self::PinRejected => "PinRejected",
            Self::WaitingForPin => "WaitingForPin",
            Self::FinalTry => "FinalTry",
            Self::Locked => "Locked",
            Self::Unusable => "Unusable",
            Self::Lost => "Lost",
            Self::Removed => "Removed",
        }
    }

    pub fn is_serving(self) -> bool {
        matches!(self, Self::Ready | Self::Damaged | Self::Duplicate)
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct TokenReport {
    pub state: TokenState,
    /// What is wrong, and what to do.
    pub message: Option<String>,
    /// Where it is, or was last seen.
    pub node: Option<String>,
    pub found: Option<FoundToken>,
    pub lost_since: Option<Timestamp>,
    pub grace_deadline: Option<Timestamp>,
    pub description: Option<Description>,
    pub usage: Option<Usage>,
    /// It holds this many entries of another store.
    pub foreign_entries: Option<usize>,
    pub(crate) agent: Option<Agent>,
}

pub struct Observed<'a> {
    pub serial: &'a str,
    pub admitted: bool,
    pub presence: &'a Presence,
    pub last_node: Option<String>,
    pub reach: &'a Reach,
    pub stream_state: &'a StreamState,
    /// Why no PIN is being tried.
    pub block: Option<Block>,
    pub secret_pin: &'a SecretPin,
    /// Why the last request to the agent failed.
    pub failure: Option<&'a str>,
    pub auto_provision: bool,
    /// A token with a PIN has been seen under this serial.
    pub was_used: bool,
}

pub fn report(observed: &Observed) -> TokenReport {
    let (state, message) = diagnose(observed);
    let mut report =
        TokenReport { state, message, node: observed.last_node.clone(), ..TokenReport::default() };
    match observed.presence {
        Presence::Unknown => {}
        Presence::Present { at, .. } => {
            report.node = Some(at.node.clone());
            report.found = Some(at.token.clone());
        }
        Presence::Lost { since, deadline } => {
            report.lost_since = Some(*since);
            report.grace_deadline = Some(*deadline);
        }
        Presence::Removed { since } => report.lost_since = Some(*since),
    }
    if let StreamState::Receiving(latest) = observed.stream_state {
        report.description = latest.status.description.clone();
        report.usage =
            latest.status.usage.clone().filter(|_| latest.status.state() == wire::TokenState::Open);
        report.foreign_entries =
            if let Acceptance::Foreign(entries) = latest.acceptance { Some(entries) } else { None };
    }
    report
}

pub const OLD_AGENT: &str = "it shows no PIN, and its agent is too old to tell a blank token from an unreadable one; upgrade the agent's image";

type Diagnosis = (TokenState, Option<String>);

fn say(state: TokenState, message: String) -> Diagnosis {
    (state, Some(message))
}

const STARTING: Diagnosis = (TokenState::Starting, None);

fn diagnose(observed: &Observed) -> Diagnosis {
    let serial = observed.serial;

    match (observed.presence, observed.reach, observed.stream_state) {
        (Presence::Lost { .. }, ..) => {
            say(TokenState::Lost, "it is gone from its node; attach it to any selected node".into())
        }
        (Presence::Removed { .. }, ..) => say(
            TokenState::Removed,
            format!(
                "it was gone for the whole grace period, so it has no agent; attach it, or retire it with `kubectl hsm devices forget {serial}`"
            ),
        ),
        (Presence::Present { .. }, ..) if !observed.admitted => say(
            TokenState::PendingApproval,
            format!(
                "it gets no PIN until it is admitted; add it to spec.serials, or run `kubectl hsm devices approve {serial}`"
            ),
        ),
        (_, Reach::Failing(why), _) => say(TokenState::AgentUnavailable, why.clone()),
        (_, _, StreamState::Broken(why)) => {
            say(TokenState::AgentUnavailable, format!("its agent does not answer: {why}"))
        }
        (_, _, StreamState::Connecting) => STARTING,
        (_, _, StreamState::Receiving(latest)) => diagnose_status(observed, latest),
    }
}

fn diagnose_status(observed: &Observed, latest: &AgentStatus) -> Diagnosis {
    let (serial, status) = (observed.serial, &latest.status);

    let damaged = status.usage.as_ref().map_or(0, |usage| usage.damaged_pages);
    match (status.state(), latest.acceptance, observed.presence) {
        (wire::TokenState::Absent, ..) if status.reason == TokenState::Starting.as_str() => STARTING,
        (wire::TokenState::Absent, ..) => say(TokenState::TokenUnavailable, status.message.clone()),
        (wire::TokenState::Locked, ..) => say(TokenState::Locked, status.message.clone()),
        (wire::TokenState::Unusable, ..) => say(TokenState::Unusable, status.message.clone()),
        (wire::TokenState::Uninitialized, ..) if !status.proven_blank => {
            say(TokenState::TokenUnavailable, OLD_AGENT.into())
        }
        (wire::TokenState::Uninitialized, ..) if status.reason == STORE_LOST => say(
            TokenState::Unusable,
            format!(
                "{}. To start afresh, run `kubectl hsm devices init {serial}`, which deletes nothing; a mirror then fills it",
                status.message
            ),
        ),
        (wire::TokenState::Uninitialized, ..) => match observed.failure {
            Some(failure) => say(
                TokenState::Uninitialized,
                format!("it has no PIN, and could not be given one: {failure}"),
            ),
            None if observed.auto_provision => STARTING,
            None if observed.was_used => say(
                TokenState::Uninitialized,
                format!(
                    "it is blank, and the token that had this serial was not; bring that one back or, if this \
                     replaces it, run `kubectl hsm devices init {serial}`"
                ),
            ),
            None => say(
                TokenState::Uninitialized,
                format!(
                    "it is blank; run `kubectl hsm devices init {serial}`, or set spec.pkcs11.autoProvision"
                ),
            ),
        },
        (wire::TokenState::NeedsPin, ..) => diagnose_pin(observed),
        (_, Acceptance::Replaced, _) => say(
            TokenState::PendingApproval,
            format!(
                "it is not the token that was admitted under this serial; if it replaces that one, run `kubectl hsm devices approve {serial}`"
            ),
        ),
        (_, Acceptance::Foreign(entries), _) => say(
            TokenState::PendingApproval,
            format!(
                "it holds {entries} entries of another store; to merge them in, name it in spec.serials or run `kubectl hsm \
                 devices approve {serial} --merge`. Of two differing values the later counts, and the other is kept"
            ),
        ),
        (_, Acceptance::ClockAhead, _) => say(
            TokenState::Unusable,
            "it holds a write dated more than a year ahead of the manager's clock. If that clock is right, save the \
             token with `hsm-operator token export`, bring the file in with `kubectl hsm restore --force`, and \
             replace the token with a blank one"
                .into(),
        ),
        _ if status.usage.as_ref().is_some_and(|usage| usage.rolled_back) => say(
            TokenState::Damaged,
            format!(
                "its pages directory was rolled back, and lacks writes that its TPM has seen. A mirror heals it; to go on \
                 from what it holds, run `kubectl hsm devices check {serial} --accept-loss`"
            ),
        ),
        _ if damaged > 0 => say(
            TokenState::Damaged,
            format!(
                "{damaged} of its pages cannot be read; attach another copy to heal it, and see `kubectl hsm devices check {serial}`"
            ),
        ),
        (_, _, Presence::Present { at, also_on }) if !also_on.is_empty() => say(
            TokenState::Duplicate,
            format!(
                "its serial is also seen on {}; the one on {} is used, so remove the other",
                also_on.join(", "),
                at.node
            ),
        ),
        _ => (TokenState::Ready, None),
    }
}

fn diagnose_pin(observed: &Observed) -> Diagnosis {
    let serial = observed.serial;

    match (&observed.block, observed.secret_pin) {
        (None, _) => observed.failure.map_or(STARTING, |failure| {
            say(TokenState::TokenUnavailable, format!("cannot log in: {failure}"))
        }),
        (Some(Block::FinalTry), _) => say(
            TokenState::FinalTry,
            format!(
                "one more wrong PIN locks it; make sure of the PIN, then run `kubectl hsm devices unlock {serial} --final-try`"
            ),
        ),
        (_, SecretPin::NotReadYet) => STARTING,
        (Some(Block::TriedOn { serial: other, rejected: false }), _) => say(
            TokenState::Starting,
            format!(
                "the PIN is being tried on token {other} first; if that one does not answer, run `kubectl hsm devices unlock {serial}`"
            ),
        ),
        (Some(Block::TriedOn { serial: other, .. }), _) => say(
            TokenState::WaitingForPin,
            format!(
                "token {other} rejected the PIN, so it was not tried here; correct the PIN Secret, or run `kubectl hsm devices unlock {serial}`"
            ),
        ),
        (Some(Block::NoPin), SecretPin::Unavailable(why)) => say(TokenState::PinUnavailable, why.clone()),
        (Some(Block::NoPin | Block::Rejected), _) => say(
            TokenState::PinRejected,
            format!(
                "it rejected the PIN, which will not be tried again; correct the PIN Secret or, if the token's PIN has been \
                 set to it since, run `kubectl hsm devices unlock {serial}`"
            ),
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_that_waits_for_another_names_it_and_the_way_out() {
        for (rejected, expected) in [(false, TokenState::Starting), (true, TokenState::WaitingForPin)] {
            let (state, message) = diagnose_pin(&Observed {
                serial: "second",
                admitted: true,
                presence: &Presence::Unknown,
                last_node: None,
                reach: &Reach::NotYet,
                stream_state: &StreamState::Connecting,
                block: Some(Block::TriedOn { serial: "other".into(), rejected }),
                secret_pin: &SecretPin::Read(hsm_proto::Pin::new("123456")),
                failure: None,
                auto_provision: false,
                was_used: false,
            });
            let message = message.unwrap_or_default();
            assert_eq!(state, expected);
            assert!(
                message.contains("token other") && message.contains("devices unlock second"),
                "{message}"
            );
        }
    }
}
