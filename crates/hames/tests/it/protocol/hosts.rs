//! Hosts and clients that come and go.

use hames_testkit::Answer;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::link::Transport::{Socket, Stdio};
use super::link::*;
use crate::harness::*;

fn charging(world: &World, served: &mut Served, mut setup: Value) -> (Link, Value) {
    world.model.will([Answer::call("charge", json!({"cents": 5}))]);
    setup["config"]["permissions"] = json!({"allow": ["tool(charge)"]});
    let mut link = served.connect(Socket);
    let session = link.open(setup);
    link.start(&session, "pay");
    (link, session)
}

fn worker(served: &mut Served, host: &str) -> Link {
    let mut link = served.connect(Socket);
    link.call("tools/register", json!({"host": host, "names": ["charge"]}));
    link
}

#[test]
fn a_call_waits_unstarted_for_a_worker_and_is_unknown_if_that_vanishes() {
    let world = World::new();
    let mut served = Served::start(&world, &[]);
    let mut stranger = worker(&mut served, "another");
    let (mut link, _) = charging(&world, &mut served, shop("external"));
    link.event("request.finished");
    assert_eq!(
        (stranger.call("server/status", json!({}))["connections"].take(), world.events("tool.started").len()),
        (json!(3), 0)
    );
    let mut first = worker(&mut served, "");
    first.asked("tool/call");
    let mut second = worker(&mut served, "");
    drop(first);
    assert_eq!(
        (link.event("tool.finished")["status"].take(), link.event("turn.ended")["outcome"].take()),
        (json!("outcome_unknown"), json!("done"))
    );
    assert_has(&world.model.last().results()[0], &["TOOL_OUTCOME_UNKNOWN", "went away"]);
    for idle in [&mut second, &mut stranger] {
        idle.call("server/status", json!({}));
        assert_eq!(idle.unread, [Value::Null; 0]);
    }
}

#[test]
fn a_read_only_call_goes_to_another_worker_with_the_same_key() {
    let world = World::new();
    let mut served = Served::start(&world, &[]);
    let (mut link, _) = charging(&world, &mut served, shop("read_only"));
    let lost = worker(&mut served, "").asked("tool/call");
    let mut second = worker(&mut served, "");
    let call = second.asked("tool/call");
    second.answer(&call, text("seen"));
    assert_eq!(
        (link.event("tool.finished")["status"].take(), &call["params"]),
        (json!("ok"), &lost["params"])
    );
}

#[test]
fn a_call_goes_to_who_has_opened_its_session_without_following_it() {
    let (world, mut setup) = (World::new(), shop("external"));
    setup["config"]["permissions"] = json!({"allow": ["tool(charge)"]});
    world.model.will([Answer::call("charge", json!({"cents": 5}))]);
    let mut served = Served::start(&world, &[]);
    let [_before, mut owner, _after] = [(); 3].map(|()| worker(&mut served, ""));
    let session = owner.call("session/create", json!({"setup": setup}))["session"].take();
    owner.start(&session, "pay");
    assert_eq!(owner.asked("tool/call")["params"]["session"], session);
}

#[test]
fn past_its_deadline_a_call_has_not_started() {
    let (world, mut setup) = (World::new(), shop("external"));
    setup["tool_wait"] = json!(0.01);
    let mut served = Served::start(&world, &[]);
    assert_eq!(charging(&world, &mut served, setup).0.event("tool.finished")["status"], "not_started");
    assert_eq!(world.events("tool.started").len(), 0);
}

#[test]
fn a_client_that_reconnects_gets_the_missed_events_once_and_the_open_approval() {
    let world = World::new();
    let mut served = Served::start(&world, &["--mode", "ask", "--idle", "0"]);
    world.model.will([Answer::shell("echo paid >> ledger")]);
    let mut link = served.connect(Socket);
    let session = link.open(json!({}));
    link.start(&session, "pay");
    link.asked("approval/request");
    drop(link);
    let [mut link, mut other] = [(); 2].map(|()| served.connect(Socket));
    until("it to be unloaded", || link.call("server/status", json!({}))["sessions"] == json!([]));

    for link in [&mut link, &mut other] {
        link.call("session/subscribe", json!({"session": session, "after": 4, "approvals": true}));
    }
    let (approval, theirs) = (link.asked("approval/request"), other.asked("approval/request"));
    link.answer(&approval, json!({"allow": true}));
    assert_eq!(other.asked("request/cancelled")["params"]["id"], theirs["id"]);
    let numbers = link.numbers();
    assert_eq!(
        (numbers.clone(), world.read("ledger")),
        (Vec::from_iter(5..5 + numbers.len() as u64), "paid\n".into())
    );
}

#[test]
fn an_approval_and_a_key_outlast_a_killed_server() {
    let world = World::new();
    let mut served = Served::start(&world, &[]);
    world.model.will([Answer::call("charge", json!({"cents": 5}))]);
    let mut link = worker(&mut served, "");
    let session = link.open(shop("external"));
    let click = json!({"session": session, "text": "pay", "key": "click"});
    link.call("turn/start", click.clone());
    link.asked("approval/request");
    drop(served);

    let mut served = Served::start(&world, &[]);
    let mut link = served.connect(Socket);
    assert_eq!(link.call("session/list", json!({}))[0]["activity"], "waiting");
    link.call("session/resume", json!({"session": session, "setup": shop("external")}));
    assert_eq!(link.call("turn/start", click)["turn"], 1);
    assert_eq!(
        link.call("session/status", json!({"session": session}))["approvals"][0]["arguments"]["cents"],
        5
    );
    link.call("approval/answer", json!({"session": session, "call": 1, "answer": {"allow": true}}));
    let mut late = worker(&mut served, "");
    let call = late.asked("tool/call");
    late.answer(&call, text("receipt"));
    assert_eq!(
        (
            link.call("turn/wait", json!({"session": session}))["outcome"].take(),
            world.events("input.added").len()
        ),
        (json!("done"), 1)
    );
    link.call("session/close", json!({"session": session}));
    assert_eq!(link.call("session/list", json!({}))[0]["activity"], "closed");
}

#[test]
fn a_watcher_that_reads_nothing_holds_up_no_turn() {
    use std::io::Write;
    let world = World::new();
    let mut served = Served::start(&world, &[]);
    world.model.answer_with(|_| Answer::text(&"x".repeat(20_000)));
    let mut link = served.connect(Socket);
    let session = link.call("session/create", json!({"setup": {"profile": "embedded"}}))["session"].take();
    let mut stuck = std::os::unix::net::UnixStream::connect(world.home.join("socket")).unwrap();
    writeln!(
        stuck,
        "{}",
        json!({"jsonrpc": "2.0", "id": 1, "method": "session/subscribe", "params": {"session": session}})
    )
    .unwrap();
    assert!((0..40).all(|_| link.run(&session, "more")["outcome"] == "done"));
}

#[test]
fn a_signal_lets_a_running_turn_end_and_starts_no_other() {
    let world = World::new();
    let mut served = Served::start(&world, &["--drain", "60"]);
    let (mut link, session) = charging(&world, &mut served, shop("external"));
    link.call("tools/register", json!({"names": ["charge"]}));
    let call = link.asked("tool/call");
    signal(served.process.0.id(), Signal::TERM);
    until("it to refuse work", || {
        link.outcome("turn/start", json!({"session": session, "text": "x"}))["error"]["message"]
            .as_str()
            .unwrap()
            .contains("stopping")
    });
    link.answer(&call, text("receipt"));
    assert_eq!(link.event("turn.ended")["outcome"], "done");
    assert!(served.process.0.wait().unwrap().success() && !world.home.join("socket").exists());
}

#[test]
fn jobs_end_with_a_bound_sessions_client_and_with_the_servers_input() {
    let world = World::new();
    let mut served = Served::start(&world, &[]);
    let with_job = |mut link: Link, name: &str, detach: bool| {
        world.model.will([Answer::call(
            "shell",
            json!({"command": format!("{}sh -c 'echo $$ > {name}; exec sleep 300'", if detach { "true | true; " } else { "" }), "background": true}),
        )]);
        let session = link.open(json!({"bound": true}));
        link.start(&session, "go");
        let pid = world.pid(name);
        detach.then(|| link.call("session/detach", json!({"session": session})));
        pid
    };
    let (detached, bound) =
        (with_job(served.connect(Socket), "a", true), with_job(served.connect(Socket), "b", false));
    served.connect(Socket).open(json!({"bound": true}));
    until("the bound job and the unused session to go", || {
        !is_alive(bound) && world.session_ids().len() == 2
    });
    assert!(is_alive(detached));
    drop(served.connect(Stdio));
    assert!(served.process.0.wait().unwrap().success() && !is_alive(detached));
}

#[test]
fn a_bound_resume_takes_over_only_a_session_that_has_no_owner() {
    let world = World::new();
    let mut served = Served::start(&world, &[]);
    let (mut first, mut second) = (served.connect(Socket), served.connect(Socket));
    let session = first.open(json!({"bound": true}));
    first.run(&session, "go");
    let resume = json!({"session": session, "setup": {"bound": true}});
    assert_eq!(second.call("session/resume", resume.clone())["shared"], true);
    first.call("session/detach", json!({"session": session}));
    assert_eq!(second.call("session/resume", resume.clone())["shared"], false);
    assert_eq!(first.call("session/resume", resume)["shared"], true);
    drop(second);
    until("the session to end with its owner", || {
        first.call("server/status", json!({}))["sessions"] == json!([])
    });
}
