//! Parts that other processes supply, and how rows come together.

mod changes;
mod composition;
mod faults;
mod guarantees;
mod kinds;
mod packages;

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::harness::*;

const KIT: &str = include_str!("../../fixtures/kit.py");

fn example(name: &str) -> String {
    format!("{}/../../examples/plugins/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// Writes kit.py as the plugin `kit`, outside the project, and returns its folder. `more` ends its manifest.
fn kit(world: &World, more: &str) -> String {
    let folder = world.root.join("kit");
    put(&folder.join("kit.py"), KIT);
    put(
        &folder.join("hames-plugin.toml"),
        &format!("name = \"kit\"\nversion = \"1.0\"\ncommand = [\"python3\", \"kit.py\"]\n{more}\n"),
    );
    folder.display().to_string()
}

fn put(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

fn plugin(world: &World, args: &[&str]) -> Run {
    run(world.hames(&["plugin"]).args(args))
}

/// The rows that `hames parts` shows, by id.
fn rows(world: &World, args: &[&str]) -> Value {
    let listed = run(world.hames(&["parts", "--json"]).args(args)).ok().json_lines().remove(0);
    listed.as_array().unwrap().iter().map(|row| (row["id"].as_str().unwrap(), row.clone())).collect()
}

fn offered(world: &World) -> Vec<String> {
    let tools = world.model.last().body["tools"].as_array().cloned().unwrap_or_default();
    tools.iter().map(|tool| tool["function"]["name"].as_str().unwrap().into()).collect()
}

/// The processes that run in the cache.
fn processes(world: &World) -> Vec<u32> {
    let is_plugin = |pid: &u32| {
        fs::read_link(format!("/proc/{pid}/cwd"))
            .is_ok_and(|folder| folder.starts_with(world.home.join("plugins")))
            && is_alive(*pid)
    };
    names(Path::new("/proc")).iter().filter_map(|name| name.parse().ok()).filter(is_plugin).collect()
}

/// Its chain and signatures hold, every call has one result, every turn has ended, and it resumes with nothing to mend.
#[track_caller]
fn assert_valid_log(world: &World) {
    run(&mut world.hames(&["audit", "verify"])).ok();
    let calls = world
        .events("request.finished")
        .iter()
        .map(|request| request["reply"]["calls"].as_array().map_or(0, Vec::len))
        .sum::<usize>();
    let mut finished: Vec<_> =
        world.events("tool.finished").iter().map(|result| result["call"].as_u64().unwrap()).collect();
    finished.sort_unstable();
    assert!(
        finished.len() >= calls && finished.windows(2).all(|pair| pair[0] != pair[1]),
        "{finished:?} for {calls} calls"
    );
    assert!(
        world.events("tool.started").iter().all(|call| finished.contains(&call["call"].as_u64().unwrap()))
    );
    assert_eq!(world.events("turn.started").len(), world.events("turn.ended").len());
    world.model.will([]);
    let resumed = world.exec(&["--continue", "--budget-tokens", "100000000", "again"]).ok();
    assert!(!resumed.stderr.contains("log"), "{resumed:#?}");
}
