//! `hames import`: other agents' set-up, memory and sessions.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::harness::*;

const ID: &str = "0b9f6c1e-7a52-4c0d-9d53-2f4a8e1c6b70";

fn import(world: &World, args: &[&str]) -> Run {
    run(world.hames(&["import"]).args(args))
}

fn kept_by_claude(world: &World) -> String {
    format!(
        "../.claude/projects/{}",
        world.project.to_str().unwrap().replace(|c: char| !c.is_alphanumeric(), "-")
    )
}

fn servers(world: &World, path: &str) -> Value {
    serde_json::from_str::<Value>(&world.read(path)).unwrap()["mcpServers"].take()
}

#[test]
fn a_set_up_is_previewed_then_added_once_and_takes_effect() {
    let world = World::new();
    let codex = "\u{feff}model = \"x\"\r\ndeveloper_instructions = \"Prefer tabs.\"\r\n\
                 [mcp_servers.mine]\r\ncommand = \"theirs\"\r\n[mcp_servers.new]\r\ncommand = \"new\"\r\nenabled = false\r\n";
    world.write("../.codex/config.toml", codex);
    world.write(
        "../.codex/rules/default.rules",
        "prefix_rule(\n  pattern = [\"touch\", [\"a\", \"b\"]], # both\n  decision = \"forbidden\",\n)\n",
    );
    world.write(
        "../.cursor/cli-config.json",
        r#"{"permissions": {"deny": ["Read($HOME/x)", "Write(locked)"]}}"#,
    );
    world.write("../home/mcp.json", r#"{"mcpServers": {"mine": {"command": "ours", "enabled": false}}}"#);
    world.write(
        "opencode.jsonc",
        "{ // ours\n\"command\": {\"greet\": {\"template\": \"Greet $ARGUMENTS\"}},}",
    );
    world.write("CLAUDE.md", "Hello.");
    let memory = format!("{}/memory", kept_by_claude(&world));
    world.write(&format!("{memory}/Deploy.md"), "Deploy on Fridays.");
    world.write(&format!("{memory}/key.md"), format!("The key is sk-ant-api03-{}", "a1B2".repeat(12)));

    let preview = import(&world, &[]).fails(2, "add --yes").stdout;
    let row =
        |what: &str| preview.lines().find(|line| line.contains(what)).unwrap_or_else(|| panic!("{preview}"));
    for (what, outcome) in [
        ("CLAUDE.md", "read in place"),
        ("server mine", "already there"),
        ("server new", "add to"),
        ("project/key", "left out"),
        ("$HOME/x", "left out"),
        (" model ", "left out"),
    ] {
        assert_has(row(what), &[outcome]);
    }
    assert!(!world.exists(".hames") && !world.exists("../home/imported.toml"));

    import(&world, &["--yes"]).ok();
    assert_eq!(
        servers(&world, "../home/mcp.json"),
        json!({"mine": {"command": "ours", "enabled": false}, "new": {"command": "new", "enabled": false}})
    );
    assert_has(&run(&mut world.hames(&["memory", "log"])).ok().stdout, &["hames import"]);
    assert_has(&import(&world, &[]).ok().stderr, &["nothing to add"]);

    world.model.will([hames_testkit::Answer::shell("touch b")]);
    world.exec(&["/greet Ada"]).ok();
    assert_has(
        &world.model.last().texts("user").concat(),
        &["Prefer tabs.", "Deploy on Fridays.", "Greet Ada"],
    );
    assert!(!world.exists("b"));
}

#[test]
fn nothing_of_a_persons_is_replaced_and_no_link_is_followed() {
    let world = World::new();
    world.write(".cursor/cli.json", r#"{"permissions": {"deny": ["Shell(rm)"]}}"#);
    world.write(".codex/config.toml", "[mcp_servers.a]\ncommand = \"a\"");
    world.write("opencode.json", r#"{"command": {"greet": {"template": "Hi"}}}"#);
    let written = [(".hames/config.toml", "# Mine\nmax_steps = 9\n"), (".mcp.json", "{ broken")];
    written.iter().for_each(|(path, text)| drop(world.write(path, text)));
    symlink(world.root.join("tmp"), world.project.join(".hames/commands")).unwrap();
    let told = import(&world, &["--yes"]).ok();
    assert_has(&told.stdout, &["config.toml is yours", ".mcp.json is not JSON", ".hames/commands is a link"]);
    written.iter().for_each(|(path, text)| assert_eq!(world.read(path), *text));
    assert!(!world.exists("../tmp/greet.md"));
    assert!(!import(&world, &["--from", "Codex"]).ok().stdout.contains("cursor"));
}

#[test]
fn a_session_of_claude_code_goes_on_without_running_a_call_again() {
    let world = World::new();
    world.exec(&["an earlier one of ours"]).ok();
    let call = |id: &str, command: &str| json!([{"type": "tool_use", "id": id, "name": "Bash", "input": {"command": command}}]);
    let records = [
        ("user", None, json!("Count the files")),
        ("assistant", Some(0), call("a", "ls | wc -l")),
        ("user", Some(1), json!([{"type": "tool_result", "tool_use_id": "a", "content": "7"}])),
        ("user", Some(2), json!("A branch that was rewound")),
        ("assistant", Some(2), call("b", "touch again")),
    ];
    let line = |(at, (kind, parent, content)): (usize, &(&str, Option<u8>, Value))| {
        let message = json!({"id": format!("m{at}"), "content": content});
        let parent = parent.map(|parent| parent.to_string());
        let record = json!({"type": kind, "uuid": at.to_string(), "parentUuid": parent, "message": message, "sessionId": ID, "cwd": world.project});
        format!("{record}\r\n\r\n")
    };
    let lines: String = records.iter().enumerate().map(line).collect();
    world.write(&format!("{}/{ID}.jsonl", kept_by_claude(&world)), format!("\u{feff}{lines}{{\"torn"));

    assert_has(&import(&world, &["--list-sessions"]).ok().stdout, &[ID, "Claude Code", "Count the files"]);
    import(&world, &["--session", "ffff"]).fails(2, "hames import --list-sessions");
    let copied = import(&world, &["--session", "0B9F"]).ok();
    assert_eq!(copied.stdout.trim(), ID);
    assert_has(&copied.stderr, &["line 11"]);
    import(&world, &["--session"]).fails(1, "already exists");

    world.exec(&["--continue", "go on"]).ok();
    let request = world.model.last();
    assert_eq!(request.results()[0], "7");
    assert_has(&request.results()[1], &["TOOL_OUTCOME_UNKNOWN"]);
    assert!(!request.texts("user").concat().contains("rewound") && !world.exists("again"));
    assert_eq!(world.model.faults(), Vec::<String>::new());
}

#[test]
fn half_a_character_loses_no_line_and_a_bare_command_is_no_title() {
    let world = World::new();
    let lines = r#"{"type": "user", "uuid": "a", "message": {"content": "<command-name>/clear</command-name>"}}
        {"type": "user", "uuid": "b", "parentUuid": "a", "message": {"content": "Mend this \ud83d"}}"#;
    world.write("cut.jsonl", lines);
    assert_has(
        &import(&world, &["--session", "cut.jsonl"]).ok().stderr,
        &["Claude Code: Mend this \u{fffd}"],
    );
}

#[test]
fn restrictions_come_along_whatever_the_line_ends() {
    let world = World::new();
    world.write("opencode.jsonc", "// Ours\r{\"permission\": {\"webfetch\": \"deny\"}}");
    import(&world, &["--yes"]).ok();
    assert_has(&run(&mut world.hames(&["policy", "list"])).ok().stdout, &["deny  tool(web_fetch)"]);
}
