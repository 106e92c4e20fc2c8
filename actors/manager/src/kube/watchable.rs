//! What a kind needs to be watched and cached.

use kube::Resource;
use serde::de::DeserializeOwned;

pub trait Watchable:
    Resource<DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug + Send + Sync + 'static
{
}
impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug + Send + Sync + 'static>
    Watchable for K
{
}
