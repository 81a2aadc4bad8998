//! The import rules of `runtime/src`:
//!
//! - A module imports only from modules that are declared before it, at every directory level. A `mod.rs` that lists its
//!   modules alphabetically states no order.
//! - No files, and no directories, import each other in a cycle. A `mod.rs` counts for the items that it defines and uses.
//! - No module imports an item that `lib.rs` defines.
//!
//! A path counts as an import of the file that defines the item, whatever re-exports it goes through. Documentation and
//! test-only code do not count. A method call names no path, so the check does not see which file has its `impl`.

mod check;
mod parse;

use check::{Exception, find_violations};
use std::fs;
use std::path::Path;

const EXCEPTIONS: &[Exception] = &[
    // The scheduler calls diagnostics through this constant.
    ("sched/control/hooks.rs", "crate::HOOKS"),
];

#[test]
fn runtime_has_no_upward_import_and_no_cycle() {
    let violations = find_violations(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../runtime/src"), EXCEPTIONS);
    assert!(violations.is_empty(), "\n{}", Vec::from_iter(violations).join("\n"));
}

/// Checks a valid crate after appending each of `additions` to its file.
fn check_sample(additions: &[(&str, &str)], exceptions: &[Exception]) -> Vec<String> {
    let directory = tempfile::tempdir().unwrap();
    for (file, source) in [
        ("lib.rs", "mod low; mod high; pub use high::Second as Exported; const HOOKS: u8 = 0;"),
        ("low/mod.rs", "pub mod one; pub mod two; pub struct Shared;"),
        ("low/one.rs", "pub struct One;"),
        ("low/two.rs", "pub struct Two;"),
        ("high/mod.rs", "mod zeroth; mod second; pub use second::*; pub(crate) use zeroth::Zeroth;"),
        ("high/zeroth.rs", "use crate::low::{self, one::One}; pub struct Zeroth(low::Shared);"),
        ("high/second.rs", "pub struct Second(super::Zeroth); pub fn call() {}"),
    ] {
        let path = directory.path().join(file);
        let addition = additions.iter().find(|(name, _)| *name == file).map_or("", |(_, addition)| addition);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{source}\n{addition}")).unwrap();
    }
    Vec::from_iter(find_violations(directory.path(), exceptions))
}

#[test]
fn upward_import_is_found_in_every_form() {
    for (source, path) in [
        ("use crate::high::Second;", "crate::high::Second"),
        ("use crate::{low::two::Two, high::{Zeroth as Alias}};", "crate::high::Zeroth"),
        ("use super::super::high::*;", "super::super::high"),
        ("pub use crate::high::call;", "crate::high::call"),
        ("fn f() { if true { crate::high::call() } }", "crate::high::call"),
        ("fn f(_: Vec<crate::Exported>) {}", "crate::Exported"),
        ("mod inline { use super::super::super::Exported; }", "super::super::super::Exported"),
        ("macro_rules! m { () => { $crate::high::call() }; }", "crate::high::call"),
        ("#[cfg(test)] mod tests {} #[cfg(not(test))] use crate::high;", "crate::high"),
    ] {
        let expected = format!("low/one.rs imports `{path}`: lib.rs declares `high` after `low`");
        assert_eq!(check_sample(&[("low/one.rs", source)], &[]), [expected], "{source}");
    }
}

#[test]
fn upward_import_is_found_inside_a_directory() {
    let violations = check_sample(&[("high/zeroth.rs", "use crate::high; fn f() { high::call() }")], &[]);
    assert_eq!(violations, ["high/zeroth.rs imports `high::call`: high/mod.rs declares `second` after `zeroth`"]);
}

#[test]
fn cycle_is_found_between_siblings_and_through_mod_file() {
    let forward = ("low/one.rs", "use super::two::Two;");
    assert!(check_sample(&[forward], &[]).is_empty());
    let violations = check_sample(&[forward, ("low/two.rs", "use super::one::One;")], &[]);
    assert_eq!(violations, ["cycle: low/one.rs -> low/two.rs -> low/one.rs"]);
    let violations = check_sample(&[("low/mod.rs", "fn f(_: two::Two) {}"), ("low/two.rs", "use super::Shared;")], &[]);
    assert_eq!(violations, ["cycle: low/mod.rs -> low/two.rs -> low/mod.rs"]);
}

#[test]
fn documentation_and_test_code_are_ignored() {
    let source = r#"
        /// See [`crate::high::call`].
        pub(in crate::low) const TEXT: &str = "crate::high::call"; // crate::high::call
        #[cfg(test)] use crate::high::{Second};
        #[cfg(all(test, unix))] #[inline] fn f<A, B>() { crate::high::call() }
        #[cfg(test)] mod tests;
    "#;
    assert!(check_sample(&[("low/one.rs", source)], &[]).is_empty());
}

#[test]
fn exception_allows_its_import_and_must_be_used() {
    let (addition, exception) = (("low/one.rs", "fn f() -> u8 { crate::HOOKS }"), ("low/one.rs", "crate::HOOKS"));
    assert_eq!(
        check_sample(&[addition], &[]),
        ["low/one.rs imports `crate::HOOKS`: no module may import an item of lib.rs"]
    );
    assert!(check_sample(&[addition], &[exception]).is_empty());
    assert_eq!(check_sample(&[], &[exception]), [r#"unused exception: ("low/one.rs", "crate::HOOKS")"#]);
}
