//! Replacing an object where a ResourceQuota has no room for one more.

use std::time::Duration;

use super::ApiError;

/// A quota's controller counts a deleted object out a moment later.
const RECOUNT_PAUSES_MS: [u64; 6] = [50, 100, 200, 400, 800, 1600];

/// Whether a dry run of a create shows that the object can be made once its namesake is deleted.
///
/// Validation and admission come first, then quotas, and only then is the name found taken.
pub fn clears_replacement<T>(dry_run: Result<T, ApiError>) -> Result<(), ApiError> {
    match dry_run {
        Err(error) if !error.is_conflict() && !is_exactly_full(&error) => Err(error),
        _ => Ok(()),
    }
}

/// Creates an object whose namesake has just been deleted.
pub async fn create_in_place<T, F: Future<Output = Result<T, ApiError>>>(
    create: impl Fn() -> F,
) -> Result<T, ApiError> {
    for pause in RECOUNT_PAUSES_MS {
        match create().await {
            Err(error) if is_exactly_full(&error) => tokio::time::sleep(Duration::from_millis(pause)).await,
            other => return other,
        }
    }
    create().await
}

/// A namespace that is over its quota would not get the object back. Only the message tells the two apart.
fn is_exactly_full(error: &ApiError) -> bool {
    let ApiError::Refused { code: 403, message, .. } = error else { return false };
    let counts =
        || message.split_once("exceeded quota: ")?.1.split_once(", used: ")?.1.split_once(", limited: ");
    counts().is_some_and(|(used, limited)| used == limited && !limited.contains("=0"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_quota_that_the_deletion_frees_is_passed_over() {
        for (code, words, clears) in [
            (409, "already exists", true),
            (403, "exceeded quota: q, requested: secrets=1, used: secrets=2, limited: secrets=2", true),
            (403, "exceeded quota: q, requested: secrets=1, used: secrets=3, limited: secrets=2", false),
            (403, "exceeded quota: q, requested: secrets=1, used: secrets=0, limited: secrets=0", false),
            (403, "status unknown for quota: q, resources: secrets", false),
            (422, "invalid", false),
        ] {
            let message = format!("secrets \"s\" is forbidden: {words}");
            let refusal = ApiError::Refused { code, reason: String::new(), message };
            assert_eq!(clears_replacement::<()>(Err(refusal)).is_ok(), clears, "{words}");
        }
    }
}
