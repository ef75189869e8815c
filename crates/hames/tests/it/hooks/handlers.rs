//! Commands, addresses and MCP tools as hooks.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use super::*;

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
