//! The Events that a change of the pool's status calls for. Pure, so a restart repeats none.

use hsm_crds::{HSMPoolStatus, TokenStatus, conditions, reasons};

use crate::tree::pool::device::TokenState;

#[derive(Debug, PartialEq, Eq)]
pub struct Event {
    pub warning: bool,
    pub reason: String,
    pub note: String,
}

fn place(status: &HSMPoolStatus, token: &TokenStatus) -> Option<String> {
    let device =
        status.aggregated_devices.iter().find(|device| device.serial_number.as_ref() == Some(&token.serial));
    // A USB device's path changes with every replug, which is no migration.
    let path = device
        .map(|device| device.device_path.as_str())
        .filter(|path| !path.is_empty() && !path.starts_with("/dev/"));
    Some(format!(
        "node {}{}",
        token.node_name.as_ref()?,
        path.map(|path| format!(" at {path}")).unwrap_or_default()
    ))
}

pub fn between(old: &HSMPoolStatus, new: &HSMPoolStatus) -> Vec<Event> {
    let mut events = Vec::new();
    let mut emit = |warning, reason: &str, note| events.push(Event { warning, reason: reason.into(), note });
    for token in &new.tokens {
        let (serial, before) =
            (&token.serial, old.tokens.iter().find(|before| before.serial == token.serial));
        let was = |state: TokenState| before.is_some_and(|before| before.state == state.as_str());
        let is = |state: TokenState| token.state == state.as_str();
        let message = token.message.as_deref().unwrap_or_default();
        let was_at = before.filter(|_| !was(TokenState::Removed)).and_then(|before| place(old, before));
        match (place(new, token).filter(|_| token.lost_since.is_none()), was_at) {
            (Some(here), Some(there)) if here != there => {
                emit(false, reasons::TOKEN_MIGRATED, format!("token {serial} moved from {there} to {here}"))
            }
            (Some(here), there) if there.is_none() || was(TokenState::Lost) => {
                emit(false, reasons::TOKEN_FOUND, format!("found token {serial} on {here}"))
            }
            _ => {}
        }
        if before.is_some_and(|before| before.state == token.state) || is(TokenState::Starting) {
            continue;
        }
        let was_well = before.is_none()
            || [TokenState::Starting, TokenState::Lost, TokenState::Removed].into_iter().any(was);
        if is(TokenState::Ready) {
            if !was_well {
                emit(false, reasons::RECOVERED, format!("token {serial} is ready"));
            }
        } else if is(TokenState::Lost) {
            emit(true, reasons::TOKEN_LOST, format!("token {serial}: {message}"));
        } else if is(TokenState::Removed) {
            emit(true, reasons::TOKEN_REMOVED, format!("token {serial}: {message}"));
        } else {
            emit(true, &token.state, format!("token {serial}: {message}"));
        }
    }
    let failing = |status| conditions::find(status, conditions::BACKUP_FAILING);
    if let Some(now) = failing(&new.conditions)
        .filter(|now| failing(&old.conditions).is_none_or(|it| it.reason != now.reason))
    {
        emit(true, conditions::BACKUP_FAILING, now.message.clone());
    }
    for path in new.conflicts.iter().filter(|path| !old.conflicts.contains(path)) {
        emit(
            true,
            reasons::CONFLICTING_WRITES,
            format!(
                "two writes did not see each other; the later one counts, and the other is kept at {path}"
            ),
        );
    }
    events
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn status(token: Option<(&str, &str)>) -> HSMPoolStatus {
        let tokens = token.map(|(state, node)| {
            let lost = matches!(state, "Lost" | "Removed").then_some("2026-01-01T00:00:00Z");
            serde_json::from_value(
                json!({"serial": "a", "state": state, "nodeName": node, "lostSince": lost}),
            )
            .unwrap()
        });
        HSMPoolStatus { tokens: tokens.into_iter().collect(), ..Default::default() }
    }

    #[test]
    fn each_change_in_a_tokens_life_has_one_event() {
        for (old, new, reasons) in [
            (None, ("Ready", "n1"), &["TokenFound"][..]),
            (None, ("PendingApproval", "n1"), &["TokenFound", "PendingApproval"]),
            (Some(("Starting", "n1")), ("Ready", "n1"), &[]),
            (Some(("Ready", "n1")), ("Ready", "n1"), &[]),
            (Some(("Ready", "n1")), ("Lost", "n1"), &["TokenLost"]),
            (Some(("Lost", "n1")), ("Ready", "n1"), &["TokenFound"]),
            (Some(("Lost", "n1")), ("Starting", "n2"), &["TokenMigrated"]),
            (Some(("Lost", "n1")), ("Removed", "n1"), &["TokenRemoved"]),
            (Some(("Removed", "n1")), ("Ready", "n2"), &["TokenFound"]),
            (Some(("PinRejected", "n1")), ("Ready", "n1"), &["Recovered"]),
        ] {
            let events = between(&status(old), &status(Some(new)));
            assert_eq!(
                events.iter().map(|event| &*event.reason).collect::<Vec<_>>(),
                reasons,
                "{old:?} to {new:?}"
            );
        }
    }
}
