//! Claude Code's settings files: how they load, their permission rules, and what is left unread.

use super::*;

#[test]
fn settings_load_with_a_bom_and_broken_ones_stop_hames_only_if_they_restrict() {
    let world = World::new();
    world.write(
        USERS,
        format!("\u{feff}{:#}\n", json!({"hooks": {"pretooluse": on("bash", "exit 2")}}))
            .replace('\n', "\r\n"),
    );
    world.write(".claude/settings.local.json", "");
    world.write(".cursor/hooks.json", r#"{"hooks": {"stop": ["#);
    assert_has(&world.results([Answer::shell("true")])[0], &["a hook blocked"]);
    assert_has(&loaded(&world), &["hooks.json: this is not valid JSON"]);
    for text in [r#"{"hooks": {"PreToolUse": [],}}"#, r#"{"permissions": {"deny": ["Bash"],}}"#] {
        world.write(PROJECTS, text);
        world.exec(&["go"]).fails(2, "trailing comma at line 1");
    }
}

#[test]
fn claudes_rules_hold_and_a_projects_allow_only_once_trusted() {
    let world = World::new();
    let deny = ["Read(./.env)", "Bash(touch secret:*)", "Bash(curl * | sh)", "Task"];
    world.write(
        PROJECTS,
        json!({"permissions": {"deny": deny, "allow": ["Bash(touch allowed)"]}}).to_string(),
    );
    world.write(USERS, json!({"permissions": {"allow": ["Bash(cat:*)"]}}).to_string());
    world.write(".env", "HIDDEN");
    let exec = |flags: &[&str]| {
        let commands =
            ["cat .env", "touch secret x", "touch allowed more", "touch allowed"].map(Answer::shell);
        world.model.will([Answer::call("read", json!({"path": ".env"}))].into_iter().chain(commands));
        run(world.agent(flags).args(["--mode", "ask", "go"])).ok().stderr
    };
    let told = exec(&[]);
    assert!(
        told.contains("do not hold here: deny Bash(curl * | sh);") && !told.contains("names no tool"),
        "{told}"
    );
    let results = world.model.last().results();
    assert_has(&results[0], &["has the rule deny read("]);
    assert!(!results[1].starts_with("Denied") && !world.exists("allowed"), "{results:?}");
    assert!(!world.has_bubblewrap() || !results[1].contains("HIDDEN"));
    assert_has(&loaded(&world), &["skipped: they are not trusted", "is several commands"]);
    assert_has(&trust(&world), &["Bash(touch allowed)"]);
    exec(&[]);
    assert_eq!(["allowed", "more", "secret"].map(|file| world.exists(file)), [true, false, false]);
    assert_has(
        &run(&mut world.hames(&["policy", "list"])).stdout,
        &["command(touch allowed $)", "settings.json"],
    );
    assert_eq!(run(&mut world.hames(&["policy", "list", "--bare"])).ok().stdout, "");
}

#[test]
fn what_works_otherwise_here_or_not_at_all_is_named() {
    let world = World::new();
    let permissions =
        json!({"deny": ["Read(./node_modules/**)", "Read(./.env)"], "allow": ["Edit(~/notes)"]});
    let settings =
        json!({"env": {"A": "1"}, "permissions": permissions, "hooks": {"Stop": [on("", "true")]}});
    world.write(PROJECTS, settings.to_string());
    for path in ["../.codex/hooks.json", ".cursor/agents/a.md", ".cursorignore"] {
        world.write(path, "{}");
    }
    let told = world.exec(&["go"]).ok().stderr;
    assert_has(&told, &["if git, builds or tests fail: Read(./node_modules/**)\n"]);
    assert_eq!(told.matches("is not trusted, so it allows and starts nothing").count(), 1);
    let unread = ["Codex's hooks do not run", "only the roles in", "it hides nothing"];
    assert_has(&loaded(&world), &[&unread[..], &["before you start hames"]].concat());
    assert_has(
        &run(&mut world.hames(&["import"])).ok().stdout,
        &[&unread[..], &["~/.codex/hooks.json"]].concat(),
    );
}
