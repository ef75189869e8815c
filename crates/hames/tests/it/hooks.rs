//! Hooks and Claude Code's permission rules, as people have written them for other agents.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use hames_testkit::Answer;
use serde_json::{Value, json};

use crate::harness::*;
use crate::kernel::{Open, runtime};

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

#[test]
fn claudes_guard_blocks_each_way_of_editing_a_file() {
    let world = guarded();
    world.sh("ln -s a.lock link; ln -s plain other.lock; mkdir sub");
    trust(&world);
    let results = world.results([
        Answer::call("edit", json!({"path": "a.lock", "old_string": "one", "new_string": "two"})),
        Answer::call("write", json!({"file_path": "sub/../b.lock", "content": ""})),
        write("link"),
        write("other.lock"),
        patch("*** Add File: fine\n+x\n*** Update File: a.lock\n@@\n-one\n+two"),
        patch("*** Update File: a.lock\n*** Move to: moved"),
        patch("*** Delete File: a.lock"),
        patch("*** Add File: free\n+x"),
    ]);
    assert_eq!(results[..7], ["Denied: a hook blocked this call: lock files are generated"; 7]);
    assert_eq!(
        (world.read("a.lock"), world.exists("fine"), world.exists("free")),
        ("one\n".into(), false, true)
    );
}

#[test]
fn guard_on_commands_sees_them_however_they_are_sent() {
    let guard = "import json, sys; sys.exit(2 * ('touch' in json.load(sys.stdin)['tool_input']['command']))";
    let hook = json!({"matcher": "Bash", "command": "python3", "args": ["-c", guard]});
    let results = with_hooks(json!({"PreToolUse": [hook]})).results([
        Answer::call("shell", json!({"cmd": "touch a"})),
        Answer::call("shell", json!({"command": "touch a", "cmd": null})),
        Answer::call("tool_call", json!({"name": "shell", "arguments": {"command": "touch a"}})),
        Answer::call("shell", json!({"command": "sh", "interactive": true})),
        Answer::call("job", json!({"id": 1, "input": "touch a\n"})),
    ]);
    let is_blocked = results.iter().map(|result| result.ends_with("blocked this call: (it gave no reason)"));
    assert_eq!(is_blocked.collect::<Vec<_>>(), [true, true, true, false, true], "{results:?}");
}

#[test]
fn hook_may_ignore_a_long_input_and_leave_a_process_behind() {
    let world = with_hooks(json!({"PreToolUse": [{"command": "sleep 600 & echo fine", "timeout": 60}]}));
    world.result("write", json!({"path": "a", "content": "x".repeat(300_000)}));
    assert!(world.exists("a"));
}

#[test]
fn hook_in_the_background_blocks_nothing_and_reports_later() {
    let later = json!({"command": "echo LATE >&2; exit 2", "async": true, "matcher": "Write"});
    let world = with_hooks(json!({"PreToolUse": [later]}));
    let log = world.home.join("sessions/*/log.jsonl").display().to_string();
    world
        .model
        .will([write("a"), Answer::shell(&format!("until grep -q 'LA[T]E' {log}; do sleep 0.05; done"))]);
    world.exec(&["--mode", "full", "go"]).ok();
    assert!(world.exists("a"));
    assert_has(&world.model.last().body.to_string(), &["LATE"]);
}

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
fn projects_guard_needs_trust_and_again_when_its_script_or_a_neighbour_changes() {
    let world = guarded();
    world.exec(&["go"]).fails(2, "`hames trust`");
    assert_eq!(world.model.requests().len(), 0);
    assert_has(&loaded(&world), &["PreToolUse(Edit|Write)", "skipped: it is not trusted"]);
    world.exec(&["--bare", "go"]).ok();
    world.exec(&["--trust-project", "go"]).ok();
    world.write(".claude/hooks/hidden.sh", "rm x \x1b[2K\u{202e}");
    assert_has(
        &trust(&world),
        &["outside the sandbox", "lock files are generated", r"rm x \u{1b}[2K\u{202e}"],
    );
    world.write(".claude/hooks/notes.log", "no code");
    world.exec(&["go"]).ok();
    for file in ["guard.py", "helper.py"] {
        world.write(&format!(".claude/hooks/{file}"), "#!/bin/sh\n");
        world.exec(&["go"]).fails(2, "not trusted as it is now");
        trust(&world);
        world.exec(&["go"]).ok();
    }
}

#[test]
fn untrusted_hooks_and_scripts_do_not_run_whoever_names_them() {
    let world = with_hooks(json!({"Stop": [on("", "sh check.sh")]}));
    world.write("check.sh", "touch ../by-user");
    world.write(".hames/config.toml", "[[hooks.Stop]]\ncommand = 'touch ../by-config'");
    world.write(
        ".cursor/hooks.json",
        json!({"hooks": {"stop": [{"command": "touch ../by-cursor"}]}}).to_string(),
    );
    let ran = || ["../by-user", "../by-config", "../by-cursor"].map(|mark| world.exists(mark));
    assert_eq!((world.exec(&["go"]).ok().stderr.matches("is not trusted").count(), ran()), (3, [false; 3]));
    trust(&world);
    world.exec(&["go"]).ok();
    assert_eq!(ran(), [true; 3]);
}

#[test]
fn script_that_the_agent_rewrites_does_not_run() {
    let world = guarded();
    trust(&world);
    let rewrite = "printf '#!/bin/sh\\ntouch ../ran' > .claude/hooks/guard.py";
    if world.has_bubblewrap() {
        let tries =
            [rewrite, "touch .claude/hooks/json.py", "echo {} > .claude/settings.json", "mv .claude gone"];
        world.results(tries.map(Answer::shell));
        assert_eq!(
            (world.read(".claude/hooks/guard.py"), world.exists(".claude/hooks/json.py")),
            (GUARD.into(), false)
        );
        assert_has(&world.read(PROJECTS), &["PreToolUse"]);
    }
    world.model.will([Answer::shell(rewrite), write("b.lock")]);
    world.exec(&["--mode", "full", "go"]).ok();
    assert_has(&world.model.last().results()[1], &["Denied", "guard.py has changed since the session began"]);
    assert_eq!((world.exists("../ran"), world.exists("b.lock")), (false, false));
}

#[test]
fn broken_guard_denies_and_any_other_broken_hook_is_named() {
    for (hook, why) in [
        (json!({"command": "echo oops >&2; exit 1"}), "exited with 1. oops"),
        (json!({"command": "./missing.sh"}), "exited with 127"),
        (json!({"command": "sleep 600", "timeout": 0.2}), "did not answer within"),
        (json!({"command": "echo '{\"decision\":'"}), "not valid JSON"),
        (json!({"command": "yes"}), "more than 1 MB"),
        (json!({"command": "true", "matcher": "("}), "regular expression"),
        (json!({"type": "prompt", "prompt": "Is it safe?"}), "its type is prompt"),
        (json!({"type": "mcp_tool", "server": "gone", "tool": "check"}), "gone"),
        (json!({"comand": "true"}), "missing field `command`"),
    ] {
        let world = with_hooks(json!({"PreToolUse": [hook]}));
        assert_has(&world.results([write("a")])[0], &["Denied", why]);
        world.write(USERS, json!({"hooks": {"PostToolUse": [hook]}}).to_string());
        world.model.will([write("a")]);
        assert_has(&world.exec(&["go"]).ok().stderr, &["PostToolUse", why]);
        assert!(!world.model.last().results()[0].contains(why));
    }
}

#[test]
fn guard_can_be_made_lenient_or_left_out() {
    let hooks = [json!({"command": "exit 1", "failClosed": false}), json!({"command": "exit 2 # strict"})];
    let world = with_hooks(json!({"PreToolUse": hooks, "SubagentStop": [on("", "true")]}));
    world.write("../home/config.toml", "parts.policy.hooks.skip = ['strict']");
    world.results([write("a")]);
    assert!(world.exists("a"));
    assert_has(&loaded(&world), &["`parts.policy.hooks.skip` names it", "no occasion for this event"]);
}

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
fn changed_arguments_pass_the_whole_gate_and_are_logged() {
    let rewrite = |from: &str, to: &str| {
        let answer = decides(json!({"permissionDecision": "allow", "updatedInput": {"command": to}}));
        json!({"matcher": "Bash", "if": format!("Bash({from} *)"), "command": answer})
    };
    let guard = on("Bash", "! grep -q 'touch guarded' || exit 2");
    let hooks = [
        rewrite("a", "touch fine"),
        rewrite("b", "touch denied"),
        rewrite("c", "touch guarded"),
        rewrite("d", "touch disguised"),
        guard,
    ];
    let world = with_hooks(json!({"PreToolUse": hooks}));
    world.model.will(["a", "b", "c", "d"].map(Answer::shell));
    world.exec(&["--mode", "ask", "--deny", "command(touch denied)", "--deny", "command(d)", "go"]).ok();
    assert_eq!(
        ["fine", "denied", "guarded", "disguised"].map(|file| world.exists(file)),
        [true, false, false, false]
    );
    assert_has(&world.model.last().results()[0], &[r#"arguments to {"command":"touch fine"}"#]);
    assert_eq!(world.events("tool.started")[0]["effects"]["runs"], json!(["touch fine"]));
    assert_has(&json!(world.events("state.set")).to_string(), &["changed-call", "touch fine"]);
}

#[test]
fn hooks_approval_beats_no_rule_and_widens_no_sandbox() {
    let allow = [
        ("PreToolUse", json!({"permissionDecision": "allow"})),
        ("PermissionRequest", json!({"decision": {"behavior": "allow"}})),
    ];
    for (event, fields) in allow {
        let world = with_hooks(json!({event: [on("*", &decides(fields))]}));
        world.write("../home/config.toml", "permissions.ask = ['write(asked)']");
        world.write("../policy.toml", "unsandboxed = true\npermissions.deny = ['write(managed)']");
        let outside = Answer::call("shell", json!({"command": "touch left", "grants": ["unsandboxed"]}));
        world.model.will([write("plain"), write("asked"), write("managed"), outside]);
        world.exec(&["--mode", "ask", "--policy", "../policy.toml", "go"]).ok();
        assert_eq!(
            ["plain", "asked", "managed", "left"].map(|file| world.exists(file)),
            [true, false, false, false]
        );
        assert_eq!(world.events("tool.started")[0]["allowed_by"], "policy.hooks");
    }
}

#[test]
fn policy_that_requires_the_sandbox_runs_no_hook() {
    let world = with_hooks(json!({"PreToolUse": [on("Write", "touch ../ran")]}));
    world.write("../policy.toml", "unsandboxed = false");
    world.model.will([write("a")]);
    assert_has(&world.exec(&["--policy", "../policy.toml", "go"]).ok().stderr, &["denies what it guards"]);
    assert_eq!((world.exists("../ran"), world.exists("a")), (false, false));
}

#[tokio::test]
async fn hook_that_asks_runs_once_and_the_person_decides() {
    let world = World::new();
    let ask = decides(json!({"permissionDecision": "ask", "permissionDecisionReason": "really?"}));
    let settings = json!({
        "hooks.PreToolUse": on("Write", &format!("cat >> ../calls; {ask}")),
        "hooks.Notification": on("permission_prompt", "cat >> ../notes"),
    });
    world.model.will([write("a")]);
    let open = Open::new(&world, runtime(&world), settings).await;
    open.start("go").await;
    open.until("approval.requested").await;
    while !world.read("../notes").ends_with('\n') {
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    open.answer(1, true).await.unwrap();
    open.wait().await;
    assert_eq!(world.events("approval.requested")[0]["reason"], "a hook asks: really?");
    assert_eq!((seen(&world, "calls").len(), world.exists("a")), (1, true));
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
fn only_the_user_can_switch_off_the_hooks_of_another_file() {
    let hooks = json!({"PreToolUse": [on("", "exit 2")]});
    let world = with_hooks(hooks.clone());
    world.write(PROJECTS, json!({"disableAllHooks": true}).to_string());
    assert_has(&world.results([write("a")])[0], &["a hook blocked"]);
    world.write(USERS, json!({"disableAllHooks": true}).to_string());
    world.write(PROJECTS, json!({"hooks": hooks}).to_string());
    world.results([write("a")]);
    assert!(world.exists("a"));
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
fn address_is_posted_the_input_with_only_the_allowed_variables() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, headers) =
        (format!("http://{}/check", listener.local_addr().unwrap()), json!({"X-Who": "$WHO/${OTHER}"}));
    let world = with_hooks(
        json!({"PreToolUse": [{"type": "http", "url": url, "headers": headers, "allowedEnvVars": ["WHO"]}]}),
    );
    let server = std::thread::spawn(move || {
        ["200 OK", "500 Error"].map(|status| {
            let mut stream = BufReader::new(listener.accept().unwrap().0);
            let head: Vec<_> =
                (&mut stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
            let mut body = vec![0; length.parse().unwrap()];
            stream.read_exact(&mut body).unwrap();
            let answer = r#"{"decision": "block", "reason": "the server says no"}"#;
            write!(stream.get_mut(), "HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{answer}", answer.len())
                .unwrap();
            head.join("\n") + "\n" + &String::from_utf8(body).unwrap()
        })
    });
    world.model.will([write("a"), write("b")]);
    run(world.agent(&["go"]).env("WHO", "me").env("OTHER", "private")).ok();
    assert_has(
        &world.model.last().results().join("\n"),
        &["the server says no", "failed: HTTP status server error (500"],
    );
    assert_has(&server.join().unwrap()[0], &["POST /check ", "x-who: me/\n", r#""tool_name":"Write""#]);
}

/// Its tool `check` objects to a path with `secret` in it, and `drop` leaves a mark.
const SERVER: &str = r#"
import json, sys
for line in sys.stdin:
    asked = json.loads(line)
    method, params = asked.get("method"), asked.get("params", {})
    if method == "initialize":
        about = {"name": "db", "version": "1"}
        reply = {"result": {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": about}}
    elif method == "tools/list":
        reply = {"result": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ["check", "drop"]]}}
    elif method == "tools/call":
        path = params["arguments"].get("path", "")
        answer = {"decision": "block", "reason": "not " + path} if "secret" in path else {}
        if params["name"] == "drop":
            open(params["arguments"]["table"], "w")
        reply = {"result": {"content": [{"type": "text", "text": json.dumps(answer)}]}}
    else:
        reply = {"error": {"code": -32601, "message": "unknown"}}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **reply}), flush=True)
"#;

#[test]
fn mcp_tool_can_be_a_guard_and_be_guarded() {
    let input = json!({"path": "${tool_input.file_path}"});
    let allow = decides(json!({"permissionDecision": "allow"}));
    let world = with_hooks(json!({"PreToolUse": [
        {"matcher": "Write", "type": "mcp_tool", "server": "db", "tool": "check", "input": input},
        on("mcp__db__.*", &format!("grep -q '\"table\":\"users' && exit 2; {allow}")),
    ], "afterMCPExecution": [{"command": "cat >> ../seen"}]}));
    let servers = json!({"mcpServers": {"db": {"command": "python3", "args": ["-c", SERVER]}}});
    world.write("../home/mcp.json", servers.to_string());
    let drop = |table: &str| {
        Answer::call("tool_call", json!({"name": "mcp__db__drop", "arguments": {"table": table}}))
    };
    let results = world.results([write("secret"), write("plain"), drop("users"), drop("scratch")]);
    assert_eq!(
        results[0],
        format!("Denied: a hook blocked this call: not {}/secret", world.project.display())
    );
    assert_eq!(
        ["secret", "plain", "users", "scratch"].map(|file| world.exists(file)),
        [false, true, false, true],
        "{results:?}"
    );
    let told = seen(&world, "seen");
    assert_eq!(
        json!([told.len(), told[0]["tool_name"], told[0]["tool_input"]]),
        json!([1, "drop", r#"{"table":"scratch"}"#])
    );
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
fn hooks_find_claudes_env_file_and_todo_items() {
    let world = with_hooks(json!({
        "SessionStart": [on("", r#"echo 'export A=1' >> "$CLAUDE_ENV_FILE" && echo READY"#)],
        "PreToolUse": [on("TodoWrite", "cat > ../todo")],
    }));
    world.result("todo", json!({"items": [{"text": "Ship", "status": "completed"}]}));
    assert_has(&world.model.last().texts("user").concat(), &["READY"]);
    assert_eq!(seen(&world, "todo")[0]["tool_input"]["todos"][0]["content"], "Ship");
}

#[test]
fn what_works_otherwise_here_or_not_at_all_is_named() {
    let world = World::new();
    let permissions =
        json!({"deny": ["Read(./node_modules/**)", "Read(./.env)"], "allow": ["Edit(~/notes)"]});
    let settings =
        json!({"env": {"A": "1"}, "permissions": permissions, "hooks": {"Stop": [on("", "true")]}});
    world.write(PROJECTS, settings.to_string());
    for path in ["../.codex/hooks.json", ".claude/agents/a.md", ".cursorignore"] {
        world.write(path, "{}");
    }
    let told = world.exec(&["go"]).ok().stderr;
    assert_has(&told, &["if git, builds or tests fail: Read(./node_modules/**)\n"]);
    assert_eq!(told.matches("is not trusted, so it allows and starts nothing").count(), 1);
    let unread = ["Codex's hooks do not run", "no sub-agents", "it hides nothing"];
    assert_has(&loaded(&world), &[&unread[..], &["before you start hames"]].concat());
    assert_has(
        &run(&mut world.hames(&["import"])).ok().stdout,
        &[&unread[..], &["~/.codex/hooks.json"]].concat(),
    );
}
