//! Has the linker put the functions that sessions call side by side.
//!
//! Linux maps a program's code 64 KB at a time, so calls that are spread over the binary make nearly all of it resident.
//! `hot.ld` names them by prefix. A name that no longer matches costs only memory.

#![expect(clippy::disallowed_methods, reason = "Cargo speaks through the environment")]

use std::env;
use std::process::Command;

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

/// Not every linker takes a script: gold does not.
fn links_with(argument: &str) -> std::io::Result<bool> {
    let folder = variable("OUT_DIR");
    std::fs::write(format!("{folder}/probe.rs"), "fn main() {}")?;
    let output = Command::new(variable("RUSTC"))
        .args([&format!("{folder}/probe.rs"), "--out-dir", &folder, "--target", &variable("TARGET")])
        .args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
        .args(variable("CARGO_ENCODED_RUSTFLAGS").split_terminator('\x1f'))
        .arg(format!("-Clink-arg={argument}"))
        .output()?;
    Ok(output.status.success())
}

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=hot.ld");
    let script = format!("-T{}/hot.ld", variable("CARGO_MANIFEST_DIR"));
    if variable("PROFILE") == "release" && variable("CARGO_CFG_TARGET_OS") == "linux" && links_with(&script)?
    {
        println!("cargo::rustc-link-arg-bins={script}");
    }
    Ok(())
}
