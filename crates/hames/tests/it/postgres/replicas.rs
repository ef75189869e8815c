//! The binary on PostgreSQL: several servers on one database, a database that crashes, and moving sessions.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Command;
use std::sync::Arc;

use hames_testkit::Answer;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::cluster::{Cluster, PASSWORD};
use crate::harness::*;
use crate::protocol::link::Transport::WebSocket;
use crate::protocol::link::*;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

fn on(cluster: &Cluster, settings: &str) -> World {
    let mut world = World::new();
    world.variables.push(("HAMES_DATABASE_URL", cluster.url.clone()));
    fs::write(world.home.join("config.toml"), format!("[parts.store]\nuse = 'postgres'\n{settings}"))
        .unwrap();
    world
}

fn replica(world: &World) -> Served {
    let served = Served::start(world, &[]);
    // The next one wants the same path.
    fs::remove_file(&served.socket).unwrap();
    served
}

fn resume(link: &mut Link, session: &Value) {
    let params = json!({"session": session, "setup": shop("external")});
    until("the other writer's end", || link.outcome("session/resume", params.clone())["error"].is_null());
}

/// A session whose call of `charge` runs at the client of the first server.
fn charging(world: &World, link: &mut Link) -> (Value, Value) {
    world.model.will([Answer::call("charge", json!({"cents": 5}))]);
    link.call("tools/register", json!({"names": ["charge"]}));
    let session = link.open(shop("external"));
    link.start(&session, "buy");
    let approval = link.asked("approval/request");
    link.answer(&approval, json!({"allow": true}));
    (session, link.asked("tool/call"))
}

#[test]
fn a_replica_follows_a_session_live_and_resumes_it_when_its_server_is_killed() {
    let Some(cluster) = Cluster::start() else { return };
    let world = on(&cluster, "");
    let (mut first, mut second) = (replica(&world), replica(&world));
    let (mut writer, mut other) = (first.connect(WebSocket), second.connect(WebSocket));
    let (session, call) = charging(&world, &mut writer);
    other.fails("session/resume", json!({"session": session}), -32002, "open in another process");
    assert_eq!(other.call("session/list", json!({}))[0]["activity"], "working");
    other.call("session/subscribe", json!({"session": session}));
    other.event("tool.started");

    world.model.will([Answer::text("once more").and("charge", json!({"cents": 6}))]);
    writer.answer(&call, text("paid"));
    assert_eq!(other.asked("session/delta")["params"]["delta"]["kind"], "text");
    let approval = writer.asked("approval/request");
    writer.answer(&approval, json!({"allow": true}));
    assert_eq!(writer.asked("tool/call")["params"]["epoch"], 1);
    drop(first);
    other.asked("session/closed");
    resume(&mut other, &session);
    assert_eq!(other.run(&session, "")["outcome"], "done");
    let results = world.model.last().results();
    assert!(
        results.len() == 2 && results[0] == "paid" && results[1].starts_with("TOOL_OUTCOME_UNKNOWN"),
        "{results:?}"
    );
}

#[test]
fn a_frozen_server_is_replaced_after_its_lease_and_refused_when_it_wakes() {
    let Some(cluster) = Cluster::start() else { return };
    let world = on(&cluster, "lease = 1");
    let (mut first, mut second) = (replica(&world), replica(&world));
    let (mut writer, mut other) = (first.connect(WebSocket), second.connect(WebSocket));
    let (session, call) = charging(&world, &mut writer);
    signal(first.process.0.id(), Signal::STOP);
    // The heir has logged nothing when the other wakes, so only the epoch stands in its way.
    until("the lease's end", || cluster.sql("SELECT hames.lives(writer) FROM hames.sessions") == "f");
    cluster.sql("UPDATE hames.sessions SET epoch = epoch + 1");
    let before = cluster.sql("SELECT count(*) FROM hames.events");
    signal(first.process.0.id(), Signal::CONT);
    writer.answer(&call, text("paid"));
    let ended = writer.call("turn/wait", json!({"session": session}));
    assert_has(ended["error"].as_str().unwrap(), &["another writer has taken over"]);
    assert_eq!((cluster.sql("SELECT count(*) FROM hames.events"), world.model.requests().len()), (before, 1));
    signal(first.process.0.id(), Signal::STOP);
    resume(&mut other, &session);
    assert_eq!(other.run(&session, "")["outcome"], "done");
}

#[test]
fn while_the_database_is_down_nothing_runs_and_then_work_goes_on() {
    let Some(cluster) = Cluster::start().map(Arc::new) else { return };
    let (world, crashing) = (on(&cluster, ""), Arc::downgrade(&cluster));
    world.model.answer_with(move |request| match request.results().len() {
        0 => {
            crashing.upgrade().unwrap().crash();
            Answer::shell("echo ran >> count; echo \"[$HAMES_DATABASE_URL]\"")
        }
        _ => Answer::text("done"),
    });
    let mut agent = world.agent(&["--mode", "full", "go"]).spawn().unwrap();
    let mut told = BufReader::new(agent.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(told.any(|line| line.contains("work is paused, as the database cannot be reached")));
    assert!(!world.exists("count"));
    cluster.up();
    assert!(told.any(|line| line.contains("work goes on")));
    assert_eq!((finish(agent).ok().stdout.trim(), &*world.read("count")), ("done", "ran\n"));
    assert_has(&world.model.last().results()[0], &["[]"]);
    assert_has(&run(&mut world.hames(&["audit", "verify"])).ok().stdout, &["signatures of events 1 to"]);
}

#[test]
fn a_session_moves_to_the_database_and_back_unchanged_and_still_verifies() {
    let Some(cluster) = Cluster::start() else { return };
    let (local, shared) = (World::new(), on(&cluster, ""));
    local.model.will([Answer::call("write", json!({"path": "f", "content": "é"}))]);
    local.exec(&["go"]).ok();
    let (id, export) = (local.session(), local.sessions(&["export", &local.session()]).ok().stdout);
    let import = |world: &World, export: &str| {
        run_with_input(&mut world.hames(&["sessions", "import", "-"]), export.as_bytes()).ok()
    };
    import(&shared, &export);
    assert_eq!(shared.sessions(&["export", &id]).ok().stdout, export);
    run(Command::new("cp").arg("-r").arg(local.home.join("identity")).arg(&shared.home)).ok();
    shared.exec(&["--resume", &id, "-C", ".", "more"]).ok();
    run(&mut shared.hames(&["audit", "verify", &id])).ok();

    let longer = shared.sessions(&["export", &id]).ok().stdout;
    local.sessions(&["delete", &id]).ok();
    import(&local, &longer);
    assert!(longer.len() > export.len() && longer.starts_with(&export) && local.log() == longer);
    run(&mut local.hames(&["audit", "verify", &id])).ok();
    assert!(shared.session_ids().is_empty());
}

#[test]
fn a_database_of_version_1_opens_and_a_newer_one_is_refused() {
    let Some(cluster) = Cluster::start() else { return };
    let world = on(&cluster, "");
    cluster.sql(&fs::read_to_string(format!("{FIXTURES}/postgres-1.sql")).unwrap());
    let id = cluster.sql("SELECT id FROM hames.sessions");
    let stored = fs::read_to_string(format!("{FIXTURES}/format-1.jsonl")).unwrap();
    assert_eq!(world.sessions(&["export", &id]).ok().stdout, stored);
    assert_has(&world.sessions(&["search", "receipt"]).ok().stdout, &[&id[..8]]);
    world.exec(&["--resume", &id, "-C", ".", "more"]).ok();
    assert_has(&world.model.last().texts("user")[0], &["data:image/png;base64,"]);
    cluster.sql("INSERT INTO hames.migrations SELECT 'store', max(version) + 1 FROM hames.migrations");
    world.exec(&["go"]).fails(1, "update hames");
}

#[test]
fn a_wrong_address_is_an_error_that_does_not_show_the_password() {
    let Some(cluster) = Cluster::start() else { return };
    let world = on(&cluster, "");
    let cases = [
        (cluster.url.replace("hames:", "nobody:"), 1, "password authentication failed"),
        (cluster.url.replace("postgres://", "mysql://"), 2, "HAMES_DATABASE_URL cannot be read"),
        (format!("{}?sslmode=require", cluster.url), 1, "TLS"),
    ];
    for (url, code, words) in cases {
        let failure = run(world.agent(&["go"]).env("HAMES_DATABASE_URL", url)).fails(code, words);
        assert!(!failure.stderr.contains(PASSWORD));
    }
    run(world.agent(&["go"]).env_remove("HAMES_DATABASE_URL")).fails(2, "needs HAMES_DATABASE_URL");
    cluster.crash();
    world.exec(&["go"]).fails(1, "that PostgreSQL is running");
    assert!(world.model.requests().is_empty());
}
