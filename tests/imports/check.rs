//! Resolves paths to the files that define them, and checks the resulting graph.

use crate::parse::{Module, Segments, parse_crate};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

const ROOT: usize = 0;
/// The longest chain of imports that resolution follows. It ends mutual globs, and an import named like its crate.
const MAX_DEPTH: usize = 8;

/// An import that is allowed against the rules: the importing file, and the path that it imports, as written.
pub type Exception = (&'static str, &'static str);

/// For each file, the files that it imports from.
type Graph<'a> = BTreeMap<&'a Path, BTreeSet<&'a Path>>;

/// Returns a message for each upward import, each import cycle and each unused exception.
pub fn find_violations(source_directory: &Path, exceptions: &[Exception]) -> BTreeSet<String> {
    let tree = ModuleTree(parse_crate(source_directory));
    let mut violations = BTreeSet::new();
    let mut unused_exceptions = BTreeSet::from_iter(exceptions);
    // The second graph has each directory as one node, so it finds a cycle of directories that has no cycle of files.
    let (mut file_graph, mut sibling_graph) = (Graph::new(), Graph::new());
    for (index, module) in tree.0.iter().enumerate() {
        for (path, target) in tree.list_dependencies(index) {
            let text = path.join("::");
            if let Some(exception) = exceptions.iter().find(|(file, path)| module.file == **file && text == *path) {
                unused_exceptions.remove(exception);
            } else if let Some(reason) = tree.explain_upward_import(index, target) {
                violations.insert(format!("{} imports `{text}`: {reason}", module.file.display()));
            } else {
                file_graph.entry(&module.file).or_default().insert(&tree.0[target].file);
                if let Some((importer, target)) = tree.find_sibling_ancestors(index, target) {
                    sibling_graph.entry(&tree.0[importer].file).or_default().insert(&tree.0[target].file);
                }
            }
        }
    }
    for graph in [file_graph, sibling_graph] {
        let mut visited = BTreeSet::new();
        for file in graph.keys() {
            find_cycles(&graph, &mut vec![file], &mut visited, &mut violations);
        }
    }
    violations.extend(unused_exceptions.iter().map(|exception| format!("unused exception: {exception:?}")));
    violations
}

/// A depth-first search from the last file of `stack`.
fn find_cycles<'a>(
    graph: &Graph<'a>,
    stack: &mut Vec<&'a Path>,
    visited: &mut BTreeSet<&'a Path>,
    violations: &mut BTreeSet<String>,
) {
    let (&file, ancestors) = stack.split_last().expect("`stack` is not empty");
    if let Some(start) = ancestors.iter().position(|&ancestor| ancestor == file) {
        let files: Vec<String> = stack[start..].iter().map(|file| file.display().to_string()).collect();
        violations.insert(format!("cycle: {}", files.join(" -> ")));
    } else if visited.insert(file) {
        for target in graph.get(file).into_iter().flatten() {
            stack.push(target);
            find_cycles(graph, stack, visited, violations);
            stack.pop();
        }
    }
}

/// What a path names: a module, or an item that the module defines.
#[derive(Clone, Copy)]
enum Target {
    Module(usize),
    Item(usize),
}

/// The modules in order of declaration, so that comparing two siblings' indices compares their order.
struct ModuleTree(Vec<Module>);

impl ModuleTree {
    /// Returns the paths in a module that lead to another file, each with the module that it leads to.
    fn list_dependencies(&self, index: usize) -> Vec<(&Segments, usize)> {
        let module = &self.0[index];
        let mut dependencies = Vec::new();
        for import in &module.imports {
            match self.resolve_path(index, &import.path, 0) {
                // Naming an enclosing directory depends on nothing: the paths that go through it are counted below.
                Some(Target::Module(target)) if self.list_ancestors(index).contains(&target) => {}
                // Re-exporting from a directory's own files does not make its `mod.rs` depend on them.
                Some(Target::Module(target) | Target::Item(target))
                    if !(import.is_reexport && self.list_ancestors(target).contains(&index)) =>
                {
                    dependencies.push((&import.path, target));
                }
                _ => {}
            }
        }
        for path in &module.paths {
            if let Some(Target::Item(target)) = self.resolve_inline_path(index, path)
                && !dependencies.iter().any(|&(counted, other)| other == target && counted.last() == path.first())
            {
                dependencies.push((path, target));
            }
        }
        dependencies.retain(|&(_, target)| self.0[target].file != module.file);
        dependencies
    }

    /// Returns `None` for a path outside the crate, or one that begins with a local name.
    fn resolve_path(&self, scope: usize, path: &[String], depth: usize) -> Option<Target> {
        let mut module = scope;
        for segment in path {
            let target = match segment.as_str() {
                "crate" => Target::Module(ROOT),
                "self" => Target::Module(module),
                "super" => Target::Module(self.0[module].parent?),
                name => self.find_child(module, name).or_else(|| self.resolve_name(module, name, depth))?,
            };
            match target {
                Target::Module(next) => module = next,
                Target::Item(_) => return Some(target),
            }
        }
        Some(Target::Module(module))
    }

    /// Outside a `use`, the last segment is an item, even if a module has the same name.
    fn resolve_inline_path(&self, scope: usize, path: &[String]) -> Option<Target> {
        let (name, prefix) = path.split_last()?;
        match self.resolve_path(scope, prefix, 0)? {
            Target::Module(module) => self.resolve_name(module, name, 0),
            item => Some(item),
        }
    }

    fn find_child(&self, parent: usize, name: &str) -> Option<Target> {
        self.0.iter().position(|child| child.parent == Some(parent) && child.name == name).map(Target::Module)
    }

    /// Finds `name` among a module's imports, then its items, then its globs.
    fn resolve_name(&self, index: usize, name: &str, depth: usize) -> Option<Target> {
        let module = &self.0[index];
        if depth == MAX_DEPTH {
            return None;
        }
        if let Some(import) = module.imports.iter().find(|import| import.name.as_deref() == Some(name)) {
            return self.resolve_path(index, &import.path, depth + 1);
        }
        if module.items.iter().any(|item| item == name) {
            return Some(Target::Item(index));
        }
        let mut globs = module.imports.iter().filter(|import| import.name.is_none());
        globs.find_map(|glob| self.resolve_path(index, &[&glob.path[..], &[name.to_owned()]].concat(), depth + 1))
    }

    /// Returns the modules from the root to `index`, inclusive.
    fn list_ancestors(&self, index: usize) -> Vec<usize> {
        let mut ancestors: Vec<usize> = std::iter::successors(Some(index), |&index| self.0[index].parent).collect();
        ancestors.reverse();
        ancestors
    }

    /// Returns the two modules' ancestors that have the same parent, unless one module contains the other.
    fn find_sibling_ancestors(&self, first: usize, second: usize) -> Option<(usize, usize)> {
        self.list_ancestors(first).into_iter().zip(self.list_ancestors(second)).find(|(first, second)| first != second)
    }

    /// Returns why `importer` may not import from `target`, if it may not.
    fn explain_upward_import(&self, importer: usize, target: usize) -> Option<String> {
        if target == ROOT {
            return Some("no module may import an item of lib.rs".to_owned());
        }
        let (importer, target) = self.find_sibling_ancestors(importer, target)?;
        let parent = self.0[target].parent?;
        let is_alphabetical =
            self.0.iter().filter(|module| module.parent == Some(parent)).is_sorted_by_key(|module| &module.name);
        let (importer_name, target_name) = (&self.0[importer].name, &self.0[target].name);
        (importer < target && !is_alphabetical)
            .then(|| format!("{} declares `{target_name}` after `{importer_name}`", self.0[parent].file.display()))
    }
}
