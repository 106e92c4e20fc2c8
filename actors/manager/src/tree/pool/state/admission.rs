//! Which tokens may receive the PIN and the secrets. Pure.

use std::collections::BTreeSet;

use hsm_crds::HSMDeviceSpec;

use super::PoolState;
use crate::tree::pool::discovery::Survey;
use hsm_store::{Admission, Serial};

pub fn is_admitted(spec: &HSMDeviceSpec, state: &PoolState, serial: &str) -> bool {
    spec.names_serial(serial) || state.members.get(serial).is_some_and(|member| member.approved)
}

pub fn admitted(spec: &HSMDeviceSpec, state: &PoolState) -> BTreeSet<Serial> {
    state.members.keys().filter(|serial| is_admitted(spec, state, serial)).cloned().collect()
}

fn admits_any(spec: &HSMDeviceSpec) -> bool {
    spec.serials.iter().any(|serial| serial == "*")
}

/// What the store may take from the token under an admitted serial.
pub fn of(spec: &HSMDeviceSpec, state: &PoolState, serial: &str) -> Admission {
    let member = state.members.get(serial);
    let by_name = spec.serials.iter().any(|listed| listed == serial)
        || spec.selectors().usb.iter().any(|usb| usb.serial() == Some(serial));
    Admission {
        // Another token under a bound serial is a new one, which only "*" admits unasked.
        bound_to: member.and_then(|member| member.token_id).filter(|_| !admits_any(spec)),
        // Another store's secrets could replace ours, so "*" is not enough for that.
        may_merge: by_name || member.is_some_and(|member| member.may_merge),
    }
}

/// Whether a token with a PIN was ever seen under this serial. Only a person may initialise one there.
pub fn was_used(state: &PoolState, serial: &str) -> bool {
    state.pins.contains_key(serial)
        || state.members.get(serial).is_some_and(|member| member.token_id.is_some())
}

/// Makes `was_used` true for good: unlike a member, a PIN history is never forgotten.
pub fn note_use(state: &mut PoolState, serial: &Serial) {
    state.pins.entry(serial.clone()).or_default();
}

/// Records the admissions that need no person.
pub fn admit(spec: &HSMDeviceSpec, survey: &Survey, state: &mut PoolState) {
    for serial in &survey.inherited {
        state.members.entry(serial.clone()).or_default().approved = true;
        note_use(state, serial);
    }
    for (_, token) in survey.tokens().filter(|(_, token)| spec.names_serial(&token.serial)) {
        state.members.entry(token.serial.as_str().into()).or_default();
    }
    let all_reported = survey.complete && survey.reporting() >= survey.expected;
    let is_new = !state.founded && state.members.is_empty() && spec.serials.is_empty();
    if let [(_, only)] = survey.tokens().collect::<Vec<_>>()[..]
        && is_new
        && all_reported
        && !only.automatic
    {
        state.members.entry(only.serial.as_str().into()).or_default().approved = true;
    }
    // A node that joins later gets every secret only if a person says so, since a kubelet can label itself.
    if is_new && all_reported && !spec.node_selector.is_empty() {
        for (_, tpm) in survey.tokens().filter(|(_, token)| token.attachment.is_tpm()) {
            state.members.entry(tpm.serial.as_str().into()).or_default().approved = true;
        }
    }
    state.founded |= !state.members.is_empty();
}

#[cfg(test)]
mod tests {
    use hsm_proto::{
        TokenId,
        discovery::{Attachment, FoundToken, Report},
    };
    use serde_json::json;

    use super::*;
    use crate::tree::pool::discovery::NodeSurvey;

    fn spec(serials: &[&str]) -> HSMDeviceSpec {
        serde_json::from_value(json!({"deviceType": "SoftHSM", "serials": serials})).unwrap()
    }

    fn survey(serials: &[&str], automatic: bool) -> Survey {
        let found = |serial: &&str| FoundToken {
            serial: serial.to_string(),
            attachment: Attachment::Static,
            automatic,
            info: Default::default(),
        };
        let report = Some(Report { tokens: serials.iter().map(found).collect(), problems: Vec::new() });
        Survey {
            complete: true,
            expected: 1,
            nodes: vec![NodeSurvey { report, ..Default::default() }],
            ..Default::default()
        }
    }

    #[test]
    fn only_named_inherited_and_sole_first_tokens_are_admitted() {
        let inherited = Survey { inherited: ["b".into()].into(), ..survey(&["a", "b"], true) };
        for (case, serials, survey, founded, admitted) in [
            ("the only one", &[][..], survey(&["a"], false), false, &["a"][..]),
            ("one of two", &[], survey(&["a", "b"], false), false, &[]),
            ("found by auto-discovery", &[], survey(&["a"], true), false, &[]),
            ("in an old pool", &[], survey(&["a"], false), true, &[]),
            ("a node is silent", &[], Survey { expected: 2, ..survey(&["a"], false) }, false, &[]),
            ("another is named", &["b"], survey(&["a"], false), false, &[]),
            ("named", &["b"], survey(&["a", "b"], true), true, &["b"]),
            ("any", &["*"], survey(&["a", "b"], true), true, &["a", "b"]),
            ("served by the Go operator", &[], inherited, false, &["b"]),
        ] {
            let (spec, mut state) = (spec(serials), PoolState { founded, ..Default::default() });
            admit(&spec, &survey, &mut state);
            let serials = survey.tokens().map(|(_, token)| token.serial.as_str());
            assert_eq!(
                serials.filter(|serial| is_admitted(&spec, &state, serial)).collect::<Vec<_>>(),
                admitted,
                "{case}"
            );
        }
    }

    #[test]
    fn the_tpms_that_a_node_selector_picks_are_admitted_only_as_a_pool_is_founded() {
        let mut survey = survey(&["a", "b"], false);
        let tokens =
            survey.nodes.iter_mut().flat_map(|node| &mut node.report).flat_map(|report| &mut report.tokens);
        tokens.for_each(|token| token.attachment = Attachment::Tpm { path: "/dev/tpmrm0".into(), group: 0 });
        let selecting = HSMDeviceSpec { node_selector: [("tpm".into(), "yes".into())].into(), ..spec(&[]) };
        for (spec, founded, count) in [(&selecting, false, 2), (&selecting, true, 0), (&spec(&[]), false, 0)]
        {
            let mut state = PoolState { founded, ..Default::default() };
            admit(spec, &survey, &mut state);
            assert_eq!(admitted(spec, &state).len(), count);
        }
    }

    #[test]
    fn a_serial_that_the_go_operator_served_counts_as_used() {
        let (survey, mut state) =
            (Survey { inherited: ["b".into()].into(), ..survey(&["a", "b"], true) }, PoolState::default());
        admit(&spec(&["*"]), &survey, &mut state);
        state.members.clear();
        assert_eq!(["a", "b"].map(|serial| was_used(&state, serial)), [false, true]);
    }

    #[test]
    fn a_name_binds_the_token_and_a_wildcard_merges_no_other_store() {
        let mut state = PoolState::default();
        state.members.entry("a".into()).or_default().token_id = Some(TokenId([1; 16]));
        let (named, any) = (of(&spec(&["a"]), &state, "a"), of(&spec(&["*"]), &state, "a"));
        assert_eq!((named.bound_to, named.may_merge), (Some(TokenId([1; 16])), true));
        assert_eq!((any.bound_to, any.may_merge), (None, false));
        assert!(!is_admitted(&spec(&[]), &state, "a"), "taking a name off the list revokes it");
    }
}
