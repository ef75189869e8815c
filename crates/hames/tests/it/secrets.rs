//! Keys stay out of commands, logs and requests.

use hames_testkit::Answer;
use serde_json::json;

use crate::harness::*;

const TOKEN: &str = "ghp_9d8c7b6a5f4e3d2c1b0a";

#[test]
fn commands_get_no_provider_key_in_any_mode_and_other_secrets_are_masked() {
    for mode in ["auto", "full"] {
        let world = World::new();
        world.model.will([Answer::shell("env > dump; echo $GITHUB_TOKEN ollama")]);
        let variables = [
            ("ANTHROPIC_API_KEY", "sk-ant-0123456789abc"),
            ("OPENAI_API_KEY", "ollama"),
            ("COPY", KEY),
            ("GITHUB_TOKEN", TOKEN),
        ];
        run(world
            .agent(&["--mode", mode, "--set", "parts.env.pass_variables=['GITHUB_TOKEN']", "go"])
            .envs(variables))
        .ok();
        assert!(
            world.read("dump").contains(TOKEN)
                && !world.read("dump").contains("API_KEY")
                && !world.read("dump").contains(KEY)
        );
        assert_eq!(world.model.last().results(), ["[masked secret: GITHUB_TOKEN] ollama"]);
    }
}

#[test]
fn no_piece_of_a_key_reaches_the_log_or_the_model_however_it_is_cut() {
    let world = World::new();
    world.write(".env", format!("KEY={KEY}\n"));
    world.write("AGENTS.md", KEY);
    world.write("wide", format!("needle{}{KEY}\n", " ".repeat(280)));
    world.model.will([
        Answer::call("read", json!({"path": ".env"})).and("grep", json!({"pattern": "needle"})),
        Answer::shell("grep --color=always 4f9a .env"),
        Answer::shell("cut -c 5- .env | fold -w 5 | while read piece; do printf $piece; sleep 0.15; done"),
        Answer::shell("printf %14984s; cat .env; printf %50000s; cat .env; printf %14985s."),
    ]);
    let done = world.exec(&[&format!("use {KEY}")]).ok();
    let streamed: String =
        world.events("tool.output").iter().map(|output| output["text"].as_str().unwrap()).collect();
    let everything = [world.log(), streamed, world.model.last().body.to_string(), done.stderr].concat();
    assert!(!(0..=KEY.len() - 8).any(|at| everything.contains(&KEY[at..at + 8])));
    assert!(
        world.model.last().results().iter().all(|result| result.contains("[masked secret: HAMES_API_KEY]"))
    );
}

#[test]
fn a_mask_is_never_written_back_to_a_file() {
    let world = World::new();
    world.write(".env", format!("KEY={KEY}\nDEBUG=0\n"));
    let masked = "KEY=[masked secret: HAMES_API_KEY]\nDEBUG=1\n";
    let results = world.results([
        Answer::call("read", json!({"path": ".env"})),
        Answer::call("write", json!({"path": ".env", "content": masked})),
        Answer::call("tool_call", json!({"name": "shell", "arguments": json!({"command": format!("echo '{masked}' > .env")}).to_string()})),
        Answer::call("edit", json!({"path": ".env", "old_string": "DEBUG=0", "new_string": "DEBUG=1"})),
    ]);
    assert!(results[1..3].iter().all(|result| result.contains("only stands in for a secret")), "{results:?}");
    assert_eq!(world.read(".env"), format!("KEY={KEY}\nDEBUG=1\n"));
}
