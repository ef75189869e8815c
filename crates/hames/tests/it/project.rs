//! Rules about the project itself.

use std::fs;
use std::path::Path;

use hames::protocol::Payload;

use crate::harness::names;

fn root() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
}

#[test]
fn part_crates_depend_on_the_kernel_and_the_protocol_alone() {
    let crates = names(&root().join("crates"));
    assert!(crates.len() > 5);
    for name in crates.iter().filter(|name| !["hames", "hames-fleet"].contains(&name.as_str())) {
        let manifest: toml::Table =
            fs::read_to_string(root().join("crates").join(name).join("Cargo.toml")).unwrap().parse().unwrap();
        for dependency in manifest["dependencies"]
            .as_table()
            .unwrap()
            .keys()
            .filter(|dependency| dependency.starts_with("hames"))
        {
            assert!(
                ["hames-kernel", "hames-protocol"].contains(&dependency.as_str()),
                "{name} depends on {dependency}"
            );
        }
    }
}

#[test]
fn every_type_of_event_is_documented() {
    let page = fs::read_to_string(root().join("docs/log-format.md")).unwrap();
    assert_eq!(
        Payload::KINDS.iter().filter(|kind| !page.contains(&format!("`{kind}`"))).collect::<Vec<_>>(),
        [&""; 0]
    );
}
