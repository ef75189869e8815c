//! From a stream to a reply.

use hames_kernel::parts::ModelErrorKind;

use super::*;

fn two_calls() -> Answer {
    Answer::text("é 🦀").and("write", json!({"c": "日本"})).and("read", json!({}))
}

fn calls(reply: &Reply) -> Vec<String> {
    let compact = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    reply.calls.iter().map(|call| format!("{} {}", call.name, compact(&call.arguments))).collect()
}

fn split_at_every_byte(api: Api, body: &[u8]) -> (Reply, Usage) {
    let whole = receive(api, &[body]).unwrap();
    for at in 0..body.len() {
        assert_eq!(receive(api, &[&body[..at], &body[at..]]).unwrap(), whole, "{api:?} at {at}");
    }
    assert_eq!(receive(api, &body.chunks(1).collect::<Vec<_>>()).unwrap(), whole);
    whole
}

#[test]
fn a_stream_split_at_any_byte_decodes_alike() {
    for api in ALL {
        let body = wire(api).events(1, &two_calls()).concat();
        let sloppy = if api == Api::Ollama { body.clone() } else { format!(": ping\n\n{body}") };
        for body in [&body, sloppy.replace('\n', "\r\n").trim_end()] {
            let (reply, usage) = split_at_every_byte(api, body.as_bytes());
            assert_eq!((&*reply.text, reply.stop), ("é 🦀", Stop::End), "{api:?}");
            assert_eq!(calls(&reply), [r#"write {"c":"日本"}"#, "read {}"], "{api:?}");
            assert_eq!(usage, Usage { input: 100, output: 10, ..Usage::default() }, "{api:?}");
        }
    }
}

#[test]
fn streams_recorded_from_real_servers_decode() {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recorded");
    for server in ["llamacpp", "ollama"] {
        for api in [Api::Chat, Api::Responses, Api::Messages] {
            let body = std::fs::read(folder.join(format!("{server}-{}.sse", api.name()))).unwrap();
            let (reply, usage) = split_at_every_byte(api, &body);
            let [call] = &reply.calls[..] else { panic!("{server} {api:?}: {reply:?}") };
            let arguments: Value = serde_json::from_str(&call.arguments).unwrap();
            assert_eq!(
                (&*call.name, arguments),
                ("write", json!({"path": "hello.txt", "content": "Hello, world!"}))
            );
            assert!(
                usage.all_input() > 200 && usage.all_input() < 230 && !usage.estimated,
                "{server} {api:?}: {usage:?}"
            );
        }
    }
}

#[test]
fn a_stream_that_ends_early_or_holds_an_error_fails_and_yields_no_call() {
    for api in ALL {
        let events = wire(api).events(1, &two_calls());
        let (start, end) = events.split_at(events.len() - 2);
        let start = start.concat();
        for at in 0..=start.len() {
            assert_eq!(
                receive(api, &[&start.as_bytes()[..at]]).unwrap_err().kind,
                ModelErrorKind::Passing,
                "{api:?} at {at}"
            );
        }
        let error = match api {
            Api::Ollama => "{\"error\": \"overloaded\"}\n".into(),
            Api::Responses => {
                sse([json!({"type": "response.failed", "response": {"error": {"message": "overloaded"}}})])
            }
            _ => sse([json!({"type": "error", "error": {"message": "overloaded"}})]),
        };
        let error = receive(api, &[start.as_bytes(), error.as_bytes(), end.concat().as_bytes()]).unwrap_err();
        assert!(
            error.kind == ModelErrorKind::Passing && error.message.contains("overloaded"),
            "{api:?}: {error}"
        );
    }
}

#[test]
fn the_call_that_the_output_limit_ends_is_marked_as_cut() {
    let Answer::Reply { text, calls, tokens, .. } = two_calls() else { unreachable!() };
    for api in ALL {
        let reply = scripted(
            api,
            &Answer::Reply { text: text.clone(), calls: calls.clone(), cut_by_limit: true, tokens },
        );
        assert_eq!(
            (reply.stop, reply.calls[0].cut, reply.calls[1].cut),
            (Stop::Length, false, true),
            "{api:?}"
        );
    }
}

#[test]
fn usage_that_is_missing_is_estimated() {
    for api in ALL {
        let (_, usage) =
            receive(api, &[wire(api).events(1, &two_calls().using(0, 0)).concat().as_bytes()]).unwrap();
        assert!(usage.estimated && usage.input == ESTIMATE && usage.output > 0, "{api:?}: {usage:?}");
    }
}

#[test]
fn each_token_is_counted_once() {
    let wanted =
        Usage { input: 10, cache_read: 80, cache_write: 30, output: 25, reasoning: 20, ..Usage::default() };
    let details = json!({"cached_tokens": 80, "cache_write_tokens": 30});
    let streams = [
        (
            Api::Chat,
            vec![
                json!({"choices": [{"finish_reason": "stop"}], "usage": {"prompt_tokens": 120, "completion_tokens": 25, "cost": 0.5,
                "prompt_tokens_details": details, "completion_tokens_details": {"reasoning_tokens": 20}}}),
            ],
            Usage { billed_nanos: 500_000_000, ..wanted },
        ),
        (
            Api::Responses,
            vec![
                json!({"type": "response.completed", "response": {"usage": {"input_tokens": 120, "output_tokens": 25,
                "input_tokens_details": details, "output_tokens_details": {"reasoning_tokens": 20}}}}),
            ],
            wanted,
        ),
        (
            Api::Messages,
            vec![
                json!({"type": "message_start", "message": {"usage": {"input_tokens": 4, "output_tokens": 1, "cache_read_input_tokens": 80,
                    "cache_creation_input_tokens": 30, "cache_creation": {"ephemeral_1h_input_tokens": 12}}}}),
                json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"input_tokens": null, "output_tokens": 22,
                    "output_tokens_details": {"thinking_tokens": 20},
                    "iterations": [{"type": "compaction", "input_tokens": 6, "output_tokens": 3}, {"type": "message", "input_tokens": 4}]}}),
            ],
            Usage { cache_write_long: 12, ..wanted },
        ),
        (
            Api::Gemini,
            vec![
                json!({"usageMetadata": {"promptTokenCount": 90, "candidatesTokenCount": 2}}),
                json!({"candidates": [{"finishReason": "STOP"}], "usageMetadata": {"promptTokenCount": 90, "cachedContentTokenCount": 80,
                    "candidatesTokenCount": 5, "thoughtsTokenCount": 20}}),
            ],
            Usage { cache_write: 0, ..wanted },
        ),
    ];
    for (api, events, wanted) in streams {
        assert_eq!(receive(api, &[sse(events).as_bytes()]).unwrap().1, wanted, "{api:?}");
    }
}

#[test]
fn refusals_and_pauses_are_told_from_ends() {
    let reason = |reason: &str| json!({"type": "message_delta", "delta": {"stop_reason": reason}});
    for (api, event, stop) in [
        (Api::Messages, reason("refusal"), Stop::Refusal),
        (Api::Messages, reason("pause_turn"), Stop::Pause),
        (Api::Messages, reason("model_context_window_exceeded"), Stop::Length),
        (Api::Gemini, json!({"promptFeedback": {"blockReason": "SAFETY"}}), Stop::Refusal),
        (Api::Gemini, json!({"candidates": [{"finishReason": "RECITATION"}]}), Stop::Refusal),
        (
            Api::Responses,
            json!({"type": "response.incomplete", "response": {"incomplete_details": {"reason": "content_filter"}}}),
            Stop::Refusal,
        ),
    ] {
        assert_eq!(receive(api, &[sse([event]).as_bytes()]).unwrap().0.stop, stop);
    }
    let malformed = sse([json!({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]})]);
    assert_eq!(receive(Api::Gemini, &[malformed.as_bytes()]).unwrap_err().kind, ModelErrorKind::Passing);
}
