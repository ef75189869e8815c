//! Sessions of any length.

use std::fs;

use hames::protocol::InputKind;
use hames_testkit::{Answer, Received};
use serde_json::json;

use crate::harness::*;
use crate::images::png;
use crate::kernel::{Open, runtime};
use crate::retries::cut;

const WINDOW: [&str; 2] = ["--context-window", "16000"];
const RULE: &str = "Never touch migrations/. Now count.";

fn asks_for_summary(request: &Received) -> bool {
    request.texts("user").last().is_some_and(|text| text.contains("Write a hand-off summary"))
}

fn tokens(request: &Received) -> u64 {
    request.raw.len() as u64 / 4
}

/// Prints about `bytes` in each of `steps` steps, and reports usage truthfully.
fn work(
    world: &World,
    steps: usize,
    bytes: usize,
    mut summary: impl FnMut(&Received) -> Answer + Send + 'static,
) {
    let mut done = 0;
    world.model.answer_with(move |request| {
        let answer = if asks_for_summary(request) {
            summary(request)
        } else if done < steps {
            done += 1;
            Answer::shell(&format!("printf 'out-%s %{bytes}s.' {done}"))
        } else {
            Answer::text("done")
        };
        answer.using(tokens(request), 10)
    });
}

fn summarise(_: &Received) -> Answer {
    Answer::text("SUMMARY")
}

fn work_requests(world: &World) -> Vec<Received> {
    world.model.requests().into_iter().filter(|request| !asks_for_summary(request)).collect()
}

#[test]
fn two_thousand_steps_fit_a_small_window_and_the_first_rule_stays_verbatim() {
    let world = World::new();
    work(&world, 2_000, 100, summarise);
    world.exec(&[&WINDOW[..], &["--max-steps", "3000", RULE]].concat()).ok();
    assert!(world.model.requests().iter().all(|request| tokens(request) < 16_000));
    let requests = work_requests(&world);
    assert!(
        requests.len() == 2_001 && requests.iter().all(|request| request.texts("user")[0].contains(RULE))
    );
    let breaks = requests.windows(2).filter(|pair| !pair[1].extends(&pair[0])).count();
    assert!(breaks > 10 && breaks == world.events("history.compacted").len());
}

#[test]
fn instructions_constraints_the_open_request_and_todos_survive_three_compactions() {
    let world = World::new();
    world.write("AGENTS.md", "Use tabs.");
    world.model.will([Answer::call(
        "todo",
        json!({"items": [{"text": "Port the lexer", "status": "in_progress"}]}),
    )]);
    world.exec(&[&WINDOW[..], &[RULE]].concat()).ok();
    world.write("AGENTS.md", "Use spaces.");
    work(&world, 20, 8_000, summarise);
    world.exec(&["--continue", "Then port the parser."]).ok();
    assert!(world.events("history.compacted").len() >= 3);
    let said = world.model.last().texts("user").concat();
    assert_has(
        &said,
        &["Use spaces.", RULE, "Then port the parser.", "[in_progress] Port the lexer", "SUMMARY"],
    );
    assert_eq!((said.matches("AGENTS.md").count(), said.matches("SUMMARY").count()), (1, 1));
    // The latest result is never left to the summary alone.
    assert!(
        work_requests(&world).iter().rev().take(20).zip((1..=20).rev()).all(|(request, n)| request
            .results()
            .last()
            .unwrap()
            .starts_with(&format!("out-{n} ")))
    );
}

#[test]
fn the_summary_request_extends_the_cached_prefix_and_its_calls_never_run() {
    let world = World::new();
    work(&world, 8, 7_000, |_| Answer::text("SUMMARY").and("shell", json!({"command": "touch ran"})));
    world.exec(&[&WINDOW[..], &[RULE]].concat()).ok();
    let requests = world.model.requests();
    let at = requests.iter().position(asks_for_summary).unwrap();
    assert!(requests[at].extends(&requests[at - 1]) && requests[at + 1].texts("user")[0].contains("SUMMARY"));
    assert!(!world.exists("ran"));
}

#[test]
fn a_full_window_after_the_final_answer_restarts_nothing() {
    let world = World::new();
    world.model.will([Answer::text("finished").using(15_500, 10)]);
    assert_eq!(world.exec(&[&WINDOW[..], &["first task"]].concat()).ok().stdout, "finished\n");
    assert_eq!(world.model.requests().len(), 1);
    work(&world, 0, 0, summarise);
    world.exec(&["--continue", "second task"]).ok();
    assert_eq!(
        (world.events("history.compacted").len(), &*world.model.last().texts("user").pop().unwrap()),
        (1, "second task")
    );
}

#[test]
fn instructions_that_fill_the_window_stop_the_run_and_are_named() {
    let world = World::new();
    world.write("AGENTS.md", "A rule.\n".repeat(4_000));
    assert_has(
        &world.exec(&["--context-window", "8000", "go"]).fails(3, "cannot make room").stderr,
        &["window of 8000", "tools ", "AGENTS.md 80"],
    );
    assert_eq!(world.model.requests().len(), 0);
}

#[test]
fn compactions_that_do_not_help_end_after_two() {
    let world = World::new();
    world.model.answer_with(|request| {
        if asks_for_summary(request) { summarise(request) } else { Answer::error(400, "prompt is too long") }
    });
    world.exec(&["go"]).fails(3, "cannot make room");
    assert_eq!(world.events("history.compacted").len(), 2);

    // Here each makes room, but for no more than a step or two.
    let world = World::new();
    world.write("AGENTS.md", "A rule.\n".repeat(3_950));
    work(&world, 100, 300, summarise);
    world.exec(&["--context-window", "12800", "go"]).fails(3, "AGENTS.md 79");
    assert_eq!(world.events("history.compacted").len(), 2);
}

#[test]
fn an_overflow_compacts_even_when_the_summary_request_overflows_too() {
    let world = World::new();
    let (mut done, mut refused) = (0, 0);
    world.model.answer_with(move |request| {
        match (
            tokens(request) > 9_000 || (asks_for_summary(request) && refused < 2),
            asks_for_summary(request),
        ) {
            (true, _) => {
                refused += 1;
                Answer::error(400, "This exceeds the context length")
            }
            (_, true) => summarise(request),
            _ if done == 30 => Answer::text("done"),
            _ => {
                done += 1;
                Answer::shell(&format!("printf %4000s {done}"))
            }
        }
    });
    world.exec(&[RULE]).ok();
    // The window is learned, so later compactions come in time.
    assert_eq!(world.events("request.failed").len(), 2);
    assert!(
        world.events("history.compacted").len() > 2 && world.model.last().texts("user")[0].contains(RULE)
    );
}

#[test]
fn a_switch_to_a_far_smaller_window_trims_summarises_in_chunks_and_keeps_the_newest_steps() {
    let world = World::new();
    work(&world, 100, 6_000, summarise);
    world.exec(&["--context-window", "1000000", RULE]).ok();
    let before = world.model.requests().len();
    let mut chunk = 0;
    work(&world, 0, 0, move |_| {
        chunk += 1;
        Answer::text(&format!("SUMMARY-{chunk}"))
    });
    world.exec(&["--continue", "--model", "small", "--context-window", "32000", "go on"]).ok();
    let after = world.model.requests().split_off(before);
    let (last, chunks) = after.split_last().unwrap();
    assert!(chunks.len() > 1 && after.iter().all(|request| tokens(request) < 32_000));
    assert_has(&chunks[1].texts("user")[0], &["SUMMARY-1", "bytes omitted"]);
    let seen: String = after.iter().map(|request| request.body.to_string()).collect();
    assert!((1..=100).all(|step| seen.contains(&format!("out-{step} "))));
    assert!(last.results().last().unwrap().starts_with("out-100 ") && last.texts("user")[0].contains(RULE));
}

#[test]
fn a_failed_summary_leaves_the_old_conversation_in_force_and_the_log_small() {
    for (failure, attempts) in
        [(Answer::text(" "), 3), (cut(Answer::text("half")), 3), (Answer::error(401, "bad key"), 1)]
    {
        let world = World::new();
        work(&world, 20, 7_000, move |_| failure.clone());
        world.exec(&[&WINDOW[..], &[RULE]].concat()).fails(4, "hames: ");
        let (log, old) = (world.log(), work_requests(&world).pop().unwrap());
        assert_eq!(
            (
                world.model.requests().len() - work_requests(&world).len(),
                world.events("history.compacted").len()
            ),
            (attempts, 0)
        );
        assert!(log.len() - log.find("\"aside\"").unwrap() < 8_000);
        work(&world, 0, 0, summarise);
        world.exec(&["--continue", "--context-window", "100000"]).ok();
        assert!(world.model.last().extends(&old));
    }
}

#[tokio::test]
async fn a_cancelled_summary_changes_nothing_and_input_that_comes_during_one_is_delivered_once() {
    let world = World::new();
    let (mut first, gate) = (true, world.project.join("go-on"));
    work(&world, 8, 7_000, move |request| match std::mem::take(&mut first) {
        true => Answer::Stalled(String::new()),
        false => {
            until("the input", || gate.exists());
            summarise(request)
        }
    });
    let open = Open::new(&world, runtime(&world), json!({"context_window": 16_000})).await;
    let summaries = async |count| {
        while world.model.requests().iter().filter(|request| asks_for_summary(request)).count() < count {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    };
    open.start(RULE).await;
    summaries(1).await;
    open.client.call(hames::protocol::methods::InterruptParams::new(open.session.clone())).await.unwrap();
    open.wait().await;
    assert_eq!(world.events("history.compacted").len(), 0);
    open.start("again").await;
    summaries(2).await;
    open.add(InputKind::Steer, "LATE").await;
    world.write("go-on", "");
    open.wait().await;
    assert_eq!(world.model.last().body.to_string().matches("LATE").count(), 1);
}

#[test]
fn the_model_can_search_what_was_removed_and_the_user_can_read_edit_or_undo_the_summary() {
    let world = World::new();
    world.model.will([
        Answer::shell("echo \"error[E0$((500+2))]: cannot borrow\""),
        Answer::shell("printf %9000s x"),
        Answer::shell("printf %9000s y"),
    ]);
    world.exec(&[&WINDOW[..], &[RULE]].concat()).ok();
    let original = world.model.last();
    world.sessions(&["summary"]).fails(2, "never compacted");
    work(&world, 0, 0, summarise);
    world.sessions(&["compact", "--focus", "the borrow error"]).ok();
    assert_has(&world.model.last().texts("user").pop().unwrap(), &["the borrow error"]);
    assert!(
        world.sessions(&["summary"]).ok().stdout.ends_with("SUMMARY\n")
            && world.sessions(&["show"]).ok().stdout.contains("SUMMARY")
    );
    let (session, undone) = (world.session(), world.sessions(&["summary", "--undo"]).ok().stdout);

    world.write("mine", "\u{feff}MY OWN\r\n");
    world.sessions(&["summary", &session, "--replace", "mine"]).ok();
    let search =
        Answer::call("tool_call", json!({"name": "history", "arguments": {"query": "BORROW e0502"}}));
    world.model.will([search.clone(), search]);
    world.exec(&["--resume", &session, "what was the error?"]).ok();
    let requests = world.model.requests();
    assert!(
        !requests[requests.len() - 3].body.to_string().contains("E0502")
            && world.model.last().texts("user")[0].contains("\nMY OWN\n")
    );
    assert_has(&world.model.last().results().pop().unwrap(), &["1 of 1 hits", "error[E0502]: cannot borrow"]);

    world.exec(&["--resume", undone.trim(), "more"]).ok();
    assert!(world.model.last().extends(&original));
}

#[test]
fn pictures_are_stored_once_history_is_not_copied_and_resume_reads_from_the_last_compaction() {
    let world = World::new();
    (1..=5).for_each(|size| drop(world.write(&format!("{size}.png"), png(size, size))));
    let mut done = 0;
    world.model.answer_with(move |request| match done {
        _ if asks_for_summary(request) => summarise(request),
        500 => Answer::text("done"),
        _ => {
            done += 1;
            Answer::call("read", json!({"path": format!("{}.png", done % 5 + 1)}))
                .and("shell", json!({"command": format!("echo {done}")}))
        }
    });
    world.exec(&["--context-window", "7000", RULE]).ok();
    let sizes: Vec<_> =
        world.events("history.compacted").iter().map(|event| event.to_string().len()).collect();
    assert!(sizes.len() >= 150 && sizes.iter().all(|size| *size < 10_000), "{sizes:?}");
    assert_eq!(names(&world.home.join("blobs")).len(), 5);

    // Were the older events read, these would stop the resume.
    let (log, last) = (world.log(), world.model.last());
    let (older, rest) = log.split_at(log.rfind("\"history.compacted\"").unwrap());
    fs::write(world.log_path(), older.replace("\"type\":\"tool.started\"", "damaged") + rest).unwrap();
    world.exec(&["--continue", "--context-window", "100000"]).ok();
    assert!(world.model.last().extends(&last));
}
