//! How namespaces share the restarts. Pure.

/// What one namespace may restart, or have announced, before the others are looked at again.
pub const PER_TURN: usize = 10;

/// Whether a namespace with `own` rollouts may begin another. Of several places none takes all, so
/// that its stuck rollouts do not hold everybody up.
pub fn has_room(limit: usize, all: usize, own: usize) -> bool {
    all < limit && (own == 0 || own + 1 < limit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_namespace_takes_every_place() {
        for (limit, all, own, expected) in [
            (5, 3, 3, true),
            (5, 4, 4, false),
            (5, 4, 0, true),
            (5, 4, 2, true),
            (5, 5, 0, false),
            (1, 0, 0, true),
        ] {
            assert_eq!(has_room(limit, all, own), expected, "{own} of {all} in {limit}");
        }
    }
}
