//! Agents that work for others.

mod graphs;
mod tree;
mod workers;
mod worktrees;

use std::fs;

use hames_testkit::{Answer, Received};
use serde_json::{Value, json};

use crate::harness::*;

/// Gives each agent the answers of the script whose `#name` came last in its prompts, and then one that repeats its results.
fn scripts(world: &World, scripts: &[(&str, &[Answer])]) {
    let scripts = Vec::from_iter(scripts.iter().map(|(name, answers)| (name.to_string(), answers.to_vec())));
    world.model.answer_with(move |request| {
        let (name, since) = script_of(request);
        let answers =
            &scripts.iter().find(|(own, _)| *own == name).unwrap_or_else(|| panic!("no script {name:?}")).1;
        let step = since.iter().filter(|message| message["role"] == "assistant").count();
        answers.get(step).cloned().unwrap_or_else(|| {
            Answer::text(&format!("{name} ends. {}", request.results().last().map_or("", String::as_str)))
        })
    });
}

fn script_of(request: &Received) -> (String, &[Value]) {
    let named = |message: &Value| {
        Some(
            message["content"]
                .as_str()
                .filter(|_| message["role"] == "user")?
                .rsplit_once('#')?
                .1
                .split_whitespace()
                .next()?
                .to_owned(),
        )
    };
    request
        .messages()
        .iter()
        .enumerate()
        .rev()
        .find_map(|(at, message)| Some((named(message)?, &request.messages()[at..])))
        .unwrap()
}

fn requests_of(world: &World, name: &str) -> Vec<Received> {
    world.model.requests().into_iter().filter(|request| script_of(request).0 == name).collect()
}

fn results_of(world: &World, name: &str) -> Vec<String> {
    requests_of(world, name).pop().unwrap().results()
}

fn agent(arguments: Value) -> Answer {
    Answer::call("agent", arguments)
}

/// The payloads of this type in the logs of all sessions.
fn all_events(world: &World, kind: &str) -> Vec<Value> {
    let logs = world.session_ids().into_iter().map(|id| {
        fs::read_to_string(world.home.join("sessions").join(id).join("log.jsonl")).unwrap_or_default()
    });
    let events = logs.flat_map(|log| {
        Vec::from_iter(log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()))
    });
    events.filter(|event| event["type"] == kind).map(|mut event| event["data"].take()).collect()
}

/// The last record of the agent with this name.
fn record(world: &World, name: &str) -> Value {
    all_events(world, "agent.updated").into_iter().rfind(|record| record["name"] == name).unwrap_or_default()
}

fn verify_all(world: &World) {
    world.session_ids().iter().for_each(|id| drop(run(&mut world.hames(&["audit", "verify", id])).ok()));
}

fn repository() -> World {
    let world = World::new();
    world.write("a.txt", "1\n2\n3\n4\n5\n6\n7\n8\n9\n");
    world.write(".gitignore", "ignored*\nledger\n");
    world.sh(
        "rmdir .git; git init -q; git add .; git -c user.name=t -c user.email=t@example.com commit -qm start",
    );
    world
}

/// A folder that every agent can write in, whichever worktree it has.
fn meeting_place(world: &World) -> String {
    fs::create_dir_all(world.root.join("shared")).unwrap();
    world.root.join("shared").display().to_string()
}

fn kill_when(world: &World, args: &[&str], what: &str, holds: impl FnMut() -> bool) {
    let mut hames = world.configure(&mut world.hames(args)).spawn().unwrap();
    until(what, holds);
    hames.kill().unwrap();
    hames.wait().unwrap();
}
