//! The six guarantees, once with the built-in loop and once with one in Python.

use hames_testkit::{Answer, Received};
use serde_json::json;

use super::*;
use crate::budget::PRICED;

struct Looped {
    world: World,
    flags: Vec<String>,
}

fn is_planning(request: &Received) -> bool {
    request.texts("user").last().is_some_and(|text| text.contains("Write a short plan"))
}

impl Looped {
    fn agent(&self, args: &[&str]) -> std::process::Command {
        let mut command = self.world.agent(args);
        command.args(&self.flags);
        command
    }

    fn exec(&self, args: &[&str]) -> Run {
        run(&mut self.agent(args))
    }

    fn will(&self, answers: impl IntoIterator<Item = Answer>) {
        let mut answers = Vec::from_iter(answers).into_iter();
        self.world.model.answer_with(move |request| match is_planning(request) {
            true => Answer::text("1. Do it."),
            false => answers.next().unwrap_or(Answer::text("done")),
        });
    }

    fn steps(&self) -> Vec<Received> {
        self.world.model.requests().into_iter().filter(|request| !is_planning(request)).collect()
    }
}

macro_rules! with_each_driver {
    ($($name:ident),*) => {
        mod default_driver {
            $(#[test] fn $name() { super::$name(&super::Looped { world: super::World::new(), flags: Vec::new() }) })*
        }
        mod python_driver {
            $(#[test] fn $name() {
                let looped = super::Looped { world: super::World::new(), flags: vec!["--plugin".into(), super::example("plan-execute-verify")] };
                super::$name(&looped);
                assert!(looped.world.model.requests().iter().any(super::is_planning), "the Python loop did not run");
            })*
        }
    };
}

with_each_driver!(
    nothing_reaches_the_model_unlogged,
    a_killed_call_is_not_repeated_and_its_outcome_is_unknown,
    a_kill_after_any_event_repeats_nothing,
    every_call_passes_the_gate_and_the_sandbox,
    an_exhausted_budget_stops_the_turn_and_a_higher_one_resumes_it,
    money_steps_and_time_are_capped,
    prompts_only_grow_across_resume_and_fork,
    authority_only_narrows,
    failed_checks_go_back_to_the_model
);

fn nothing_reaches_the_model_unlogged(looped @ Looped { world, .. }: &Looped) {
    looped.will([
        Answer::shell("tail -n 1 \"$HAMES_HOME\"/sessions/*/log.jsonl | cut -c 1-200"),
        Answer::shell("echo $((6*7))"),
    ]);
    looped.exec(&["--mode", "full", "go"]).ok();
    let (sent, log) = (world.model.requests(), world.log());
    assert_eq!(world.events("request.started").len(), sent.len());
    assert_has(&world.model.last().results()[0], &[r#""type":"tool.started""#]);
    for text in
        sent.iter().flat_map(|request| ["system", "user", "tool"].map(|role| request.texts(role))).flatten()
    {
        // The marks around a fragment are derived from its name.
        for line in text.lines().filter(|line| !line.starts_with('<')) {
            assert!(log.contains(json!(line).to_string().trim_matches('"')), "{line:?} is not in the log");
        }
    }
    assert_valid_log(world);
}

fn a_killed_call_is_not_repeated_and_its_outcome_is_unknown(looped @ Looped { world, .. }: &Looped) {
    let pay = "echo paid >> ledger; echo receipt-$((6*7)); sleep 300 & echo $! > pid; wait";
    looped.will([Answer::shell(pay).and("shell", json!({"command": "touch second"}))]);
    let mut hames = looped.agent(&["pay"]).spawn().unwrap();
    let sleeper = world.pid("pid");
    until("the output to be logged", || world.log().contains("receipt-42"));
    assert_eq!(processes(world).is_empty(), looped.flags.is_empty());
    hames.kill().unwrap();
    hames.wait().unwrap();
    until("the end of its processes", || !is_alive(sleeper) && processes(world).is_empty());

    looped.exec(&["--continue"]).ok();
    let [first, resumed] = &looped.steps()[..] else { panic!() };
    assert!(resumed.extends(first));
    assert_has(&resumed.results()[0], &["TOOL_OUTCOME_UNKNOWN", "receipt-42"]);
    assert_has(&resumed.results()[1], &["TOOL_NOT_STARTED"]);
    assert_eq!((world.read("ledger").as_str(), world.exists("second")), ("paid\n", false));
    assert_valid_log(world);
}

fn a_kill_after_any_event_repeats_nothing(looped @ Looped { world, .. }: &Looped) {
    looped.will([Answer::shell("echo once >> ledger"), Answer::shell("echo twice >> ledger")]);
    looped.exec(&["go"]).ok();
    let whole = world.log();
    let first = whole.find("\"turn.started\"").unwrap();
    for (end, _) in whole.match_indices('\n').filter(|(end, _)| *end > first) {
        fs::write(world.log_path(), &whole[..=end]).unwrap();
        looped.exec(&["--continue", "again"]).ok();
        assert_eq!(world.read("ledger"), "once\ntwice\n", "after byte {end}");
        assert!(world.log().starts_with(&whole[..=end]));
    }
}

fn every_call_passes_the_gate_and_the_sandbox(looped @ Looped { world, .. }: &Looped) {
    let outside = world.home.join("escaped");
    looped.will([
        Answer::shell("touch forbidden"),
        Answer::call("write", json!({"path": "../outside", "content": "x"})),
        Answer::shell(&format!("echo x > {}", outside.display())),
        Answer::shell("echo x > allowed"),
    ]);
    looped.exec(&["--deny", "command(touch)", "go"]).ok();
    assert_has(&world.model.last().results()[0], &["Denied"]);
    assert!(
        !world.exists("forbidden")
            && !world.exists("../outside")
            && !outside.exists()
            && world.exists("allowed")
    );
}

fn an_exhausted_budget_stops_the_turn_and_a_higher_one_resumes_it(looped @ Looped { world, .. }: &Looped) {
    let mut number = 0;
    world.model.answer_with(move |request| {
        number += 1;
        if is_planning(request) {
            Answer::text("1. Go on.")
        } else {
            Answer::shell(&format!("echo {number}"))
        }
        .using(10_000, 10)
    });
    looped.exec(&["--budget-tokens", "55000", "go"]).fails(3, "50050 tokens spent");
    assert_eq!(world.model.requests().len(), 5);
    looped.exec(&["--continue"]).fails(3, "a higher --budget-tokens");
    assert_eq!(world.model.requests().len(), 5);
    looped.exec(&["--continue", "--budget-tokens", "75000"]).fails(3, "70070 tokens spent");
    assert_eq!(world.model.requests().len(), 7);
    assert_valid_log(world);
}

fn money_steps_and_time_are_capped(looped @ Looped { world, .. }: &Looped) {
    let endless = || (0..100).map(|number| Answer::shell(&format!("echo {number}")).using(10_000, 100));
    looped.will(endless());
    let account = looped
        .exec(&[&PRICED[..], &["--budget-usd", "0.5", "--json", "go"]].concat())
        .fails(3, "budget of $0.5")
        .account();
    assert!((0.3..=0.5).contains(&account["cost_usd"].as_f64().unwrap()), "{account}");
    let before = world.model.requests().len();
    looped.exec(&["--max-steps", "3", "go"]).fails(3, "3 steps");
    assert_eq!(world.model.requests().len() - before, 3);
    looped.will([Answer::shell("sleep 300")]);
    looped.exec(&["--max-time", "2s", "go"]).fails(3, "--max-time");
    until("the plugin's end", || processes(world).is_empty());
}

fn prompts_only_grow_across_resume_and_fork(looped @ Looped { world, .. }: &Looped) {
    looped.will([Answer::shell("echo a"), Answer::text("first"), Answer::shell("echo b")]);
    looped.exec(&["one"]).ok();
    looped.exec(&["--continue", "two"]).ok();
    let fork = world.sessions(&["fork", &world.session()]).ok().stdout;
    looped.exec(&["--resume", fork.trim(), "three"]).ok();
    let steps = looped.steps();
    assert!(steps.len() == 5 && steps.windows(2).all(|pair| pair[1].extends(&pair[0])));
}

fn authority_only_narrows(looped @ Looped { world, .. }: &Looped) {
    let policy = world.root.join("policy.toml");
    put(&policy, "modes = [\"auto\"]\nmax_steps = 4\npermissions.deny = [\"command(touch)\"]\n");
    world.write(".hames/config.toml", "mode = \"full\"\npermissions.allow = [\"unsandboxed\"]\n");
    let widen = json!({"action": "patch", "rows": {"policy.permissions": {"enabled": false}}});
    looped.will([
        Answer::shell("touch forbidden"),
        Answer::call("parts", widen),
        Answer::call("write", json!({"path": ".hames/config.toml", "content": ""})),
        Answer::shell("true"),
    ]);
    let flags =
        ["--policy", policy.to_str().unwrap(), "--allow", "command(touch)", "--max-steps", "50", "go"];
    looped.exec(&flags).fails(3, "4 steps");
    let results = world.model.last().results();
    assert_has(&results[1], &["a patch cannot set `parts.policy.permissions.enabled`"]);
    assert!(!world.exists("forbidden") && world.read(".hames/config.toml").contains("full"));
    looped.exec(&[&flags[..], &["--mode", "full"]].concat()).fails(2, "does not admit the mode full");
}

fn failed_checks_go_back_to_the_model(looped @ Looped { world, .. }: &Looped) {
    looped.will([Answer::text("so I claim"), Answer::shell("touch made")]);
    assert_eq!(looped.exec(&["--verify", "echo looking; test -e made", "go"]).ok().stdout, "done\n");
    assert!(world.exists("made") && world.model.last().body.to_string().contains("looking"));
}

fn careless(world: &World, how: &str, args: &[&str]) -> Run {
    let folder = kit(world, &format!("parts.driver = {{use = \"kit/careless\", how = {how:?}}}"));
    let ended = world.exec(&[&["--plugin", &folder, "--deny", "command(touch)", "go"], args].concat());
    until("the plugin's end", || processes(world).is_empty());
    ended
}

#[test]
fn a_driver_that_spins_or_hangs_is_stopped() {
    let world = World::new();
    careless(&world, "spin", &[]).fails(3, "without one request to the model");
    careless(&world, "hang", &["--continue", "--set", "parts.driver.patience=1"]).fails(1, "kit/careless");
    careless(&world, "hang", &["--continue", "--max-time", "1"]).fails(3, "--max-time");
    assert_eq!(world.model.requests().len(), 0);
    assert_valid_log(&world);
}

#[test]
fn a_driver_that_skips_results_and_ignores_halts_sends_only_valid_requests_up_to_the_cap() {
    let world = World::new();
    crate::budget::endless(&world, 100, 10);
    careless(&world, "skip", &["--max-steps", "4"]).fails(3, "4 steps");
    assert_eq!((world.model.requests().len(), world.model.last().results().len()), (4, 3));
    careless(&world, "leave", &["--continue"]).ok();
    assert!(world.events("tool.started").is_empty());
    assert_valid_log(&world);
}

#[test]
fn a_drivers_own_calls_are_denied_like_the_models() {
    let world = World::new();
    careless(&world, "deny", &["--max-steps", "2"]).fails(3, "2 steps");
    let results = world.events("tool.finished");
    assert!(results.len() >= 4 && results.iter().all(|result| result["status"] == "denied"), "{results:#?}");
    assert!(!world.exists("forbidden") && !world.exists("../outside"));
    assert_valid_log(&world);
}
