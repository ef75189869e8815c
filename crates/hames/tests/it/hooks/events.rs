//! When hooks fire, what they are told, and what comes of their answers.

use super::*;

#[test]
fn what_a_formatter_makes_of_an_edit_is_undone_with_it() {
    let world = with_hooks(json!({"PostToolUse": [on("Edit|Write", "echo formatted >> a")]}));
    world.write("a", "one\n");
    world.result("edit", json!({"path": "a", "old_string": "one", "new_string": "two"}));
    assert_eq!(world.read("a"), "two\nformatted\n");
    run(&mut world.hames(&["undo", "--yes"])).ok();
    assert_eq!(world.read("a"), "one\n");
}

#[test]
fn work_that_hames_does_for_itself_fires_no_hook() {
    let record = [on("", "cat >> \"$HOME\"/seen")];
    let world = with_hooks(json!({"SessionStart": record, "UserPromptSubmit": record, "Stop": record}));
    world.results([]);
    let (session, before) = (world.session(), world.model.requests().len());
    for args in [&["doctor"][..], &["memory", "learn", &session]] {
        let sent = world.model.requests().len();
        let ran = run(world.configure(&mut world.hames(args)));
        assert!(world.model.requests().len() > sent, "{ran:?}");
    }
    assert_eq!((before, seen(&world, "seen").len()), (1, 3));
}

#[test]
fn each_event_gets_claudes_json_and_what_it_adds_is_logged() {
    let note =
        |word: &str| [on("", &format!("cat >> ../seen; {}", decides(json!({"additionalContext": word}))))];
    let world = with_hooks(json!({
        "SessionStart": [on("startup", "cat >> ../seen; echo AT-START")],
        "UserPromptSubmit": note("WITH-PROMPT"),
        "PreToolUse": note("BEFORE"),
        "PostToolUse": [on("", "cat >> ../seen; echo LINT >&2; exit 2")],
        "PostToolUseFailure": note("FAILED"),
        "Stop": [on("", r#"tee -a ../seen | grep -q '"stop_hook_active":true' || { echo GO-ON >&2; exit 2; }"#)],
        "SessionEnd": [json!({"command": "cat >> ../seen", "timeout": 60})],
    }));
    world.results([
        Answer::call("shell", json!({"command": "echo hi", "timeout": 50})),
        Answer::call("read", json!({"path": "none"})),
    ]);
    let words = ["AT-START", "WITH-PROMPT", "BEFORE", "LINT", "FAILED", "GO-ON"];
    assert_has(&world.model.last().body.to_string(), &words);
    assert_has(&world.log(), &words);
    let seen = seen(&world, "seen");
    let events: Vec<_> = seen.iter().map(|input| input["hook_event_name"].as_str().unwrap()).collect();
    assert_eq!(
        events.join(" "),
        "SessionStart UserPromptSubmit PreToolUse PostToolUse PreToolUse PostToolUseFailure Stop Stop SessionEnd"
    );
    assert_eq!(
        json!([
            seen[1]["prompt"],
            seen[2]["tool_name"],
            seen[2]["tool_input"],
            seen[2]["cwd"],
            seen[8]["transcript_path"]
        ]),
        json!(["go", "Bash", {"command": "echo hi", "timeout": 50_000}, world.project, world.log_path()])
    );
    assert_has(seen[3]["tool_response"]["stdout"].as_str().unwrap(), &["hi"]);

    let before = world.model.last();
    world.exec(&["--continue", "more"]).ok();
    let after = world.model.last();
    assert!(after.extends(&before) && after.body.to_string().matches("session-start hook").count() == 1);
}

#[test]
fn compaction_has_its_hooks_and_a_reminder_follows_it() {
    let record = [on("manual", "cat >> ../seen")];
    let world = with_hooks(
        json!({"PreCompact": record, "PostCompact": record, "SessionStart": [on("compact", "echo REMINDER")]}),
    );
    world.results([Answer::shell("seq 3000")]);
    assert!(!world.log().contains("REMINDER"));
    world.model.will([Answer::text("SUMMARY")]);
    world.sessions(&["compact", "--focus", "numbers"]).ok();
    world.exec(&["--continue", "more"]).ok();
    assert_has(&world.model.last().body.to_string(), &["REMINDER"]);
    assert_eq!(
        seen(&world, "seen").iter().map(|input| &input["custom_instructions"]).collect::<Vec<_>>(),
        ["numbers"; 2]
    );
}

#[test]
fn hooks_keep_a_prompt_back_end_a_turn_and_cannot_prolong_one_for_ever() {
    let world = with_hooks(json!({
        "UserPromptSubmit": [on("", "! grep -q password || { echo private >&2; exit 2; }")],
        "PostToolUse": [on("Write", &says(json!({"continue": false, "stopReason": "enough"})))],
        "Stop": [on("", "exit 2")],
    }));
    world.exec(&["my password"]).fails(1, "a hook blocked it: private");
    world.model.will([write("a"), write("b")]);
    world.exec(&["go"]).fails(3, "a hook stopped the turn: enough");
    assert_eq!(world.model.requests().len(), 1);
    world.model.will([]);
    assert_has(&world.exec(&["go"]).ok().stderr, &["objected 9 times"]);
}

#[test]
fn hooks_refuse_a_permission_and_a_compaction_and_hear_of_a_failed_provider() {
    let refusal = decides(json!({"decision": {"behavior": "deny", "message": "not today"}}));
    let world = with_hooks(json!({
        "PermissionRequest": [on("Write", &refusal)],
        "PreCompact": [on("", "exit 2")],
        "StopFailure": [on("", "cat >> ../seen")],
    }));
    world.model.will([write("a"), Answer::error(401, "bad key")]);
    world.exec(&["--mode", "ask", "go"]).fails(4, "bad key");
    assert_eq!(world.model.last().results(), ["Denied: a hook blocked this call: not today"]);
    assert_has(seen(&world, "seen")[0]["error_details"].as_str().unwrap(), &["bad key"]);
    world.sessions(&["compact"]).fails(3, "a hook blocked the compaction");
}

#[test]
fn cursors_hooks_get_cursors_json() {
    let world = World::new();
    let deny =
        says(json!({"permission": "deny", "agent_message": "not now", "user_message": "I stopped it"}));
    let hooks = json!({
        "beforeShellExecution": [{"matcher": "touch ", "command": deny}],
        "beforeReadFile": [{"command": "./record.sh"}],
        "afterFileEdit": [{"command": "./record.sh"}],
    });
    world.write("../.cursor/hooks.json", json!({"version": 1, "hooks": hooks}).to_string());
    world.write("../.cursor/record.sh", "cat >> ../seen");
    world.sh("chmod +x ../.cursor/record.sh; echo one > a");
    let edit = patch("*** Update File: a\n@@\n-one\n+two");
    world.model.will([
        Answer::shell("touch b"),
        Answer::shell("ls"),
        Answer::call("read", json!({"path": "a"})),
        edit,
    ]);
    assert_has(&world.exec(&["go"]).ok().stderr, &["I stopped it"]);
    let (results, seen) = (world.model.last().results(), seen(&world, "seen"));
    assert!(results[0].ends_with("not now") && !results[1].contains("Denied"), "{results:?}");
    assert_eq!(
        json!([
            seen.len(),
            seen[0]["content"],
            seen[0]["workspace_roots"],
            seen[1]["file_path"],
            seen[1]["edits"]
        ]),
        json!([2, "one\n", [world.project], world.project.join("a"), [{"old_string": "one\n", "new_string": "two\n"}]])
    );
}

#[test]
fn hooks_find_claudes_env_file_and_todo_items() {
    let world = with_hooks(json!({
        "SessionStart": [on("", r#"echo 'export A=1' >> "$CLAUDE_ENV_FILE" && echo READY"#)],
        "PreToolUse": [on("TodoWrite", "cat > ../todo")],
    }));
    world.result("todo", json!({"items": [{"text": "Ship", "status": "completed"}]}));
    assert_has(&world.model.last().texts("user").concat(), &["READY"]);
    assert_eq!(seen(&world, "todo")[0]["tool_input"]["todos"][0]["content"], "Ship");
}
