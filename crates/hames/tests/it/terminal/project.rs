//! What a project and its user bring along: trust, `/loaded` and memory.

use std::sync::mpsc::channel;

use hames_testkit::{Answer, ScriptedModel};
use serde_json::json;

use super::pty::*;
use crate::harness::*;

fn hook(world: &World, command: &str) {
    let hooks =
        json!({"hooks": {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": command}]}]}});
    world.write(".claude/settings.json", hooks.to_string());
}

#[test]
fn hooks_wait_for_a_trust_that_typing_never_gives_and_a_change_asks_again() {
    let world = World::new();
    hook(&world, "echo first >>ran");
    let mut terminal = Terminal::start(&mut hames(&world, &[]), 100, 30);
    terminal.sees("Trust this project?").sees("echo first >>ran").sees("run outside the sandbox");
    terminal.press("task ").answer("Keys go to your draft", "2").sees("› task 2").press(ENTER);
    assert!(!world.exists("ran") && world.model.requests().is_empty());
    terminal.loses("› task 2").answer("Trust this project?", "2").rests_after("\ndone").quit();
    assert!(world.read("ran") == "first\n" && last_said(&world).contains("task 2"));
    Terminal::open(&world, &[]).quit();

    hook(&world, "echo second >>ran");
    let mut terminal = Terminal::start(&mut hames(&world, &["--continue"]), 100, 30);
    world.model.will(["Untrusted.", "Trusted now."].map(Answer::text));
    terminal
        .answer("Trust this project?", ENTER)
        .sees("read it with /trust")
        .say("again")
        .rests_after("Untrusted.");
    assert_eq!(world.read("ran"), "first\n");
    terminal
        .say("/trust")
        .sees("Trust this project?")
        .press(DOWN)
        .press(ENTER)
        .say("once more")
        .rests_after("Trusted now.");
    assert_eq!((&*world.read("ran"), world.session_ids().len()), ("first\nsecond\n", 1));
}

#[test]
fn loaded_says_what_is_from_where_and_why_something_was_skipped() {
    let world = World::new();
    world.write("CLAUDE.md", "Be brief.");
    world.write(
        ".claude/skills/release/SKILL.md",
        "---\nname: release\ndescription: Ships it\n---\nTag first.\n",
    );
    hook(&world, "true");
    let mut terminal = Terminal::start(&mut hames(&world, &[]), 100, 30);
    terminal.answer("Trust this project?", ESC).sees(READY).say("/loaded").sees("Hooks\n  ✗ ");
    assert_has(
        &terminal.text(),
        &["Instructions\n  ● CLAUDE.md", "Skills\n  ● release  .claude/skills/release", "it is not trusted"],
    );
}

#[test]
fn a_note_is_shown_forgotten_and_brought_back() {
    let world = World::new();
    run(&mut world.hames(&["memory", "edit", "user/tabs", "--text", "Indent with tabs.\n\nEven in YAML."]))
        .ok();
    let mut terminal = Terminal::open(&world, &[]);
    for (number, result) in [("1", "\nEven in YAML."), ("3", "brings it back")] {
        terminal
            .say("/memory")
            .sees("❯ user/tabs")
            .press(ENTER)
            .sees("Forget it")
            .press(number)
            .sees(result)
            .sees(READY);
    }
    terminal
        .say("/memory")
        .sees("Nothing is remembered")
        .say("/memory revert")
        .sees("Reverted")
        .sees(READY)
        .quit();
}

#[test]
fn a_side_request_for_memory_does_not_disturb_the_stream() {
    let (world, side, (release, held)) = (World::new(), ScriptedModel::start().unwrap(), channel());
    for topic in ["tabs", "tests", "commits"] {
        let text = format!("On {topic}.\n\n{}", "There is much to say. ".repeat(150));
        run(&mut world.hames(&["memory", "edit", &format!("user/{topic}"), "--text", &text])).ok();
    }
    side.answer_with(move |_| {
        held.recv().map_or(Answer::text(""), |()| Answer::text("user/tabs, says the side"))
    });
    world.model.will([stalled("The reply so far")]);
    let provider = format!("providers.side.base_url={}", side.url());
    let mut terminal = Terminal::open(&world, &["--set", &provider, "--set", "roles.memory=side/small"]);
    terminal.say("go").sees("The reply so far");
    release.send(()).unwrap();
    terminal.until("the side's reply", |_| world.log().contains("says the side"));
    let text = terminal.press(ESC).rests_after("Interrupted.").text();
    assert!(text.matches("The reply so far").count() == 1 && !text.contains("says the side"), "{text}");
}

#[test]
fn a_projects_server_is_trusted_listed_and_has_its_form_answered_or_declined() {
    let world = World::new();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/mcp_server.py");
    let servers = json!({"mcpServers": {"desk": {"command": "python3", "args": [script, world.root]}}});
    world.write(".mcp.json", servers.to_string());
    let form = || Answer::call("tool_call", json!({"name": "mcp__desk__form", "arguments": {}}));
    world.model.will([form(), form(), Answer::text("Filled in.")]);
    let mut terminal = Terminal::start(&mut hames(&world, &["--allow", "tool(mcp__*)"]), 100, 30);
    terminal
        .sees("MCP servers to run outside the sandbox")
        .answer("Trust this project?", "2")
        .sees(READY)
        .say("go");
    // The same wrong answer twice brings the very same question again.
    for (count, keys) in [(1, "old\r"), (2, "old\r"), (3, "42\r"), (4, ENTER), (5, ESC)] {
        terminal.until("the question", |now| now.text().matches("desk: form asks").count() == count);
        terminal.answer("esc declines", keys);
    }
    terminal.rests_after("Filled in.").say("/mcp").sees("MCP servers\n  ● desk  .mcp.json");
    assert_has(&world.model.last().results().join("\n"), &[r#""age": 42"#, "Rome", "decline"]);
}
