//! A Bloom filter of a page's paths, so that a write finds its page without searching all the others.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use hsm_proto::SecretPath;

/// With three bits for each path, about one in a hundred others passes.
const PATHS_A_WORD: usize = 4;

#[derive(Debug)]
pub struct PathFilter(Box<[u64]>);

/// Which word a path is in, and its bits there.
#[derive(Clone, Copy)]
pub struct Probe(usize, u64);

impl Probe {
    pub fn of(path: &SecretPath) -> Self {
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(path);
        Self((hash >> 32) as usize, [0, 6, 12].iter().fold(0, |bits, shift| bits | 1 << (hash >> shift & 63)))
    }
}

impl PathFilter {
    pub fn of<'a>(paths: impl ExactSizeIterator<Item = &'a SecretPath>) -> Self {
        let mut words = vec![0; paths.len() / PATHS_A_WORD + 1].into_boxed_slice();
        for Probe(word, bits) in paths.map(Probe::of) {
            words[word % words.len()] |= bits;
        }
        Self(words)
    }

    pub fn may_hold(&self, Probe(word, bits): Probe) -> bool {
        self.0[word % self.0.len()] & bits == bits
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_passes_all_of_its_paths_and_few_others() {
        let paths = Vec::from_iter((0..10_300).map(|number| format!("ns/a/s{number}").parse().unwrap()));
        let (own, others) = paths.split_at(300);
        let passing = |filter: &PathFilter, paths: &[SecretPath]| {
            paths.iter().filter(|path| filter.may_hold(Probe::of(path))).count()
        };
        let filter = PathFilter::of(own.iter());
        assert_eq!((passing(&filter, own), passing(&PathFilter::of([].iter()), own)), (300, 0));
        assert!(passing(&filter, others) < 200);
    }
}
