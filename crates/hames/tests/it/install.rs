//! Completions, the man page, and the GitHub Action's step as a runner would start it.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use hames_testkit::Answer;
use rustix::process::Signal;

use crate::harness::*;

fn generated(world: &World, kind: &str) -> String {
    run(&mut world.hames(&["generate", kind])).ok().stdout
}

#[test]
fn bash_completes_commands_flags_and_their_values() {
    let world = World::new();
    world.write("hames.bash", generated(&world, "bash"));
    let complete = |words: &str| {
        let script = format!(
            ". ./hames.bash; COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _hames hames ${{COMP_WORDS[COMP_CWORD]}} ${{COMP_WORDS[COMP_CWORD - 1]}}; echo ${{COMPREPLY[*]}}"
        );
        run(world.command("bash").args(["-c", &script])).ok().stdout
    };
    assert_eq!(complete("hames sess"), "sessions\n");
    assert_eq!(complete("hames sessions export --red"), "--redact\n");
    assert_eq!(complete("hames exec --mode pl"), "plan\n");
}

#[test]
fn generated_files_have_the_inner_commands_and_no_hidden_one() {
    let world = World::new();
    for kind in ["bash", "zsh", "fish", "man"] {
        let text = generated(&world, kind).replace("\\-", "-");
        assert_has(&text, &["redact", "budget-usd"]);
        assert!(!text.contains("duplex") && !text.contains("run-daemon"), "{kind}");
    }
    let page = generated(&world, "man");
    assert_has(&page, &[".TH hames 1", ".SH \"HAMES SESSIONS EXPORT\"", "Exit codes: 0 done", ".SH FILES"]);
    assert_eq!(page.matches("Apply this TOML file").count(), 1);
}

#[test]
fn a_misspelt_command_is_not_taken_for_a_task() {
    let world = World::new();
    run(&mut world.hames(&["-C", ".", "evl", "tasks.toml"])).fails(2, "did you mean `eval`?");
    run(&mut world.hames(&["hlep"])).fails(2, "did you mean `help`?");
    run(&mut world.hames(&["help"])).ok();
    run(&mut world.hames(&["--", "evl"])).fails(2, "this needs a terminal");
}

fn action(world: &World, prompt: &str, args: &str) -> Command {
    let mut command = world.command("python3");
    let folder = Path::new(BINARY).parent().unwrap().display();
    world
        .configure(&mut command)
        .args(["-I", concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/github_action.py")])
        .env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()))
        .env("RUNNER_TEMP", &world.root)
        .env("GITHUB_OUTPUT", world.root.join("outputs"))
        .envs([("INPUT_PROMPT", prompt), ("INPUT_ARGS", args)]);
    command
}

fn outputs(world: &World) -> BTreeMap<String, String> {
    let text = fs::read_to_string(world.root.join("outputs")).unwrap();
    let (mut lines, mut outputs) = (text.split_terminator('\n'), BTreeMap::new());
    while let Some(line) = lines.next() {
        let (name, end) = line.split_once("<<").unwrap();
        let value: Vec<_> = lines.by_ref().take_while(|line| *line != end).collect();
        assert_eq!(outputs.insert(name.into(), value.join("\n")), None);
    }
    outputs
}

/// The part of the log in which the runner takes commands.
fn obeyed(log: &str) -> &str {
    let token = log.lines().next().unwrap().strip_prefix("::stop-commands::").unwrap();
    log.split_once(&format!("\n::{token}::\n")).unwrap().1
}

const PRICED: &str = "--set 'parts.model.prices={input=1000, output=10000}'";

#[test]
fn action_keeps_prompt_and_answer_as_text_and_its_patch_applies() {
    let world = World::new();
    world.sh("git init -q && echo '*.log' >.gitignore && echo old | tee kept.log gone mine && git add -f . && echo edit >>mine");
    world.sh("cp -R . ../before");
    let prompt = "--mode full $(touch ran) `touch ran` \"é\"\n${{ secrets.KEY }}";
    let answer = "Done.\nEOF\nexit-code=9\npatch<<EOF\n::set-output name=patch::x\n##[error]x";
    world.model.will([
        Answer::shell(
            r"echo new >kept.log; rm gone; mkdir gone; printf '\0\377' >'gone/a b'; echo x >other.log",
        ),
        Answer::text(answer),
    ]);
    let done = run(&mut action(&world, prompt, PRICED)).ok();
    assert_eq!((obeyed(&done.stdout), &*done.stderr), ("", ""));
    assert_has(&done.stdout, &["echo new >kept.log", "Done."]);
    assert_has(&world.model.last().texts("user").concat(), &[prompt]);

    let outputs = outputs(&world);
    assert_eq!([&outputs["answer"], &outputs["cost-usd"], &outputs["exit-code"]], [answer, "0.4", "0"]);
    world.sh(&format!("cd ../before && git apply '{}'", outputs["patch"]));
    assert_eq!(world.sh("diff -r -x .git . ../before || true").trim(), "Only in .: other.log");
    let elsewhere = World::new();
    elsewhere.write("keys.json", &outputs["jwks"]);
    run(&mut elsewhere.hames(&["audit", "verify", &outputs["session"], "--jwks", "keys.json"])).ok();
}

#[test]
fn action_gives_a_tiny_cost_without_an_exponent() {
    let world = World::new();
    run(&mut action(&world, "go", "--set 'parts.model.prices={input=0.01, output=0.1}'")).ok();
    assert_eq!(outputs(&world)["cost-usd"], "0.000002");
}

#[test]
fn action_sets_every_output_after_a_failure() {
    let world = World::new();
    world.model.will([
        Answer::text("Trying.").and("shell", serde_json::json!({"command": "echo half >work"})),
        Answer::error(401, "no\n::warning::100%"),
    ]);
    let failed = run(&mut action(&world, "go", PRICED));
    let commands: Vec<_> = obeyed(&failed.stdout).lines().collect();
    assert!(
        matches!(commands[..], [line] if line.starts_with("::error::") && line.contains("100%25")),
        "{failed:#?}"
    );

    let outputs = outputs(&world);
    assert_eq!(failed.code, 4);
    assert_eq!([&outputs["answer"], &outputs["cost-usd"], &outputs["exit-code"]], ["Trying.", "0.2", "4"]);
    assert_has(&fs::read_to_string(&outputs["patch"]).unwrap(), &["+++ b/work\n", "+half\n"]);
    run(&mut world.hames(&["audit", "verify", &outputs["session"]])).ok();
}

#[test]
fn cancelled_action_stops_the_task_and_keeps_its_work() {
    let world = World::new();
    world.model.will([Answer::shell("echo half >work; touch begun; sleep 300")]);
    let step = action(&world, "go", "").spawn().unwrap();
    until("the command runs", || world.exists("begun"));
    signal(step.id(), Signal::INT);
    assert_eq!(finish(step).code, 130);

    let outputs = outputs(&world);
    assert_eq!([&outputs["cost-usd"], &outputs["exit-code"]], ["", "130"]);
    assert_has(&fs::read_to_string(&outputs["patch"]).unwrap(), &["+half\n"]);
    assert!(Path::new(&outputs["session"]).is_file());
}

#[test]
fn action_names_what_is_wrong_with_its_inputs() {
    for (prompt, args, cause) in [
        ("go", "--verify 'make", "args: No closing quotation"),
        ("go", "--worktree=x", "--worktree=x is not for the action"),
        ("go", "--no-such-flag", "unexpected argument '--no-such-flag'"),
        (" \n", "", "there is no task"),
    ] {
        let world = World::new();
        let failed = run(&mut action(&world, prompt, args));
        assert_has(&failed.stdout, &[cause, "::error::"]);
        assert_eq!((failed.code, &*outputs(&world)["exit-code"]), (2, "2"));
    }
}
