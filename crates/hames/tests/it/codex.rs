//! `hames-codex`, as a program written for Codex sees it. `scripts/interop` runs Codex's own SDKs.

use std::process::Command;

use hames_testkit::{Answer, ScriptedModel};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::acp::{Rpc, TICKETS};
use crate::harness::*;
use crate::images::png;

fn codex(world: &World, args: &[&str]) -> Command {
    let link = world.root.join("hames-codex");
    let _made_before = std::os::unix::fs::symlink(BINARY, &link);
    let mut command = world.command(link.to_str().unwrap());
    world.configure(&mut command).args(args);
    command
}

fn exec(world: &World, args: &[&str]) -> Run {
    run(codex(world, &["exec", "--json"]).args(args))
}

/// The completed items, less notices.
fn items(run: &Run) -> Vec<Value> {
    let completed = run.json_lines().into_iter().filter(|event| event["type"] == "item.completed");
    completed.map(|mut event| event["item"].take()).filter(|item| item["type"] != "error").collect()
}

fn app_server(world: &World) -> Rpc {
    let mut rpc = Rpc::start(&mut codex(world, &["app-server", "--listen", "stdio://"]));
    rpc.fails("thread/start", json!({}), -32600, "Not initialized");
    // Codex's clients leave `jsonrpc` out.
    rpc.write(r#"{"id":0,"method":"initialize","params":{"clientInfo":{"name":"test","version":"1"}}}"#);
    assert!(rpc.response(0)["result"].is_object());
    rpc
}

/// Returns the turn's id.
fn start(rpc: &mut Rpc, thread: &Value, text: &str, mut params: Value) -> Value {
    (params["threadId"], params["input"]) = (thread.clone(), json!([{"type": "text", "text": text}]));
    rpc.call("turn/start", params)["turn"]["id"].take()
}

fn completed(rpc: &mut Rpc) -> Value {
    rpc.next("turn/completed")["params"]["turn"].take()
}

#[test]
fn exec_prints_codexs_events_and_resumes_with_a_picture_and_a_schema() {
    let world = World::new();
    world.model.will([
        Answer::shell("echo hi; exit 3"),
        Answer::call("write", json!({"path": "a.txt", "content": "a"}))
            .and("todo", json!({"items": [{"text": "t", "status": "done"}]})),
        Answer::call("glob", json!({"pattern": "*.txt"})),
    ]);
    let first = run_with_input(
        &mut codex(&world, &["exec", "--experimental-json", "--sandbox", "workspace-write"]),
        b"go",
    )
    .ok();
    let result = json!({"content": [{"type": "text", "text": "a.txt\n"}], "structured_content": null});
    assert_eq!(
        json!(items(&first)),
        json!([
            {"id": "call-1", "type": "command_execution", "command": "echo hi; exit 3", "status": "failed", "aggregated_output": "hi\n[Exit code 3]", "exit_code": 3},
            {"id": "call-2", "type": "file_change", "changes": [{"path": world.project.join("a.txt"), "kind": "add"}], "status": "completed"},
            {"id": "call-4", "type": "mcp_tool_call", "server": "hames", "tool": "glob", "arguments": {"pattern": "*.txt"}, "status": "completed", "result": result, "error": null},
            {"id": "reply-4", "type": "agent_message", "text": "done"},
            {"id": "todos", "type": "todo_list", "items": [{"text": "t", "completed": true}]},
        ])
    );
    let (events, id) = (first.json_lines(), world.session());
    assert_eq!(
        (&events[0], &events[events.len() - 1]["usage"]["input_tokens"]),
        (&json!({"type": "thread.started", "thread_id": id}), &json!(400))
    );

    world.write("p.png", png(2, 2));
    world.write("schema.json", r#"{"type": "object", "required": ["n"]}"#);
    world.model.will([Answer::text("```json\n{\"n\": 1}\n```")]);
    let flags = [
        "--output-schema",
        "schema.json",
        "-c",
        "developer_instructions=Be brief",
        "resume",
        &id,
        "-c",
        "model=other",
        "--image",
        "p.png",
        "-o",
        "answer",
        "more",
    ];
    let second = exec(&world, &flags).ok();
    assert_eq!(
        (&items(&second).pop().unwrap()["text"], &*world.read("answer")),
        (&json!(r#"{"n":1}"#), r#"{"n":1}"#)
    );
    assert_has(
        &world.model.last().body.to_string(),
        &["exit 3", "Be brief", "data:image/png", r#""model":"other""#],
    );
    assert_eq!(run(&mut codex(&world, &["exec", "resume", "--last", "last"])).ok().stdout, "done\n");
    exec(&world, &["--ephemeral", "go"]).ok();
    assert_eq!(world.session(), id);
}

#[test]
fn exec_writes_only_where_its_sandbox_says() {
    let world = World::under("/var/tmp");
    world.sh("mkdir sub ../extra");
    let guards_git = world.has_bubblewrap();
    let written = |args: &[&str]| {
        let places = ["sub", ".", "../extra"].into_iter().chain(guards_git.then_some(".git"));
        let touch = |place| {
            format!("(echo > {}/{place}/x) 2>/dev/null && echo '<{place}>';", world.project.display())
        };
        world.model.will([Answer::shell(&places.map(touch).collect::<String>())]);
        exec(&world, &[args, &["go"]].concat()).ok();
        Vec::from_iter(world.model.last().results()[0].lines().filter(|line| line.starts_with('<'))).concat()
    };
    assert_eq!(written(&[]), "");
    assert_eq!(written(&["-s", "read-only", "--add-dir", "../extra", "-c", "hames.mode=full"]), "");
    assert_eq!(written(&["-s", "workspace-write"]), "<sub><.>");
    assert_eq!(written(&["-s", "workspace-write", "--cd", "sub"]), "<sub>");
    assert_eq!(written(&["-s", "workspace-write", "--add-dir", "../extra"]), "<sub><.><../extra>");
    assert_eq!(written(&["-s", "workspace-write", "-c", "approval_policy=untrusted"]), "");
    assert!(written(&["-s", "danger-full-access"]).starts_with("<sub><.><../extra>"));
}

#[test]
fn the_sdks_address_and_key_go_together_and_nowhere_else() {
    let (world, openai, key) = (World::new(), ScriptedModel::start().unwrap(), "sk-codex-0123456789abcdef");
    openai.will([Answer::shell("env")]);
    let address = format!("openai_base_url={:?}", openai.url());
    run(codex(&world, &["exec", "--config", &address, "--model", "gpt-x", "go"]).env("CODEX_API_KEY", key))
        .ok();
    let request = openai.last();
    assert_eq!(
        (&*request.target, request.header("authorization"), &request.body["model"]),
        ("/v1/responses", Some(&*format!("Bearer {key}")), &json!("gpt-x"))
    );
    assert!(world.model.requests().is_empty() && !request.body.to_string().contains("_API_KEY"));
    run(codex(&world, &["exec", "go"]).env("CODEX_API_KEY", key)).ok();
    assert!(!format!("{:?}", world.model.last().headers).contains(key));

    let provider = format!(
        r#"model_providers.own={{name="Own", base_url={:?}, env_key="OWN_KEY", wire_api="chat"}}"#,
        openai.url()
    );
    run(codex(&world, &["-c", &provider, "exec", "-c", "model_provider=own", "-m", "m", "go"])
        .env("OWN_KEY", "own-0123456789"))
    .ok();
    assert_eq!(
        (&*openai.last().target, openai.last().header("authorization")),
        ("/v1/chat/completions", Some("Bearer own-0123456789"))
    );
}

#[test]
fn exec_calls_the_programs_mcp_server_and_names_it_in_the_item() {
    let world = World::new();
    world.write("tickets.py", TICKETS);
    world.model.will([Answer::call("mcp__tickets__next", json!({})), Answer::text("Done.")]);
    let server = r#"mcp_servers.tickets={command="python3", args=["tickets.py", "17"], env={QUEUE="OPS"}}"#;
    let items = items(&exec(&world, &["--sandbox", "danger-full-access", "-c", server, "go"]).ok());
    assert_eq!((&items[0]["server"], &items[0]["tool"]), (&json!("tickets"), &json!("next")));
    assert_has(&items[0]["result"].to_string(), &["OPS-17"]);
}

#[test]
fn exec_refuses_what_it_cannot_honour_and_reports_a_failed_turn() {
    let world = World::new();
    world.write("bad.json", r#"{"type": 5}"#);
    for (args, message) in [
        (&["-c", "web_search=live", "go"][..], r#"set it to "disabled""#),
        (&["-c", "mcp_servers.a.scopes=[]", "go"], "mcp_servers.a.scopes"),
        (&["-c", "model_reasoning_effort=ultra", "go"], "use one of"),
        (&["-c", "hames.max_stepz=1", "go"], "max_steps"),
        (&["--sandbox", "open", "go"], "read-only"),
        (&["--profile", "p", "go"], "--profile"),
        (&["--image", "gone.png", "go"], "gone.png"),
        (&["--output-schema", "bad.json", "go"], "schema"),
        (&["resume", "abc", "go"], "abc"),
        (&[], "no task"),
    ] {
        assert_eq!(exec(&world, args).fails(2, message).stdout, "");
    }
    exec(&world, &["--cd", "../tmp", "go"]).fails(1, "--skip-git-repo-check");
    assert!(world.model.requests().is_empty() && world.session_ids().is_empty());

    world.model.will([Answer::error(401, "bad key")]);
    let last = exec(&world, &["go"]).fails(1, "bad key").json_lines().pop().unwrap();
    assert!(last["type"] == "turn.failed" && last["error"]["message"].to_string().contains("bad key"));
}

#[test]
fn a_signal_ends_exec_with_its_command_and_a_crashed_turn_is_not_taken_for_the_next() {
    let world = World::new();
    for stop in [Signal::TERM, Signal::KILL] {
        world.sh("rm -f pid");
        world.model.will([Answer::shell("echo $$ > pid; sleep 600")]);
        let (child, pid) = (
            codex(&world, &["exec", "--json", "-s", "workspace-write", "go"]).spawn().unwrap(),
            world.pid("pid"),
        );
        signal(child.id(), stop);
        let stopped = finish(child);
        assert!(
            stop == Signal::KILL
                || stopped.fails(143, "signal").json_lines().pop().unwrap()["type"] == "turn.failed"
        );
        until("the command's end", || !is_alive(pid));
    }
    let events = exec(&world, &["resume", "--last", "more"]).ok().json_lines();
    let turns =
        Vec::from_iter(events.iter().filter_map(|event| event["type"].as_str()?.strip_prefix("turn.")));
    assert_eq!(turns, ["started", "completed"]);
}

#[test]
fn an_approval_for_the_session_covers_only_the_same_command() {
    let world = World::new();
    let write = Answer::call("write", json!({"path": "old.txt", "content": "new\n"}));
    world.write("old.txt", "old\n");
    world
        .model
        .will(["touch a", "touch a", "touch b", "touch c"].map(Answer::shell).into_iter().chain([write]));
    let mut rpc = app_server(&world);
    let thread = rpc
        .call("thread/start", json!({"sandbox": "workspace-write", "approvalPolicy": "untrusted"}))["thread"]
        ["id"]
        .take();
    start(&mut rpc, &thread, "go", json!({}));
    for (command, decision) in [
        ("touch a", json!("acceptForSession")),
        ("touch b", json!("decline")),
        ("touch c", json!({"new": "kind"})),
    ] {
        let request = rpc.next("item/commandExecution/requestApproval");
        assert_eq!(request["params"]["command"], command);
        rpc.reply(&request, json!({"decision": decision}));
        assert_eq!(rpc.next("serverRequest/resolved")["params"]["requestId"], request["id"]);
    }
    let change = rpc.until(|message| message["params"]["item"]["type"] == "fileChange");
    assert_eq!(change["params"]["item"]["changes"][0]["diff"], "@@ -1,1 +1,1 @@\n-old\n+new\n");
    let request = rpc.next("item/fileChange/requestApproval");
    rpc.reply(&request, json!({"decision": "cancel"}));
    let turn = completed(&mut rpc);
    let statuses =
        Vec::from_iter(turn["items"].as_array().unwrap().iter().filter_map(|item| item["status"].as_str()));
    assert_eq!(
        (&turn["status"], statuses),
        (&json!("interrupted"), vec!["completed", "completed", "declined", "declined", "failed"])
    );
    assert_eq!(
        (["a", "b", "c"].map(|name| world.exists(name)), &*world.read("old.txt")),
        ([true, false, false], "old\n")
    );
}

#[test]
fn with_the_reviewer_or_never_the_client_is_not_asked_even_after_a_resume() {
    let world = World::new();
    let mut rpc = app_server(&world);
    let leaving = Answer::call("shell", json!({"command": "touch made", "grants": ["unsandboxed"]}));
    for (policy, reviewer) in [("on-request", "auto_review"), ("never", "user")] {
        let mut params =
            json!({"sandbox": "workspace-write", "approvalPolicy": policy, "approvalsReviewer": reviewer});
        for method in ["thread/start", "thread/resume"] {
            world.model.will([leaving.clone()]);
            let thread = rpc.call(method, params)["thread"]["id"].take();
            start(&mut rpc, &thread, "go", json!({}));
            assert_eq!(
                (&completed(&mut rpc)["items"][1]["status"], world.exists("made")),
                (&json!("declined"), false)
            );
            rpc.call("thread/unsubscribe", json!({"threadId": thread}));
            params = json!({"threadId": thread, "sandbox": "workspace-write"});
        }
    }
}

#[test]
fn a_turn_is_steered_and_interrupted_by_its_id_and_its_settings_last() {
    let world = World::new();
    world.model.will([
        Answer::shell("until [ -e go ]; do echo waiting; sleep 0.1; done"),
        Answer::shell("echo waiting; sleep 600"),
    ]);
    let mut rpc = app_server(&world);
    let opened = rpc.call("thread/start", json!({"baseInstructions": "You are terse."}));
    let thread = &opened["thread"]["id"];
    assert_eq!(opened["sandbox"], json!({"type": "readOnly"}));
    let turn = start(&mut rpc, thread, "go", json!({}));
    rpc.next("item/commandExecution/outputDelta");
    let input = json!([{"type": "text", "text": "steered"}]);
    rpc.fails(
        "turn/steer",
        json!({"threadId": thread, "expectedTurnId": "other", "input": input}),
        -32600,
        "not the active turn",
    );
    rpc.fails(
        "turn/start",
        json!({"threadId": thread, "input": input, "sandboxPolicy": {"type": "dangerFullAccess"}}),
        -32600,
        "during a turn",
    );
    assert_eq!(
        rpc.call("turn/steer", json!({"threadId": thread, "expectedTurnId": turn, "input": input}))["turnId"],
        turn
    );
    world.write("go", "");
    rpc.until(|message| message["params"]["itemId"] == "call-2");
    rpc.call("turn/interrupt", json!({"threadId": thread, "turnId": turn}));
    assert_eq!(completed(&mut rpc)["status"], "interrupted");
    assert!(world.model.last().texts("system")[0].starts_with("You are terse."));
    assert_eq!(world.model.last().texts("user").pop().unwrap(), "steered");

    let (writing, reading) = (
        json!({"sandboxPolicy": {"type": "workspaceWrite"}}),
        json!({"sandboxPolicy": {"type": "readOnly"}}),
    );
    for (name, params) in [("a", writing), ("b", json!({"model": "other"})), ("c", reading)] {
        world.model.will([Answer::shell(&format!("touch {name}"))]);
        start(&mut rpc, thread, name, params);
        completed(&mut rpc);
    }
    assert_eq!(
        (["a", "b", "c"].map(|name| world.exists(name)), &world.model.last().body["model"]),
        ([true, true, false], &json!("other"))
    );
}

#[test]
fn a_thread_is_read_forked_and_resumed_with_its_open_approval() {
    let world = World::new();
    world.model.will([Answer::text("one"), Answer::shell("echo once >> count")]);
    let (mut rpc, params) =
        (app_server(&world), json!({"sandbox": "workspace-write", "approvalPolicy": "untrusted"}));
    let thread = rpc.call("thread/start", params)["thread"]["id"].take();
    start(&mut rpc, &thread, "first", json!({}));
    let first = completed(&mut rpc);
    start(&mut rpc, &thread, "second", json!({}));
    rpc.next("item/commandExecution/requestApproval");
    rpc.leave();

    let mut rpc = app_server(&world);
    let read = rpc.call("thread/read", json!({"threadId": thread, "includeTurns": true}))["thread"].take();
    assert_eq!(
        (&read["turns"][0], &read["turns"][1]["status"], &read["preview"]),
        (&first, &json!("inProgress"), &json!("first"))
    );
    let fork =
        rpc.call("thread/fork", json!({"threadId": thread, "lastTurnId": first["id"]}))["thread"].take();
    assert_eq!((&fork["forkedFromId"], fork["turns"].as_array().unwrap().len()), (&thread, 1));
    let resumed = rpc.call("thread/resume", json!({"threadId": thread, "sandbox": "workspace-write"}));
    assert_eq!(resumed["approvalPolicy"], "untrusted");
    let request = rpc.next("item/commandExecution/requestApproval");
    rpc.reply(&request, json!({"decision": "accept"}));
    assert_eq!((&completed(&mut rpc)["status"], &*world.read("count")), (&json!("completed"), "once\n"));
    assert_eq!(rpc.call("thread/list", json!({"cwd": [world.project]}))["data"].as_array().unwrap().len(), 2);
    assert_eq!(rpc.call("thread/unsubscribe", json!({"threadId": fork["id"]}))["status"], "unsubscribed");
}

#[test]
fn app_server_refuses_bad_input_and_what_it_cannot_honour_and_the_thread_goes_on() {
    let world = World::new();
    let mut rpc = app_server(&world);
    let thread =
        rpc.call("thread/start", json!({"ephemeral": false, "serviceName": "test"}))["thread"]["id"].take();
    rpc.refuses_faulty_lines("turn/start");
    let turn = |name: &str, value: Value| {
        let mut params = json!({"threadId": thread, "input": [{"type": "text", "text": "go"}]});
        params[name] = value;
        params
    };
    for (method, params, message) in [
        ("thread/start", json!({"ephemeral": true}), "ephemeral"),
        ("thread/start", json!({"dynamicTools": [{"name": "a"}]}), "dynamicTools"),
        ("thread/start", json!({"config": {"features": {"memories": true}}}), "features.memories"),
        ("thread/list", json!({"archived": true}), "archived"),
        ("turn/start", turn("threadId", json!("abc")), "thread/resume"),
        ("turn/start", turn("personality", json!("friendly")), "personality"),
        (
            "turn/start",
            turn("sandboxPolicy", json!({"type": "readOnly", "networkAccess": true})),
            "networkAccess",
        ),
        ("turn/start", turn("sandboxPolicy", json!({"type": "externalSandbox"})), "externalSandbox"),
        ("turn/start", turn("cwd", json!("gone")), "gone"),
        ("turn/start", turn("input", json!([])), "empty"),
        (
            "turn/start",
            turn("input", json!([{"type": "image", "url": format!("{}/a.png", world.model.url())}])),
            "fetches no pictures",
        ),
        ("turn/start", turn("input", json!([{"type": "skill", "name": "a", "path": "b"}])), "skill"),
    ] {
        rpc.fails(method, params, -32602, message);
    }
    start(&mut rpc, &thread, "go", json!({}));
    assert_eq!((&completed(&mut rpc)["status"], world.model.requests().len()), (&json!("completed"), 1));
}
