//! What a client can do with a session besides running turns.

use hames_testkit::Answer;
use serde_json::{Value, json};

use super::link::Transport::Socket;
use super::link::*;
use crate::harness::*;

#[test]
fn an_embedded_session_reads_no_configuration_and_has_its_own_model_key_and_context() {
    let world = World::new();
    let mut served = Served::start(&world, &[]);
    std::fs::write(world.home.join("config.toml"), "not toml").unwrap();
    world.write("AGENTS.md", "private");
    world.model.will([Answer::shell("touch made")]);
    let (mut link, key) = (served.connect(Socket), "sk-own-0123456789abcdef");
    let plan = |text: &str| json!([{"name": "plan", "text": text}]);
    let session = link.open(
        json!({"profile": "embedded", "api_key": key, "config": {"model": "own"}, "fragments": plan("free")}),
    );
    link.run(&session, &format!("my key is {key}"));
    link.call("session/context", json!({"session": session, "fragments": plan("gold")}));
    link.run(&session, "again");
    let request = world.model.last();
    assert_eq!(
        (request.header("authorization"), &request.body["model"]),
        (Some(&*format!("Bearer {key}")), &json!("own"))
    );
    assert!(request.extends(&world.model.requests()[0]) && request.texts("user")[1].contains("gold"));
    assert_has(&request.results()[0], &["There is no tool `shell`"]);
    let checked = json!({"session": session, "text": "go", "options": {"verify": "true"}});
    link.fails("turn/start", checked, -32602, "no shell");
    assert!(
        !world.log().contains(key)
            && !world.log().contains("private")
            && !world.home.join("checkpoints").exists()
    );
}

#[test]
fn a_resume_says_what_it_cannot_change_until_the_session_is_closed() {
    let world = World::new();
    let mut served = Served::start(&world, &[]);
    let mut link = served.connect(Socket);
    let setup = |key: &str, cap: u32| json!({"profile": "embedded", "api_key": key, "config": {"budget_tokens": cap}});
    let session = link.open(setup("old", 1));
    let resume = |link: &mut Link, setup: Value| {
        link.call("session/resume", json!({"session": session, "setup": setup}))["notices"].to_string()
    };
    assert_eq!([setup("old", 1), json!({})].map(|same| resume(&mut link, same)), ["[]", "[]"]);
    assert_has(&resume(&mut link, setup("new", 900_000)), &["keeps its budget_tokens, api_key", "close it"]);
    link.call("session/close", json!({"session": session}));
    assert_eq!(resume(&mut link, setup("new", 900_000)), "[]");
    link.run(&session, "go");
    assert_eq!(world.model.last().header("authorization"), Some("Bearer new"));
}

#[test]
fn the_mode_changes_within_a_session_and_policy_bounds_it() {
    let world = World::new();
    let policy = world.root.join("policy.toml");
    std::fs::write(&policy, r#"modes = ["plan", "auto"]"#).unwrap();
    let mut served = Served::start(&world, &["--policy", policy.to_str().unwrap()]);
    let mut link = served.connect(Socket);
    let session = link.open(json!({}));
    link.fails(
        "session/configure",
        json!({"session": session, "mode": "full"}),
        -32602,
        r#"["plan","auto"]"#,
    );
    link.fails("session/create", json!({"setup": {"config": {"mode": "full"}}}), -32602, "policy");
    link.call("session/configure", json!({"session": session, "mode": "plan", "effort": "high"}));
    world.model.will([
        Answer::shell("touch early"),
        Answer::call("exit_plan", json!({"plan": "touch it"})),
        Answer::shell("touch late"),
    ]);
    link.start(&session, "go");
    let plan = link.asked("approval/request");
    link.answer(&plan, json!({"allow": true}));
    link.event("turn.ended");
    let status = link.call("session/status", json!({"session": session}));
    assert_eq!(
        (world.exists("early"), world.exists("late"), &status["mode"], &status["effort"]),
        (false, true, &json!("auto"), &json!("high"))
    );
}

#[test]
fn an_open_session_is_searched_diffed_and_undone_and_the_persons_command_is_their_own() {
    let world = World::new();
    world.write("src/main.rs", "one\n");
    world.write(".git/HEAD", "ref: refs/heads/topic\n");
    let mut served = Served::start(&world, &[]);
    let mut link = served.connect(Socket);
    let session = link.open(json!({}));
    world.model.will([Answer::call(
        "edit",
        json!({"path": "src/main.rs", "old_string": "one", "new_string": "two"}),
    )]);
    link.call("turn/start", json!({"session": session, "content": [{"type": "command", "name": "init", "arguments": "be brief"}], "wait": true}));
    assert_eq!(
        link.event("tool.finished")["diff"],
        "--- a/src/main.rs\n+++ b/src/main.rs\n@@ -1 +1 @@\n-one\n+two\n"
    );
    let ran = link.call(
        "turn/start",
        json!({"session": session, "options": {"run": "echo mine | tee notes"}, "wait": true}),
    );
    assert_has(ran["ended"]["answer"].as_str().unwrap(), &["mine"]);
    assert_eq!(
        link.call("files/search", json!({"session": session, "query": "smr"})),
        json!(["src/main.rs"])
    );
    assert_eq!(link.call("session/status", json!({"session": session}))["branch"], "topic");
    assert_has(link.call("session/diff", json!({"session": session})).as_str().unwrap(), &["+two"]);
    link.call("session/restore", json!({"session": session, "way": {"type": "undo"}}));
    assert_eq!((world.read("src/main.rs"), world.read("notes")), ("one\n".into(), "mine\n".into()));
    link.run(&session, "and now");
    assert_has(
        &world.model.last().texts("user").concat(),
        &["AGENTS.md", "be brief", "The user ran: echo mine", "The user undid"],
    );
}

#[test]
fn unsaved_text_is_read_and_edited_and_no_undo_loses_it() {
    let world = World::new();
    world.write("a", "one\r\n");
    let mut served = Served::start(&world, &[]);
    let mut link = served.connect(Socket);
    let session = link.open(json!({"buffers": true}));
    world.model.will([
        Answer::call("read", json!({"path": "a"})),
        Answer::call("edit", json!({"path": "a", "old_string": "one", "new_string": "two"})),
    ]);
    link.start(&session, "go");
    let written = loop {
        let request =
            link.next(|message| message["method"].as_str().is_some_and(|method| method.starts_with("file/")));
        link.answer(&request, json!("one\nunsaved\n"));
        if request["method"] == "file/write" {
            break request;
        }
    };
    link.event("turn.ended");
    assert_has(&world.model.last().results()[0], &["unsaved"]);
    assert_eq!(
        (world.read("a"), &written["params"]["text"]),
        ("two\r\nunsaved\r\n".into(), &json!("two\r\nunsaved\r\n"))
    );
    link.call("session/restore", json!({"session": session, "way": {"type": "undo"}}));
    assert_eq!(world.read("a"), "one\r\nunsaved\r\n");
}

#[test]
fn saved_defaults_lie_below_the_users_file_and_keep_their_address_to_themselves() {
    let world = World::new();
    let mut served = Served::start(&world, &[]);
    let mut link = served.connect(Socket);
    link.fails("config/save", json!({"values": {"mode": "full"}}), -32602, "configuration file");
    link.fails("config/save", json!({"values": {"effort": "huge"}}), -32602, "effort");
    link.call("config/save", json!({"values": {"model": "local", "base_url": world.model.url()}}));
    run(&mut world.hames(&["exec", "go"])).ok();
    std::fs::write(
        world.home.join("config.toml"),
        "model = \"openai/x\"\nparts.model.headers.x-key = \"hidden\"",
    )
    .unwrap();
    let settings = link.call("config/read", json!({"setup": {"env": {"A": "b"}}}))["settings"].take();
    let pairs: Vec<_> = settings
        .as_array()
        .unwrap()
        .iter()
        .map(|setting| (setting["key"].as_str().unwrap(), setting["value"].clone()))
        .collect();
    assert_eq!(pairs, [("model", json!("openai/x")), ("parts.model.headers.x-key", Value::Null)]);
}

#[test]
fn a_confined_session_writes_only_in_its_folder() {
    let world = World::new();
    world.write("sub/a", "");
    let mut served = Served::start(&world, &[]);
    let mut link = served.connect(Socket);
    let session = link.open(json!({"folder": "sub", "confined": true}));
    world.model.will([Answer::shell("touch in ../out")]);
    link.run(&session, "go");
    assert_eq!((world.exists("sub/in"), world.exists("out")), (true, false));
}
