//! Hooks and Claude Code's permission rules, as people have written them for other agents.

mod events;
mod guards;
mod handlers;
mod settings;
mod trust;

use hames_testkit::Answer;
use serde_json::{Value, json};

use crate::harness::*;

const USERS: &str = "../.claude/settings.json";
const PROJECTS: &str = ".claude/settings.json";
const GUARD: &str = r#"#!/usr/bin/env python3
import json, sys
path = json.load(sys.stdin)["tool_input"]["file_path"]
if path.startswith("/") and path.endswith(".lock"):
    sys.exit(print("lock files are generated", file=sys.stderr) or 2)
"#;

fn on(matcher: &str, command: &str) -> Value {
    json!({"matcher": matcher, "hooks": [{"type": "command", "command": command}]})
}

fn says(answer: Value) -> String {
    format!("echo '{answer}'")
}

fn decides(fields: Value) -> String {
    says(json!({"hookSpecificOutput": fields}))
}

fn with_hooks(hooks: Value) -> World {
    let world = World::new();
    world.write(USERS, json!({"hooks": hooks}).to_string());
    world
}

fn guarded() -> World {
    let world = World::new();
    let hook = on("Edit|Write", r#""$CLAUDE_PROJECT_DIR"/.claude/hooks/guard.py"#);
    world.write(PROJECTS, json!({"hooks": {"PreToolUse": [hook]}}).to_string());
    world.write(".claude/hooks/guard.py", GUARD);
    world.write("a.lock", "one\n");
    world.sh("chmod +x .claude/hooks/guard.py");
    world
}

fn write(path: &str) -> Answer {
    Answer::call("write", json!({"path": path, "content": "new\n"}))
}

fn patch(body: &str) -> Answer {
    Answer::call("apply_patch", json!({"input": format!("*** Begin Patch\n{body}\n*** End Patch")}))
}

/// What hooks have appended to this file, beside the project.
fn seen(world: &World, file: &str) -> Vec<Value> {
    world.read(&format!("../{file}")).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn loaded(world: &World) -> String {
    run(&mut world.hames(&["loaded"])).ok().stdout
}

fn trust(world: &World) -> String {
    run(&mut world.hames(&["trust"])).ok().stdout
}
