//! The Service and EndpointSlices of one key, and whether those that stand match them. Pure.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use hsm_crds::SecretService;
use hsm_crds::names::{self, labels};
use k8s_openapi::api::core::v1::{Service, ServicePort, ServiceSpec};
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointConditions, EndpointPort, EndpointSlice};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use kube::core::ObjectMeta;

use super::address::{family, only_family};
use crate::shared::ownership;

const PORT_NAME: &str = "http";
const SERVICE_NAME: &str = "kubernetes.io/service-name";
const SLICE_MANAGER: &str = "endpointslice.kubernetes.io/managed-by";

pub fn slice_selector() -> String {
    format!("{SLICE_MANAGER}={}", names::OPERATOR)
}

/// The key that a slice is for.
pub fn key_of(name: &str) -> &str {
    name.split_once('.').map_or(name, |(key, _)| key)
}

fn meta(
    owner: &SecretService,
    name: String,
    existing: Option<&ObjectMeta>,
    labels: &[(&str, &str)],
) -> ObjectMeta {
    let mut meta = existing.cloned().unwrap_or_else(|| ObjectMeta {
        name: Some(name),
        namespace: owner.namespace(),
        ..Default::default()
    });
    let ours = labels.iter().chain(&[(labels::APP_MANAGED_BY, names::OPERATOR)]);
    meta.labels.get_or_insert_default().extend(ours.map(|(key, value)| (key.to_string(), value.to_string())));
    ownership::claim(&mut meta, owner);
    meta
}

/// Whether the Service's first family, which cannot be changed, is one of the addresses'.
pub fn can_serve(service: &Service, addresses: &[SocketAddr]) -> bool {
    let first = service.spec.as_ref().and_then(|spec| spec.ip_families.as_ref()?.first());
    first.is_none_or(|first| addresses.iter().any(|address| family(address) == first))
}

/// The Service to write, unless `existing` will do.
pub fn service(
    owner: &SecretService,
    key: &str,
    addresses: &[SocketAddr],
    existing: Option<&Service>,
) -> Option<Service> {
    let port = i32::from(addresses.first()?.port());
    let (name, protocol) = (Some(PORT_NAME.to_owned()), Some("TCP".to_owned()));
    let ports = vec![ServicePort {
        name,
        protocol,
        port,
        target_port: Some(IntOrString::Int(port)),
        ..ServicePort::default()
    }];
    // What the API server has filled in stays.
    let mut before = existing.and_then(|service| service.spec.clone()).unwrap_or_default();
    // Traffic stays within its family, so a Service has no cluster IP of one that it has no endpoint of.
    let policy = match only_family(addresses) {
        Some(family) => {
            before.ip_families = Some(vec![family.to_owned()]);
            before.cluster_ips.iter_mut().for_each(|ips| ips.truncate(1));
            "SingleStack"
        }
        None => "PreferDualStack",
    };
    let spec = ServiceSpec {
        type_: Some("ClusterIP".to_owned()),
        ports: Some(ports),
        ip_family_policy: Some(policy.to_owned()),
        cluster_ip: before.cluster_ip,
        cluster_ips: before.cluster_ips,
        ip_families: before.ip_families,
        internal_traffic_policy: existing.map(|_| "Cluster".to_owned()),
        session_affinity: existing.map(|_| "None".to_owned()),
        ..ServiceSpec::default()
    };
    let metadata = meta(owner, key.to_owned(), existing.map(|service| &service.metadata), &[]);
    let wanted =
        Service { metadata, spec: Some(spec), status: existing.and_then(|service| service.status.clone()) };
    (existing != Some(&wanted)).then_some(wanted)
}

/// A slice has one address family and one port, so a mixed list takes several: `<key>`, `<key>.2` and so on.
/// No Service's name has a dot, so these cannot be another key's.
pub fn groups(key: &str, addresses: &[SocketAddr]) -> BTreeMap<String, Vec<SocketAddr>> {
    let mut groups: Vec<Vec<SocketAddr>> = Vec::new();
    for address in addresses {
        let alike =
            |other: &SocketAddr| (other.is_ipv6(), other.port()) == (address.is_ipv6(), address.port());
        match groups.iter_mut().find(|group| group.iter().all(alike)) {
            Some(group) => group.push(*address),
            None => groups.push(vec![*address]),
        }
    }
    (1..)
        .map(|number| if number == 1 { key.to_owned() } else { format!("{key}.{number}") })
        .zip(groups)
        .collect()
}

/// The slice to write, unless `existing` will do.
pub fn slice(
    owner: &SecretService,
    name: &str,
    group: &[SocketAddr],
    existing: Option<&EndpointSlice>,
) -> Option<EndpointSlice> {
    let first = group.first()?;
    let endpoint = |address: &SocketAddr| Endpoint {
        addresses: vec![address.ip().to_string()],
        conditions: Some(EndpointConditions { ready: Some(true), ..EndpointConditions::default() }),
        ..Endpoint::default()
    };
    let labels = [(SERVICE_NAME, key_of(name)), (SLICE_MANAGER, names::OPERATOR)];
    let (port_name, protocol) = (Some(PORT_NAME.to_owned()), Some("TCP".to_owned()));
    let wanted = EndpointSlice {
        metadata: meta(owner, name.to_owned(), existing.map(|slice| &slice.metadata), &labels),
        address_type: family(first).to_owned(),
        endpoints: group.iter().map(endpoint).collect(),
        ports: Some(vec![EndpointPort {
            name: port_name,
            protocol,
            port: Some(first.port().into()),
            app_protocol: None,
        }]),
    };
    (existing != Some(&wanted)).then_some(wanted)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mixed_list_takes_one_slice_for_each_family_and_port() {
        let addresses = ["192.0.2.1:80", "[2001:db8::1]:80", "192.0.2.2:80", "192.0.2.3:81"]
            .map(|text| text.parse().unwrap());
        let groups = groups("db", &addresses);
        assert_eq!(
            groups.iter().map(|(name, group)| (&**name, group.len())).collect::<Vec<_>>(),
            [("db", 2), ("db.2", 1), ("db.3", 1)]
        );
        assert!(groups.keys().all(|name| key_of(name) == "db"));
    }
}
