//! Shared libraries that tests compile from C.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Compiles `code` to `directory/libNAME.so` for the target under test. Skips the test if there is no compiler.
#[track_caller]
pub fn build_c_library(directory: &Path, name: &str, code: &str, flags: &[&str]) -> Option<PathBuf> {
    let (source, library) = (directory.join(format!("{name}.c")), directory.join(format!("lib{name}.so")));
    fs::write(&source, code).expect("write the C source");
    let linker = env::var(format!("CARGO_TARGET_{}_UNKNOWN_LINUX_GNU_LINKER", env::consts::ARCH.to_uppercase()));
    let mut compiler = Command::new(linker.unwrap_or("cc".into()));
    compiler.args(["-shared", "-fPIC"]).args(flags).arg("-o").args([&library, &source]);
    let Ok(status) = compiler.status() else {
        crate::skip("there is no C compiler");
        return None;
    };
    assert!(status.success(), "cannot compile {}: {status}", source.display());
    Some(library)
}
