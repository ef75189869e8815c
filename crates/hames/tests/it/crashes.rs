//! Whenever hames stops, nothing runs twice and the session goes on.

use std::fs;

use hames_testkit::Answer;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn kill_during_a_call_leaves_no_child_and_reports_outcome_unknown() {
    let world = World::new();
    let command = "echo paid >> ledger; echo receipt-$((6*7)); sleep 300 & echo $! > pid; wait";
    world.model.will([Answer::shell(command).and("shell", json!({"command": "touch second"}))]);
    let mut hames = world.agent(&["pay"]).spawn().unwrap();
    let sleeper = world.pid("pid");
    until("the output to be logged", || world.log().contains("receipt-42"));
    hames.kill().unwrap();
    hames.wait().unwrap();
    until("the child's end", || !is_alive(sleeper));

    let account = world.exec(&["--continue", "--json"]).ok().account();
    let [first, resumed] = &world.model.requests()[..] else { panic!() };
    assert!(resumed.extends(first));
    assert_has(&resumed.results()[0], &["TOOL_OUTCOME_UNKNOWN", "Output so far:\nreceipt-42"]);
    assert_has(&resumed.results()[1], &["TOOL_NOT_STARTED"]);
    assert_eq!((world.read("ledger").as_str(), world.exists("second")), ("paid\n", false));
    assert_eq!(account["unknown_outcomes"][0]["what"], format!("shell {command}"));
    assert_eq!(world.events("tool.finished")[0]["status"], "outcome_unknown");
}

#[test]
fn a_call_runs_only_after_its_start_is_in_the_log() {
    let world = World::new();
    world.model.will([Answer::shell("tail -n 1 \"$HAMES_HOME\"/sessions/*/log.jsonl")]);
    world.exec(&["--mode", "full", "go"]).ok();
    assert_has(&world.model.last().results()[0], &[r#""type":"tool.started""#]);
}

#[test]
fn a_log_cut_at_any_byte_resumes_with_a_valid_request_and_repeats_nothing() {
    let world = World::new();
    world.write("é.txt", "日本語\n");
    world.model.will([
        Answer::text("Zuerst — 読む")
            .and("read", json!({"path": "é.txt"}))
            .and("shell", json!({"command": "echo once >> ledger"})),
        Answer::error(500, "busy"),
        Answer::shell("echo twice >> ledger; echo ünï; sleep 0.4").and("nonsense", json!({})),
    ]);
    world.exec(&["--set", "parts.model.retry_backoff=0.001", "naïve 🦀"]).ok();
    let (whole, sent) = (fs::read(world.log_path()).unwrap(), world.model.requests());
    // The prompt is most of the bytes, so cuts are drawn by line, and each line's edges are tried too.
    let ends: Vec<_> =
        [0].into_iter().chain((1..=whole.len()).filter(|end| whole[end - 1] == b'\n')).collect();
    let check = |cut: usize| {
        fs::write(world.log_path(), &whole[..cut]).unwrap();
        world.exec(&["--resume", &world.session(), "again"]).ok();
        let kept = &whole[..*ends.iter().rfind(|end| **end <= cut + 1).unwrap()];
        assert!(world.log().as_bytes().starts_with(kept), "a whole record was lost at {cut}");
        assert_eq!(world.read("ledger"), "once\ntwice\n", "at {cut}");
        let requests = String::from_utf8_lossy(kept).matches("\"request.started\"").count();
        assert!(
            sent[..requests].iter().all(|earlier| world.model.last().extends(earlier)),
            "the prefix broke at {cut}"
        );
        assert_eq!(world.model.faults(), [""; 0], "at {cut}");
    };
    ends.iter().flat_map(|end| [end.saturating_sub(1), *end]).for_each(check);
    let config = ProptestConfig {
        cases: 120,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    };
    let cuts = (1..ends.len()).prop_flat_map(|line| ends[line - 1]..ends[line]);
    TestRunner::new(config)
        .run(&cuts, |cut| {
            check(cut);
            Ok(())
        })
        .unwrap();
}

#[test]
fn a_torn_record_is_set_aside_and_the_next_survives_a_second_resume() {
    let world = World::new();
    world.exec(&["first"]).ok();
    let torn = &"{\"seq\":99,\"text\":\"é".as_bytes()[..19];
    fs::write(world.log_path(), [world.log().as_bytes(), torn].concat()).unwrap();
    assert_has(&world.exec(&["--continue", "second"]).ok().stderr, &["cut short", "torn-2"]);
    assert_eq!(fs::read(world.log_path().with_file_name("torn-2")).unwrap(), torn);
    assert!(!world.exec(&["--continue", "third"]).ok().stderr.contains("log"));
    assert_eq!(world.model.last().texts("user")[1..], ["second", "third"]);

    fs::write(world.log_path(), "").unwrap();
    assert_has(&world.exec(&["--continue", "anew"]).ok().stderr, &["is empty"]);
    assert_eq!(world.events("session.created").len(), 1);
}

#[test]
fn stray_and_repeated_results_never_reach_the_model_and_the_log_is_not_rewritten() {
    let world = World::new();
    world.results([Answer::shell("echo real")]);
    let mut events: Vec<Value> =
        world.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let at = events.iter().position(|event| event["type"] == "tool.finished").unwrap();
    let event = |kind: &str, data: Value| json!({"seq": 0, "time": 0, "actor": "user", "type": kind, "data": data, "hash": "0".repeat(64)});
    let text = |text: &str| json!([{"type": "text", "text": text}]);
    let result =
        |call: u64| event("tool.finished", json!({"call": call, "status": "ok", "content": text("stray")}));
    events.splice(at + 1..at + 1, [result(1), result(77), event("x.acme.note", json!({"any": "thing"}))]);
    events.splice(
        at..at,
        [
            event("input.added", json!({"id": 9, "kind": "steer", "content": text("between")})),
            event("input.taken", json!({"inputs": [9]})),
        ],
    );
    events.iter_mut().zip(1..).for_each(|(event, seq)| event["seq"] = seq.into());
    let edited: String = events.iter().map(|event| format!("{event}\n")).collect();
    fs::write(world.log_path(), &edited).unwrap();

    assert_has(&world.exec(&["--continue", "next"]).ok().stderr, &["the log was changed"]);
    assert_eq!(world.model.last().results(), ["real"]);
    assert_eq!(world.model.last().texts("user")[1..], ["between", "next"]);
    assert!(world.log().starts_with(&edited));
}

#[test]
fn a_damaged_record_is_named_and_a_fork_keeps_all_before_it() {
    let world = World::new();
    world.results([Answer::shell("echo paid >> ledger")]);
    let started = world.log().lines().position(|line| line.contains("tool.started")).unwrap();
    fs::write(world.log_path(), world.log().replace("\"tool.started\"", "\0\0\0")).unwrap();
    world.exec(&["--continue"]).fails(1, &format!("--at {started}`"));
    let fork = world.sessions(&["fork", "--at", &started.to_string()]).ok().stdout;
    world.exec(&["--resume", fork.trim()]).ok();
    assert_has(&world.model.last().results()[0], &["TOOL_OUTCOME_UNKNOWN"]);
}

#[test]
fn a_full_disk_rolls_the_record_back_and_no_further_tool_runs() {
    let world = World::new();
    world.model.will([
        Answer::shell("echo paid >> ledger; seq 6000").and("shell", json!({"command": "touch later"}))
    ]);
    let stopped = run(&mut world.agent_with_little_space(24, &["--json", "go"]))
        .fails(1, "cannot write the session log");
    assert_eq!(stopped.account()["exit_code"], 1);
    assert!(!world.exists("later") && world.log().ends_with("}\n"));

    assert!(!world.exec(&["--continue"]).ok().stderr.contains("cut short"));
    assert_has(&world.model.last().results()[0], &["TOOL_OUTCOME_UNKNOWN"]);
    assert_eq!(world.read("ledger"), "paid\n");
}

#[test]
fn a_second_writer_is_offered_watch_or_fork_until_the_first_is_killed() {
    let world = World::new();
    world.model.will([Answer::shell("echo $$ > pid; sleep 300")]);
    let mut first = world.agent(&["go"]).spawn().unwrap();
    world.pid("pid");
    let refused = world.exec(&["--continue"]).fails(1, "open in another process");
    assert_has(&refused.stderr, &["sessions show --follow", "sessions fork"]);
    world.sessions(&["delete", &world.session()]).fails(1, "open in another process");
    let watcher = world.hames(&["sessions", "show", "--follow"]).spawn().unwrap();

    signal(first.id(), Signal::KILL);
    first.wait().unwrap();
    world.exec(&["--continue"]).ok();
    assert_has(&finish(watcher).ok().stdout, &["sleep 300", "TOOL_OUTCOME_UNKNOWN"]);
}

#[test]
fn a_writer_whose_epoch_has_passed_is_refused() {
    let world = World::new();
    let take_over = "printf %020d 7 1<> \"$HAMES_HOME\"/sessions/*/lock";
    world.model.will([Answer::shell(take_over).and("shell", json!({"command": "touch later"}))]);
    world.exec(&["--mode", "full", "go"]).fails(1, "another writer has taken over");
    assert!(!world.exists("later"));
}

#[test]
fn a_lost_helper_gives_outcome_unknown_and_the_next_command_works() {
    let world = World::new();
    let results = world.results([
        Answer::shell("sleep 300 & echo $! > pid; sleep 0.1; kill -9 $PPID; wait"),
        Answer::shell("echo back"),
    ]);
    assert_has(&results[0], &["TOOL_OUTCOME_UNKNOWN"]);
    assert_eq!(results[1], "back");
    assert!(!is_alive(world.pid("pid")));
}
