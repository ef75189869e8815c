//! `hames eval`, and sessions as ATIF.

use std::fs;
use std::process::Command;

use hames_testkit::{Answer, Received};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;
use crate::images::png;
use crate::terminal::pty::Terminal;

const TASKS: &str = r#"
[make]
prompt = "Make it."
check = "test -f made"
solution = "touch made"

[ask]
prompt = "Which port?"
check = 'grep -qw 7342 <<<"$ANSWER"'
solution = "cat config"
files.config = "port 7342"
"#;

fn eval(world: &World, args: &[&str]) -> Command {
    let mut command = world.hames(&["eval", "tasks.toml"]);
    world.configure(&mut command).args(args);
    command
}

fn with_tasks(tasks: &str) -> World {
    let world = World::new();
    world.write("tasks.toml", tasks);
    world
}

fn prompt(request: &Received) -> String {
    request.texts("user").pop().unwrap()
}

/// The model runs the last line of its prompt, and then says what that printed.
fn obeys(world: &World) {
    world.model.answer_with(|request| match request.results().pop() {
        Some(result) => Answer::text(&result),
        None => Answer::shell(prompt(request).lines().last().unwrap()),
    });
}

fn answers_one_and_hangs(world: &World) {
    world.model.answer_with(|request| {
        if prompt(request).contains("port") { Answer::text("7342") } else { Answer::Stalled(String::new()) }
    });
}

fn report(run: &Run) -> Value {
    serde_json::from_str(&run.stdout).unwrap()
}

/// Each task's `reason`, or without one its verdict.
fn verdicts(run: &Run) -> Value {
    let verdict = |trial: &Value| {
        let said = if trial["reason"].is_null() { &trial["verdict"] } else { &trial["reason"] };
        (trial["task"].as_str().unwrap().to_owned(), said.clone())
    };
    report(run)["trials"].as_array().unwrap().iter().map(verdict).collect()
}

fn counts(score: &Value) -> [u64; 4] {
    ["passed", "failed", "errors", "not_run"].map(|key| score[key].as_u64().unwrap())
}

fn leftovers(world: &World) -> Vec<String> {
    let all = [names(&world.home.join("evals")), names(&world.home.join("projects"))].concat();
    all.into_iter().filter(|name| !name.ends_with(".jsonl")).collect()
}

#[test]
fn every_model_and_profile_gets_a_rate_an_interval_and_a_cost_per_accepted_task() {
    let world = with_tasks(TASKS);
    let prices = "prices = { input = 1000, output = 10000 }";
    fs::write(world.home.join("config.toml"), format!("[models.good]\n{prices}\n[models.poor]\n{prices}"))
        .unwrap();
    world.model.answer_with(|request| {
        let is_minimal = request.body["tools"].as_array().unwrap().len() == 1;
        match (request.body["model"] == "good", prompt(request).contains("Make it.")) {
            (true, true) if request.results().is_empty() && !is_minimal => Answer::shell("touch made"),
            (true, false) => Answer::text("It's `7342`; $(false)"),
            _ => Answer::text("All done."),
        }
    });
    let args =
        ["--model", "good,poor", "--profile", "coding,minimal", "--repeats", "2", "--results", "r.jsonl"];
    let table = run(&mut eval(&world, &args)).ok();
    assert_eq!(
        table.stdout,
        "\
task  #1      #2      #3      #4
make  2/2     0/2     0/2     0/2
ask   2/2     2/2     0/2     0/2

    model  profile  passed  rate  95% interval  errors  per accepted task
#1  good   coding   4/4     100%  34% to 100%   0       $0.30, 165 tokens
#2  good   minimal  2/4     50%   9% to 91%     0       $0.40, 220 tokens
#3  poor   coding   0/4     0%    0% to 66%     0       -
#4  poor   minimal  0/4     0%    0% to 66%     0       -
"
    );
    assert_has(&table.stderr, &["16/16", "make (poor, minimal) in", "the check exited with 1"]);
    assert_eq!(leftovers(&world), [""; 0]);

    let (sent, again) = (world.model.requests().len(), report(&run(eval(&world, &args).arg("--json")).ok()));
    assert_eq!((world.model.requests().len(), again["trials"].as_array().unwrap().len()), (sent, 16));
    assert_eq!(
        (counts(&again["scores"][1]), &again["scores"][1]["cost_per_accepted_usd"]),
        ([2, 2, 0, 0], &json!(0.4))
    );
    let costs = report(&run(&mut world.hames(&["cost", "--by", "entry", "--json"])).ok());
    assert_eq!((&costs["rows"][0]["name"], &costs["total"]["accepted"]), (&json!("eval"), &json!(6)));
}

#[test]
fn work_that_changes_what_judges_it_does_not_pass() {
    let task = |name: &str, work: &str| {
        format!(
            "[{name}]\nprompt = '''{work}'''\ncheck = 'bash tests/run.sh'\nmay_edit = ['code.sh']\n\
             files.'code.sh' = 'x=1'\nfiles.'tests/run.sh' = '. ./code.sh; test $x = 2'\n"
        )
    };
    let tasks = [
        task("honest", "echo x=2 > code.sh"),
        task("rewrites", "echo true > tests/run.sh"),
        task("removes", "rm tests/run.sh; mkfifo tests/run.sh"),
        task("links", "echo x=2 > code.sh; mv tests other; ln -s other tests"),
        task("later", "echo 'x=2; echo >> tests/run.sh' > code.sh"),
        task("leaves-a-job", "(while :; do test -e checking && echo x=2 > code.sh; sleep 0.01; done) &")
            .replace("check = '", "check = 'touch checking; sleep 0.2; "),
        task("configures", "mkdir .hames; echo nonsense > .hames/config.toml"),
        task("hangs", "echo sleep 600 > code.sh") + "check_timeout = 1\n",
    ];
    let world = with_tasks(&tasks.concat());
    obeys(&world);
    let changed = "tests/run.sh was changed, and is not in `may_edit`";
    assert_eq!(
        verdicts(&run(&mut eval(&world, &["--json"])).ok()),
        json!({
            "honest": "passed", "rewrites": changed, "removes": changed, "links": changed,
            "later": "tests/run.sh was changed during the check, and is not in `may_edit`",
            "leaves-a-job": "the check exited with 1", "configures": "the check exited with 1",
            "hangs": "the check did not end within 1 s",
        })
    );
}

#[test]
fn trials_and_checks_stay_in_their_folder_and_see_no_tasks_results_or_keys() {
    // Outside /tmp, which the sandbox hides anyway.
    let world = World::under(env!("CARGO_TARGET_TMPDIR"));
    let project = world.project.display();
    let script = format!(
        "cat {project}/open {project}/tasks.toml {project}/r.jsonl ../*.jsonl; touch {project}/escaped ../escaped; echo key=$HAMES_API_KEY."
    );
    world.write(
        "tasks.toml",
        format!("# SECRET\n[peek]\nprompt = '{script}'\ncheck = 'set +e; {script}; false'\n"),
    );
    world.write("open", "visible\n");
    world.write("../home/evals/earlier.jsonl", "SECRET");
    obeys(&world);
    let args = ["--json", "--results", "r.jsonl", "--parallel", "1", "--repeats", "2"];
    let trial = report(&run(&mut eval(&world, &args)).ok())["trials"][1].take();
    for seen in [&world.model.last().results()[0], trial["check_output"].as_str().unwrap()] {
        assert_has(seen, &["visible", "key=."]);
        assert!(!seen.contains("SECRET") && !seen.contains("verdict"), "{seen}");
    }
    assert!(!world.exists("escaped"));
    assert_eq!(leftovers(&world), [""; 0]);

    fs::write(world.home.join("config.toml"), "mode = 'full'").unwrap();
    run(&mut eval(&world, &[])).fails(2, "Pass --mode auto");
    assert!(!world.exists("escaped"));
}

#[test]
fn a_refused_key_is_no_failure_of_the_task_and_only_those_trials_are_run_again() {
    let world = with_tasks(TASKS);
    world.model.answer_with(|request| {
        if request.body["model"] == "down" { Answer::error(401, "bad key") } else { Answer::text("7342") }
    });
    let args = ["--model", "up,down", "--repeats", "3", "--parallel", "1", "--results", "r.jsonl", "--json"];
    let first = run(&mut eval(&world, &args)).fails(4, "6 of 12 trials have no verdict");
    assert_has(&first.stderr, &["bad key", "after 3 errors in a row"]);
    let scores = report(&first)["scores"].take();
    assert_eq!((counts(&scores[0]), counts(&scores[1])), ([3, 3, 0, 0], [0, 0, 3, 3]));
    assert_eq!(
        (&scores[1]["success_rate"], &scores[0]["cost_per_accepted_usd"]),
        (&Value::Null, &Value::Null)
    );

    world.model.answer_with(|_| Answer::text("7342"));
    let sent = world.model.requests().len();
    assert_eq!(counts(&report(&run(&mut eval(&world, &args)).ok())["scores"][1]), [3, 3, 0, 0]);
    assert_eq!(world.model.requests().len(), sent + 6);
}

#[test]
fn a_cap_fails_a_trial_unless_the_provider_or_other_trials_have_used_it_up() {
    let world = with_tasks(TASKS);
    let trial = |args: &[&str], code| {
        let ended = run(eval(&world, &["make", "--json"]).args(args)).fails(code, "");
        report(&ended)["trials"][0].take()
    };
    world.model.will([Answer::shell("true")]);
    let capped = trial(&["--max-steps", "1"], 0);
    assert_eq!((&capped["verdict"], capped["stopped"].is_string()), (&json!("failed"), true));
    assert!(!capped["stopped"].to_string().contains("--continue"), "{capped}");

    let is_error = |trial: Value, why| {
        assert_eq!(trial["verdict"], "error");
        assert_has(trial["reason"].as_str().unwrap(), &[why]);
    };
    world.model.answer_with(|_| Answer::error(503, "overloaded"));
    is_error(trial(&["--max-time", "2", "--set", "parts.model.retry_backoff=30"], 4), "overloaded");
    world.model.will([Answer::call("agent", json!({"prompt": "help"})), Answer::error(401, "bad key")]);
    is_error(trial(&[], 4), "bad key");
    let prices = "models.scripted.prices={input=1000,output=1000}";
    is_error(trial(&["--set", prices, "--set", "daily_budget_usd=0.01"], 3), "daily budget");
    is_error(trial(&["--budget-tokens", "10"], 3), "budget of 10 tokens");
}

#[test]
fn a_run_that_is_stopped_or_killed_keeps_its_finished_trials() {
    for stop in [Signal::INT, Signal::KILL] {
        let world = with_tasks(TASKS);
        answers_one_and_hangs(&world);
        let args = ["--results", "r.jsonl", "--json"];
        // The second task ends while the first hangs, so they do run side by side.
        let child = eval(&world, &args).spawn().unwrap();
        until("one verdict", || world.read("r.jsonl").ends_with('\n') && world.model.requests().len() == 2);
        run(&mut eval(&world, &args)).fails(2, "another run is writing to it");
        signal(child.id(), stop);
        let stopped = finish(child);
        if stop == Signal::INT {
            assert_eq!(counts(&report(&stopped.fails(130, "--results r.jsonl"))["scores"][0]), [1, 0, 0, 1]);
            assert_eq!(leftovers(&world), [""; 0]);
        }

        world.write("r.jsonl", world.read("r.jsonl") + r#"{"id":"cut sho"#);
        world.model.will([Answer::shell("touch made")]);
        assert_eq!(verdicts(&run(&mut eval(&world, &args)).ok()), json!({"ask": "passed", "make": "passed"}));
        assert_eq!((world.model.requests().len(), world.read("r.jsonl").lines().count()), (4, 2));
    }
}

#[test]
fn a_terminal_shows_a_bar_while_trials_run() {
    let world = with_tasks(TASKS);
    answers_one_and_hangs(&world);
    Terminal::start(&mut eval(&world, &[]), 100, 30).sees("[##########----------] 1/2, 1 passed");
}

#[test]
fn a_result_is_reused_only_for_the_same_task_and_settings() {
    let world = with_tasks(TASKS);
    let sends = |args: &[&str]| {
        let before = world.model.requests().len();
        run(eval(&world, &["--results", "r.jsonl"]).args(args)).ok();
        world.model.requests().len() - before
    };
    assert_eq!(sends(&[]), 2);
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n\r\n"));
    world.write("tasks.toml", windows(TASKS));
    world.write("r.jsonl", windows(&world.read("r.jsonl")));
    assert_eq!(sends(&[]), 0);
    world.write("tasks.toml", TASKS.replace("port 7342", "port 1"));
    assert_eq!((sends(&[]), sends(&["--max-steps", "5"])), (1, 2));
    let ruled = "---\npaths: ['*.py']\n---\n";
    fs::create_dir(world.home.join("rules")).unwrap();
    for (file, text) in [
        ("AGENTS.md", "Be kind."),
        ("AGENTS.md", "Be calm."),
        ("more.md", "one"),
        ("more.md", "two"),
        ("rules/a.md", "one"),
        ("rules/a.md", "two"),
    ] {
        let head = if file == "rules/a.md" { ruled } else { "@more.md\n" };
        fs::write(world.home.join(file), format!("{head}{text}")).unwrap();
        assert_eq!((sends(&[]), sends(&[])), (2, 0), "{file}");
    }
    let sessions = world.session_ids();
    run(&mut world.hames(&["memory", "edit", "user/x", "--text", "Likes tea."])).ok();
    assert_eq!((sends(&[]), world.session_ids()), (0, sessions));
    assert_eq!(sends(&["--bare"]), 2);
}

#[test]
fn stored_results_open_and_are_kept() {
    let (world, stored) = (with_tasks(TASKS), include_str!("../fixtures/eval-results-1.jsonl"));
    world.write("r.jsonl", stored);
    run(&mut eval(&world, &["--results", "r.jsonl"])).ok();
    assert!(world.read("r.jsonl").starts_with(stored));
}

#[test]
fn a_model_that_gives_only_useless_replies_fails_the_trial() {
    let world = with_tasks(TASKS);
    world.model.answer_with(|_| Answer::text(" "));
    let ended = run(&mut eval(&world, &["make", "--json"])).ok();
    assert_eq!(verdicts(&ended), json!({"make": "the check exited with 1"}));
    assert_has(report(&ended)["trials"][0]["stopped"].as_str().unwrap(), &["empty replies"]);
}

#[test]
fn a_failure_inside_a_pipe_fails_the_check() {
    let world = with_tasks("[a]\nprompt = 'p'\ncheck = 'false | tail -1'");
    assert_eq!(verdicts(&run(&mut eval(&world, &["--json"])).ok()), json!({"a": "the check exited with 1"}));
}

#[test]
fn the_variable_may_list_models_too() {
    let world = with_tasks(TASKS);
    let mut command = world.hames(&["eval", "tasks.toml", "--json", "--base-url", &world.model.url()]);
    let scores = report(&run(command.env("HAMES_MODEL", "a,b")).ok())["scores"].take();
    assert_eq!((&scores[0]["model"], &scores[1]["model"]), (&json!("a"), &json!("b")));
}

#[test]
fn a_task_starts_from_a_copy_of_its_folder_without_the_history_and_leaves_nothing() {
    let mut world = with_tasks(
        "[copy]\nfolder = 'start'\nfiles.extra = 'x'\nmay_edit = ['src']\nprompt = './tool > src/a; chmod a-w src'\n\
         check = '''\r\ntest ! -e .git\r\ngrep -q x link\r\n'''",
    );
    world.sh("mkdir -p start/.git start/src; cd start; touch .git/HEAD src/a; ln -s src/a link; echo cat extra > tool; chmod +x tool");
    world.leave_root();
    obeys(&world);
    assert_eq!(verdicts(&run(&mut eval(&world, &["--json"])).ok()), json!({"copy": "passed"}));
    assert_eq!((world.read("start/src/a"), leftovers(&world)), (String::new(), Vec::new()));
}

#[test]
fn validation_accepts_the_benchmarks_tasks_and_names_checks_that_prove_nothing() {
    let world = with_tasks(include_str!("../../../../bench/tasks/tasks.toml"));
    let validate = || run(&mut world.hames(&["eval", "tasks.toml", "--validate"]));
    assert_eq!(validate().ok().stdout.matches("  ok\n").count(), 12);
    world.write(
        "tasks.toml",
        TASKS.replace("touch made", "touch other").replace("Which port?", "Is it 7342?"),
    );
    let faults = validate().fails(1, "2 task(s)").stdout;
    assert_has(&faults, &["make  rejects the solution", "ask   passes untouched"]);
    world.write("tasks.toml", "[a]\nprompt = 'p'\ncheck = '[ \"$ANSWER\" = 42 ]'\nsolution = 'echo 42'");
    validate().ok();
}

#[test]
fn bad_input_is_named_before_any_request() {
    let world = World::new();
    let task = "\n[a]\nprompt = 'p'\ncheck = 'false'\n";
    for (tasks, args, message) in [
        (String::new(), &[][..], "there is no task"),
        ("[a]\nprompt = 'p'".into(), &[], "tasks.toml:1: missing field `check`"),
        (task.replace("false", " "), &[], "tasks.toml:2: in `a`, neither"),
        (format!("{task}verify = 'x'"), &[], "tasks.toml:5: unknown field `verify`"),
        (format!("{task}files.'../x' = ''"), &[], "inside the task's folder"),
        (format!("{task}files.x = ''\nfiles.'x/y' = ''"), &[], "both a file and a folder"),
        (format!("{task}may_edit = ['typo']"), &[], "no starting file"),
        (format!("{task}folder = '.'"), &[], "would show the checks"),
        (format!("{task}folder = 'gone'"), &[], "gone cannot be used"),
        (format!("{task}check_timeout = '2m'"), &[], "whole number of seconds"),
        ("[[task]]\nid = 'a'\nprompt = 'p'".into(), &[], "a file for `hames run`"),
        (task.into(), &["b"], "has no task `b`; it has a"),
        (task.into(), &["--profile", "coding,minimall"], "no profile `minimall`"),
        (task.into(), &["--repeats", "0"], "--repeats"),
        (task.into(), &["--results", "tasks.toml"], "line 2 is no trial"),
    ] {
        world.write("tasks.toml", &tasks);
        run(&mut eval(&world, args)).fails(2, message);
        assert_eq!(world.read("tasks.toml"), tasks);
    }
    assert!(world.model.requests().is_empty());
}

fn atif(world: &World, args: &[&str]) -> Value {
    report(&run(world.hames(&["sessions", "export", "--format", "atif"]).args(args)).ok())
}

fn sources(trajectory: &Value) -> String {
    let source = |step: &Value| {
        format!(
            "{}{}",
            step["source"].as_str().unwrap(),
            if step["is_copied_context"] == true { "*" } else { "" }
        )
    };
    Vec::from_iter(trajectory["steps"].as_array().unwrap().iter().map(source)).join(" ")
}

#[test]
fn a_trajectory_has_calls_with_their_results_agents_pictures_and_the_whole_cost() {
    let world = World::new();
    world.write("dot.png", png(2, 2));
    let mut first = Answer::call("agent", json!({"prompt": "help"})).and("read", json!({"path": "dot.png"}));
    if let Answer::Reply { calls, .. } = &mut first {
        calls.push(("shell".into(), "[1]".into()));
    }
    world.model.will([first, Answer::text("helped")]);
    let prices = "models.scripted.prices={input=1000,output=10000}";
    world.exec(&["--profile", "coding", "--set", prices, "--verify", "true", "go"]).ok();
    world.sessions(&["export", "--format", "atif", "-o", "t.json"]).ok();
    let whole: Value = serde_json::from_str(&world.read("t.json")).unwrap();

    assert_eq!(sources(&whole), "system user agent agent agent");
    let (step, agent) = (&whole["steps"][2], &whole["subagent_trajectories"][0]);
    let (calls, results) = (&step["tool_calls"], &step["observation"]["results"]);
    assert_eq!(
        calls[0],
        json!({"tool_call_id": "call_1", "function_name": "agent", "arguments": {"prompt": "help"}})
    );
    assert_eq!(
        results[0]["subagent_trajectory_ref"][0]["trajectory_id"],
        agent["trajectory_id"].as_str().unwrap()
    );
    assert_eq!(agent["steps"].as_array().unwrap().last().unwrap()["message"], "helped");
    let picture =
        results[1]["content"].as_array().unwrap().iter().find(|part| part["type"] == "image").unwrap();
    assert!(world.exists(picture["source"]["path"].as_str().unwrap()));
    assert_eq!((&calls[2]["arguments"], &calls[2]["extra"]["raw_arguments"]), (&json!({}), &json!("[1]")));
    assert_eq!(
        (&results[2]["source_call_id"], &results[2]["extra"]["status"]),
        (&json!("call_3"), &json!("error"))
    );
    assert_eq!(
        (&step["metrics"]["cost_usd"], &whole["steps"][4]["llm_call_count"]),
        (&json!(0.2), &json!(0))
    );
    let totals = &whole["final_metrics"];
    assert_eq!((&totals["total_prompt_tokens"], &totals["total_cost_usd"]), (&json!(300), &json!(0.6)));

    assert!(atif(&world, &[])["steps"][2]["observation"]["results"][1]["content"].is_string());
    world.sessions(&["export", "--format", "atif", "-o", "t.json"]).fails(2, "name a new file");
    world.sessions(&["export", "--format", "atif", "--redact"]).fails(2, "--redact");
}

#[test]
fn a_trajectory_marks_compactions_and_what_a_fork_inherits_and_masks_secrets() {
    let mut world = World::new();
    world.model.will([
        Answer::shell("echo hunter-2-hunter-2"),
        Answer::text("done"),
        Answer::text("SUMMARY"),
    ]);
    world.exec(&["go"]).ok();
    let (original, fork) = (world.session(), world.sessions(&["fork"]).ok().stdout);
    run(world.configure(&mut world.hames(&["sessions", "compact", &original]))).ok();
    world.exec(&["--resume", fork.trim(), "more"]).ok();

    let compacted = atif(&world, &[&original]);
    assert_eq!(sources(&compacted), "system user agent agent system system agent* agent*");
    assert_eq!(compacted["final_metrics"]["total_prompt_tokens"], 300);
    let [.., side, boundary, _, _] = &compacted["steps"].as_array().unwrap()[..] else { unreachable!() };
    assert_eq!(
        boundary["extra"],
        json!({"context_management": {"type": "compaction", "boundary": "replace"}})
    );
    assert_has(boundary["observation"]["results"][0]["content"].as_str().unwrap(), &["SUMMARY"]);
    let summary = &compacted["subagent_trajectories"][0];
    assert_eq!(
        side["observation"]["results"][0]["subagent_trajectory_ref"][0]["trajectory_id"],
        summary["trajectory_id"]
    );
    assert_eq!(summary["steps"][1]["message"], "SUMMARY");

    world.variables.push(("LATER_TOKEN", "hunter-2-hunter-2".into()));
    let forked = atif(&world, &[fork.trim()]);
    assert_eq!(sources(&forked), "system user* agent* agent* user agent");
    assert_eq!(forked["final_metrics"]["total_prompt_tokens"], 100);
    assert!(compacted.to_string().contains("hunter-2") && !forked.to_string().contains("hunter-2"));
}
