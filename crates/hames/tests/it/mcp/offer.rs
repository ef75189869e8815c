//! `hames mcp serve`.

use super::*;

fn task(arguments: Value) -> Value {
    json!({"name": "task", "arguments": arguments, "_meta": {"progressToken": "p"}})
}

#[test]
fn a_task_is_carried_out_followed_up_and_cancelled() {
    let world = World::new();
    let mut rpc = Rpc::start(world.configure(&mut world.hames(&["mcp", "serve"])));
    assert_eq!(
        rpc.call("initialize", json!({"protocolVersion": "2025-06-18"}))["protocolVersion"],
        "2025-06-18"
    );
    world.model.will([Answer::shell("echo a >a"), Answer::text("Written.")]);
    let result = rpc.call("tools/call", task(json!({"prompt": "write"})));
    let session = world.session();
    assert_eq!(result["content"][0]["text"], format!("Written.\n\nsession: {session}"));
    assert_eq!(rpc.seen[1]["params"], json!({"progressToken": "p", "progress": 1, "message": "shell"}));
    assert_eq!(world.read("a"), "a\n");

    world.model.will([Answer::shell("sleep 600")]);
    let id = rpc.send("tools/call", task(json!({"prompt": "wait", "session": session})));
    rpc.next("notifications/progress");
    assert!(world.model.last().extends(&world.model.requests()[0]));
    rpc.write(
        &json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}})
            .to_string(),
    );
    until("the turn's end", || world.log().matches("turn.ended").count() == 2);

    for (arguments, message) in
        [(json!({}), "`prompt` is missing"), (json!({"prompt": "a", "session": "b"}), "no task")]
    {
        let result = rpc.call("tools/call", task(arguments));
        assert!(result["isError"] == true && result.to_string().contains(message), "{result}");
    }
    assert!(rpc.seen.iter().all(|message| message["id"] != id));
    let future = json!({"_meta": {"io.modelcontextprotocol/protocolVersion": "2099-01-01"}});
    rpc.fails("server/discover", future, -32022, "unsupported");
    rpc.leave();
}

#[test]
fn hames_can_be_its_own_server() {
    let world = World::new();
    let args = ["mcp", "serve", "--bare", "--model", "scripted", "--base-url", &world.model.url()];
    set_servers(&world, json!({"t": {"command": BINARY, "args": args}}));
    let give = Answer::call("mcp__t__task", json!({"prompt": "count"}));
    assert_has(&allowed(&world, [give, Answer::text("Three.")])[0], &["Three.\n\nsession: "]);
}
