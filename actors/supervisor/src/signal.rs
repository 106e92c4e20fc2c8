//! Routes news about a key to the actors that care, and to no others.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    sync::{Arc, Weak},
    time::Duration,
};

use crate::Waker;
use parking_lot::Mutex;

type Changed<K> = Arc<Mutex<BTreeSet<K>>>;

/// A key's hash, and the number of the subscription.
type Entry = (u64, u64);

struct Listener {
    waker: Waker,
    has_news: bool,
}

struct Listeners<K> {
    added: u64,
    /// By the key's hash, which takes less memory than the key. A collision would only cost a needless look.
    by_key: BTreeMap<Entry, Listener>,
    of_all: BTreeMap<u64, (Waker, Option<Changed<K>>)>,
}

pub struct Signal<K>(Arc<Mutex<Listeners<K>>>);

impl<K> Default for Signal<K> {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Listeners { added: 0, by_key: BTreeMap::new(), of_all: BTreeMap::new() })))
    }
}

/// Wake-ups end when this is dropped.
#[must_use = "wake-ups end when this is dropped"]
pub struct Subscription {
    signal: Weak<dyn Subscribed>,
    entry: Entry,
}

impl Subscription {
    /// Whether its own key has had news since this was last asked. News for everyone does not count.
    pub fn take_news(&self) -> bool {
        self.signal.upgrade().is_some_and(|signal| signal.take_news(self.entry))
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.signal.upgrade().inspect(|signal| signal.cancel(self.entry));
    }
}

/// A signal without the type of its keys.
trait Subscribed: Send + Sync {
    fn take_news(&self, entry: Entry) -> bool;
    fn cancel(&self, entry: Entry);
}

impl<K: Send> Subscribed for Mutex<Listeners<K>> {
    fn take_news(&self, entry: Entry) -> bool {
        self.lock().by_key.get_mut(&entry).is_some_and(|listener| std::mem::take(&mut listener.has_news))
    }

    fn cancel(&self, entry: Entry) {
        let mut listeners = self.lock();
        listeners.by_key.remove(&entry);
        listeners.of_all.remove(&entry.1);
    }
}

/// The keys that changed since the last look. Each is kept once, so it is bounded.
pub struct Feed<K> {
    changed: Changed<K>,
    _subscription: Subscription,
}

impl<K> Feed<K> {
    pub fn take(&self) -> BTreeSet<K> {
        std::mem::take(&mut self.changed.lock())
    }
}

fn hash_of(key: &impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(key)
}

impl<K: Ord + Hash + Clone + Send + Sync + 'static> Signal<K> {
    pub fn subscribe(&self, key: K, waker: Waker) -> Subscription {
        let mut listeners = self.0.lock();
        listeners.added += 1;
        let entry = (hash_of(&key), listeners.added);
        listeners.by_key.insert(entry, Listener { waker, has_news: false });
        self.subscription(entry)
    }

    pub fn subscribe_all(&self, waker: Waker) -> Subscription {
        self.listen(waker, None)
    }

    pub fn feed(&self, waker: Waker) -> Feed<K> {
        let changed = Changed::default();
        Feed { _subscription: self.listen(waker, Some(changed.clone())), changed }
    }

    fn listen(&self, waker: Waker, changed: Option<Changed<K>>) -> Subscription {
        let mut listeners = self.0.lock();
        listeners.added += 1;
        let id = listeners.added;
        listeners.of_all.insert(id, (waker, changed));
        self.subscription((0, id))
    }

    fn subscription(&self, entry: Entry) -> Subscription {
        Subscription { signal: Arc::<Mutex<Listeners<K>>>::downgrade(&self.0), entry }
    }

    pub fn notify(&self, key: &K) {
        let (hash, mut listeners) = (hash_of(key), self.0.lock());
        for (_, listener) in listeners.by_key.range_mut((hash, 0)..=(hash, u64::MAX)) {
            listener.has_news = true;
            listener.waker.wake();
        }
        for (waker, changed) in listeners.of_all.values() {
            if let Some(changed) = changed {
                changed.lock().insert(key.clone());
            }
            waker.wake();
        }
    }

    /// For news that touches every key. Feeds are woken, and get no key.
    pub fn notify_everyone(&self) {
        let listeners = self.0.lock();
        listeners
            .by_key
            .values()
            .map(|listener| &listener.waker)
            .chain(listeners.of_all.values().map(|(waker, _)| waker))
            .for_each(Waker::wake);
    }
}

/// Lets a caller that is no actor wait for a change.
#[derive(Default)]
pub struct Tick(tokio::sync::watch::Sender<()>);

impl Tick {
    pub fn tick(&self) {
        self.0.send_replace(());
    }

    pub async fn wait_for<R>(&self, limit: Duration, mut look: impl FnMut() -> Option<R>) -> Option<R> {
        let mut ticks = self.0.subscribe();
        let deadline = tokio::time::Instant::now() + limit;
        loop {
            let found = look();
            if found.is_some() || tokio::time::timeout_at(deadline, ticks.changed()).await.is_err() {
                return found;
            }
        }
    }
}

/// A value that one actor publishes and others watch.
#[derive(Default)]
pub struct Published<T> {
    value: Mutex<T>,
    signal: Signal<()>,
    tick: Tick,
}

impl<T> Published<T> {
    pub fn get(&self) -> T
    where
        T: Clone,
    {
        self.value.lock().clone()
    }

    pub fn read<R>(&self, look: impl FnOnce(&T) -> R) -> R {
        look(&self.value.lock())
    }

    /// Wakes the subscribers if `change` says that it changed something.
    pub fn update(&self, change: impl FnOnce(&mut T) -> bool) {
        let changed = change(&mut self.value.lock());
        if changed {
            self.announce();
        }
    }

    /// Wakes the subscribers if the value differs afterwards.
    pub fn modify<R>(&self, change: impl FnOnce(&mut T) -> R) -> R
    where
        T: Clone + PartialEq,
    {
        let mut value = self.value.lock();
        let before = value.clone();
        let result = change(&mut value);
        let changed = *value != before;
        drop(value);
        if changed {
            self.announce();
        }
        result
    }

    fn announce(&self) {
        self.signal.notify_everyone();
        self.tick.tick();
    }

    /// Waits until `look` finds something, for at most `limit`.
    pub async fn wait_for<R>(&self, limit: Duration, mut look: impl FnMut(&T) -> Option<R>) -> Option<R> {
        self.tick.wait_for(limit, || self.read(&mut look)).await
    }

    pub fn set(&self, value: T)
    where
        T: PartialEq,
    {
        self.update(|current| {
            let changed = *current != value;
            *current = value;
            changed
        });
    }

    pub fn subscribe(&self, waker: Waker) -> Subscription {
        self.signal.subscribe_all(waker)
    }
}
