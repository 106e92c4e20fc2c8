//! The writes that bring a SecretService's Services and EndpointSlices into line with its Secret. Pure.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use hsm_crds::SecretService;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;

use super::address::Skip;
use super::objects::{self, key_of};
use crate::shared::ownership::{is_child, may_prune};

/// Each key's addresses, or why it has none.
pub type Entries = BTreeMap<String, Result<Vec<SocketAddr>, Skip>>;

/// What the namespace holds, by name.
#[derive(Default)]
pub struct Existing {
    /// `None` for a Service that no resource of ours has made.
    pub services: BTreeMap<String, Option<Service>>,
    pub slices: BTreeMap<String, EndpointSlice>,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    /// These create the object, or replace it if it has a resourceVersion.
    WriteService(Box<Service>),
    WriteSlice(Box<EndpointSlice>),
    /// Deletes the first, if the second can then be created.
    ReplaceService(Box<Service>, Box<Service>),
    DeleteService(Box<Service>),
    DeleteSlice(Box<EndpointSlice>),
}

#[derive(Debug, Default)]
pub struct Plan {
    /// By key, in order.
    pub steps: BTreeMap<String, Vec<Step>>,
    pub skipped: BTreeMap<String, Skip>,
}

pub fn plan(owner: &SecretService, entries: &Entries, existing: &Existing) -> Plan {
    let mut plan = Plan::default();
    for (key, entry) in entries {
        let steps = plan.steps.entry(key.clone()).or_default();
        if let Err(skip) =
            entry.clone().and_then(|addresses| publish(owner, key, &addresses, existing, steps))
        {
            plan.skipped.insert(key.clone(), skip);
        }
    }
    // A typo leaves the Service as it was. An address that is refused takes it away.
    let is_unwanted =
        |key: &str| matches!(entries.get(key), None | Some(Err(Skip::Special | Skip::OutOfRange)));
    for (key, service) in existing.services.iter().filter(|(key, _)| is_unwanted(key)) {
        let own = service.clone().filter(|service| may_prune(&service.metadata, owner));
        plan.steps.entry(key.clone()).or_default().extend(own.map(|own| Step::DeleteService(own.into())));
    }
    for (name, slice) in existing.slices.iter().filter(|(_, slice)| is_child(&slice.metadata, owner)) {
        let key = key_of(name);
        let is_left_over = match (entries.get(key), plan.skipped.get(key)) {
            // It would send that Service's traffic to our addresses.
            (_, Some(Skip::Taken("Service"))) => may_prune(&slice.metadata, owner),
            (Some(Ok(addresses)), None) => !objects::groups(key, addresses).contains_key(name),
            _ => is_unwanted(key) && may_prune(&slice.metadata, owner),
        };
        if is_left_over {
            plan.steps.entry(key.into()).or_default().push(Step::DeleteSlice(slice.clone().into()));
        }
    }
    plan.steps.retain(|_, steps| !steps.is_empty());
    plan
}

fn publish(
    owner: &SecretService,
    key: &str,
    addresses: &[SocketAddr],
    existing: &Existing,
    steps: &mut Vec<Step>,
) -> Result<(), Skip> {
    let service = match existing.services.get(key) {
        None => None,
        Some(Some(service)) if is_child(&service.metadata, owner) => Some(service),
        Some(_) => return Err(Skip::Taken("Service")),
    };
    let unfit = service.filter(|service| !objects::can_serve(service, addresses));
    let wanted = objects::service(owner, key, addresses, service.filter(|_| unfit.is_none()));
    steps.extend(wanted.map(|wanted| match unfit {
        Some(old) => Step::ReplaceService(old.clone().into(), wanted.into()),
        None => Step::WriteService(wanted.into()),
    }));
    for (name, group) in objects::groups(key, addresses) {
        let mut slice = existing.slices.get(&name);
        if slice.is_some_and(|slice| !is_child(&slice.metadata, owner)) {
            return Err(Skip::Taken("EndpointSlice"));
        }
        // A slice's family cannot be changed.
        let is_ipv6 = group.iter().any(SocketAddr::is_ipv6);
        if let Some(other_family) = slice.take_if(|slice| (slice.address_type == "IPv6") != is_ipv6) {
            steps.push(Step::DeleteSlice(other_family.clone().into()));
        }
        steps.extend(objects::slice(owner, &name, &group, slice).map(|it| Step::WriteSlice(it.into())));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn owner(uid: &str) -> SecretService {
        serde_json::from_value(json!({"metadata": {"name": "s", "uid": uid}, "spec": {"secretName": "s"}}))
            .unwrap()
    }

    fn entries(address: &str) -> Entries {
        [("db".into(), Ok(vec![address.parse().unwrap()]))].into()
    }

    /// What the first plan makes, without owner references.
    fn stripped() -> Existing {
        let mut existing = Existing::default();
        for step in plan(&owner("1"), &entries("192.0.2.1:80"), &existing).steps.remove("db").unwrap() {
            match step {
                Step::WriteService(mut service) => {
                    service.metadata.owner_references = None;
                    existing.services.insert("db".into(), Some(*service));
                }
                Step::WriteSlice(mut slice) => {
                    slice.metadata.owner_references = None;
                    existing.slices.insert("db".into(), *slice);
                }
                other => panic!("{other:?}"),
            }
        }
        existing
    }

    #[test]
    fn a_service_has_the_families_of_its_addresses_and_no_other() {
        let (v4, v6, both) = ("192.0.2.1:80", "[2001:db8::1]:80", "192.0.2.1:80,[2001:db8::1]:80");
        for (families, value, is_replaced, expected) in [
            (vec!["IPv4"], v4, false, json!(["SingleStack", ["IPv4"]])),
            (vec!["IPv6"], v4, true, json!(["SingleStack", ["IPv4"]])),
            (vec!["IPv4", "IPv6"], v4, false, json!(["SingleStack", ["IPv4"]])),
            (vec!["IPv4", "IPv6"], v6, true, json!(["SingleStack", ["IPv6"]])),
            (vec!["IPv6"], both, false, json!(["PreferDualStack", ["IPv6"]])),
        ] {
            let mut existing = stripped();
            let service = existing.services.get_mut("db").unwrap().as_mut().unwrap();
            service.spec.as_mut().unwrap().ip_families =
                Some(families.iter().map(|it| it.to_string()).collect());
            let entries = [("db".into(), super::super::address::parse("db", value.as_bytes(), &[]))].into();
            let (replaces, wanted) =
                match plan(&owner("2"), &entries, &existing).steps.remove("db").unwrap().remove(0) {
                    Step::WriteService(wanted) => (false, wanted.spec.unwrap()),
                    Step::ReplaceService(_, wanted) => (true, wanted.spec.unwrap()),
                    other => panic!("{other:?}"),
                };
            let found = json!([wanted.ip_family_policy, wanted.ip_families]);
            assert_eq!((replaces, found), (is_replaced, expected), "{families:?} for {value}");
        }
    }

    #[test]
    fn children_are_known_after_a_restore_and_stay_orphans_otherwise() {
        let restored = plan(&owner("2"), &entries("192.0.2.2:80"), &stripped());
        assert!(matches!(restored.steps["db"][..], [Step::WriteService(_), Step::WriteSlice(_)]));
        let namesake = plan(&owner("2"), &Entries::new(), &stripped());
        assert!(namesake.steps.is_empty(), "it deletes an orphan that it does not want");

        let orphaned = plan(&owner("1"), &entries("192.0.2.2:80"), &stripped());
        assert!(orphaned.steps.is_empty() && orphaned.skipped["db"] == Skip::Taken("Service"));
    }
}
