//! One test for each model. A model owns its process's statics and heap, so each runs in a child process.

use std::process::Command;

fn run_model(name: &str) {
    let loom_variables = std::env::vars().filter(|(key, _)| key.starts_with("LOOM_") || key == "RUST_BACKTRACE");
    let mut command = Command::new(env!("CARGO_BIN_EXE_loom-models"));
    let output = command.arg(name).env_clear().envs(loom_variables).output().unwrap();
    print!("{}", String::from_utf8_lossy(&output.stdout));
    assert!(output.status.success(), "{}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
}

macro_rules! models {
    ($($module:ident { $($name:ident,)* })*) => {$(
        mod $module {$(
            #[test]
            fn $name() {
                super::run_model(concat!(stringify!($module), "::", stringify!($name)));
            }
        )*}
    )*};
}

include!("models/list.rs");
