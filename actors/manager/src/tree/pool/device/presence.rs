//! Where a token is, or for how long it has been missing. Pure.

use std::time::Duration;

use jiff::Timestamp;

use super::agent::Wanted;
use crate::tree::pool::discovery::Location;

#[derive(Debug, Clone, PartialEq)]
pub enum Presence {
    /// Discovery has not said yet.
    Unknown,
    Present {
        at: Location,
        also_on: Vec<String>,
    },
    Lost {
        since: Timestamp,
        deadline: Timestamp,
    },
    Removed {
        since: Timestamp,
    },
}

/// What is remembered of the token, across restarts too.
#[derive(Debug, Clone, Copy, Default)]
pub struct Last<'a> {
    pub node: Option<&'a str>,
    pub lost_since: Option<Timestamp>,
}

pub fn presence(
    mut locations: Vec<Location>,
    surveyed: bool,
    last: Last,
    grace: Duration,
    now: Timestamp,
) -> Presence {
    // Seen on two nodes, it stays where it is: one report may only be late.
    locations.sort_by_key(|location| (Some(&*location.node) != last.node, location.node.clone()));
    let mut locations = locations.into_iter();
    if let Some(at) = locations.next() {
        return Presence::Present { at, also_on: locations.map(|location| location.node).collect() };
    }
    if !surveyed && last.lost_since.is_none() {
        return Presence::Unknown;
    }
    let since = last.lost_since.unwrap_or(now);
    let deadline = since.checked_add(grace).unwrap_or(Timestamp::MAX);
    if now < deadline {
        Presence::Lost { since, deadline }
    } else if surveyed {
        Presence::Removed { since }
    } else {
        // It may have come back while the manager was down.
        Presence::Unknown
    }
}

impl Presence {
    pub fn wanted(&self, admitted: bool) -> Wanted {
        match self {
            _ if !admitted => Wanted::Gone,
            Self::Present { at, .. } => Wanted::At(at.clone()),
            Self::Unknown | Self::Lost { .. } => Wanted::AsItIs,
            Self::Removed { .. } => Wanted::Gone,
        }
    }
}

#[cfg(test)]
mod tests {
    use hsm_proto::discovery::{Attachment, FoundToken};

    use super::*;

    fn on(node: &str) -> Location {
        let token = FoundToken {
            serial: "a".into(),
            attachment: Attachment::Static,
            automatic: false,
            info: Default::default(),
        };
        Location { node: node.into(), token }
    }

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn a_token_is_followed_waited_for_and_given_up() {
        let present = |node, also: &[&str]| Presence::Present {
            at: on(node),
            also_on: also.iter().map(|node| node.to_string()).collect(),
        };
        let lost = |since| Presence::Lost { since: at(since), deadline: at(since + 300) };
        for (case, nodes, surveyed, lost_since, expected) in [
            ("stays", &["n2"][..], true, None, present("n2", &[])),
            ("migrates at once", &["n1"], false, Some(990), present("n1", &[])),
            ("seen twice, does not move", &["n1", "n2"], true, None, present("n2", &["n1"])),
            ("seen twice, both new", &["n3", "n1"], true, None, present("n1", &["n3"])),
            ("not reported yet", &[], false, None, Presence::Unknown),
            ("just lost", &[], true, None, lost(1000)),
            ("the deadline survives a restart", &[], false, Some(701), lost(701)),
            ("past the grace period", &[], true, Some(700), Presence::Removed { since: at(700) }),
            ("past it, but not looked for yet", &[], false, Some(700), Presence::Unknown),
        ] {
            let last = Last { node: Some("n2"), lost_since: lost_since.map(at) };
            let locations = nodes.iter().map(|node| on(node)).collect();
            assert_eq!(
                presence(locations, surveyed, last, Duration::from_secs(300), at(1000)),
                expected,
                "{case}"
            );
        }
    }

    #[test]
    fn a_token_that_is_not_admitted_has_no_agent() {
        let present = Presence::Present { at: on("n1"), also_on: Vec::new() };
        assert_eq!((present.wanted(true), present.wanted(false)), (Wanted::At(on("n1")), Wanted::Gone));
    }
}
