//! Which objects a watch follows.

use kube::{Client, Resource, core::NamespaceResourceScope};

use super::{Source, Watchable};

/// The streams of one watch.
pub struct Scope<K> {
    pub sources: Vec<Source>,
    kind: std::marker::PhantomData<fn() -> K>,
}

impl<K: Watchable> Scope<K> {
    fn of<'a>(client: &Client, namespaces: impl IntoIterator<Item = &'a str>) -> Self {
        let source = |name| Source::of::<K>(client, name);
        Self { sources: namespaces.into_iter().map(source).collect(), kind: Default::default() }
    }

    pub fn cluster(client: &Client) -> Self {
        Self::of(client, [""])
    }

    /// No namespaces means all of them.
    pub fn namespaces(client: &Client, namespaces: &[String]) -> Self
    where
        K: Resource<Scope = NamespaceResourceScope>,
    {
        if namespaces.is_empty() {
            return Self::cluster(client);
        }
        Self::of(client, namespaces.iter().map(String::as_str))
    }

    /// Lets every namespace but this one fail alone.
    pub fn needing_only(mut self, namespace: &str) -> Self {
        for source in &mut self.sources {
            source.may_fail_alone = !["", namespace].contains(&&*source.namespace);
        }
        self
    }

    pub fn labelled(mut self, selector: &str) -> Self {
        self.sources.iter_mut().for_each(|source| source.labels = Some(selector.into()));
        self
    }

    pub fn named(mut self, name: &str) -> Self {
        self.sources.iter_mut().for_each(|source| source.fields = Some(format!("metadata.name={name}")));
        self
    }
}
