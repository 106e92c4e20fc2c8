//! An object that may have failed to parse.

use std::borrow::Cow;

use kube::{
    Resource,
    core::{DeserializeGuard, ObjectMeta, error_boundary::InvalidObject},
};

/// kube's own guard drops `metadata_api`, and so would fetch whole Secrets for a metadata watch.
#[derive(Debug, Clone, serde::Deserialize)]
#[serde(transparent, bound = "K: Resource + serde::Deserialize<'de>")]
pub struct Lenient<K>(DeserializeGuard<K>);

impl<K> Lenient<K> {
    pub fn parsed(self) -> Result<K, Box<InvalidObject>> {
        self.0.0.map_err(Box::new)
    }
}

impl<K: Resource<DynamicType = ()>> Resource for Lenient<K> {
    type DynamicType = ();
    type Scope = K::Scope;

    fn kind(_: &()) -> Cow<'_, str> {
        K::kind(&())
    }

    fn group(_: &()) -> Cow<'_, str> {
        K::group(&())
    }

    fn version(_: &()) -> Cow<'_, str> {
        K::version(&())
    }

    fn plural(_: &()) -> Cow<'_, str> {
        K::plural(&())
    }

    fn metadata_api() -> bool {
        K::metadata_api()
    }

    fn meta(&self) -> &ObjectMeta {
        self.0.meta()
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.0.meta_mut()
    }
}
