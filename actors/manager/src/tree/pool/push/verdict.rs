//! A pass of an HSMPushSecret in words: its Ready condition, and its Events.

use hsm_crds::names::annotations;
use hsm_crds::reasons;
use hsm_proto::{KeyName, SecretPath};
use kube::ResourceExt;

use super::evidence::Observed;
use super::plan::{Cause, Doubt, Hold, Outcome};
use crate::kube::Key;
use crate::shared::problem::{Problem, Verdict};

const MOST_KEYS_NAMED: usize = 20;

fn list(keys: &[KeyName]) -> String {
    keys.iter().take(MOST_KEYS_NAMED).map(KeyName::as_str).collect::<Vec<_>>().join(", ")
}

pub fn of(outcome: &Outcome) -> Verdict {
    let with_owners = |keys: &[KeyName]| {
        let describe = |key: &KeyName| match outcome.content.owners.get(key) {
            Some(owner) => format!("{key} (owned by HSMPushSecret {})", owner.name),
            None => key.to_string(),
        };
        keys.iter().take(MOST_KEYS_NAMED).map(describe).collect::<Vec<_>>().join(", ")
    };
    if !outcome.blocked.is_empty() {
        let fix = "updatePolicy: Replace overwrites them, unless their owner has that policy too";
        let message =
            format!("someone else put these keys on the token: {}; {fix}", with_owners(&outcome.blocked));
        return Problem::new(reasons::KEY_CONFLICT, message).into();
    }
    let remark = if !outcome.kept.is_empty() {
        format!("the token keeps its own values of these keys, as IfNotExists asks: {}", list(&outcome.kept))
    } else if !outcome.coinciding.is_empty() {
        format!(
            "these keys hold the same bytes, and are someone else's: {}",
            with_owners(&outcome.coinciding)
        )
    } else {
        String::new()
    };
    Verdict::ready(reasons::PUSHED, remark)
}

/// Why keys wait, and the commands that settle it. `copy` is a Secret with the path's live keys as they were stored.
pub fn of_hold(hold: Hold, keys: &[KeyName], observed: &Observed, copy: Option<&Key>) -> Problem {
    let Observed { resource, path, .. } = observed;
    let (namespace, name) = (resource.namespace().unwrap_or_default(), resource.name_any());
    let annotate = |annotation| {
        format!("`kubectl -n {namespace} annotate hsmpushsecret {name} {annotation}=$(date +%s) --overwrite`")
    };
    let (rotate, force) = (annotate(annotations::ROTATE), annotate(annotations::FORCE_SYNC));
    let from_files: String =
        keys.iter().take(MOST_KEYS_NAMED).map(|key| format!(" --from-file {key}=FILE")).collect();
    let write_back = match copy {
        Some(secret) => format!("`kubectl hsm import --from-secret {secret} --path {path}`"),
        None => format!("`kubectl hsm create {path}{from_files}`, adding any other key that has changed"),
    };
    let keys = list(keys);
    let (reason, message) = match hold {
        Hold::GeneratedKeyMissing => (
            reasons::GENERATED_KEY_MISSING,
            format!(
                "{path} lacks {keys}, which may have been generated before and be in use, so nothing is written. \
                 Have an administrator restore a backup, or write the live value back with {write_back}; or rotate to a new value with {rotate}"
            ),
        ),
        Hold::Doubt(Doubt::Outdated) => {
            let generates = !resource.spec.push.generators.is_empty();
            let go_on =
                if generates { format!("rotate with {rotate}") } else { format!("push with {force}") };
            (
                reasons::STALE_TOKEN,
                format!(
                    "the tokens lack the latest version of {path}, so {keys} wait. Have an administrator restore a backup, or write the \
                     live values back with {write_back}; or give them up, and {go_on}"
                ),
            )
        }
        Hold::Doubt(Doubt::OtherStore) => (
            reasons::OTHER_STORE,
            format!(
                "it pushed to another store than the tokens hold now, so {keys} wait. Have an administrator attach a token of that store \
                 or restore its backup; or push to this one with {force}"
            ),
        ),
        Hold::RolledBack => (
            reasons::ROLLED_BACK,
            format!(
                "{keys} of {path} were rolled back, and the source differs, so the token's values are kept. Give the \
                 source the same values; or push it over them with {force}"
            ),
        ),
        Hold::SourceNotNewer => (
            reasons::SOURCE_NOT_NEWER,
            format!(
                "{path} holds {keys} from a later state of the source, or from another Secret, as after a restore \
                 or in a new cluster, so the token's values are kept. To go on with them, copy them into the source \
                 (`kubectl hsm get {path}`) or set updatePolicy: IfNotExists; to overwrite them, set updatePolicy: \
                 Replace or push once with {force}"
            ),
        ),
    };
    Problem::new(reason, message)
}

/// The reason and the note of each Event that a write calls for.
pub fn events(outcome: &Outcome, path: &SecretPath) -> Vec<(&'static str, String)> {
    let generated = outcome.new_values.iter().map(|(key, cause)| {
        let why = match cause {
            Cause::First => "for the first time",
            Cause::Request => "on a rotation request",
            Cause::Schedule => "as rotateEvery has passed",
        };
        (reasons::GENERATED, format!("generated {key} at {path} {why}"))
    });
    let replaced = Some(&outcome.from_other_source).filter(|keys| !keys.is_empty()).map(|keys| {
        (
            reasons::SOURCE_REPLACED,
            format!("replaced {} at {path}, which came from another Secret", list(keys)),
        )
    });
    generated.chain(replaced).collect()
}
