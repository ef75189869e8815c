//! Tokens, origins and the routes of plain HTTP.

use hames_testkit::Answer;
use serde_json::json;

use super::link::Transport::{Socket, WebSocket};
use super::link::*;
use crate::harness::*;

#[test]
fn a_request_without_a_valid_token_learns_nothing() {
    let world = World::new();
    let mut served = Served::start(
        &world,
        &["--allow-host", "agents.example", "--allow-origin", "https://admin.example/"],
    );
    let session = served.connect(Socket).open(json!({}));
    let get = |path: &str, headers: &[&str]| curl(&format!("{}{path}", served.url), headers, None);
    let (refusal, bearer) = (get("/v1/sessions", &[]), format!("Authorization: Bearer {TOKEN}"));
    assert_eq!((refusal.0, get("/health", &[]).0), (401, 200));
    for path in [
        &format!("/v1/sessions/{}/events", session.as_str().unwrap()),
        "/v1/sessions/none/events",
        "/v1/ws",
        "/v1/turn/start",
        "/other",
    ] {
        for token in ["", "wrong", &TOKEN[1..], "e30.e30"] {
            assert_eq!(get(path, &[&format!("Authorization: Bearer {token}")]), refusal);
        }
    }
    let cases = [
        ("Host: agents.example:1", 200),
        ("Host: rebound.example", 403),
        ("Origin: https://admin.example", 200),
        ("Origin: https://other.example", 403),
        ("Origin: null", 403),
    ];
    assert_eq!(
        cases.map(|(header, _)| get("/v1/sessions", &[&bearer, header]).0),
        cases.map(|(_, status)| status)
    );
    run(world.hames(&["serve", "--http", "0"]).env("HAMES_TOKEN", "short")).fails(2, "16 or more");
}

#[test]
fn a_minted_token_has_one_session_its_actions_its_origins_and_its_time() {
    let world = World::new();
    let mut served = Served::start(&world, &["--mode", "ask"]);
    let mut host = served.connect(Socket);
    let [session, other] = [(); 2].map(|()| host.call("session/create", json!({}))["session"].take());
    let mut mint = |actions, seconds: u32| {
        let params = json!({"session": session, "actions": actions, "origins": ["https://App.example:443"], "seconds": seconds});
        host.call("token/mint", params)["token"].as_str().unwrap().to_owned()
    };
    let (watch, approve, brief) =
        (mint(json!(["watch"]), 600), mint(json!(["watch", "approve"]), 600), mint(json!(["watch"]), 1));
    let status = |token: &str, origin: &str| {
        let headers = [format!("Authorization: Bearer {token}"), format!("Origin: {origin}")];
        curl(
            &format!("{}/v1/session/status", served.url),
            &[&headers[0], &headers[1]],
            Some(&json!({"session": session}).to_string()),
        )
        .0
    };
    let forged = format!("{}.{}", approve.split_once('.').unwrap().0, watch.split_once('.').unwrap().1);
    assert_eq!(
        [
            status(&watch, "https://app.example"),
            status(&watch, "https://b.example"),
            status(&forged, "https://app.example")
        ],
        [200, 403, 401]
    );
    until("the token to expire", || status(&brief, "https://app.example") == 401);

    world.model.will([Answer::shell("touch made")]);
    host.start(&session, "go");
    let [mut watcher, mut approver] = [watch, approve].map(|token| served.connect_with(WebSocket, &token));
    let allow =
        |lasting| json!({"session": session, "call": 1, "answer": {"allow": true, "lasting": lasting}});
    let refused = [
        ("session/events", json!({"session": other})),
        ("session/list", json!({})),
        ("session/subscribe", json!({"session": session, "approvals": true})),
        ("turn/start", json!({"session": session, "text": "x"})),
        ("turn/interrupt", json!({"session": session})),
        ("approval/answer", allow("once")),
        ("token/mint", json!({"session": session, "actions": ["approve"]})),
        ("tools/register", json!({"names": ["x"]})),
    ];
    refused.into_iter().for_each(|(method, params)| watcher.fails(method, params, -32003, "allows only"));
    approver.call("session/subscribe", json!({"session": session, "approvals": true}));
    let approval = approver.asked("approval/request");
    approver.fails("approval/answer", allow("project"), -32003, "not for the project");
    approver.answer(&approval, json!({"allow": true}));
    assert!(
        watcher.call("turn/wait", json!({"session": session}))["outcome"] == "done" && world.exists("made")
    );
}

#[test]
fn curl_runs_a_turn_as_the_manual_shows_and_events_stream_from_any_point() {
    let world = World::new();
    let mut served = Served::start(&world, &[]);
    world.model.will([Answer::shell("echo $HAMES_TOKEN > seen"), Answer::text("One.")]);
    let page = include_str!("../../../../../docs/protocol.md");
    let script = page.split("```").nth(3).unwrap().trim_start_matches("sh");
    let output = run(world
        .command("bash")
        .args(["-ec", script])
        .env("HAMES_TOKEN", TOKEN)
        .env("HAMES_URL", &served.url))
    .ok();
    assert_eq!(
        (output.json_lines()[0]["ended"]["answer"].clone(), world.read("seen")),
        (json!("One."), "\n".into())
    );

    served.connect(Socket).call("session/close", json!({"session": world.session()}));
    let (url, bearer) = (
        format!("{}/v1/sessions/{}/events?after=2", served.url, world.session()),
        format!("Authorization: Bearer {TOKEN}"),
    );
    let filtered = curl(&format!("{}/v1/sessions?labels=ada", served.url), &[&bearer], None);
    assert!(filtered.0 == 400 && filtered.1.contains("session/list"), "{filtered:?}");
    let ids = |headers: &[&str]| {
        curl(&url, headers, None)
            .1
            .lines()
            .filter_map(|line| line.strip_prefix("id: ")?.parse().ok())
            .collect::<Vec<usize>>()
    };
    let last = world.log().lines().count();
    assert_eq!(
        (ids(&[&bearer]), ids(&[&bearer, "Last-Event-ID: 9"])),
        ((3..=last).collect(), (10..=last).collect())
    );
}

#[test]
fn every_method_is_in_the_manual() {
    let page = include_str!("../../../../../docs/protocol.md");
    assert_eq!(hames_protocol::methods::NAMES.iter().find(|name| !page.contains(&format!("`{name}`"))), None);
}
