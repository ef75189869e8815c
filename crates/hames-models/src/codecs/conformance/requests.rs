//! From a conversation to a request.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const SIGNED: [Api; 3] = [Api::Responses, Api::Messages, Api::Gemini];
const SIGNATURE: &str = "c2lnbmVk0001";

fn reads(count: usize) -> Answer {
    (0..count)
        .fold(Answer::text("Reading."), |answer, at| answer.and("read", json!({"path": at.to_string()})))
}

fn plain(api: Api, replies: Vec<Reply>) -> Value {
    sent(api, &profile(api, json!({})), &request(replies))
}

#[test]
fn requests_are_as_reviewed() {
    for api in ALL {
        let foreign = scripted(if api == Api::Messages { Api::Responses } else { Api::Messages }, &reads(1));
        let mut request = request(vec![foreign, scripted(api, &reads(2))]);
        let image = Content::Image(Image::new(Hash::of("png"), "image/png".into(), "a.png".into()));
        request.images.insert(Hash::of("png"), Arc::from(&b"png"[..]));
        request.items[0] = Arc::new(Item::User { content: vec![Content::text("go"), image.clone()] });
        if let Item::Step { results, .. } = Arc::make_mut(&mut request.items[2]) {
            let result = |status, content| Some(CallResult { status, content });
            *results = vec![result(CallStatus::Ok, vec![image]), result(CallStatus::Error, Vec::new())];
        }
        let schema = json!({"type": "object", "properties": {"a": {"type": "string"}}});
        request.settings = RequestSettings {
            max_output: Some(9_000),
            effort: Some(Effort::Max),
            output_schema: Some(schema),
            ..RequestSettings::default()
        };
        let settings = json!({"cache": true, "cache_ttl": "1h", "thinking": "level", "efforts": ["low", "high", "xhigh"]});
        insta::assert_snapshot!(api.name(), format!("{:#}", sent(api, &profile(api, settings), &request)));
    }
    let (mut request, budgeted) = (request(Vec::new()), json!({"thinking": "budget"}));
    request.settings.effort = Some(Effort::Medium);
    for api in [Api::Messages, Api::Gemini] {
        insta::assert_snapshot!(
            format!("{}-budget", api.name()),
            sent(api, &profile(api, budgeted.clone()), &request)
        );
    }
    request.settings.compact = true;
    insta::assert_snapshot!("compact", sent(Api::Responses, &profile(Api::Responses, json!({})), &request));
}

#[test]
fn signed_reasoning_returns_to_its_issuer_alone() {
    for api in SIGNED {
        for answer in [reads(0), reads(1)] {
            let (own, request) = (profile(api, json!({})), request(vec![scripted(api, &answer)]));
            assert!(sent(api, &own, &request).to_string().contains(SIGNATURE), "{api:?}");
            let others = [
                ModelProfile { model: "n".into(), ..own.clone() },
                ModelProfile { account: "b".into(), ..own.clone() },
            ];
            let elsewhere =
                ALL.into_iter().filter(|other| *other != api).map(|other| (other, profile(other, json!({}))));
            for (other, profile) in others.map(|profile| (api, profile)).into_iter().chain(elsewhere) {
                let body = sent(other, &profile, &request).to_string();
                assert!(
                    body.contains("Reading.") && !body.contains(SIGNATURE) && !body.contains("\"hm\""),
                    "{api:?} to {other:?}: {body}"
                );
            }
        }
    }
}

#[test]
fn redacted_reasoning_returns_unchanged_and_reasoning_that_was_cut_unsigned_does_not() {
    let start = |index: u64, block: &Value| json!({"type": "content_block_start", "index": index, "content_block": block});
    let (redacted, text) =
        (json!({"type": "redacted_thinking", "data": "x"}), json!({"type": "text", "text": "so"}));
    let cut = json!({"type": "message_delta", "delta": {"stop_reason": "max_tokens"}});
    let events = sse([
        start(0, &redacted),
        start(1, &text),
        start(2, &json!({"type": "thinking", "thinking": "half"})),
        cut,
    ]);
    let reply = receive(Api::Messages, &[events.as_bytes()]).unwrap().0;
    assert_eq!(plain(Api::Messages, vec![reply])["messages"][1]["content"], json!([redacted, text]));
}

#[test]
fn reasoning_that_is_encrypted_only_at_the_end_returns_and_without_that_no_item_keeps_its_id() {
    let call =
        json!({"type": "function_call", "id": "fc_1", "call_id": "c", "name": "read", "arguments": "{}"});
    let thought = |encrypted: Option<&str>| json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": encrypted});
    let replayed = |at_the_end| {
        let done = [thought(None), call.clone()]
            .map(|item| json!({"type": "response.output_item.done", "item": item}));
        let end = json!({"type": "response.completed", "response": {"output": [thought(at_the_end), call]}});
        let reply = receive(Api::Responses, &[sse(done.into_iter().chain([end])).as_bytes()]).unwrap().0;
        plain(Api::Responses, vec![reply])["input"].take()
    };
    assert_eq!((&replayed(Some("e"))[1], &replayed(Some("e"))[2]), (&thought(Some("e")), &call));
    assert_eq!(
        replayed(None)[1],
        json!({"type": "function_call", "call_id": "c", "name": "read", "arguments": "{}"})
    );
}

#[test]
fn gemini_gets_its_signature_on_the_same_call_and_a_stand_in_on_a_foreign_one() {
    let signatures = |origin| {
        let body = plain(Api::Gemini, vec![scripted(origin, &reads(3))]);
        let parts = body["contents"][1]["parts"].as_array().unwrap().iter().skip(1);
        parts
            .map(|part| json!([part["functionCall"]["args"]["path"], part["thoughtSignature"]]))
            .collect::<Value>()
    };
    assert_eq!(signatures(Api::Gemini), json!([["0", SIGNATURE], ["1", null], ["2", null]]));
    assert_eq!(
        signatures(Api::Chat),
        json!([["0", "skip_thought_signature_validator"], ["1", null], ["2", null]])
    );
}

#[test]
fn ids_that_must_be_nine_alphanumerics_are() {
    let body = sent(
        Api::Chat,
        &profile(Api::Chat, json!({"call_ids": "nine"})),
        &request(vec![scripted(Api::Chat, &reads(2))]),
    );
    assert_eq!(
        [&body["messages"][3]["tool_call_id"], &body["messages"][4]["tool_call_id"]],
        ["h00000001", "h00000002"]
    );
}

#[test]
fn awkward_schemas_are_adapted_and_a_hopeless_one_is_left_out_by_name() {
    let kind = |name: &str| json!({"type": "object", "properties": {"kind": {"const": name}, name: {"type": "string"}}, "required": ["kind", name]});
    let node = json!({"type": "object", "properties": {"children": {"type": "array", "items": {"$ref": "#/$defs/node"}}}});
    let schemas = [
        (
            "either",
            json!({"$schema": "https://json-schema.org/draft/2020-12/schema", "anyOf": [kind("a"), kind("b")]}),
        ),
        ("tree", json!({"$ref": "#/$defs/node", "$defs": {"node": node}})),
        ("bare", json!({"type": "object"})),
        ("remote", json!({"$ref": "https://example.com/schema.json"})),
    ];
    let tools = schemas.map(|(name, parameters)| ToolSpec::new(name.into(), "d".into(), parameters));
    let request = Request {
        prompt: Arc::new(Prompt { system: String::new(), tools: tools.into() }),
        ..request(Vec::new())
    };
    for api in ALL {
        let profile = profile(api, json!({}));
        let tools = sent(api, &profile, &request)["tools"].to_string();
        assert!(
            !tools.contains('$')
                && !tools.contains("remote")
                && tools.contains("const") == (api != Api::Gemini),
            "{tools}"
        );
        for piece in
            [r#""required":["kind"]"#, r#""items":{"type":"object"}"#, r#"{"type":"object","properties":{}}"#]
        {
            assert!(tools.contains(piece), "{piece} in {tools}");
        }
        let [notice] = &api.encode(&profile, &request).unwrap().notices[..] else { panic!("{api:?}") };
        assert!(notice.starts_with("the tool remote is left out"));
    }
}

#[test]
fn the_users_own_fields_are_added_and_cannot_raise_a_limit() {
    let request = Request {
        settings: RequestSettings { max_output: Some(500), ..Default::default() },
        ..request(Vec::new())
    };
    for api in [Api::Chat, Api::Messages] {
        let body = |limit: u64| {
            sent(
                api,
                &profile(api, json!({"body": {"top_k": 1, "max_tokens": limit, "messages": []}})),
                &request,
            )
        };
        assert_eq!(
            [&body(9_000)["top_k"], &body(9_000)["max_tokens"], &body(50)["max_tokens"]],
            [1, 500, 50]
        );
    }
}

fn any_item() -> impl Strategy<Value = Item> {
    let words = || prop::sample::select(&["", " \n", "words"][..]);
    let ids = prop::sample::select(vec![
        String::new(),
        "same".into(),
        "x".repeat(450),
        "a b|c".into(),
        "h00000002".into(),
    ]);
    let arguments = prop::sample::select(&["{}", "", "[1]", "{\"a\":", "{\"a\": 1}"][..]);
    let call = (ids, prop::sample::select(&["read", "", "a.b"][..]), arguments, words());
    let step = (prop::sample::select(&ALL[..]), words(), prop::collection::vec(call, 0..3)).prop_map(
        |(origin, text, calls)| {
            let mut reply = scripted(
                origin,
                &calls.iter().fold(Answer::text(text), |answer, _| answer.and("read", json!({}))),
            );
            let mut results = Vec::new();
            for (call, (id, name, arguments, result)) in reply.calls.iter_mut().zip(calls) {
                (call.provider_id, call.name, call.arguments) = (id, name.into(), arguments.into());
                results
                    .push(Some(CallResult { status: CallStatus::Ok, content: vec![Content::text(result)] }));
            }
            Item::Step { reply, results }
        },
    );
    prop_oneof![
        words().prop_map(|text| Item::User { content: vec![Content::text(text)] }),
        step.clone(),
        step
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_history_gives_a_valid_request_that_begins_with_the_one_before(items in prop::collection::vec(any_item(), 1..7)) {
        for api in ALL {
            let (profile, mut request, mut earlier) = (profile(api, json!({"cache": false})), request(Vec::new()), String::new());
            let mut ids = 1..;
            for mut item in items.clone() {
                if let Item::Step { reply, .. } = &mut item {
                    reply.calls.iter_mut().zip(&mut ids).for_each(|(call, id)| call.id = id);
                }
                request.items.push(Arc::new(item));
                let body = sent(api, &profile, &request);
                let conversation = ["messages", "input", "contents"].iter().find_map(|key| body.get(key)).unwrap().to_string();
                prop_assert!(conversation.starts_with(earlier.trim_end_matches(']')), "{earlier}\n{conversation}");
                earlier = conversation;
            }
        }
    }
}
