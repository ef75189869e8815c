//! Hooks before a call: what they block, change and allow, and what a broken one does.

use super::*;
use crate::kernel::{Open, runtime};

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
    let world = with_hooks(json!({"PreToolUse": hooks, "SubagentStart": [on("", "true")]}));
    world.write("../home/config.toml", "parts.policy.hooks.skip = ['strict']");
    world.results([write("a")]);
    assert!(world.exists("a"));
    assert_has(&loaded(&world), &["`parts.policy.hooks.skip` names it", "no occasion for this event"]);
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
