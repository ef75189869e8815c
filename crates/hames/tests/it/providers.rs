//! Presets, the catalogue and keys.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use hames_testkit::Answer;
use serde_json::{Value, json};

use crate::harness::*;

fn origin(world: &World) -> String {
    world.model.url().replace("/v1", "")
}

fn anthropic(world: &World, args: &[&str]) -> Command {
    let mut command = world.hames(args);
    command.env("ANTHROPIC_BASE_URL", origin(world));
    command
}

/// Puts a stand-in for a cloud's tool on the path. Its script can count its runs in `$n`.
fn with_tool(world: &World, command: &mut Command, name: &str, script: &str) {
    let (bin, runs) = (world.root.join("bin"), world.root.join("runs"));
    fs::create_dir_all(&bin).unwrap();
    fs::write(
        bin.join("script"),
        format!("echo \"$*\" >> {0}; n=$(wc -l < {0} | tr -d ' '); {script}", runs.display()),
    )
    .unwrap();
    // Written by a child, so that no other test's fork holds it open for writing when it is run.
    let install = format!("printf '#!/bin/sh\\n. %s/script' \"$PWD\" > {name}; chmod +x {name}");
    run(world.command("sh").args(["-c", &install]).current_dir(&bin)).ok();
    command.env("PATH", format!("{}:{}", bin.display(), std::env::var("PATH").unwrap()));
}

#[test]
fn a_name_and_the_usual_key_variable_are_enough_and_a_resume_needs_only_the_key() {
    let world = World::new();
    let presets = [
        ("openai/gpt-5.5", "OPENAI_API_KEY", "OPENAI_BASE_URL", "/responses", "authorization"),
        (
            "anthropic/claude-sonnet-5-5",
            "ANTHROPIC_API_KEY",
            "ANTHROPIC_BASE_URL",
            "/v1/messages",
            "x-api-key",
        ),
        (
            "anthropic/claude-sonnet-5-5",
            "ANTHROPIC_AUTH_TOKEN",
            "ANTHROPIC_BASE_URL",
            "/v1/messages",
            "authorization",
        ),
        (
            "google/gemini-3.8-flash",
            "GEMINI_API_KEY",
            "GOOGLE_GEMINI_BASE_URL",
            "/v1beta/models/gemini-3.8-flash:streamGenerateContent?alt=sse",
            "x-goog-api-key",
        ),
        (
            "deepseek/deepseek-flash",
            "DEEPSEEK_API_KEY",
            "DEEPSEEK_BASE_URL",
            "/chat/completions",
            "authorization",
        ),
        (
            "openrouter/anthropic/claude-sonnet-5.5",
            "OPENROUTER_API_KEY",
            "OPENROUTER_BASE_URL",
            "/chat/completions",
            "authorization",
        ),
        (
            "azure/gpt-5.5",
            "AZURE_OPENAI_API_KEY",
            "AZURE_OPENAI_ENDPOINT",
            "/openai/v1/responses",
            "authorization",
        ),
    ];
    for (model, key, address, target, header) in presets {
        let hames = |args: &[&str]| {
            run(world
                .hames(args)
                .env(key, KEY)
                .env(address, origin(&world))
                .env("HAMES_API_KEY", "not-for-providers"))
        };
        hames(&["exec", "--model", model, "--budget-usd", "5", "go"]).ok();
        let first = world.model.last();
        assert!(first.target == target && first.header(header).unwrap().ends_with(KEY), "{model}: {first:?}");
        assert!(first.raw.len() <= 8 << 10, "{model}: {} bytes", first.raw.len());
        let tools = first.body["tools"].to_string();
        assert_eq!(
            (tools.contains("\"apply_patch\""), tools.contains("\"edit\"")),
            (model.contains("gpt"), !model.contains("gpt"))
        );
        hames(&["exec", "--continue", "again"]).ok();
        assert!(world.model.last().extends(&first), "{model}");
    }
}

#[test]
fn a_wrong_model_or_a_missing_key_or_price_names_the_remedy() {
    let world = World::new();
    for (args, remedy) in [
        (&["--model", "anthropic/x"][..], "set ANTHROPIC_API_KEY, or run `hames login anthropic`"),
        (&["--model", "claude-sonnet-5-5"], "Did you mean anthropic/claude-sonnet-5-5?"),
        (&["--model", "Antropic/x"], "Did you mean anthropic/x?"),
        (&["--model", "vertex/gemini-x"], "GOOGLE_CLOUD_PROJECT is not set"),
        (&["--model", "mine/x", "--set", "providers.mine.api=chat"], "needs a `base_url`"),
        (&["--model", "vllm/x", "--set", "providers.vllm.base_ulr=x"], "did you mean `base_url`?"),
        (&["--model", "vllm/x", "--set", "providers.vllm.api_key=x"], "keys are not read from configuration"),
        (&["--model", "vllm/x", "--set", "parts.model.prices.input=1"], "needs both `input` and `output`"),
        (&["--model", "vllm/x", "--set", "parts.model.prices.input=-1"], "from 0 to a million"),
        (
            &[
                "--model",
                "vllm/x",
                "--budget-usd",
                "1",
                "--fallback",
                "mine/a.b",
                "--set",
                "providers.mine.base_url=http://localhost:1",
            ],
            "models.\"mine/a.b\".prices.input",
        ),
    ] {
        run(world.hames(&["exec", "go"]).args(args)).fails(2, remedy);
    }
}

#[test]
fn a_gateway_of_ones_own_gets_its_headers_and_its_key_reaches_nothing_else() {
    let world = World::new();
    let config = format!(
        "model = 'corp/big-1.5'\n[providers.corp]\nbase_url = '{}'\napi = 'messages'\nkey_env = 'CORP_PASS'\n\
         headers = {{ x-team = 'blue', x-extra = '{{CORP_EXTRA}}' }}\n[models.\"corp/big-1.5\"]\nmax_output = 777\n",
        world.model.url()
    );
    fs::write(world.home.join("config.toml"), config).unwrap();
    world.write("copy", KEY);
    world.model.will([Answer::shell("env; cat copy")]);
    run(world.hames(&["exec", "go"]).env("CORP_PASS", KEY).env("CORP_EXTRA", "extra-8d1c5a90")).ok();
    let last = world.model.last();
    assert_eq!(
        ["x-api-key", "x-team", "x-extra"].map(|name| last.header(name)),
        [KEY, "blue", "extra-8d1c5a90"].map(Some)
    );
    assert_eq!((&last.body["model"], &last.body["max_tokens"]), (&json!("big-1.5"), &json!(777)));
    assert!(
        ![KEY, "extra-8d1c5a90", "CORP_PASS="].iter().any(|secret| world.log().contains(secret)),
        "{}",
        world.log()
    );

    run(anthropic(&world, &["exec", "--model", "anthropic/x", "go"])
        .env("ANTHROPIC_CUSTOM_HEADERS", "X-A: 1\r\nX-B: b: 2\n"))
    .ok();
    assert_eq!(
        ["x-a", "x-b"].map(|name| world.model.last().header(name).map(String::from)),
        [Some("1".into()), Some("b: 2".into())]
    );
}

#[test]
fn a_fallback_to_another_provider_gets_that_providers_key() {
    let world = World::new();
    world.model.will([Answer::shell("true"), Answer::error(402, "insufficient balance")]);
    let mut command = world.agent(&["--fallback", "anthropic/x", "go"]);
    run(command.env("ANTHROPIC_BASE_URL", origin(&world)).env("ANTHROPIC_API_KEY", "other")).ok();
    let last = world.model.last();
    assert_eq!(
        (&*last.target, last.header("x-api-key"), last.header("authorization")),
        ("/v1/messages", Some("other"), None)
    );
}

#[test]
fn a_key_from_login_is_private_used_masked_and_removed() {
    let world = World::new();
    run_with_input(&mut world.hames(&["login", "anthropic"]), b"two words").fails(2, "not a key");
    run_with_input(&mut world.hames(&["login", "Anthropic"]), format!("\u{feff}{KEY}\r\n").as_bytes()).ok();
    assert_eq!(
        fs::metadata(world.home.join("keys/anthropic.key")).unwrap().permissions().mode() & 0o777,
        0o600
    );
    world.write("copy", KEY);
    world.model.will([Answer::shell("cat copy"), Answer::error(401, &format!("bad key {KEY}"))]);
    let failed = run(&mut anthropic(&world, &["exec", "--model", "anthropic/x", "go"]))
        .fails(4, "`hames login anthropic`");
    assert_eq!(world.model.last().header("x-api-key"), Some(KEY));
    assert!(![failed.stderr, world.log(), world.sessions(&["export"]).ok().stdout].concat().contains(KEY));
    run(&mut world.hames(&["login", "anthropic", "--remove"])).ok();
    run(&mut anthropic(&world, &["exec", "--continue"])).fails(2, "needs a key");
}

#[test]
fn short_lived_credentials_are_fetched_once_and_renewed_when_they_are_refused() {
    let aws = r#"echo "{\"AccessKeyId\": \"AKID$n\", \"SecretAccessKey\": \"s\", \"SessionToken\": \"t\"}""#;
    let token = "echo token-5c1e9f7a-$n";
    let clouds = [
        (
            "vertex/claude-x",
            "gcloud",
            token,
            "ANTHROPIC_VERTEX_BASE_URL",
            "/projects/p/locations/global/publishers/anthropic/models/claude-x:streamRawPredict",
        ),
        (
            "vertex/gemini-x",
            "gcloud",
            token,
            "GOOGLE_VERTEX_BASE_URL",
            "/v1/projects/p/locations/global/publishers/google/models/gemini-x:streamGenerateContent?alt=sse",
        ),
        ("azure/x", "az", token, "AZURE_OPENAI_ENDPOINT", "/openai/v1/responses"),
        ("bedrock/anthropic.x", "aws", aws, "ANTHROPIC_BEDROCK_MANTLE_BASE_URL", "/v1/messages"),
    ];
    for (model, tool, script, address, target) in clouds {
        let world = World::new();
        let mut answers =
            [Answer::shell("true"), Answer::error(401, "expired"), Answer::shell("true")].into_iter();
        world.model.answer_with(move |request| {
            answers.next().unwrap_or(Answer::error(400, request.header("authorization").unwrap()))
        });
        let mut command = world.hames(&["exec", "--model", model, "go"]);
        with_tool(&world, &mut command, tool, script);
        let failed =
            run(command.env(address, origin(&world)).env("GOOGLE_CLOUD_PROJECT", "p").env("AWS_REGION", "r"))
                .fails(4, "masked secret");
        let keys: Vec<_> = world
            .model
            .requests()
            .iter()
            .map(|request| request.header("authorization").unwrap().replace("Bearer ", ""))
            .collect();
        assert!(
            keys.len() == 4 && keys[0] == keys[1] && keys[1] != keys[2] && keys[2] == keys[3],
            "{model}: {keys:?}"
        );
        assert!(
            !(failed.stderr + &world.log()).contains(&keys[3]) && world.model.last().target == target,
            "{model}"
        );
    }
}

#[test]
fn a_key_command_supplies_the_key_and_its_failure_is_told() {
    let world = World::new();
    world.exec(&["--set", "parts.model.key_command=echo from-command", "go"]).ok();
    assert_eq!(world.model.last().header("authorization"), Some("Bearer from-command"));
    world
        .exec(&["--set", "parts.model.key_command=echo vault is locked >&2; exit 1", "go"])
        .fails(4, "key_command: vault is locked");
}

#[test]
fn the_catalogue_is_refreshed_on_request_and_a_resumed_session_keeps_its_request_shape() {
    let world = World::new();
    let listed = |word: &str| {
        serde_json::from_str::<Value>(&run(&mut world.hames(&["models", word, "--json"])).ok().stdout)
            .unwrap()
    };
    let exec =
        |args: &[&str]| run(anthropic(&world, &["exec", "go"]).args(args).env("ANTHROPIC_API_KEY", KEY)).ok();
    exec(&["--model", "anthropic/claude-sonnet-5-5"]);
    let table = json!({"claude-sonnet-5-5": {
        "litellm_provider": "anthropic", "mode": "chat", "supports_function_calling": true, "max_input_tokens": 500_000,
        "input_cost_per_token": 3e-6, "output_cost_per_token": 15e-6, "cache_creation_input_token_cost_above_1hr": 6e-6,
        "input_cost_per_token_above_200k_tokens": 6e-6, "output_cost_per_token_above_200k_tokens": 22.5e-6,
    }});
    world.write("empty.json", "{}");
    run(&mut world.hames(&["models", "--refresh", "empty.json"])).fails(1, "The catalogue is unchanged");
    world.model.will([Answer::Raw(table.to_string())]);
    run(&mut world.hames(&["models", "--refresh", &world.model.url()])).ok();
    let prices = json!({"input": 3.0, "output": 15.0, "cache_write_long": 6.0, "tiers": [{"input": 6.0, "output": 22.5, "above": 200_000}]});
    assert_eq!(
        listed("Anthropic/claude-SONNET-5-5"),
        json!([{"name": "anthropic/claude-sonnet-5-5", "context_window": 500_000, "max_output": null, "prices": prices}])
    );
    assert!(listed("openai").as_array().unwrap().len() > 10);
    exec(&["--continue"]);
    assert_eq!(world.model.last().body["thinking"]["type"], "adaptive");
    let cost =
        run(&mut world.hames(&["cost", "--json", "--reprice", "anthropic/claude-sonnet-5-5"])).ok().stdout;
    assert_has(&cost, &["0.0009"]);
}

#[test]
fn the_doctor_tells_a_model_that_calls_tools_from_one_that_does_not() {
    let world = World::new();
    let doctor = || {
        run(anthropic(&world, &["doctor", "--model", "anthropic/claude-sonnet-5-5"])
            .env("ANTHROPIC_API_KEY", KEY))
    };
    world.model.answer_with(|request| match request.messages() {
        [.., _, result] => Answer::text(&result.to_string()),
        _ => Answer::call("read", json!({"path": "word.txt"})),
    });
    assert_has(&doctor().ok().stdout, &["from ANTHROPIC_API_KEY", "1000000 tokens", "ok   tool calls"]);
    world.model.will([]);
    doctor().fails(1, "without a template for tools");
    world.model.will([Answer::error(401, "bad key")]);
    doctor().fails(4, "check the key from ANTHROPIC_API_KEY");
    run(&mut world.hames(&["doctor"])).fails(2, "no model is configured");
}
