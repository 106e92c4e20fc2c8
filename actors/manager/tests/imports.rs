//! The manager's imports go one way: from `tree` to `shared` to `kube`, and in no circle between the modules of any
//! folder.

#![allow(clippy::unwrap_used)]

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::visit::{self, Visit};

/// From the crate's root: `["tree", "pool", "actor"]`.
type Name = Vec<String>;

#[derive(Default)]
struct Imports {
    /// The module that is being read.
    module: Name,
    modules: BTreeSet<Name>,
    /// A module, and a name that it uses.
    uses: BTreeSet<(Name, Name)>,
    /// What a name that a `use` brought into a module stands for.
    aliases: BTreeMap<Name, Name>,
}

impl Imports {
    fn read(source: &Path) -> Self {
        let mut imports = Self::default();
        imports.read_folder(source, &Name::new());
        imports
    }

    fn read_folder(&mut self, folder: &Path, parent: &Name) {
        for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            let stem = path.file_stem().unwrap().to_str().unwrap();
            let module = if ["lib", "mod"].contains(&stem) { parent.clone() } else { child(parent, stem) };
            if stem == "tests" {
                continue;
            } else if path.is_dir() {
                self.read_folder(&path, &module);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                self.read_file(module, &std::fs::read_to_string(&path).unwrap());
            }
        }
    }

    fn read_file(&mut self, module: Name, text: &str) {
        self.modules.insert(module.clone());
        self.module = module;
        self.visit_file(&syn::parse_file(text).unwrap());
    }

    fn step(&self, mut path: Name, segment: &syn::Ident) -> Name {
        match &*segment.to_string() {
            "crate" => path.clear(),
            "super" => drop(path.pop()),
            "self" => {}
            other => path.push(other.into()),
        }
        path
    }

    fn note_use(&mut self, path: Name, tree: &syn::UseTree) {
        let (target, alias) = match tree {
            syn::UseTree::Path(it) => return self.note_use(self.step(path, &it.ident), &it.tree),
            syn::UseTree::Group(it) => {
                return it.items.iter().for_each(|item| self.note_use(path.clone(), item));
            }
            syn::UseTree::Name(it) => (self.step(path, &it.ident), None),
            syn::UseTree::Rename(it) => (self.step(path, &it.ident), Some(it.rename.to_string())),
            syn::UseTree::Glob(_) => (path, None),
        };
        if let Some(alias) = alias.as_ref().or(target.last()) {
            self.aliases.insert(child(&self.module, alias), target.clone());
        }
        self.uses.insert((self.module.clone(), target));
    }

    /// The module that defines a name, through any re-exports.
    fn home(&self, name: &Name) -> Name {
        let mut home = Name::new();
        for segment in name {
            let next = child(&home, segment);
            if self.modules.contains(&next) {
                home = next;
            } else if let Some(target) = self.aliases.get(&next).filter(|target| !target.starts_with(&next)) {
                home = self.home(target);
            } else {
                break;
            }
        }
        home
    }

    /// Each pair of modules of one folder of which the first uses the second, itself or by one of its own.
    fn edges(&self) -> BTreeSet<(Name, Name)> {
        let between = |(from, to): &(Name, Name)| {
            let to = self.home(to);
            let fork = from.iter().zip(&to).position(|(from, to)| from != to)?;
            Some((from[..=fork].to_vec(), to[..=fork].to_vec()))
        };
        self.uses.iter().filter_map(between).collect()
    }

    /// The edges that are left when those that cannot be part of a cycle are taken away.
    fn cycles(&self) -> Vec<String> {
        let mut edges = self.edges();
        loop {
            let (users, used): (BTreeSet<_>, BTreeSet<_>) = edges.iter().cloned().unzip();
            let before = edges.len();
            edges.retain(|(from, to)| used.contains(from) && users.contains(to));
            if edges.len() == before {
                return edges
                    .iter()
                    .map(|(from, to)| format!("{} -> {}", from.join("::"), to.join("::")))
                    .collect();
            }
        }
    }
}

impl Visit<'_> for Imports {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.note_use(self.module.clone(), &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            let name = path.segments.iter().fold(self.module.clone(), |name, it| self.step(name, &it.ident));
            self.uses.insert((self.module.clone(), name));
        }
        visit::visit_path(self, path);
    }

    /// A module inside a file holds its tests.
    fn visit_item_mod(&mut self, _: &syn::ItemMod) {}
}

fn child(parent: &Name, name: &str) -> Name {
    parent.iter().cloned().chain([name.into()]).collect()
}

fn name(path: &str) -> Name {
    path.split("::").map(String::from).collect()
}

fn manager() -> Imports {
    Imports::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"))
}

#[test]
fn no_modules_import_each_other() {
    let cycles = manager().cycles();
    assert!(cycles.is_empty(), "move what these share into a module below them: {cycles:#?}");
}

#[test]
fn the_layers_are_tree_then_shared_then_kube() {
    let layers: BTreeSet<_> = manager().edges().into_iter().filter(|(from, _)| from.len() == 1).collect();
    let expected = [("tree", "shared"), ("tree", "kube"), ("shared", "kube")];
    assert_eq!(layers, expected.map(|(from, to)| (name(from), name(to))).into());
}

#[test]
fn only_the_root_and_the_servers_see_the_whole_manager() {
    let users = manager().edges().into_iter().filter(|(_, to)| *to == name("tree::manager"));
    let users: Vec<_> = users.map(|(from, _)| from[1].clone()).collect();
    assert_eq!(users, ["actor", "api", "metrics", "probes"]);
}

#[test]
fn a_cycle_behind_a_re_export_is_found() {
    let mut imports = Imports::default();
    imports.read_file(Name::new(), "pub use a::inner::A;");
    imports.read_file(name("a"), "");
    imports.read_file(name("a::inner"), "fn f() { crate::b::g() }");
    imports.read_file(name("b"), "use super::{A as Renamed, c::C};");
    imports.read_file(name("c"), "");
    assert_eq!(imports.cycles(), ["a -> b", "b -> a"]);
}
