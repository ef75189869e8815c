//! What hames does when a provider fails.

use std::net::TcpListener;
use std::time::Duration;

use hames_testkit::Answer;
use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

pub const QUICK: [&str; 2] = ["--set", "parts.model.retry_backoff=0.001"];

fn limited(seconds: &str) -> Answer {
    Answer::Error {
        status: 429,
        message: "Rate limit reached".into(),
        headers: vec![("Retry-After".into(), seconds.into())],
    }
}

fn chunk(text: &str) -> String {
    format!("data: {}\n\n", json!({"choices": [{"delta": {"content": text}}]}))
}

#[test]
fn rate_limits_and_overloads_wait_visibly_in_one_layer() {
    let world = World::new();
    world.model.will([limited("1"), Answer::error(529, "Overloaded")]);
    let done = world.exec(&[&QUICK[..], &["go"]].concat()).ok();
    assert_has(
        &done.stderr,
        &["429: Rate limit reached; trying again in 1.0 s", "529: Overloaded; trying again"],
    );
    let requests = world.model.requests();
    assert!(requests.len() == 3 && requests.iter().all(|request| request.raw == requests[0].raw));

    world.model.answer_with(|_| Answer::error(503, "down"));
    world
        .exec(&[&QUICK[..], &["--set", "parts.model.retries=2", "go"]].concat())
        .fails(4, "gave up after 3 attempts");
    assert_eq!(world.model.requests().len(), 6);
}

#[test]
fn a_wait_for_a_retry_can_be_interrupted() {
    let world = World::new();
    world.model.will([limited("600")]);
    let hames = world.agent(&["go"]).spawn().unwrap();
    until("the failure", || world.log().contains("request.failed"));
    signal(hames.id(), Signal::INT);
    finish(hames).fails(130, "trying again in 600.0 s");
}

#[test]
fn a_spent_quota_or_a_bad_key_stops_at_once() {
    let cases = [
        (Answer::error(429, "You have reached your monthly quota"), "quota is spent"),
        (limited("86400"), "a wait of 86400 s"),
        (Answer::error(401, &format!("Incorrect API key: {KEY}")), "HAMES_API_KEY"),
        (Answer::error(404, "no such model"), "--model"),
    ];
    for (answer, message) in cases {
        let world = World::new();
        world.model.will([answer]);
        let stopped = world.exec(&["go"]).fails(4, message);
        assert_eq!(
            (world.model.requests().len(), stopped.stderr.matches("answered").count(), &*stopped.stdout),
            (1, 1, "")
        );
        assert!(!stopped.stderr.contains(KEY) && !world.log().contains(KEY));
    }
}

#[test]
fn an_unreachable_endpoint_gives_one_message() {
    let world = World::new();
    // The port of a connected socket is ours for as long as we hold it, and nobody listens on it.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let socket = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let stopped = world
        .exec(&["--base-url", &format!("http://{}/v1", socket.local_addr().unwrap()), "go"])
        .fails(4, "check that the server is running");
    assert_eq!(stopped.stderr.matches("cannot reach").count(), 1);
}

#[test]
fn pings_do_not_keep_a_stalled_stream_alive() {
    for (start, timeout) in [(String::new(), "first_token_timeout"), (chunk("half"), "idle_timeout")] {
        let world = World::new();
        world.model.will([Answer::Stalled(start)]);
        let done =
            world.exec(&[&QUICK[..], &["--set", &format!("parts.model.{timeout}=0.5"), "go"]].concat()).ok();
        assert_has(&done.stderr, &[timeout]);
        assert_eq!(done.stdout, "done\n");
    }
}

#[test]
fn a_long_prefill_is_not_held_to_the_idle_timeout() {
    let world = World::new();
    world.model.answer_with(|_| {
        std::thread::sleep(Duration::from_millis(1500));
        Answer::text("done")
    });
    world.exec(&["--set", "parts.model.idle_timeout=0.5", "go"]).ok();
    assert_eq!(world.model.requests().len(), 1);
}

#[test]
fn a_broken_stream_runs_no_call_and_repeats_no_text() {
    let world = World::new();
    let error = format!("{}data: {}\n\n", chunk("first try"), json!({"error": {"message": "upstream died"}}));
    world.model.will([
        Answer::Dropped(Box::new(Answer::text("first try").and("shell", json!({"command": "touch ran"})))),
        Answer::Raw(error),
    ]);
    let done = world.exec(&[&QUICK[..], &["go"]].concat()).ok();
    assert_has(&done.stderr, &["ended before it was complete", "upstream died"]);
    assert_eq!(
        (done.stdout.as_str(), world.exists("ran"), done.stderr.contains("first try")),
        ("done\n", false, false)
    );
    assert_eq!(world.model.last().raw, world.model.requests()[0].raw);
}

#[test]
fn an_empty_reply_is_asked_about_a_bounded_number_of_times_and_never_sent_back() {
    let world = World::new();
    let only_reasoning = format!(
        "data: {}\n\n",
        json!({"choices": [{"delta": {"reasoning_content": "hm"}, "finish_reason": "stop"}]})
    );
    world.model.will([Answer::shell("mkdir x"), Answer::text(" \n"), Answer::Raw(only_reasoning)]);
    assert_eq!(world.exec(&["go"]).ok().stdout, "done\n");
    assert_eq!(world.model.last().results(), ["[Exit code 0, no output]"]);

    world.model.answer_with(|_| Answer::text(""));
    world.exec(&["go"]).fails(4, "empty replies");
    assert_eq!(world.model.requests().len(), 4 + 3);
}

pub fn cut(mut answer: Answer) -> Answer {
    if let Answer::Reply { cut_by_limit, .. } = &mut answer {
        *cut_by_limit = true;
    }
    answer
}

#[test]
fn a_write_cut_by_the_output_limit_never_runs() {
    let world = World::new();
    let mut torn = Answer::text("");
    if let Answer::Reply { calls, .. } = &mut torn {
        calls.push(("write".into(), r#"{"path": "a.txt", "content": "first ha"#.into()));
    }
    let closed_by_the_server = Answer::call("write", json!({"path": "a.txt", "content": "first ha"}));
    let results = world.results([cut(torn.clone()), torn, cut(closed_by_the_server)]);
    assert!(
        results.len() == 3 && results.iter().all(|result| result.contains("smaller pieces")),
        "{results:?}"
    );
    assert!(!world.exists("a.txt"));
}

#[test]
fn an_answer_cut_by_the_output_limit_is_continued() {
    let world = World::new();
    world.model.will([cut(Answer::text("first ha")), Answer::text("lf")]);
    assert_eq!(world.exec(&["go"]).ok().stdout, "first half\n");
}

#[test]
fn all_steps_share_one_connection() {
    let world = World::new();
    world.results([Answer::shell("true"), Answer::shell("true"), Answer::shell("true")]);
    assert_eq!(world.model.requests().iter().map(|request| request.connection).collect::<Vec<_>>(), [0; 4]);
    assert_eq!(world.model.last().header("authorization"), Some(&*format!("Bearer {KEY}")));
}

#[test]
fn the_proxy_carries_requests_to_other_hosts_and_sees_nothing_of_a_local_run() {
    let (world, proxy) = (World::new(), World::new());
    let address = proxy.model.url().replace("/v1", "");
    let through = |args: &[&str]| {
        run(world.agent(args).envs(["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"].map(|name| (name, &address))))
            .ok()
    };
    world.model.will([Answer::shell("true")]);
    through(&["go"]);
    assert_eq!(
        world.model.requests().iter().map(|request| &request.target).collect::<Vec<_>>(),
        ["/v1/chat/completions"; 2]
    );
    assert_eq!(proxy.model.requests().len(), 0);
    through(&["--base-url", "http://model.invalid/v1", "go"]);
    assert_eq!(proxy.model.last().target, "http://model.invalid/v1/chat/completions");
}
