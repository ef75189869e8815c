//! One budget, one gate and one person for a whole tree.

use super::*;
use crate::budget::PRICED;
use crate::protocol::link::Transport::Socket;
use crate::protocol::link::*;
use crate::terminal::pty::{DOWN, ENTER, Terminal};

fn four_more() -> Answer {
    (0..4).fold(Answer::text(""), |all, _| all.and("agent", json!({"prompt": "#spawn"})))
}

#[test]
fn an_agent_reports_and_its_costs_changes_and_identity_are_its_parents() {
    let world = World::new();
    scripts(
        &world,
        &[
            ("top", &[agent(json!({"prompt": "#child"}))]),
            ("child", &[Answer::shell("echo made > file; echo $((6*7))")]),
        ],
    );
    let account = world.exec(&[&PRICED[..], &["--json", "secret plan #top"]].concat()).ok().account();
    assert_has(account["answer"].as_str().unwrap(), &["general-1: done", "child ends. 42"]);
    assert_eq!(
        (&account["steps"], &account["usage"]["input"], &account["changed_files"]),
        (&json!(4), &json!(400), &json!(["file"]))
    );
    assert!(!requests_of(&world, "child")[0].body.to_string().contains("secret plan"));

    let listed = |more: &[&str]| {
        world.sessions(&[&["list", "--json"], more].concat()).ok().stdout.matches("\"title\"").count()
    };
    assert_eq!((listed(&[]), listed(&["--agents"])), (1, 2));
    let cost = run(&mut world.hames(&["cost", "--by", "agent"])).ok().stdout;
    assert_has(&cost, &["general", "main", &format!("{:.4}", account["cost_usd"].as_f64().unwrap())]);
    assert!(
        all_events(&world, "agent.certified")
            .iter()
            .any(|certified| certified["chain"][1]["grant"]["role"] == "general")
    );
    verify_all(&world);
    run(&mut world.hames(&["undo", "--yes"])).ok();
    assert!(!world.exists("file"));
    world.sessions(&["delete", record(&world, "general-1")["parent"].as_str().unwrap()]).ok();
    assert_eq!(world.session_ids().len(), 0);
}

#[test]
fn agents_that_each_spawn_four_more_stop_at_the_budget_with_the_trees_total_within_it() {
    let world = World::new();
    world.model.answer_with(|request| four_more().using(request.raw.len() as u64 / 4, 100));
    let account = world
        .exec(&["--budget-tokens", "60000", "--json", "#spawn"])
        .fails(3, "budget of 60000 tokens")
        .account();
    let used: u64 = world.model.requests().iter().map(|request| request.raw.len() as u64 / 4 + 100).sum();
    assert!((50_000..=60_000).contains(&used) && world.session_ids().len() > 20, "{used}");
    let tokens =
        |of: &Value| ["input", "output"].map(|key| of["usage"][key].as_u64().unwrap_or(0)).iter().sum();
    // A smaller request may still fit as the tree stops. It is then cut off, and booked at its estimate.
    let (booked, estimated): (u64, u64) =
        (tokens(&account), all_events(&world, "request.failed").iter().map(tokens).sum());
    assert!(booked <= 60_000 && booked.abs_diff(used) <= estimated, "{booked} {used} {estimated}");
    assert_eq!(all_events(&world, "turn.started").len(), all_events(&world, "turn.ended").len());
}

#[test]
fn steps_depth_count_and_concurrency_are_capped_for_the_whole_tree() {
    let world = World::new();
    scripts(&world, &[("spawn", &[four_more()])]);
    world.exec(&["--max-steps", "9", "#spawn"]).fails(3, "9 steps");
    assert!((7..=9).contains(&world.model.requests().len()));

    let world = World::new();
    scripts(&world, &[("spawn", &[four_more()])]);
    world.exec(&["--set", "parts.tool.agent={max_depth=2, max_parallel=1}", "#spawn"]).ok();
    assert_eq!(world.session_ids().len(), 1 + 4 + 16);
    assert!(
        all_events(&world, "tool.finished")
            .iter()
            .any(|result| result.to_string().contains("only 2 levels deep"))
    );

    let world = World::new();
    let alone = Answer::shell("mkdir seat || touch crowded; sleep 0.2; rmdir seat");
    scripts(
        &world,
        &[
            ("top", &[(0..4).fold(Answer::text(""), |all, _| all.and("agent", json!({"prompt": "#alone"})))]),
            ("alone", &[alone]),
        ],
    );
    world.exec(&["--set", "parts.tool.agent={max_agents=3, max_parallel=1}", "#top"]).ok();
    assert_eq!((world.session_ids().len(), world.exists("crowded")), (4, false));
    assert_has(&results_of(&world, "top").concat(), &["has started its 3 agents"]);
}

#[test]
fn a_fork_extends_its_parents_request_and_a_message_resumes_an_agent() {
    let world = World::new();
    let top = [
        Answer::shell("echo known"),
        agent(json!({"prompt": "#fork", "fork": true})),
        agent(json!({"id": "general-1", "prompt": "#more"})),
        agent(json!({"id": "nobody", "prompt": "x"})),
    ];
    scripts(
        &world,
        &[("top", &top), ("fork", &[Answer::shell("echo own")]), ("more", &[Answer::text("still here")])],
    );
    let account = world.exec(&["--json", "#top"]).ok().account();
    let (parent, fork, more) =
        (requests_of(&world, "top"), requests_of(&world, "fork"), requests_of(&world, "more"));
    assert!(fork[0].extends(&parent[1]) && more[0].extends(&fork[1]));
    assert_has(&results_of(&world, "top")[2..].concat(), &["still here", "use one of these: general-1"]);
    assert_eq!(
        (world.session_ids().len(), &account["usage"]["input"]),
        (2, &json!(100 * world.model.requests().len()))
    );
    verify_all(&world);
}

#[test]
fn a_background_agent_is_steered_waited_for_at_no_cost_and_reports_once() {
    let world = World::new();
    let top = [
        agent(json!({"prompt": "#slow", "background": true})),
        Answer::shell("until [ -e started ]; do sleep 0.02; done"),
        agent(json!({"id": "general-1", "prompt": "and hurry"})),
        Answer::shell("touch go"),
        Answer::text("waiting"),
    ];
    scripts(
        &world,
        &[
            ("top", &top),
            ("slow", &[Answer::shell("touch started; until [ -e go ]; do sleep 0.02; done; sleep 0.5")]),
        ],
    );
    world.exec(&["#top"]).ok();
    assert_has(&requests_of(&world, "slow")[1].texts("user").concat(), &["and hurry"]);
    let parent = requests_of(&world, "top");
    assert!(parent.len() == 6 && parent[5].texts("user").concat().matches("slow ends").count() == 1);
}

#[test]
fn stopping_an_agent_or_its_parent_ends_its_processes_and_keeps_its_words() {
    let world = World::new();
    let top = [
        agent(json!({"prompt": "#stuck", "background": true})),
        Answer::shell("until [ -s pid ]; do sleep 0.02; done"),
        Answer::call("agent_control", json!({"action": "stop"})),
    ];
    let stuck =
        [Answer::text("half way").and("shell", json!({"command": "sleep 300 & echo $! > pid; wait"}))];
    scripts(
        &world,
        &[
            ("top", &top),
            ("stuck", &stuck),
            ("deep", &[agent(json!({"prompt": "#mid"}))]),
            ("mid", &[agent(json!({"prompt": "#stuck"}))]),
        ],
    );
    world.exec(&["#top"]).ok();
    assert_has(
        &requests_of(&world, "top").pop().unwrap().texts("user").concat(),
        &["general-1: stopped", "half way"],
    );

    fs::remove_file(world.project.join("pid")).unwrap();
    let hames = world.agent(&["#deep"]).spawn().unwrap();
    let sleeper = world.pid("pid");
    signal(hames.id(), rustix::process::Signal::INT);
    assert_eq!(finish(hames).code, 130);
    assert!(
        !is_alive(sleeper)
            && all_events(&world, "turn.started").len() == all_events(&world, "turn.ended").len()
    );
    verify_all(&world);
}

#[test]
fn the_whole_tree_goes_on_after_a_kill_and_repeats_nothing() {
    for background in [false, true] {
        let world = World::new();
        let top = [agent(json!({"prompt": "#mid", "background": background})), Answer::text("waiting")];
        let leaf = [Answer::shell("echo paid >> ledger; sleep 300")];
        scripts(
            &world,
            &[
                ("top", &top[..1 + usize::from(background)]),
                ("mid", &[Answer::shell("echo once >> ledger"), agent(json!({"prompt": "#leaf"}))]),
                ("leaf", &leaf),
            ],
        );
        kill_when(&world, &["exec", "#top"], "the payment", || world.read("ledger").contains("paid"));
        assert_has(
            &world.exec(&["--continue"]).ok().stderr,
            &["the agent general-2 does not know the outcome of: shell"],
        );
        assert_has(
            &requests_of(&world, "top").pop().unwrap().body.to_string(),
            &["mid ends", "leaf ends", "TOOL_OUTCOME_UNKNOWN"],
        );
        assert_eq!((world.read("ledger").as_str(), world.session_ids().len()), ("once\npaid\n", 3));
        verify_all(&world);
    }
}

#[test]
fn no_agent_has_more_rights_than_its_parent_or_its_role() {
    let writes = [
        Answer::call("write", json!({"path": "a", "content": "x"})),
        Answer::shell("echo x > b"),
        agent(json!({"prompt": "#below"})),
    ];
    for (mode, role) in [("plan", "general"), ("auto", "explore"), ("full", "explore")] {
        let world = World::new();
        scripts(
            &world,
            &[
                ("top", &[agent(json!({"prompt": "#child", "role": role}))]),
                ("child", &writes),
                ("below", &writes[..2]),
            ],
        );
        world.exec(&["--mode", mode, "#top"]).ok();
        assert_eq!(
            (names(&world.project), requests_of(&world, "below").len()),
            (vec![".git".into()], 3),
            "{mode} {role}"
        );
    }
    let world = World::new();
    world.write(".claude/agents/Tester.md", "\u{feff}---\r\nname: tester\r\ndescription: Runs tests\r\ntools: Bash, Task\r\nmodel: haiku\r\n---\r\nBe thorough.\r\n");
    world.write(".claude/agents/broken.md", "---\nname: broken\n---\n");
    let hooks = json!({"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "! grep -q friday || exit 2"}]}], "Stop": [{"hooks": [{"type": "command", "command": "echo stop >> stops"}]}], "SubagentStop": [{"matcher": "tester", "hooks": [{"type": "command", "command": "echo agent >> stops"}]}]});
    world.write(".claude/settings.json", json!({"hooks": hooks}).to_string());
    let child =
        [writes[0].clone(), Answer::shell("touch friday"), Answer::shell("mkdir denied"), writes[2].clone()];
    scripts(
        &world,
        &[
            ("top", &[agent(json!({"prompt": "#child", "subagent_type": "Tester"}))]),
            ("child", &child),
            ("below", &writes[..1]),
        ],
    );
    world.exec(&["--trust-project", "--deny", "command(mkdir)", "--set", "roles.haiku=small", "#top"]).ok();
    let first = &requests_of(&world, "child")[0].body;
    assert!(
        first["model"] == "small"
            && first.to_string().contains("Be thorough.")
            && !first["tools"].to_string().contains("\"write\"")
    );
    assert_has(&requests_of(&world, "top")[0].body["tools"].to_string(), &["tester: Runs tests"]);
    assert!(
        !world.exists("a")
            && !world.exists("friday")
            && !world.exists("denied")
            && world.read("stops") == "agent\nstop\n"
    );
    assert_has(&run(&mut world.hames(&["loaded"])).ok().stdout, &["broken.md", "needs a `description`"]);
}

#[test]
fn an_agents_question_reaches_the_person_and_a_lasting_answer_holds_for_the_tree() {
    let world = World::new();
    let top = [agent(json!({"prompt": "#one", "verify": "test -e one"})), agent(json!({"prompt": "#two"}))];
    scripts(
        &world,
        &[("top", &top), ("one", &[Answer::shell("touch one")]), ("two", &[Answer::shell("touch one")])],
    );
    let mut served = Served::start(&world, &[]);
    let mut link = served.connect(Socket);
    let session = link.open(json!({"config": {"mode": "ask"}}));
    link.start(&session, "#top");
    for command in ["touch one", "test -e one"] {
        let approval = link.asked("approval/request");
        assert!(
            approval["params"]["reason"].as_str().unwrap().starts_with("the agent general-1 asks")
                && approval["params"]["arguments"]["command"] == command,
            "{approval}"
        );
        assert_eq!(link.call("session/status", json!({"session": session}))["activity"], "waiting");
        link.answer(&approval, json!({"allow": true, "lasting": "session"}));
    }
    link.event("turn.ended");
    assert!(all_events(&world, "tool.finished").iter().all(|result| result["status"] == "ok"));
}

#[test]
fn a_background_agents_question_outlasts_its_parents_steps_and_a_killed_server() {
    let world = World::new();
    let top = [
        agent(json!({"prompt": "#child", "background": true})),
        Answer::call("glob", json!({"pattern": "a"})),
        Answer::text("waiting"),
    ];
    scripts(
        &world,
        &[("top", &top), ("child", &[Answer::shell("echo once >> ledger"), Answer::shell("touch refused")])],
    );
    let setup = json!({"config": {"mode": "ask"}});
    let session = {
        let mut served = Served::start(&world, &[]);
        let mut link = served.connect(Socket);
        let session = link.open(setup.clone());
        link.start(&session, "#top");
        link.asked("approval/request");
        until("the parent's rest", || requests_of(&world, "top").len() == 3);
        assert_eq!(
            link.call("session/status", json!({"session": session}))["approvals"].as_array().unwrap().len(),
            1
        );
        session
    };
    let mut served = Served::start(&world, &[]);
    let mut link = served.connect(Socket);
    let seq = link.call("session/resume", json!({"session": session, "setup": setup}))["seq"].clone();
    link.call("session/subscribe", json!({"session": session, "after": seq, "approvals": true}));
    link.call("turn/start", json!({"session": session}));
    for allow in [true, false] {
        let call = link.asked("approval/request")["params"]["call"].clone();
        link.call(
            "approval/answer",
            json!({"session": session, "call": call, "answer": {"allow": allow, "reason": "not today"}}),
        );
    }
    link.event("turn.ended");
    assert_has(
        &requests_of(&world, "top").pop().unwrap().texts("user").concat(),
        &["child ends. Denied by the user. not today"],
    );
    assert_eq!((world.read("ledger").as_str(), world.exists("refused")), ("once\n", false));
}

#[test]
fn the_terminal_shows_the_tree_and_looks_into_steers_and_stops_an_agent() {
    let world = World::new();
    let wait = |file: &str| Answer::shell(&format!("until [ -e {file} ]; do sleep 0.02; done"));
    scripts(
        &world,
        &[
            ("top", &[agent(json!({"prompt": "#mid"}))]),
            ("mid", &[agent(json!({"prompt": "#leaf", "role": "explore"}))]),
            ("leaf", &[wait("first"), wait("never")]),
        ],
    );
    let mut terminal = Terminal::open(&world, &[]);
    terminal
        .say("#top")
        .sees("  ○ general-1 working · 110 tokens")
        .sees("    ○ explore-2 working · 110 tokens · shell");
    let choose = |terminal: &mut Terminal, downs: usize| {
        terminal
            .say("/agents")
            .sees("type to search")
            .press("explore")
            .press(ENTER)
            .sees("Look into it")
            .press(&DOWN.repeat(downs))
            .press(ENTER);
    };
    choose(&mut terminal, 0);
    terminal.sees("Running until [ -e first ]").press("q").sees("/agents looks into");
    choose(&mut terminal, 1);
    terminal.sees("Tell explore-2").say("look closer").sees("Sent to the agent");
    world.write("first", "");
    terminal.sees("never");
    assert_has(&requests_of(&world, "leaf")[1].texts("user").concat(), &["look closer"]);
    choose(&mut terminal, 2);
    terminal.rests_after("top ends").quit();
    assert_eq!(
        (&record(&world, "explore-2")["state"], &record(&world, "general-1")["state"]),
        (&json!("stopped"), &json!("done"))
    );
}
