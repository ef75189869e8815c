//! OpenTelemetry.

use std::net::TcpListener;

use hames_testkit::{Answer, ScriptedModel};

use crate::harness::*;

const ON: [&str; 2] = ["--set", "parts.observer.otel.enabled=true"];

#[test]
fn a_turn_is_one_trace_without_content_unless_that_is_asked_for() {
    let (world, collector) = (World::new(), ScriptedModel::start().unwrap());
    let sent = |flags: &[&str], path: &str| {
        let earlier = collector.requests().len();
        world.model.will([Answer::shell("echo private known-5e2a7c9b 'quoted\"-7d1f'; false")]);
        let mut command = world.agent(flags);
        run(command
            .arg("go")
            .env("MY_TOKEN", "known-5e2a7c9b")
            .env("MY_PASSWORD", "quoted\"-7d1f")
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url().replace("/v1", ""))
            .env("OTEL_EXPORTER_OTLP_HEADERS", "x-a=b%20c"))
        .ok();
        collector.requests().into_iter().skip(earlier).find(|request| request.target == path)
    };
    assert!(sent(&[], "/v1/traces").is_none());
    let traces = sent(&ON, "/v1/traces").unwrap();
    let spans = traces.body["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap();
    assert_eq!(
        spans.iter().map(|span| &span["name"]).collect::<Vec<_>>(),
        ["chat scripted", "execute_tool shell", "chat scripted", "invoke_agent hames"]
    );
    assert!(
        spans[..3]
            .iter()
            .all(|span| span["parentSpanId"] == spans[3]["spanId"] && span["traceId"] == spans[3]["traceId"])
    );
    assert!(
        spans[1]["status"]["code"] == 2
            && traces.header("x-a") == Some("b c")
            && !traces.body.to_string().contains("private")
    );
    assert_has(
        &sent(&ON, "/v1/metrics").unwrap().body.to_string(),
        &["gen_ai.client.token.usage", "gen_ai.client.operation.duration"],
    );
    let with_content = [&ON[..], &["--set", "parts.observer.otel.content=true"]].concat();
    let body = sent(&with_content, "/v1/traces").unwrap().body.to_string();
    assert_has(&body, &["echo private [masked secret: MY_TOKEN]"]);
    assert!(!body.contains("known-5e2a7c9b") && !body.contains("-7d1f"), "{body}");
}

#[test]
fn a_collector_that_never_answers_does_not_hold_up_the_work() {
    let (world, silent) = (World::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    world.model.will((0..80).map(|round| {
        Answer::call("todo", serde_json::json!({"items": [{"text": format!("{round}"), "status": "done"}]}))
    }));
    let endpoint = format!("parts.observer.otel.endpoint=http://{}", silent.local_addr().unwrap());
    world.exec(&[&ON[..], &["--set", &endpoint, "go"]].concat()).ok();
    assert_eq!(world.model.requests().len(), 81);
}
