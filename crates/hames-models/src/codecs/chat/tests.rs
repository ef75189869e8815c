use hames_protocol::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::codecs::Api;
use crate::codecs::conformance::{profile, receive, request, sent, sse};

fn delta(delta: Value) -> Value {
    json!({"choices": [{"delta": delta}]})
}

fn finish(reason: &str) -> Value {
    json!({"choices": [{"delta": {}, "finish_reason": reason}]})
}

fn reply_to(chunks: impl IntoIterator<Item = Value>) -> (Reply, Usage) {
    receive(Api::Chat, &[sse(chunks).as_bytes(), b"data: [DONE]\n\n"]).unwrap()
}

fn calls(pieces: Value) -> Vec<String> {
    let chunks = pieces.as_array().unwrap().iter().map(|piece| delta(json!({"tool_calls": [piece]})));
    reply_to(chunks.chain([finish("tool_calls")]))
        .0
        .calls
        .iter()
        .map(|call| format!("{} {}", call.name, call.arguments))
        .collect()
}

fn piece(index: Option<u64>, id: Option<&str>, name: Option<&str>, arguments: &str) -> Value {
    json!({"index": index, "id": id, "function": {"name": name, "arguments": arguments}})
}

#[test]
fn sloppy_call_deltas_yield_the_right_calls() {
    let (i0, i1, i2, a, b) = (Some(0), Some(1), Some(2), Some("a"), Some("b"));
    let (read, write) = (Some("read"), Some("write"));
    let streams = [
        (
            "no index",
            json!([
                piece(None, a, read, "{\"x\""),
                piece(None, None, None, ":1}"),
                piece(None, b, write, "{}")
            ]),
        ),
        ("from index 1", json!([piece(i1, a, read, "{\"x\":1}"), piece(i2, b, write, "{}")])),
        ("no ids", json!([piece(i0, None, read, "{\"x\":1}"), piece(i1, None, write, "{}")])),
        ("neither", json!([piece(None, None, read, "{\"x\":1}"), piece(None, None, write, "{}")])),
        (
            "empty ids",
            json!([
                piece(i0, a, read, "{\"x\""),
                piece(i0, Some(""), Some(""), ":1}"),
                piece(i1, b, write, "{}"),
                piece(i2, Some(""), None, "")
            ]),
        ),
        (
            "arguments first",
            json!([
                piece(i0, a, None, "{\"x\":1}"),
                piece(i0, None, read, ""),
                piece(i1, b, None, "{}"),
                piece(i1, None, write, "")
            ]),
        ),
        (
            "one index for all",
            json!([piece(i0, a, read, "{\"x\":1}"), piece(i0, b, write, ""), piece(i0, None, None, "{}")]),
        ),
        ("one id for all", json!([piece(i0, a, read, "{\"x\":1}"), piece(i1, a, write, "{}")])),
        (
            "interleaved",
            json!([
                piece(i0, a, read, "{\"x\""),
                piece(i1, b, write, "{"),
                piece(i0, None, None, ":1}"),
                piece(i1, None, None, "}")
            ]),
        ),
        (
            "interleaved by id",
            json!([piece(None, a, read, "{\"x\""), piece(None, b, write, "{}"), piece(None, a, None, ":1}")]),
        ),
        (
            "repeated name",
            json!([
                piece(i0, a, read, "{\"x\""),
                piece(i0, a, read, ":1}"),
                piece(i0, a, read, ""),
                piece(i1, b, write, "{}")
            ]),
        ),
        (
            "a new id on each piece",
            json!([
                piece(i0, a, read, "{\"x\""),
                piece(i0, Some("z"), None, ":1}"),
                piece(i1, b, write, "{}")
            ]),
        ),
        (
            "arguments as an object",
            json!([{"function": {"name": "read", "arguments": {"x": 1}}}, piece(None, None, write, "{}")]),
        ),
    ];
    for (name, pieces) in streams {
        assert_eq!(calls(pieces), ["read {\"x\":1}", "write {}"], "{name}");
    }
    let twice = json!([
        piece(None, None, read, ""),
        piece(None, None, None, "{}"),
        piece(None, None, read, ""),
        piece(None, None, None, "{}")
    ]);
    assert_eq!(calls(twice), ["read {}", "read {}"]);
}

#[test]
fn usage_counts_each_token_once() {
    let counted = |reports: Value| {
        let chunks = reports.as_array().unwrap().iter().map(|usage| json!({"choices": [], "usage": usage}));
        let Usage { input, cache_read, output, estimated, .. } =
            reply_to([delta(json!({"content": "12345678"})), finish("stop")].into_iter().chain(chunks)).1;
        (input, cache_read, output, estimated)
    };
    assert_eq!(
        counted(
            json!([{"prompt_tokens": 9, "completion_tokens": 1}, {"prompt_tokens": 9, "completion_tokens": 5}, null])
        ),
        (9, 0, 5, false)
    );
    assert_eq!(
        counted(
            json!([{"prompt_tokens": 100, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 80}}])
        ),
        (20, 80, 5, false)
    );
    assert_eq!(
        counted(json!([{"prompt_tokens": 20, "completion_tokens": 5, "prompt_cache_hit_tokens": 80}])),
        (20, 80, 5, false)
    );
    assert_eq!(
        counted(
            json!([{"prompt_tokens": 9, "completion_tokens": 5, "total_tokens": 44, "completion_tokens_details": {"reasoning_tokens": 30}}])
        ),
        (9, 0, 35, false)
    );
    assert_eq!(counted(json!([])), (42, 0, 2, true));
    assert_eq!(counted(json!([{"prompt_tokens": 0, "completion_tokens": 0}])), (42, 0, 2, true));
}

fn messages(model: &str, settings: Value, replies: Vec<Reply>) -> Value {
    let profile = ModelProfile { model: model.into(), ..profile(Api::Chat, settings) };
    sent(Api::Chat, &profile, &request(replies))["messages"].as_array().unwrap()[2..].into()
}

#[test]
fn reasoning_and_signatures_return_to_their_origin_alone() {
    let detail = |text: &str, signature: Option<&str>| {
        delta(
            json!({"reasoning": text, "reasoning_details": [{"type": "reasoning.text", "index": 0, "text": text, "signature": signature}]}),
        )
    };
    let call = json!({"index": 0, "id": "a", "function": {"name": "read", "arguments": "{}"}, "extra_content": {"google": {"thought_signature": "s"}}});
    let (reply, _) = reply_to([
        detail("so ", None),
        detail("then", Some("sig")),
        delta(json!({"tool_calls": [call]})),
        finish("tool_calls"),
    ]);
    let function = json!({"name": "read", "arguments": "{}"});
    let own = json!({
        "role": "assistant", "content": null, "reasoning": "so then",
        "reasoning_details": [{"type": "reasoning.text", "index": 0, "text": "so then", "signature": "sig"}],
        "tool_calls": [{"type": "function", "id": "a", "function": function, "extra_content": {"google": {"thought_signature": "s"}}}],
    });
    assert_eq!(messages("m", json!({}), vec![reply.clone()])[0], own);
    let foreign = json!({"role": "assistant", "content": null, "tool_calls": [{"type": "function", "id": "h00000001", "function": function}]});
    assert_eq!(messages("other", json!({}), vec![reply.clone()])[0], foreign);

    let refuses_reasoning = messages("m", json!({"replay_reasoning": false}), vec![reply.clone()]);
    assert!(!refuses_reasoning.to_string().contains("so then"));
    let strict =
        messages("other", json!({"reasoning_required": true, "signature_stand_in": true}), vec![reply]);
    assert_eq!(strict[0]["reasoning_content"], " ");
    assert_eq!(
        strict[0]["tool_calls"][0]["extra_content"]["google"]["thought_signature"],
        "skip_thought_signature_validator"
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn calls_survive_any_mix_of_missing_fields_and_piece_sizes(
        wanted in prop::collection::vec(("read|write", "[a-z{} é]{0,12}"), 1..5),
        first_index in prop::option::of(0..3u64),
        one_index: bool,
        ids: bool,
        repeats: bool,
        size in 1..9usize,
    ) {
        let wanted: Vec<_> = wanted.into_iter().map(|(name, text)| (name, json!({"a": {"b": text}}).to_string())).collect();
        let mut pieces = Vec::new();
        for (number, (name, arguments)) in wanted.iter().enumerate() {
            let (index, id) = (first_index.map(|first| first + if one_index { 0 } else { number as u64 }), format!("id{number}"));
            for (at, part) in arguments.chars().collect::<Vec<_>>().chunks(size).enumerate() {
                let labelled = at == 0 || repeats;
                pieces.push(piece(index, Some(&*id).filter(|_| ids && labelled), Some(&**name).filter(|_| labelled), &String::from_iter(part)));
            }
        }
        prop_assert_eq!(calls(pieces.into()), wanted.iter().map(|(name, arguments)| format!("{name} {arguments}")).collect::<Vec<_>>());
    }
}
