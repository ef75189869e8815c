//! The guarantees, seen through the library: with the built-in parts, and with parts that misbehave.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use async_trait::async_trait;
use hames::parts::*;
use hames::protocol::methods::*;
use hames::protocol::*;
use hames::{CallContext, Halt, Host, Part, Runtime, Turn};
use hames_testkit::Answer;
use serde_json::{Value, json};
use tokio::sync::Barrier;

use crate::harness::*;

/// A client with one open session, and a person who can be asked.
pub struct Open {
    pub client: Box<dyn Client>,
    pub session: SessionId,
}

pub fn runtime(world: &World) -> Runtime {
    Runtime::new(Host::new(world.home.clone(), BINARY.into()))
}

impl Open {
    /// Resumes the world's session, or creates it.
    pub async fn new(world: &World, runtime: Runtime, settings: Value) -> Self {
        let mut all =
            json!({"model": "scripted", "base_url": world.model.url()}).as_object().unwrap().clone();
        all.extend(settings.as_object().unwrap().clone());
        let settings =
            all.into_iter().map(|(key, value)| Setting { key, value, source: "test".into() }).collect();
        let setup = Setup {
            folder: world.project.clone(),
            env: [
                ("PATH".into(), std::env::var("PATH").unwrap()),
                ("HOME".into(), world.root.display().to_string()),
            ]
            .into(),
            settings,
            ..Default::default()
        };
        let store = runtime.store(&setup).unwrap();
        let client = runtime.connect(store);
        let opened = match world.session_ids().pop() {
            Some(id) => client.call(ResumeParams::new(id.try_into().unwrap(), setup.clone())).await,
            None => client.call(CreateParams::new(setup.clone())).await,
        };
        let OpenResponse { session, seq, .. } = opened.unwrap();
        client.call(SubscribeParams::new(session.clone()).after(seq)).await.unwrap();
        Self { client, session }
    }

    pub async fn start(&self, text: &str) {
        self.client.call(StartParams::new(self.session.clone(), text)).await.unwrap();
    }

    pub async fn add(&self, kind: InputKind, text: &str) {
        self.client
            .call(InputParams::new(
                self.session.clone(),
                kind,
                vec![InputContent::Text { text: text.into() }],
            ))
            .await
            .unwrap();
    }

    pub async fn wait(&self) -> TurnEnded {
        self.client.call(WaitParams::new(self.session.clone())).await.unwrap()
    }

    pub async fn turn(&self, text: &str) -> TurnEnded {
        self.start(text).await;
        self.wait().await
    }

    pub async fn until(&self, kind: &str) {
        while !matches!(self.client.notification().await.unwrap(), Notification::Event { event, .. } if event.kind == kind)
        {
        }
    }

    /// Waits for the next question, and answers it.
    pub async fn reply(&self, allow: bool, lasting: Lasting, words: &str) -> ApprovalRequested {
        loop {
            let Some(Notification::Event { event, .. }) = self.client.notification().await else { continue };
            match event.payload().unwrap() {
                Some(Payload::ApprovalRequested(asked)) => {
                    let answer = Verdict { allow, lasting, reason: words.into() };
                    self.client
                        .call(AnswerParams::new(self.session.clone(), asked.call, answer))
                        .await
                        .unwrap();
                    return asked;
                }
                Some(Payload::TurnEnded(ended)) => panic!("nothing was asked: {ended:?}"),
                _ => {}
            }
        }
    }

    pub async fn answer(&self, call: CallId, allow: bool) -> Result<(), RpcError> {
        self.client
            .call(AnswerParams::new(
                self.session.clone(),
                call,
                Verdict { allow, reason: "because".into(), ..Default::default() },
            ))
            .await
    }

    pub async fn close(self) {
        self.client.call(CloseParams::new(self.session)).await.unwrap();
    }
}

#[tokio::test]
async fn steers_enter_at_the_next_step_follow_ups_at_the_end_and_injections_wake_nobody() {
    let world = World::new();
    world.model.will([Answer::shell("until [ -e go-on ]; do sleep 0.01; done")]);
    let open = Open::new(&world, runtime(&world), json!({})).await;
    open.start("task").await;
    open.until("tool.started").await;
    for (kind, text) in [
        (InputKind::FollowUp, "then A"),
        (InputKind::Inject, "fyi"),
        (InputKind::Steer, "rather"),
        (InputKind::FollowUp, "then B"),
    ] {
        open.add(kind, text).await;
    }
    world.write("go-on", "");
    assert_eq!(open.wait().await.steps, 4);
    assert_eq!(world.model.last().texts("user")[1..], ["fyi\n\nrather", "then A", "then B"]);
    open.add(InputKind::Inject, "later").await;
    assert_eq!(
        (open.turn("next").await.steps, world.model.last().texts("user").pop().unwrap()),
        (1, "later\n\nnext".into())
    );
}

#[tokio::test]
async fn an_interrupt_kills_the_call_before_it_is_logged_and_keeps_the_inbox() {
    let world = World::new();
    world.model.will([Answer::shell("echo $$ > pid; echo partial; sleep 300")
        .and("shell", json!({"command": "touch second"}))]);
    let open = Open::new(&world, runtime(&world), json!({})).await;
    open.start("task").await;
    open.until("tool.output").await;
    open.add(InputKind::FollowUp, "queued").await;
    open.client.call(InterruptParams::new(open.session.clone())).await.unwrap();
    open.until("tool.finished").await;
    assert!(!is_alive(world.pid("pid")));
    assert_eq!((open.wait().await.outcome, world.exists("second")), (Outcome::Interrupted, false));
    open.turn("instead").await;
    assert_eq!(world.model.last().texts("user")[1..], ["instead", "queued"]);
    assert_has(&world.model.last().results().concat(), &["partial", "Cancelled", "TOOL_NOT_STARTED"]);
}

#[tokio::test]
async fn a_parked_call_survives_a_restart_and_runs_once_when_approved() {
    let world = World::new();
    world.model.will([Answer::shell("echo paid >> ledger").and("shell", json!({"command": "touch second"}))]);
    let settings = json!({"mode": "ask"});
    let open = Open::new(&world, runtime(&world), settings.clone()).await;
    open.start("pay").await;
    open.until("approval.requested").await;
    let as_a_crash_leaves_it = world.log();
    open.close().await;
    // Closing adds a signature and nothing else.
    let added = world.log().strip_prefix(&as_a_crash_leaves_it).unwrap().to_owned();
    assert!(added.lines().all(|line| line.contains("log.signed")) && !world.exists("ledger"), "{added}");

    let open = Open::new(&world, runtime(&world), settings).await;
    open.answer(1, true).await.unwrap();
    open.until("approval.requested").await;
    assert!(open.answer(1, true).await.is_err());
    open.answer(2, false).await.unwrap();
    assert_eq!(
        (open.wait().await.turn, world.read("ledger"), world.exists("second")),
        (1, "paid\n".into(), false)
    );
    assert_eq!(world.model.last().results()[1], "Denied by the user. because");
    assert_eq!(world.events("tool.started")[0]["allowed_by"], "user");
}

#[tokio::test]
async fn an_approval_covers_neither_a_later_save_nor_another_target() {
    let world = World::new();
    world.write("f", "one\n");
    let write = |path| json!({"path": path, "content": "mine\n"});
    world.model.will([
        Answer::call("read", json!({"path": "f"})),
        Answer::call("write", write("f")).and("write", write("g")),
    ]);
    let open = Open::new(&world, runtime(&world), json!({"mode": "ask"})).await;
    open.start("go").await;
    open.until("approval.requested").await;
    world.write("f", "the user's\n");
    open.answer(2, true).await.unwrap();
    open.until("approval.requested").await;
    std::os::unix::fs::symlink("elsewhere", world.project.join("g")).unwrap();
    open.answer(3, true).await.unwrap();
    open.until("approval.requested").await;
    open.answer(3, false).await.unwrap();
    open.wait().await;
    assert_has(&world.model.last().results()[1], &["-the user's"]);
    assert_eq!((world.read("f"), world.exists("elsewhere")), ("the user's\n".into(), false));
}

#[tokio::test]
async fn an_interactive_job_lasts_across_turns() {
    let world = World::new();
    let open = Open::new(&world, runtime(&world), json!({"parts.store.use": "memory"})).await;
    world.model.will([Answer::call(
        "shell",
        json!({"command": "echo $$ > pid; read word; echo \"got-$word\"", "interactive": true}),
    )]);
    open.turn("start it").await;
    until("the job's number", || world.read("pid").ends_with('\n'));
    world.model.will([Answer::call(
        "job",
        json!({"id": world.read("pid").trim().parse::<u32>().unwrap(), "input": "it\n", "wait": 60}),
    )]);
    open.turn("type").await;
    assert_has(&world.model.last().results()[1], &["got-it", "exit code 0"]);
    assert_eq!(world.session_ids().len(), 0);
}

/// Declares the effects that it is given. With `meet`, it returns only once another such call runs too.
struct Probe {
    meeting: Barrier,
    running: AtomicUsize,
}

#[async_trait]
impl Tool for Probe {
    fn spec(&self) -> ToolSpec {
        ToolSpec::new("probe".into(), "A probe.".into(), json!({"type": "object"}))
    }

    async fn effects(&self, arguments: &Value, _: &CallContext) -> Result<Effects, ToolError> {
        Ok(serde_json::from_value(arguments.clone()).unwrap())
    }

    async fn run(&self, arguments: &Value, call: &CallContext) -> Result<Vec<Content>, ToolError> {
        assert!(arguments["panic"].is_null(), "as asked");
        call.charge(arguments["fee"].as_u64().unwrap_or(0));
        let others = self.running.fetch_add(1, SeqCst);
        if arguments["meet"] == true {
            self.meeting.wait().await;
        }
        tokio::time::sleep(Duration::from_millis(arguments["pause"].as_u64().unwrap_or(20))).await;
        self.running.fetch_sub(1, SeqCst);
        Ok(vec![Content::text(format!(
            "{others} others{}",
            "!".repeat(arguments["pad"].as_u64().unwrap_or(0) as usize)
        ))])
    }
}

pub async fn with_probe(world: &World, mode: &str) -> Open {
    let runtime = runtime(world).with("probe", |_, _| {
        Ok(Part::Tool(Arc::new(Probe { meeting: Barrier::new(2), running: AtomicUsize::new(0) })))
    });
    Open::new(world, runtime, json!({"parts.tool.probe.use": "probe", "mode": mode, "max_time": 60})).await
}

#[tokio::test]
async fn disjoint_calls_overlap_colliding_ones_wait_and_results_keep_call_order() {
    let world = World::new();
    world.model.will([
        Answer::call("probe", json!({"writes": ["/a"], "meet": true, "pause": 200}))
            .and("probe", json!({"writes": ["/b"], "meet": true})),
        Answer::call("probe", json!({"writes": ["/a/b"]}))
            .and("probe", json!({"reads": ["/a"]}))
            .and("probe", json!({"runs": ["x"]}))
            .and("probe", json!({})),
    ]);
    assert_eq!(with_probe(&world, "full").await.turn("go").await.outcome, Outcome::Done);
    assert_eq!(world.model.last().results().iter().map(|result| &result[..1]).collect::<String>(), "010000");
    assert_eq!(world.events("tool.finished")[0]["call"], 2);
}

#[tokio::test]
async fn a_tool_that_panics_or_floods_harms_only_its_own_result() {
    let world = World::new();
    world
        .model
        .will([Answer::call("probe", json!({"panic": true})).and("probe", json!({"pad": 10_000_000}))]);
    assert_eq!(with_probe(&world, "auto").await.turn("go").await.outcome, Outcome::Done);
    let results = world.model.last().results();
    assert_has(&results.concat(), &["TOOL_OUTCOME_UNKNOWN", "bytes omitted", "The full result is in"]);
    assert!(results[1].len() < 32_000);
}

#[tokio::test]
async fn only_a_call_declared_safe_to_replay_is_run_again_after_a_crash() {
    let world = World::new();
    world.model.will([Answer::call("probe", json!({"replayable": true})).and("probe", json!({}))]);
    let open = with_probe(&world, "auto").await;
    open.turn("go").await;
    open.close().await;
    let log = world.log();
    std::fs::write(world.log_path(), &log[..log.find("\"tool.finished\"").unwrap()]).unwrap();
    with_probe(&world, "auto").await.turn("again").await;
    let results = world.model.last().results();
    assert!(results[0] == "0 others" && results[1].starts_with("TOOL_OUTCOME_UNKNOWN"), "{results:?}");
}

struct Guard(Result<Decision, String>);

#[async_trait]
impl Policy for Guard {
    async fn check(&self, _: &PolicyRequest<'_>) -> Result<Decision, String> {
        assert_ne!(self.0, Err("panic".into()));
        self.0.clone()
    }
}

#[tokio::test]
async fn a_denial_wins_and_a_failing_guard_denies() {
    for decision in [Ok(Decision::Deny("no".into())), Err("offline".to_owned()), Err("panic".into())] {
        let world = World::new();
        world.model.will([Answer::shell("touch ran")]);
        let runtime =
            runtime(&world).with("guard", move |_, _| Ok(Part::Policy(Arc::new(Guard(decision.clone())))));
        Open::new(&world, runtime, json!({"parts.policy.guard.use": "guard", "mode": "ask"}))
            .await
            .turn("go")
            .await;
        assert!(world.model.last().results()[0].starts_with("Denied") && !world.exists("ran"));
    }
}

/// Ignores errors, skips calls, drops futures, makes a denied call and never stops.
struct Careless;

#[async_trait]
impl Driver for Careless {
    async fn run(&self, turn: &Turn) -> Result<String, Halt> {
        let _ = turn.take_steers().await;
        let _ = turn.call("write", json!({"path": "../escaped", "content": ""})).await;
        let _ = turn.sample(Default::default()).await;
        loop {
            let _ = turn.sample(Default::default()).await;
            let _ = tokio::join!(
                turn.run_calls(),
                tokio::time::timeout(Duration::from_millis(1), turn.run_calls())
            );
        }
    }
}

#[tokio::test]
async fn a_careless_driver_keeps_the_guarantees() {
    let world = World::new();
    let mut number = 0;
    world.model.answer_with(move |_| {
        number += 1;
        Answer::shell(&format!("echo {number} >> ledger"))
    });
    let runtime = runtime(&world)
        .with("careless", |_, _| Ok(Part::Driver(Arc::new(Careless))))
        .with("guard", |_, _| Ok(Part::Policy(Arc::new(OnlyShell))));
    let settings = json!({"parts.driver.use": "careless", "parts.policy.guard.use": "guard", "max_steps": 3});
    let open = Open::new(&world, runtime, settings).await;
    assert_eq!(open.turn("go").await.outcome, Outcome::Limit);
    open.close().await;
    assert_eq!(
        (world.model.requests().len(), world.read("ledger"), world.exists("../escaped")),
        (3, "2\n3\n".into(), false)
    );
    assert_eq!(
        world
            .events("tool.finished")
            .iter()
            .map(|event| event["status"].as_str().unwrap())
            .collect::<Vec<_>>(),
        ["denied", "not_started", "ok", "ok"]
    );
}

struct OnlyShell;

#[async_trait]
impl Policy for OnlyShell {
    async fn check(&self, call: &PolicyRequest<'_>) -> Result<Decision, String> {
        Ok(if call.tool == "shell" { Decision::Allow } else { Decision::Deny("only shell".into()) })
    }
}

#[tokio::test]
async fn a_subscriber_that_does_not_read_holds_nothing_up_and_misses_no_event() {
    let world = World::new();
    world.model.will((0..150).map(|number| Answer::shell(&format!("echo {number}"))));
    let open = Open::new(&world, runtime(&world), json!({})).await;
    assert_eq!(open.turn("go").await.steps, 151);
    open.client.call(CloseParams::new(open.session.clone())).await.unwrap();
    let mut lines = String::new();
    loop {
        match open.client.notification().await.unwrap() {
            Notification::Event { event, .. } => lines += &(serde_json::to_string(&event).unwrap() + "\n"),
            Notification::Delta { .. } => {}
            _ => break,
        }
    }
    assert_eq!(lines, world.log());
}
