//! `examples/sandbox.rs`.

#[test]
fn sandbox_restricts_every_worker() {
    let output = support::command(env!("CARGO_BIN_EXE_example-sandbox")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(stdout.matches("socket: Err(PermissionDenied)").count(), 4, "{stdout}");
    if stderr.starts_with("Landlock is unavailable") {
        return support::skip(&stderr);
    }
    assert_eq!((stdout.matches("file: Err(PermissionDenied)").count(), &*stderr), (4, ""), "{stdout}");
}
