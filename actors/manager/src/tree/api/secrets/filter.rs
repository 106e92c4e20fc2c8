//! The filters of a list that look into the secrets.

use std::collections::BTreeMap;

use hsm_proto::{Content, SecretPath};
use hsm_rest::ListQuery;
use hsm_secrets::certificate;
use hsm_store::{Listed, Store};
use jiff::Timestamp;

use crate::tree::api::error::{ApiError, Result};

/// By key.
pub type Expiries = BTreeMap<String, Timestamp>;

pub struct Filter {
    labels: Vec<(String, Option<String>)>,
    expires_by: Option<Timestamp>,
}

impl Filter {
    /// `None` if the query has none.
    pub fn of(query: &ListQuery) -> Result<Option<Self>> {
        let within = query.expiring.as_deref().map(hsm_crds::duration::parse).transpose();
        let within =
            within.map_err(|error| ApiError::bad_request("invalid_request", format!("expiring: {error}")))?;
        let expires_by = within.map(|within| Timestamp::now().checked_add(within).unwrap_or(Timestamp::MAX));
        let label = |term: &str| match term.split_once('=') {
            Some((name, value)) => (name.to_owned(), Some(value.to_owned())),
            None => (term.to_owned(), None),
        };
        let labels =
            Vec::from_iter(query.label.iter().flat_map(|terms| terms.split_terminator(',')).map(label));
        Ok((expires_by.is_some() || !labels.is_empty()).then_some(Self { labels, expires_by }))
    }

    /// Keeps the secrets that pass, and gives their certificates that expire.
    pub async fn apply(
        &self,
        store: &Store,
        found: &mut Vec<Listed>,
    ) -> Result<BTreeMap<SecretPath, Expiries>> {
        found.retain(|listed| self.expires_by.is_none() || listed.size >= certificate::SHORTEST_BYTES);
        let mut passed = BTreeMap::new();
        let scan = store.scan(found, |record| {
            let expiries = record.content().and_then(|content| self.pass(content));
            passed.extend(expiries.map(|expiries| (record.path().clone(), expiries)));
        });
        scan.await.map_err(|error| ApiError::of_store(error, "list_failed"))?;
        found.retain(|listed| passed.contains_key(&listed.path));
        Ok(passed)
    }

    fn pass(&self, content: &Content) -> Option<Expiries> {
        let has = |(name, wanted): &(String, Option<String>)| {
            content
                .metadata
                .labels
                .get(name)
                .is_some_and(|value| wanted.as_ref().is_none_or(|it| it == value))
        };
        self.labels.iter().all(has).then_some(())?;
        let Some(deadline) = self.expires_by else { return Some(Expiries::new()) };
        let expiring = certificate::in_secret(content).filter(|(_, validity)| validity.until <= deadline);
        let expiries = Expiries::from_iter(expiring.map(|(key, validity)| (key.to_string(), validity.until)));
        (!expiries.is_empty()).then_some(expiries)
    }
}
