//! A managed policy, which nothing below it can widen.

use std::fs;

use hames::protocol::methods::{CreateParams, Setup};
use hames::{Host, Runtime};
use hames_testkit::{Answer, ScriptedModel};
use serde_json::json;

use crate::harness::*;

fn under(world: &World, policy: &str, args: &[&str]) -> Run {
    world.write("../policy.toml", policy);
    world.exec(&[&["--policy", "../policy.toml"], args, &["go"]].concat())
}

#[test]
fn what_a_policy_does_not_admit_stops_hames_before_any_request() {
    let world = World::new();
    for (policy, args, complaint) in [
        ("hosts = []", &["--mode", "full"][..], "does not admit the mode full"),
        ("modes = ['plan']", &["--mode", "auto"], "does not admit the mode auto"),
        (
            "unsandboxed = false",
            &["--set", "parts.env.use=remote", "--set", "parts.env.command=['env']"],
            "without a sandbox",
        ),
        ("models = ['scripted']", &["--fallback", "other"], "the model other"),
        (
            "gateways = ['http://*.corp.example/v1']",
            &["--base-url", "http://127.0.0.1:1/x.corp.example/v1"],
            "the address",
        ),
        (
            "credentials = ['NPM_*']",
            &["--set", "parts.env.pass_variables=['GITHUB_TOKEN']"],
            "the credential GITHUB_TOKEN",
        ),
        ("budget_usd = 1", &[], "needs the price"),
        ("\nhost = []", &[], "policy.toml:2: unknown key `host`; did you mean `hosts`?"),
        ("\nhosts = ['a b']", &[], "policy.toml:2"),
        ("\n[permissions\n", &[], "policy.toml:2: this is not valid TOML"),
        ("[permissions]\nallow = ['host(*)']", &[], "policy.toml:2: a policy only restricts"),
    ] {
        under(&world, policy, args).fails(2, complaint);
    }
    world.exec(&["--policy", "missing.toml", "go"]).fails(2, "missing.toml");
    let around = ["policy", "--policy", "missing.toml", "list", "--policy", "/dev/null"];
    run(&mut world.hames(&around)).fails(2, "missing.toml");
    assert!(world.model.requests().is_empty());
    under(&world, "models = ['script*']\ngateways = ['http://127.0.0.1:*/v1']", &[]).ok();
}

#[tokio::test]
async fn the_systems_policy_holds_without_any_flag_and_for_a_bare_run() {
    let world = World::new();
    let mut host = Host::new(world.home.clone(), BINARY.into());
    host.policy_file = world.write("../policy.toml", "modes = []");
    let (runtime, setup) =
        (Runtime::new(host), Setup { folder: world.project.clone(), bare: true, ..Setup::default() });
    let error = runtime
        .connect(std::sync::Arc::<hames_store::MemoryStore>::default())
        .call(CreateParams::new(setup))
        .await
        .unwrap_err();
    assert_has(&error.to_string(), &["policy.toml does not admit"]);
}

#[test]
fn no_rule_flag_or_disabled_part_widens_files_hosts_or_commands() {
    let world = World::new();
    world.write("../other/x", "");
    let granted =
        |command: &str, grant: &str| Answer::call("shell", json!({"command": command, "grants": [grant]}));
    let widening = [
        "--add-dir",
        "../other",
        "--allow",
        "unsandboxed",
        "--allow",
        "host(*)",
        "--set",
        "parts.policy.permissions.enabled=false",
    ];
    world.model.will([
        Answer::shell("touch ok ../other/a; curl -s http://other.test"),
        Answer::call("write", json!({"path": "../other/b", "content": "x"})),
        granted("touch ../other/c", "write(../other)"),
        granted("touch ../other/d", "unsandboxed"),
        Answer::shell("mkdir asked"),
    ]);
    under(
        &world,
        "writable = ['~/proj*']\nhosts = ['*.corp.test']\npermissions.ask = ['command(mkdir)']",
        &widening,
    )
    .ok();
    assert_has(&world.model.last().results()[0], &["does not allow host(other.test)"]);
    assert_eq!(
        (names(&world.root.join("other")), world.exists("ok"), world.exists("asked")),
        (vec!["x".into()], true, false)
    );
    world.model.will([Answer::shell("touch no")]);
    under(&world, "writable = ['~/other']", &[]).ok();
    assert!(!world.exists("no"));
}

#[test]
fn a_ceiling_holds_against_a_higher_cap_and_lighter_weights() {
    let world = World::new();
    world.model.will((0..9).map(|round| Answer::shell(&format!("echo {round}")).using(10_000, 10)));
    under(
        &world,
        "budget_tokens = 25000",
        &["--budget-tokens", "900000", "--set", "token_weights.uncached_input=0"],
    )
    .fails(3, "25000 tokens");
    under(&world, "max_steps = 1", &["--max-steps", "50"]).fails(3, "cap of 1 steps");
    assert_eq!(world.model.requests().len(), 3);
}

#[test]
fn a_task_is_done_only_when_the_checks_pass_and_otherwise_a_person_is_called() {
    let (world, webhook) = (World::new(), ScriptedModel::start().unwrap());
    let policy = format!(
        "checks = ['test -e proof']\n[handover]\ncommand = 'cat >> ~/calls'\nwebhook = '{}'",
        webhook.url()
    );
    under(&world, &policy, &[]).fails(1, "the check `test -e proof` does not pass");
    let called: serde_json::Value = serde_json::from_str(&world.read("../calls")).unwrap();
    assert_eq!(
        (&called["cause"], &called["session"], &webhook.last().body),
        (&json!("stopped"), &json!(world.session()), &called)
    );

    world.model.will([Answer::text("done"), Answer::shell("touch proof")]);
    under(&world, &policy, &[]).ok();
    assert_eq!(webhook.requests().len(), 1);
    world.model.will([Answer::call("write", json!({"path": "../x", "content": ""}))]);
    under(&world, &policy, &[]).ok();
    assert_eq!(webhook.last().body["cause"], "denied");
}

#[test]
fn sessions_are_deleted_only_under_a_retention_that_someone_chose() {
    let world = World::new();
    let old =
        fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1.jsonl")).unwrap();
    let id = run_with_input(&mut world.hames(&["sessions", "import", "-"]), old.as_bytes())
        .ok()
        .stdout
        .trim()
        .to_owned();
    let log = world.home.join("sessions").join(&id).join("log.jsonl");
    // The chain is not checked for a listing.
    fs::write(&log, fs::read_to_string(&log).unwrap().replace("\"time\":17", "\"time\":16")).unwrap();
    world.exec(&["go"]).ok();
    assert!(log.exists());
    assert_has(
        &under(&world, "retention_days = 30", &["--set", "retention_days=9000"]).ok().stderr,
        &["deleted 1 session"],
    );
    assert_eq!((log.exists(), world.session_ids().len()), (false, 2));
}
