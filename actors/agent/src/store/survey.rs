//! Decides, from the pages that were read, which are live, which are lost and which are garbage.

use std::collections::{BTreeMap, BTreeSet};

use crate::format::{commit_mark::CommitMark, label::PageNumber, page::Body};

/// Set-up's page. It never holds a record, so losing it loses nothing.
pub const FIRST_PAGE: PageNumber = 0;

/// Every page object on the token; `None` for one that does not open.
pub type Found = BTreeMap<PageNumber, Option<Body>>;

#[derive(Debug, Default, PartialEq)]
pub struct Survey {
    /// The mark in force.
    pub mark: Option<CommitMark>,
    pub live: BTreeSet<PageNumber>,
    pub lost: BTreeSet<PageNumber>,
    /// Pages lie beyond the mark in force.
    pub is_interrupted: bool,
    pub next: PageNumber,
}

/// `had_pages` says that set-up got past its first page, so that having none is a loss.
pub fn survey(found: &Found, had_pages: bool) -> Survey {
    let opens = |number: &PageNumber| found.get(number).is_some_and(Option::is_some);
    // The token dropped a page of this commit, and its writer died before it could notice.
    let is_unfinished = |mark: &CommitMark| {
        mark.witness.as_ref().is_some_and(opens) && !mark.live.range(mark.first..).all(opens)
    };
    let marks = || found.iter().filter_map(|(number, body)| Some((*number, body.as_ref()?.mark.as_ref()?)));
    let in_force = marks().rfind(|(_, mark)| !is_unfinished(mark));

    let later =
        found.range(in_force.map_or(FIRST_PAGE, |(number, _)| number) + 1..).map(|(number, _)| *number);
    let mut listed = in_force.map(|(_, mark)| mark.live.clone()).unwrap_or_default();
    // Each commit destroys a page of the one before. So if this mark's pages are all here, no later
    // commit was acknowledged; if not, later pages may be what is left of one that was.
    let is_damaged = in_force.is_none() || !listed.iter().all(opens);
    if is_damaged {
        listed.extend(later.clone());
    }
    let (live, mut lost): (BTreeSet<_>, BTreeSet<_>) = listed.into_iter().partition(opens);
    let highest = marks().filter_map(|(_, mark)| mark.live.last()).chain(found.keys()).max();
    let mut next = highest.map_or(FIRST_PAGE, |number| number + 1);
    if in_force.is_none() && lost.is_empty() && (had_pages || !live.is_empty()) {
        // A page that carried a mark is gone without a trace.
        lost.insert(next);
        next += 1;
    }
    Survey {
        mark: in_force.map(|(_, mark)| mark.clone()),
        live,
        lost,
        is_interrupted: later.count() > 0,
        next,
    }
}

#[cfg(test)]
mod tests {
    use hsm_proto::StoreId;

    use super::*;
    use crate::format::commit_mark::Lineage;

    fn plain() -> Option<Body> {
        Some(Body::default())
    }

    fn marked(first: PageNumber, live: &[PageNumber], witness: PageNumber) -> Option<Body> {
        let (live, lineage) = (live.iter().copied().collect(), Lineage::new(StoreId([0; 16])));
        Some(Body {
            items: Vec::new(),
            mark: Some(CommitMark { first, live, witness: Some(witness), lineage }),
        })
    }

    #[test]
    fn an_unfinished_commit_is_told_from_damage() {
        // Commit 2 made pages 1 and 2; commit 4 made 3 and 4 to replace page 1.
        let old = || (2, marked(1, &[1, 2], 0));
        let new = || (4, marked(3, &[2, 3, 4], 1));
        let cases: Vec<(&str, Found, &[PageNumber], &[PageNumber])> = vec![
            ("blank", [].into(), &[], &[]),
            ("set-up torn", [(0, None)].into(), &[], &[]),
            ("no mark yet", [(1, plain()), old(), (3, plain())].into(), &[1, 2], &[]),
            ("mark torn", [(1, plain()), old(), (3, plain()), (4, None)].into(), &[1, 2], &[]),
            ("page dropped", [(1, plain()), old(), new()].into(), &[1, 2], &[]),
            ("not cleaned up", [(1, plain()), old(), (3, plain()), new()].into(), &[2, 3, 4], &[]),
            ("half destroyed", [(1, None), old(), (3, plain()), new()].into(), &[2, 3, 4], &[]),
            ("page lost", [old(), new()].into(), &[2, 4], &[3]),
            ("mark damaged", [old(), (3, plain()), (4, None)].into(), &[2, 3], &[1, 4]),
            ("mark gone", [old(), (3, plain())].into(), &[2, 3], &[1]),
            ("every mark gone", [(3, plain())].into(), &[3], &[4]),
            ("all gone", [].into(), &[], &[0]),
            ("only page damaged", [(1, None)].into(), &[], &[1]),
        ];
        for (name, found, live, lost) in cases {
            let survey = survey(&found, name == "all gone");
            assert_eq!(Vec::from_iter(survey.live), live, "{name}");
            assert!(survey.lost.iter().chain(found.keys()).all(|number| *number < survey.next), "{name}");
            assert_eq!(Vec::from_iter(survey.lost), lost, "{name}");
        }
    }
}
