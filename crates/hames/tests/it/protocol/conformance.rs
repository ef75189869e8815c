//! One suite, run over each transport.

use hames_testkit::Answer;
use serde_json::json;

use super::link::*;
use crate::harness::*;

macro_rules! on_every_transport {
    ($($case:ident),*) => {
        $(mod $case {
            use super::*;

            fn over(transport: Transport) {
                let world = World::new();
                let mut served = Served::start(&world, &[]);
                let link = &mut served.connect(transport);
                super::$case(&world, link, &mut served.connect(Transport::Socket), transport);
            }

            #[test] fn stdio() { over(Transport::Stdio) }
            #[test] fn socket() { over(Transport::Socket) }
            #[test] fn websocket() { over(Transport::WebSocket) }
            #[test] fn http() { over(Transport::Http) }
        })*
    };
}

on_every_transport!(
    a_host_tool_is_approved_and_called,
    a_turn_is_steered_queued_and_interrupted,
    sessions_are_replayed_forked_listed_and_deleted,
    bad_messages_get_errors_and_harm_no_session
);

fn a_host_tool_is_approved_and_called(world: &World, link: &mut Link, _: &mut Link, _: Transport) {
    link.fails("initialize", json!({"versions": [7]}), -32602, "speaks version 1");
    assert_eq!(link.call("initialize", json!({"versions": [1, 7]}))["version"], 1);
    world.model.will([
        Answer::call("charge", json!({"cents": "many"})),
        Answer::call("charge", json!({"cents": 5})),
        Answer::text("paid\u{2028}."),
    ]);
    link.call("tools/register", json!({"names": ["charge"]}));
    let session = link.open(shop("external"));
    link.start(&session, "pay");

    let approval = link.asked("approval/request");
    assert_eq!(
        (&approval["params"]["tool"], &approval["params"]["arguments"]),
        (&json!("charge"), &json!({"cents": 5}))
    );
    link.answer(&approval, json!({"allow": true}));
    let call = link.asked("tool/call");
    assert_eq!(call["params"]["key"], format!("{}:2", session.as_str().unwrap()));
    link.answer(&call, text("receipt 1"));
    assert_eq!(link.call("turn/wait", json!({"session": session}))["answer"], "paid\u{2028}.");
    let numbers = link.numbers();
    assert_eq!(numbers, Vec::from_iter(1..=numbers.len() as u64));
    assert!(link.unread.iter().any(|message| message["params"]["delta"]["kind"] == "text"));

    let request = world.model.last();
    assert_has(&request.results().concat(), &["Wrong arguments: at $/cents", "receipt 1"]);
    assert_eq!(
        (request.texts("system"), request.body["tools"].as_array().unwrap().len()),
        (vec!["You sell.".into()], 1)
    );
}

fn a_turn_is_steered_queued_and_interrupted(world: &World, link: &mut Link, _: &mut Link, _: Transport) {
    world
        .model
        .will([Answer::call("charge", json!({"cents": 1})), Answer::call("charge", json!({"cents": 2}))]);
    link.call("tools/register", json!({"names": ["charge"]}));
    let session = link.open(shop("read_only"));
    let first = json!({"session": session, "text": "first", "key": "click-1"});
    assert_eq!(
        [link.call("turn/start", first.clone()), link.call("turn/start", first.clone())]
            .map(|started| started["turn"].clone()),
        [1, 1]
    );
    let call = link.asked("tool/call");
    link.fails("turn/start", json!({"session": session, "text": "no"}), -32002, "if_busy");
    for (kind, words) in [("steer", "steered"), ("follow_up", "withdrawn"), ("follow_up", "queued")] {
        assert_eq!(
            link.call("turn/start", json!({"session": session, "text": words, "if_busy": kind}))["turn"],
            1
        );
    }
    link.call("turn/withdraw", json!({"session": session, "input": 3}));
    link.answer(&call, json!(null));

    let call = link.asked("tool/call");
    link.fails("turn/withdraw", json!({"session": session, "input": 2}), -32602, "seen it");
    link.call("turn/interrupt", json!({"session": session}));
    assert_eq!(link.asked("request/cancelled")["params"]["id"], call["id"]);
    link.send(json!({"jsonrpc": "2.0", "id": call["id"], "error": {"code": 1, "message": "stopped"}}));
    assert_eq!(link.event("turn.ended")["outcome"], "interrupted");
    assert_eq!(link.call("session/status", json!({"session": session}))["inbox"][0]["id"], 4);
    assert_eq!(link.run(&session, "")["turn"], 2);
    assert_eq!(world.model.last().texts("user"), ["first", "steered", "queued"]);
    assert_eq!(link.call("turn/wait", json!({"session": session, "turn": 1}))["outcome"], "interrupted");
    assert_eq!(
        (link.call("turn/start", first)["turn"].clone(), world.events("turn.started").len()),
        (json!(1), 2)
    );
}

fn sessions_are_replayed_forked_listed_and_deleted(
    world: &World,
    link: &mut Link,
    other: &mut Link,
    _: Transport,
) {
    world.model.will([Answer::text(r#"{"n": 1}"#)]);
    let [mine, theirs] =
        ["a", "b"].map(|user| other.open(json!({"profile": "embedded", "labels": {"user": user}})));
    let options = json!({"output_schema": {"type": "object", "required": ["n"]}});
    assert_eq!(
        link.call(
            "turn/start",
            json!({"session": mine, "text": "marigold", "options": options, "wait": true})
        )["ended"]["answer"],
        r#"{"n":1}"#
    );
    link.call("session/subscribe", json!({"session": mine, "after": 4}));
    assert_eq!(link.numbers(), other.numbers().into_iter().filter(|seq| *seq > 4).collect::<Vec<_>>());
    assert_eq!(link.call("session/search", json!({"query": "marigold"}))[0]["session"], mine);

    link.fails("session/fork", json!({"session": mine, "at": 9999}), -32602, "has no event 9999");
    let fork = link.call("session/fork", json!({"session": mine}));
    link.fails("turn/start", json!({"session": fork, "text": "x"}), -32001, "session/resume");
    link.call("session/resume", json!({"session": fork}));
    link.run(&fork, "again");
    assert!(
        world.model.last().extends(&world.model.requests()[0]) && world.model.last().body["tools"].is_null()
    );
    let labels = json!({"labels": {"user": "a"}});
    assert_eq!(link.call("cost/report", labels.clone())["total"]["requests"], 2);
    assert_eq!(link.call("session/list", labels.clone())[0]["activity"], "idle");
    assert_eq!(link.call("session/delete", labels).as_array().unwrap().len(), 2);
    assert_eq!(
        (link.asked("session/closed")["params"]["session"].take(), json!(world.session_ids())),
        (mine, json!([theirs]))
    );
    link.fails("session/delete", json!({}), -32602, "either");
}

fn bad_messages_get_errors_and_harm_no_session(
    world: &World,
    link: &mut Link,
    other: &mut Link,
    transport: Transport,
) {
    world.model.will([Answer::call("charge", json!({"cents": 1}))]);
    other.call("tools/register", json!({"names": ["charge"]}));
    let session = other.open(shop("read_only"));
    other.start(&session, "go");
    let call = other.asked("tool/call");

    link.fails("session/explode", json!({}), -32601, "session/create");
    link.fails("turn/start", json!({"session": session, "txet": "a"}), -32602, "txet");
    link.fails("turn/start", json!([session]), -32602, "object");
    link.fails("session/events", json!({"session": "../x"}), -32602, "not a session id");
    link.fails(
        "session/create",
        json!({"setup": {"config": {"modell": "a"}}}),
        -32602,
        "did you mean `model`",
    );
    link.fails(
        "session/create",
        json!({"setup": {"tools": [{"name": "a b", "parameters": {}}]}}),
        -32602,
        "cannot name a tool",
    );
    let deep = format!(
        r#"{{"jsonrpc":"2.0","id":1,"method":"initialize","params":{{"versions":{}{}}}}}"#,
        "[".repeat(9_000),
        "]".repeat(9_000)
    );
    let mut cases = vec![("{oops".to_owned(), -32700), (deep, -32700)];
    if transport != Transport::Http {
        cases.extend([("[]".into(), -32600), (r#"{"id":1,"method":"initialize"}"#.into(), -32600)]);
    }
    // A WebSocket is closed at an oversized frame, perhaps before its client has sent all of it.
    cases.extend((transport != Transport::WebSocket).then(|| ("x".repeat(33 << 20), -32600)));
    for (message, code) in cases {
        link.send(&message);
        assert_eq!(link.next(|message| !message["error"].is_null())["error"]["code"], code, "{message:.50}");
    }
    assert_eq!(link.call("session/status", json!({"session": session}))["activity"], "working");
    if transport == Transport::WebSocket {
        link.send("x".repeat(33 << 20));
        until("the socket's end", || link.has_ended());
    }
    other.answer(&call, text("fine"));
    assert_eq!(other.event("turn.ended")["outcome"], "done");
}
