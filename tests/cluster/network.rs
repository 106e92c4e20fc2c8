//! The manager's ports, on each IP family that the cluster has. `IP_FAMILIES` chooses those.

use std::net::{IpAddr, SocketAddr};

use hsm_harness::eventually;

use crate::installation::{Installation, NAMESPACE};
use crate::node::NODE_2;

#[tokio::test]
async fn every_port_answers_on_each_family() {
    let mut installation = Installation::ready().await;
    installation.sync_works().await;
    let families = std::env::var("IP_FAMILIES").unwrap_or("4".into()).replace(' ', "");
    let (manager, api) = ("pods -l control-plane=controller-manager", "services -l hsm.j5t.io/api");
    for (objects, field, scheme, port, path, status) in [
        (manager, "status.podIPs[*].ip", "http", 8081, "readyz", "200"),
        (manager, "status.podIPs[*].ip", "https", 8080, "metrics", "401"),
        (api, "spec.clusterIPs[*]", "https", 443, "api/v1/health", "200"),
    ] {
        let list = format!("kubectl get -n {NAMESPACE} {objects} -o 'jsonpath={{.items[0].{field}}}'");
        let addresses: Vec<IpAddr> =
            installation.shell(&list).await.split_whitespace().map(|text| text.parse().unwrap()).collect();
        let found: String =
            addresses.iter().map(|address| if address.is_ipv4() { '4' } else { '6' }).collect();
        assert_eq!(found, families, "{objects}");
        for address in addresses {
            let url = format!("{scheme}://{}/{path}", SocketAddr::new(address, port));
            let ask = format!("curl -gsk -m 5 -o /dev/null -w '%{{http_code}}' '{url}' || true");
            eventually(&url, async || NODE_2.shell(&ask).await == status).await;
        }
    }
    installation.finish().await;
}
