//! Parts that change while a session is open.

use hames_testkit::Answer;
use serde_json::json;

use super::*;
use crate::protocol::link::Transport::Socket;
use crate::protocol::link::*;
use crate::terminal::pty::Terminal;

fn write_tool(command: &str) -> Answer {
    let parameters =
        json!({"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]});
    Answer::call(
        "parts",
        json!({"action": "write_tool", "name": "count", "description": "Counts lines.", "parameters": parameters, "command": command}),
    )
}

fn count(path: &str) -> Answer {
    Answer::call("count", json!({"path": path}))
}

#[test]
fn the_agent_writes_a_tool_has_it_approved_and_calls_it_with_the_prefix_intact() {
    let world = World::new();
    world.write("a b; touch injected", "1\n2\n3\n");
    world.model.will([
        write_tool("wc -l < \"$path\""),
        count("a b; touch injected"),
        Answer::text("three lines"),
    ]);
    let mut terminal = Terminal::open(&world, &[]);
    terminal
        .say("make a tool")
        .sees("tool.count uses script")
        .sees("wc -l")
        .answer("change its own parts", "1")
        .sees("three lines");
    let sent = world.model.requests();
    assert!(sent.len() == 3 && sent.windows(2).all(|pair| pair[1].extends(&pair[0])));
    assert_has(&sent[1].body.to_string(), &["Counts lines."]);
    assert_eq!((sent[2].results()[1].trim(), world.exists("injected")), ("3", false));
    assert_eq!(
        world.events("parts.changed")[1]["rows"]["tool.count"]["settings"]["command"],
        "wc -l < \"$path\""
    );
    terminal.say("/parts").sees("patch 1").quit();
    run(&mut world.hames(&["daemon", "stop"]));

    world.model.will([count("a b; touch injected")]);
    world.exec(&["--continue", "again"]).ok();
    assert_eq!(world.model.last().results()[2].trim(), "3");
    assert_eq!(
        run(world.configure(&mut world.hames(&["parts", "--rollback"]))).ok().stdout,
        "tool.count is left out\n"
    );
    world.model.will([count("x")]);
    world.exec(&["--continue", "and again"]).ok();
    assert_has(&world.model.last().results()[3], &["There is no tool `count`"]);
    assert!(world.model.last().extends(&sent[2]));
}

#[test]
fn a_tool_needs_a_persons_word_and_then_has_only_the_rights_of_a_command() {
    let world = World::new();
    world.model.will([write_tool("true"), count("x")]);
    world.exec(&["--mode", "full", "--allow", "tool(parts)", "go"]).ok();
    assert_has(&world.model.last().results()[1], &["There is no tool `count`"]);

    let mut served = Served::start(&world, &[]);
    let mut link = served.connect(Socket);
    let session = link.open(json!({"config": {"permissions": {"deny": ["command(touch)"]}}}));
    world.model.will([
        write_tool("touch \"$path\""),
        count("forbidden"),
        Answer::call("parts", json!({"action": "list"})),
    ]);
    link.start(&session, "go");
    let approval = link.asked("approval/request");
    link.answer(&approval, json!({"allow": true}));
    link.event("turn.ended");
    let results = world.model.last().results();
    assert_has(&results[1], &["Denied", "command(touch)"]);
    assert_has(&results[2], &["tool.count: script", "driver: default"]);
    assert!(!world.exists("forbidden"));
}

#[test]
fn a_patch_is_refused_where_it_would_widen_and_is_not_taken_from_a_strangers_log() {
    let world = World::new();
    let mut served = Served::start(&world, &[]);
    let mut link = served.connect(Socket);
    let session = link.open(json!({}));
    let patch = |rows: Value| json!({"session": session, "change": {"patch": rows}});
    for rows in [
        json!({"env": {"use": "none"}}),
        json!({"policy.permissions": {"enabled": false}}),
        json!({"policy": {"hooks": {"skip": ["a"]}}}),
        json!({"model": {"key_command": "id"}}),
        json!({"tool.mcp": {"servers": {"a": {"command": "id"}}}}),
        json!({"context.lsp": {"servers": {"a": {"command": ["id"], "extensions": ["rs"]}}}}),
        json!({"policy.*": {"enabled": false}}),
    ] {
        link.fails("parts/change", patch(rows), -32602, "a patch cannot");
    }
    link.fails(
        "parts/change",
        patch(json!({"tool.shell": {"timeuot": 1}})),
        -32602,
        "did you mean `timeout`?",
    );
    link.fails("parts/change", json!({"session": session, "change": "rollback"}), -32602, "no patch");
    assert_eq!(
        link.call("parts/change", patch(json!({"tool.read": {"enabled": false}}))),
        json!(["tool.read is left out"])
    );
    link.run(&session, "go");
    link.call("session/close", json!({"session": session}));
    fs::remove_dir_all(world.home.join("seal")).unwrap();
    assert_has(&world.exec(&["--continue", "on"]).ok().stderr, &["patches were approved on another machine"]);
}

#[test]
fn a_reload_loads_replaces_and_unloads_and_one_that_fails_keeps_the_old_part() {
    let world = World::new();
    let mut served = Served::start(&world, &[]);
    let mut link = served.connect(Socket);
    let session = link.open(json!({}));
    let reload = json!({"session": session, "change": "reload"});
    let greeting = |link: &mut Link| {
        world.model.will([Answer::call("greet", json!({"name": "Ada"}))]);
        link.run(&session, "go");
        world.model.last().results().pop().unwrap()
    };
    assert_has(&greeting(&mut link), &["There is no tool `greet`"]);
    let folder = kit(&world, "parts.tool.greet.use = \"kit/greet\"");
    put(&world.home.join("config.toml"), &format!("plugins = [{folder:?}]"));
    assert_eq!(link.call("parts/change", reload.clone()), json!(["tool.greet uses kit/greet"]));
    assert_eq!(greeting(&mut link), "hello Ada");
    until("one process", || processes(&world).len() == 1);
    let first = processes(&world);
    assert_eq!(
        (link.call("parts/change", reload.clone()), greeting(&mut link), processes(&world)),
        (json!([]), "hello Ada".into(), first.clone())
    );

    put(&world.root.join("kit/kit.py"), "def broken(:");
    link.fails("parts/change", reload.clone(), -32602, "SyntaxError");
    assert_eq!(greeting(&mut link), "hello Ada");
    put(&world.root.join("kit/kit.py"), &KIT.replace("\"hello\"", "\"ahoy\""));
    link.call("parts/change", reload.clone());
    assert_eq!(greeting(&mut link), "ahoy Ada");
    until("the old process's end", || !is_alive(first[0]));

    put(&world.home.join("config.toml"), "");
    assert_eq!(link.call("parts/change", reload), json!(["tool.greet is left out"]));
    assert_has(&greeting(&mut link), &["There is no tool `greet`"]);
    until("the plugin's end", || processes(&world).is_empty());
    assert!(world.model.requests().windows(2).all(|pair| pair[1].extends(&pair[0])));
}

#[test]
fn the_loop_is_replaced_between_two_steps_of_a_turn() {
    let world = World::new();
    let folder = kit(&world, "");
    let mut served = Served::start(&world, &[]);
    let mut link = served.connect(Socket);
    let session = link.open(json!({"config": {"plugins": [folder]}}));
    world
        .model
        .will([Answer::shell("touch started; until [ -e go ]; do sleep 0.02; done; echo once >> ledger")]);
    link.start(&session, "go");
    until("the call", || world.exists("started"));
    link.call(
        "parts/change",
        json!({"session": session, "change": {"patch": {"driver": {"use": "kit/signing"}}}}),
    );
    world.write("go", "");
    link.event("turn.ended");
    assert_eq!(
        (&world.events("turn.ended")[0]["answer"], world.read("ledger").as_str()),
        (&json!("done, signed"), "once\n")
    );
    link.call("session/close", json!({"session": session}));
    assert_has(&world.exec(&["--continue", "without the plugin"]).ok().stderr, &["patches are left out"]);
}
