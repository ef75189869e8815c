//! ACP agents as workers. Here that is another hames; `scripts/interop` has other vendors'.

use super::*;

fn with_worker(world: &World, args: &[&str]) -> std::process::Command {
    let (url, port) = (world.model.url(), world.model.url().split(['/', ':']).nth(4).unwrap().to_owned());
    let row = format!(
        "parts.worker.peer={{use='acp', preset='hames', rights=['port({port})'], env={{HAMES_MODEL='theirs', HAMES_BASE_URL='{url}'}}}}"
    );
    world.agent(&[&["--set", &row], args].concat())
}

#[test]
fn a_worker_edits_under_our_gate_log_and_budget_without_our_key() {
    let world = repository();
    let edit = Answer::call("edit", json!({"path": "a.txt", "old_string": "1", "new_string": "one"}));
    let theirs = [
        edit,
        Answer::shell("touch forbidden"),
        Answer::shell(&format!("cat {}/sessions/*/log.jsonl | wc -c; echo $HOME", world.home.display())),
    ];
    scripts(
        &world,
        &[
            ("top", &[agent(json!({"prompt": "#theirs", "role": "peer", "worktree": true}))]),
            ("theirs", &theirs),
        ],
    );
    let account =
        run(&mut with_worker(&world, &["--deny", "command(touch)", "--json", "#top"])).ok().account();
    assert_has(&results_of(&world, "top")[0], &["peer-1: done; merged a.txt", "\n0\n", "workers/peer"]);
    assert!(world.read("a.txt").starts_with("one\n") && !world.exists("forbidden"));
    let statuses = Vec::from_iter(
        all_events(&world, "tool.finished").into_iter().filter(|result| result["status"] == "denied"),
    );
    assert!(statuses.len() == 1 && statuses[0].to_string().contains("command(touch)"));
    assert!(
        all_events(&world, "worker.reported")
            .iter()
            .any(|reported| reported["update"]["sessionUpdate"] == "tool_call")
    );
    assert!(
        requests_of(&world, "theirs")
            .iter()
            .all(|request| request.header("authorization").is_none_or(|key| !key.contains(KEY)))
    );
    assert!(account["usage"]["input"].as_u64().unwrap() > 200, "{account}");
    verify_all(&world);
}

#[test]
fn what_a_worker_reports_counts_against_the_budget() {
    let world = World::new();
    let ask = agent(json!({"prompt": "#theirs", "role": "peer"}));
    scripts(&world, &[("top", &[ask.clone(), ask]), ("theirs", &[Answer::text("dear").using(70_000, 10)])]);
    run(&mut with_worker(&world, &["--budget-tokens", "60000", "#top"])).fails(3, "budget of 60000 tokens");
    assert_eq!(world.model.requests().len(), 2);
}

#[test]
fn a_dead_workers_partial_work_is_kept_and_it_is_not_started_again_after_a_kill() {
    let world = World::new();
    let dies = "read; echo partial > file; echo out of luck >&2; exit 1";
    scripts(&world, &[("top", &[agent(json!({"prompt": "x", "role": "odd"}))])]);
    let row = |script: &str| format!("parts.worker.odd={{use='acp', command=['bash', '-c', '{script}']}}");
    world.exec(&["--set", &row(dies), "#top"]).ok();
    assert_has(&results_of(&world, "top")[0], &["odd-1: failed", "it exited", "out of luck"]);
    assert_eq!(world.read("file"), "partial\n");

    let hangs = row("echo started >> ledger; sleep 300");
    kill_when(&world, &["exec", "--set", &hangs, "#top"], "its start", || world.exists("ledger"));
    world.exec(&["--set", &hangs, "--continue"]).ok();
    assert_has(&results_of(&world, "top")[0], &["its outcome is unknown"]);
    world.exec(&["--set", &row("echo planned >> ledger"), "--mode", "plan", "#top"]).ok();
    assert_eq!(world.read("ledger"), "started\n");
}
