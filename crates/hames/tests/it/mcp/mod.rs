//! MCP: servers' tools in a session, where servers come from, remote ones, and hames as one.

mod calls;
mod offer;
mod remote;
mod sources;

use std::fs;
use std::path::PathBuf;

use hames_testkit::Answer;
use serde_json::{Value, json};

use crate::acp::Rpc;
use crate::harness::*;

const SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/mcp_server.py");
const ALLOW: [&str; 2] = ["--allow", "tool(mcp__*)"];

/// The folder through which a test steers one server.
struct Desk(PathBuf);

impl Desk {
    fn new(world: &World, name: &str) -> Self {
        let folder = world.root.join(name);
        fs::create_dir_all(&folder).unwrap();
        Self(folder)
    }

    fn entry(&self, traits: &[&str]) -> Value {
        json!({"command": "python3", "args": ([&[SERVER, self.0.to_str().unwrap()], traits].concat())})
    }

    fn put(&self, name: &str) {
        fs::write(self.0.join(name), "").unwrap();
    }

    fn take(&self, name: &str) {
        fs::remove_file(self.0.join(name)).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.join(name)).unwrap_or_default()
    }

    /// How often it was sent this.
    fn saw(&self, line: &str) -> usize {
        self.read("seen").lines().filter(|seen| *seen == line).count()
    }
}

fn with(mut entry: Value, key: &str, value: impl Into<Value>) -> Value {
    entry[key] = value.into();
    entry
}

/// Makes these the user's servers.
fn set_servers(world: &World, servers: Value) {
    fs::write(world.home.join("mcp.json"), json!({"mcpServers": servers}).to_string()).unwrap();
}

/// Gives the user the one server `t`, which a turn waits for.
fn one_server(world: &World, traits: &[&str]) -> Desk {
    let desk = Desk::new(world, "t");
    set_servers(world, json!({"t": with(desk.entry(traits), "required", true)}));
    desk
}

fn call(tool: &str) -> Answer {
    Answer::call(&format!("mcp__t__{tool}"), json!({}))
}

fn search(query: &str) -> Answer {
    Answer::call("tool_search", json!({"query": query}))
}

/// The results of a new session's calls, all of which are allowed.
fn allowed(world: &World, answers: impl IntoIterator<Item = Answer>) -> Vec<String> {
    world.model.will(answers);
    world.exec(&[&ALLOW[..], &["go"]].concat()).ok();
    world.model.last().results()
}

/// A session that stays open, with a person at it.
struct Open<'a> {
    world: &'a World,
    rpc: Rpc,
    session: Value,
}

impl<'a> Open<'a> {
    fn new(world: &'a World, flags: &[&str]) -> Self {
        let mut rpc = Rpc::start(world.configure(&mut world.hames(&["serve"])).args(ALLOW).args(flags));
        let session = rpc.call("session/create", json!({"setup": {}}))["session"].take();
        rpc.call("session/subscribe", json!({"session": session}));
        Self { world, rpc, session }
    }

    fn ask(&mut self, method: &str) -> Value {
        self.rpc.call(method, json!({"session": self.session}))
    }

    fn begin(&mut self, answer: Answer) {
        self.world.model.will([answer]);
        self.rpc.send("turn/start", json!({"session": self.session, "text": "go"}));
    }

    fn event(&mut self, kind: &str) -> Value {
        self.rpc.until(|message| message["params"]["event"]["type"] == kind)["params"]["event"]["data"].take()
    }

    /// The status and text of the turn's one call.
    fn end(&mut self) -> String {
        let result = self.event("tool.finished");
        self.event("turn.ended");
        format!("{}: {}", result["status"].as_str().unwrap(), result["content"][0]["text"].as_str().unwrap())
    }

    fn result(&mut self, answer: Answer) -> String {
        self.begin(answer);
        self.end()
    }

    fn status(&mut self, server: &str) -> String {
        let all = self.ask("session/loaded");
        let row = all.as_array().unwrap().iter().find(|row| row["kind"] == "mcp" && row["name"] == server);
        row.unwrap()["note"].as_str().unwrap().into()
    }
}
