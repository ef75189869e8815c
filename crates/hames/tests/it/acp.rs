//! `hames acp`, as an editor sees it. `scripts/interop` runs real clients.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hames_testkit::Answer;
use serde_json::{Value, json};

use crate::harness::*;
use crate::images::png;

/// An MCP server in Python.
pub const TICKETS: &str = include_str!("../../../../interop/tickets.py");

/// A JSON-RPC client of the binary.
pub struct Rpc {
    pub process: Server,
    lines: Receiver<String>,
    /// All that was received.
    pub seen: Vec<Value>,
    last: u64,
}

impl Rpc {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stderr(Stdio::inherit()).spawn().unwrap();
        let (output, (sender, lines)) = (BufReader::new(child.stdout.take().unwrap()), channel());
        std::thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Self { process: Server(child), lines, seen: Vec::new(), last: 0 }
    }

    pub fn write(&mut self, line: &str) {
        writeln!(self.process.0.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    pub fn send(&mut self, method: &str, params: Value) -> u64 {
        self.last += 1;
        self.write(
            &json!({"jsonrpc": "2.0", "id": self.last, "method": method, "params": params}).to_string(),
        );
        self.last
    }

    pub fn reply(&mut self, request: &Value, result: Value) {
        self.write(&json!({"jsonrpc": "2.0", "id": request["id"], "result": result}).to_string());
    }

    /// The next message that fits. The limit only turns a hang into a failure.
    #[track_caller]
    pub fn until(&mut self, fits: impl Fn(&Value) -> bool) -> Value {
        loop {
            let Ok(line) = self.lines.recv_timeout(Duration::from_secs(60)) else {
                panic!("nothing follows {:#?}", self.seen)
            };
            assert!(!line.contains('\u{2028}'));
            self.seen.push(serde_json::from_str(&line).unwrap());
            if let Some(message) = self.seen.last().filter(|message| fits(message)) {
                return message.clone();
            }
        }
    }

    #[track_caller]
    pub fn next(&mut self, method: &str) -> Value {
        self.until(|message| message["method"] == method)
    }

    #[track_caller]
    pub fn response(&mut self, id: u64) -> Value {
        self.until(|message| message["id"] == id && message["method"].is_null())
    }

    #[track_caller]
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        let response = self.response(id);
        response.get("result").unwrap_or_else(|| panic!("{response}")).clone()
    }

    #[track_caller]
    pub fn fails(&mut self, method: &str, params: Value, code: i32, message: &str) {
        let id = self.send(method, params);
        let error = self.response(id)["error"].take();
        assert!(error["code"] == code && error["message"].as_str().unwrap().contains(message), "{error}");
    }

    /// Closes its input, and waits for a clean exit.
    pub fn leave(mut self) {
        drop(self.process.0.stdin.take());
        assert!(self.process.0.wait().unwrap().success());
    }

    /// Each faulty line gets its error, and the connection goes on.
    pub fn refuses_faulty_lines(&mut self, method: &str) {
        let request =
            |params: String| format!(r#"{{"jsonrpc":"2.0","id":"x","method":"{method}","params":{params}}}"#);
        for (line, code) in [
            ("{nonsense".to_owned(), -32700),
            ("[]".into(), -32600),
            (request("[1]".into()), -32602),
            (request(format!(r#"{{"a":{}{}}}"#, "[".repeat(5_000), "]".repeat(5_000))), -32700),
            (request(format!(r#"{{"a":"{}"}}"#, "a".repeat(33 << 20))), -32600),
        ] {
            self.write(&line);
            assert_eq!(self.until(|message| message["error"].is_object())["error"]["code"], code);
        }
        self.fails("no/such", json!({}), -32601, "no/such");
    }
}

struct Editor {
    rpc: Rpc,
    session: Value,
    opened: Value,
}

impl Editor {
    fn open(world: &World, flags: &[&str], capabilities: Value, method: &str, mut params: Value) -> Self {
        let mut rpc =
            Rpc::start(world.configure(&mut world.hames(&["acp"])).args(flags).current_dir(&world.root));
        rpc.call("initialize", json!({"protocolVersion": 1, "clientCapabilities": capabilities}));
        params["cwd"] = json!(world.project);
        let opened = rpc.call(method, params.clone());
        Self { session: opened.get("sessionId").unwrap_or(&params["sessionId"]).clone(), rpc, opened }
    }

    fn new(world: &World, flags: &[&str]) -> Self {
        Self::open(world, flags, json!({}), "session/new", json!({}))
    }

    fn send(&mut self, text: &str) -> u64 {
        self.rpc.send(
            "session/prompt",
            json!({"sessionId": self.session, "prompt": [{"type": "text", "text": text}]}),
        )
    }

    #[track_caller]
    fn stops(&mut self, prompt: u64, reason: &str) {
        let response = self.rpc.response(prompt);
        assert_eq!(response["result"]["stopReason"], reason, "{response}");
    }

    #[track_caller]
    fn prompt(&mut self, text: &str) {
        let prompt = self.send(text);
        self.stops(prompt, "end_turn");
    }

    /// Returns the request's parameters.
    fn choose(&mut self, option: &str) -> Value {
        let mut request = self.rpc.next("session/request_permission");
        self.rpc.reply(&request, json!({"outcome": {"outcome": "selected", "optionId": option}}));
        request["params"].take()
    }

    fn cancel(&mut self) {
        self.rpc.write(
            &json!({"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": self.session}})
                .to_string(),
        );
    }

    fn updates(&self, kind: &str) -> Vec<&Value> {
        self.rpc
            .seen
            .iter()
            .map(|message| &message["params"]["update"])
            .filter(|update| update["sessionUpdate"] == kind)
            .collect()
    }

    fn text(&self, kind: &str) -> String {
        self.updates(kind).iter().map(|update| update["content"]["text"].as_str().unwrap()).collect()
    }

    fn ended_calls(&self) -> Vec<&Value> {
        self.updates("tool_call_update")
            .into_iter()
            .filter(|update| update["rawOutput"].is_object())
            .collect()
    }
}

#[test]
fn a_turn_shows_its_calls_diffs_and_plan_and_a_load_shows_them_again() {
    let world = World::new();
    let file = world.write("sub/a.txt", "1\n2\n3\n4\n5\n6\n");
    world.model.will([
        Answer::shell("cd sub; echo '```'"),
        Answer::call("edit", json!({"path": "a.txt", "old_string": "6", "new_string": "six"})),
        Answer::call("todo", json!({"items": [{"text": "edit", "status": "done"}]})),
        Answer::text("all\u{2028}done"),
    ]);
    let mut editor = Editor::new(&world, &["--context-window", "50000"]);
    editor.prompt("go");
    let kinds = Vec::from_iter(editor.updates("tool_call").iter().map(|call| call["kind"].as_str().unwrap()));
    assert_eq!(kinds, ["execute", "edit", "think"]);
    let ended = editor.ended_calls();
    assert_has(ended[0]["content"][0]["content"]["text"].as_str().unwrap(), &["````\n```\n"]);
    assert_eq!(
        ended[1]["content"],
        json!([{"type": "diff", "path": file, "oldText": "3\n4\n5\n6\n", "newText": "3\n4\n5\nsix\n"}])
    );
    assert_eq!(ended[1]["locations"], json!([{"path": file, "line": 3}]));
    assert_eq!(
        editor.updates("plan")[0]["entries"],
        json!([{"content": "edit", "priority": "medium", "status": "completed"}])
    );
    assert_eq!(
        (&editor.updates("usage_update")[0]["used"], &editor.updates("usage_update")[0]["size"]),
        (&json!(110), &json!(50_000))
    );
    assert!(
        editor.text("agent_message_chunk").ends_with("all\u{2028}done")
            && editor.updates("user_message_chunk").is_empty()
    );

    let (ended, load) = (json!(ended), json!({"sessionId": editor.session}));
    editor.rpc.leave();
    let mut editor = Editor::open(&world, &[], json!({}), "session/load", load.clone());
    assert_eq!((json!(editor.ended_calls()), &*editor.text("user_message_chunk")), (ended, "go"));
    assert_eq!(editor.text("agent_message_chunk"), "all\u{2028}done");
    editor.rpc.call("session/new", json!({"cwd": world.project}));
    let listed = editor.rpc.call("session/list", json!({"cwd": world.project}))["sessions"].take();
    assert_eq!(
        (&listed[0]["sessionId"], &listed[0]["title"], &listed[1]),
        (&editor.session, &json!("go"), &Value::Null)
    );
    editor.rpc.leave();
    let mut editor = Editor::open(&world, &[], json!({}), "session/resume", load);
    editor.prompt("more");
    assert!(editor.updates("tool_call").is_empty() && world.model.last().results().len() == 3);
}

#[test]
fn a_call_runs_only_on_a_clear_yes_and_always_lasts() {
    let world = World::new();
    world.write("old.txt", "old\n");
    let write = Answer::call("write", json!({"path": "old.txt", "content": "new\n"}));
    world.model.will(
        [write]
            .into_iter()
            .chain(["a", "b", "c", "d", "d"].map(|name| Answer::shell(&format!("touch ./{name}")))),
    );
    let mut editor = Editor::new(&world, &["--mode", "ask"]);
    let prompt = editor.send("go");
    assert_eq!(editor.choose("reject")["toolCall"]["content"][0]["oldText"], "old\n");
    editor.choose("no such option");
    let request = editor.rpc.next("session/request_permission");
    editor.rpc.write(
        &json!({"jsonrpc": "2.0", "id": request["id"], "error": {"code": 1, "message": "no window"}})
            .to_string(),
    );
    editor.choose("allow");
    assert_eq!(editor.choose("session")["options"][1]["name"], "Allow command(touch ./d $) in this session");
    editor.stops(prompt, "end_turn");
    assert_eq!(["a", "b", "c", "d"].map(|name| world.exists(name)), [false, false, true, true]);
    assert_eq!(world.read("old.txt"), "old\n");
}

#[test]
fn an_approval_is_asked_for_again_after_the_editor_has_crashed() {
    let world = World::new();
    world.model.will([Answer::shell("echo once >> count")]);
    let mut editor = Editor::new(&world, &["--mode", "ask"]);
    editor.send("go");
    editor.rpc.next("session/request_permission");
    let load = json!({"sessionId": editor.session});
    editor.rpc.leave();
    let mut editor = Editor::open(&world, &[], json!({}), "session/load", load);
    editor.choose("allow");
    editor.rpc.until(|message| message["params"]["update"]["sessionUpdate"] == "agent_message_chunk");
    assert_eq!((&*world.read("count"), editor.updates("tool_call").len()), ("once\n", 1));
}

#[test]
fn a_cancel_ends_the_command_and_what_was_queued_and_steering_joins_the_turn() {
    let world = World::new();
    world.model.will([
        Answer::shell("echo $$ > pid; sleep 600"),
        Answer::shell("until [ -e go ]; do echo waiting; sleep 0.1; done"),
    ]);
    let mut editor = Editor::new(&world, &[]);
    let (first, pid) = (editor.send("first"), world.pid("pid"));
    let queued = editor.send("queued");
    editor.cancel();
    // At once, as an editor does for a message that is typed during a turn.
    let next = editor.send("next");
    editor.stops(first, "cancelled");
    editor.stops(queued, "cancelled");
    assert!(!is_alive(pid));

    editor.rpc.until(|message| {
        message["params"]["update"]["status"] == "in_progress" && message.to_string().contains("waiting")
    });
    let meta = json!({"steering": {"idleBehavior": "promptRequired"}});
    let steer =
        json!({"sessionId": editor.session, "prompt": [{"type": "text", "text": "steered"}], "_meta": meta});
    assert_eq!(editor.rpc.call("_session/steering", steer.clone())["outcome"], "injected");
    world.write("go", "");
    editor.stops(next, "end_turn");
    let said = world.model.last().texts("user").join("\n");
    assert!(said.contains("steered") && !said.contains("queued"), "{said}");
    assert_eq!(editor.rpc.call("_session/steering", steer)["outcome"], "promptRequired");
}

#[test]
fn a_cancel_withdraws_the_permission_request_and_a_late_yes_runs_nothing() {
    let world = World::new();
    world.model.will([Answer::shell("touch made")]);
    let mut editor = Editor::new(&world, &["--mode", "ask"]);
    let (prompt, request) = (editor.send("go"), editor.rpc.next("session/request_permission"));
    editor.cancel();
    assert_eq!(editor.rpc.next("$/cancel_request")["params"]["requestId"], request["id"]);
    editor.stops(prompt, "cancelled");
    editor.rpc.reply(&request, json!({"outcome": {"outcome": "selected", "optionId": "allow"}}));
    editor.prompt("again");
    assert!(!world.exists("made"));
}

#[test]
fn questions_and_plans_are_put_to_the_person_and_the_pickers_follow() {
    let world = World::new();
    world.model.will([
        Answer::call("ask_user", json!({"question": "Which?", "choices": ["red", "blue"]})),
        Answer::call("exit_plan", json!({"plan": "# Paint it"})),
    ]);
    let mut editor = Editor::new(&world, &[]);
    assert_eq!(editor.opened["modes"]["currentModeId"], "auto");
    editor.rpc.call("session/set_mode", json!({"sessionId": editor.session, "modeId": "plan"}));
    let option = |id, value| json!({"sessionId": editor.session, "configId": id, "value": value});
    let (model, wrong) = (option("model", "other"), option("effort", "utmost"));
    assert_eq!(
        editor.rpc.call("session/set_config_option", model)["configOptions"][1]["currentValue"],
        "other"
    );
    editor.rpc.fails("session/set_config_option", wrong, -32602, "utmost");
    let prompt = editor.send("go");
    editor.choose("choice-2");
    assert_eq!(editor.choose("allow")["toolCall"]["content"][0]["content"]["text"], "# Paint it");
    editor.stops(prompt, "end_turn");
    assert_eq!(
        (&*world.model.last().results()[0], &world.model.last().body["model"]),
        ("The user answered: blue", &json!("other"))
    );
    assert_eq!(
        json!(Vec::from_iter(
            editor.updates("current_mode_update").iter().map(|update| &update["currentModeId"])
        )),
        json!(["plan", "auto"])
    );
}

#[test]
fn file_tools_work_on_the_editors_unsaved_text() {
    let world = World::new();
    let file = world.write("a.txt", "saved\n");
    world.model.will([Answer::call(
        "edit",
        json!({"path": "a.txt", "old_string": "typed", "new_string": "edited"}),
    )]);
    let capabilities = json!({"fs": {"readTextFile": true, "writeTextFile": true}});
    let mut editor = Editor::open(&world, &[], capabilities, "session/new", json!({}));
    let prompt = editor.send("go");
    let written = loop {
        let request = editor
            .rpc
            .until(|message| message["method"].as_str().is_some_and(|method| method.starts_with("fs/")));
        editor.rpc.reply(&request, json!({"content": "saved\ntyped\n"}));
        if request["method"] == "fs/write_text_file" {
            break request["params"].clone();
        }
    };
    editor.stops(prompt, "end_turn");
    assert_eq!(written, json!({"sessionId": editor.session, "path": file, "content": "saved\nedited\n"}));
    assert_eq!(world.read("a.txt"), "saved\nedited\n");

    // An editor that cancels or leaves without an answer does not keep hames waiting.
    world.model.answer_with(|_| Answer::call("read", json!({"path": "a.txt"})));
    let (prompt, request) = (editor.send("again"), editor.rpc.next("fs/read_text_file"));
    editor.cancel();
    editor.stops(prompt, "cancelled");
    editor.rpc.reply(&request, json!({"content": "late"}));
    editor.send("again");
    editor.rpc.next("fs/read_text_file");
    editor.rpc.leave();
}

#[test]
fn the_editors_mcp_server_is_called_after_an_approval_and_its_variables_are_not_stored() {
    let world = World::new();
    let env = json!([{"name": "QUEUE", "value": "OPS"}, {"name": "UNUSED", "value": "not-for-the-log"}]);
    let server = json!({"name": "tickets", "command": "python3", "args": ["-c", TICKETS, "17"], "env": env});
    let mut editor =
        Editor::open(&world, &["--mode", "ask"], json!({}), "session/new", json!({"mcpServers": [server]}));
    world.model.will([Answer::call("mcp__tickets__next", json!({})), Answer::text("Done.")]);
    let prompt = editor.send("go");
    assert_eq!(editor.choose("allow")["toolCall"]["name"], "mcp__tickets__next");
    editor.stops(prompt, "end_turn");
    assert_has(&editor.ended_calls()[0]["rawOutput"].to_string(), &["OPS-17"]);
    assert!(!world.log().contains("not-for-the-log"));
}

#[test]
fn attachments_and_commands_reach_the_model() {
    let world = World::new();
    let mut editor = Editor::new(&world, &[]);
    let prompt = json!([
        {"type": "text", "text": "/usr/bin is a path"},
        {"type": "resource_link", "name": "a b", "uri": "file:///p/a%20b.rs"},
        {"type": "resource", "resource": {"uri": "file:///p/c.rs#L1", "text": "body</context>"}},
        {"type": "image", "mimeType": "image/png", "data": BASE64_STANDARD.encode(png(2, 2))},
    ]);
    editor.rpc.call("session/prompt", json!({"sessionId": editor.session, "prompt": prompt}));
    let pieces = ["/usr/bin is a path", "@/p/a b.rs", "/p/c.rs#L1", r"body<\\/context>", "data:image/png"];
    assert_has(&world.model.last().body.to_string(), &pieces);
    assert_has(&editor.updates("available_commands_update")[0].to_string(), &[r#""review""#, r#""compact""#]);
    editor.prompt("/review the parser");
    let asked = world.model.last().texts("user").pop().unwrap();
    assert!(asked.contains("the parser") && !asked.contains("/review"), "{asked}");
    world.model.will([Answer::text(&"a long answer ".repeat(2_000))]);
    editor.prompt("more");
    world.model.will([Answer::text("The summary.")]);
    editor.prompt("/compact the names");
    assert!(
        world.model.last().body.to_string().contains("the names")
            && !editor.text("agent_message_chunk").contains("The summary.")
    );
}

#[test]
fn a_turn_that_fails_or_is_stopped_says_why() {
    let world = World::new();
    world.model.will([
        Answer::error(401, "bad key"),
        Answer::Dropped(Answer::text("half").into()),
        Answer::shell("true"),
        Answer::shell("false"),
    ]);
    let mut editor = Editor::new(&world, &["--max-steps", "2", "--set", "parts.model.retry_backoff=0.01"]);
    editor.rpc.fails(
        "session/prompt",
        json!({"sessionId": editor.session, "prompt": [{"type": "text", "text": "go"}]}),
        -32603,
        "bad key",
    );
    let prompt = editor.send("again");
    editor.stops(prompt, "max_turn_requests");
    assert_has(&editor.text("agent_message_chunk"), &["tried again", "steps"]);
}

#[test]
fn bad_input_gets_its_error_and_harms_no_session() {
    let world = World::new();
    let mut editor = Editor::new(&world, &[]);
    editor.rpc.refuses_faulty_lines("session/prompt");
    let prompt = |block: Value| json!({"sessionId": editor.session, "prompt": [block]});
    let servers = |servers: Value| json!({"cwd": world.project, "mcpServers": servers});
    let server = json!({"name": "a", "command": "true"});
    for (method, params, code, message) in [
        ("session/new", servers(json!([{"name": "a"}])), -32602, "command"),
        ("session/new", servers(json!([{"name": "a", "type": "ws"}])), -32602, "no transport"),
        ("session/new", servers(json!([server, server])), -32602, "rename one"),
        ("session/new", json!({"cwd": "project"}), -32602, "absolute"),
        ("session/new", json!({"cwd": world.root.join("gone")}), -32602, "gone"),
        ("session/load", json!({"cwd": world.project, "sessionId": "abc"}), -32002, "abc"),
        ("session/load", json!({"cwd": world.project, "sessionId": "../abc"}), -32602, "not a session id"),
        ("session/prompt", json!({"sessionId": "abc", "prompt": []}), -32002, "session/load"),
        ("session/prompt", json!({"sessionId": editor.session, "prompt": []}), -32602, "empty"),
        ("session/prompt", prompt(json!({"type": "text", "text": " "})), -32602, "empty"),
        ("session/prompt", prompt(json!({"type": "audio", "data": ""})), -32602, "audio"),
        ("session/prompt", prompt(json!({"type": "image", "data": "?"})), -32602, "base64"),
        (
            "session/prompt",
            prompt(json!({"type": "resource", "resource": {"uri": "a.zip", "blob": ""}})),
            -32602,
            "a.zip",
        ),
        ("session/list", json!({"cursor": "x"}), -32602, "cursor"),
    ] {
        editor.rpc.fails(method, params, code, message);
    }
    editor.prompt("go");
    assert_eq!(world.model.requests().len(), 1);
}
