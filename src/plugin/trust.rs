//! Telling an operator's Service from a look-alike, before anything is sent to it.
//!
//! A tenant can imitate whatever is inside a namespace. So the chart vouches for its Service with a ClusterRole
//! named after it, which every user may read and only someone with cluster-wide rights can create.

use k8s_openapi::api::{core::v1::Service, rbac::v1::ClusterRole};
use kube::{Api, Client, ResourceExt};

use super::error::{Error, Result};

fn voucher(service: &Service) -> String {
    format!("hsm.j5t.io:api:{}:{}", service.namespace().unwrap_or_default(), service.name_any())
}

/// Those of `found` that are vouched for. An error if there were some, and none is.
pub async fn genuine(client: &Client, found: Vec<Service>) -> Result<Vec<Service>> {
    let roles = Api::<ClusterRole>::all(client.clone());
    let mut genuine = Vec::new();
    let mut doubted = None;
    for service in found {
        match roles.get_metadata(&voucher(&service)).await {
            Ok(_) => genuine.push(service),
            // The right to read it comes with it, so most users get a 403 for one that does not exist.
            Err(kube::Error::Api(status)) if [403, 404].contains(&status.code) => doubted = Some(service),
            Err(error) => return Err(Error::kubernetes("check the operator's Service")(error)),
        }
    }
    match doubted.filter(|_| genuine.is_empty()) {
        None => Ok(genuine),
        Some(service) => Err(Error::stopped(format!(
            "Service {}/{} is not known as an operator's, so nothing was sent to it. -n names the operator's \
             namespace, and --for the namespace that a secret belongs to. If the operator does run there, have its \
             chart upgraded: that creates ClusterRole {}, which vouches for the Service",
            service.namespace().unwrap_or_default(),
            service.name_any(),
            voucher(&service),
        ))),
    }
}
