//! The daemon, through the commands that use it.

use hames_testkit::Answer;
use rustix::process::Signal;
use serde_json::Value;

use crate::harness::*;

fn status(world: &World) -> Value {
    serde_json::from_str(&run(&mut world.hames(&["daemon", "status", "--json"])).stdout).unwrap_or_default()
}

fn pid(world: &World) -> u32 {
    status(world)["pid"].as_u64().unwrap() as u32
}

const WAITING: &str = "until [ -e go-on ]; do sleep 0.01; done";

#[test]
fn a_detached_turn_goes_on_with_its_own_clients_environment() {
    let world = World::new();
    run(&mut world.hames(&["daemon", "status"])).fails(1, "no daemon runs");
    run(world.agent(&["--detach", "first"]).env("WHO", "first").env("ONLY_FIRST", "leaked")).ok();
    run(&mut world.hames(&["attach"])).ok();
    world
        .model
        .will([Answer::shell(&format!("{WAITING}; echo $WHO $ONLY_FIRST > who")), Answer::text("finished")]);
    let session = run(world.agent(&["--detach", "second"]).env("WHO", "second")).ok().stdout;
    let attached = world.hames(&["attach", session.trim()]).spawn().unwrap();
    world.exec(&["--continue", "x"]).fails(1, "hames attach");
    world.write("go-on", "");
    assert_eq!((finish(attached).ok().stdout, world.read("who")), ("finished\n".into(), "second\n".into()));
    world.exec(&["--continue", "x"]).ok();
    let daemon = pid(&world);
    run(&mut world.hames(&["daemon", "stop"])).ok();
    until("its end", || !is_alive(daemon));
}

#[test]
fn clients_that_start_together_share_one_daemon_which_exits_when_idle() {
    let world = World::new();
    // Too deep for a socket's path.
    let home = world.home.join(if cfg!(target_os = "linux") { "deep/".repeat(30) } else { String::new() });
    world.model.answer_with(|request| {
        if request.results().is_empty() { Answer::shell(WAITING) } else { Answer::text("done") }
    });
    let clients = [(); 4].map(|()| {
        world
            .agent(&["--detach", "go"])
            .env("HAMES_HOME", &home)
            .env("HAMES_DAEMON_LINGER", "1")
            .spawn()
            .unwrap()
    });
    clients.into_iter().for_each(|client| drop(finish(client).ok()));
    let status = run(world.hames(&["daemon", "status", "--json"]).env("HAMES_HOME", &home))
        .ok()
        .json_lines()
        .remove(0);
    world.write("go-on", "");
    assert_eq!(status["sessions"].as_array().unwrap().len(), 4);
    until("its end", || !is_alive(status["pid"].as_u64().unwrap() as u32));
}

#[test]
fn another_build_takes_over_only_once_the_daemon_is_idle() {
    let world = World::new();
    let other = world.root.join("hames").display().to_string();
    world.sh(&format!("cp {BINARY} {other}; touch -t 200101010000 {other}"));
    let with_other =
        || run(world.configure(&mut world.command(&other)).args(["exec", "--detach", "go"])).ok();
    world.model.will([Answer::shell(WAITING)]);
    world.exec(&["--detach", "go"]).ok();
    let first = pid(&world);
    until("the first request", || world.model.requests().len() == 1);
    with_other();
    assert_eq!(pid(&world), first);
    world.write("go-on", "");
    until("the work to end", || status(&world)["sessions"] == serde_json::json!([]));
    with_other();
    assert_ne!(pid(&world), first);
}

#[test]
fn an_approval_outlasts_a_killed_daemon() {
    let world = World::new();
    world.model.will([Answer::shell("touch made")]);
    world.exec(&["--detach", "--mode", "ask", "go"]).ok();
    until("the question", || world.events("approval.requested").len() == 1);
    let daemon = pid(&world);
    signal(daemon, Signal::KILL);
    until("its end", || !is_alive(daemon));
    run(&mut world.hames(&["attach"])).fails(1, "waits for approval");
    assert_eq!((world.events("tool.finished").len(), world.exists("made")), (0, false));
    assert_ne!(pid(&world), daemon);
    assert_has(
        &run(&mut world.hames(&["daemon", "status"])).ok().stdout,
        &[&format!("{}  waiting", world.session())],
    );
}
