//! Every kind of part, from another process.

#[path = "../../../examples/line_hash/edit.rs"]
mod line_hash;

use hames::{Agent, Host, conformance};
use hames_testkit::Answer;
use serde_json::json;

use super::*;

#[test]
fn a_driver_tool_context_command_policy_worker_observer_and_compactor_work_together() {
    let world = World::new();
    let folder = kit(
        &world,
        r#"[parts]
        driver = {use = "kit/signing", sign = "yours"}
        compactor.use = "kit/brief"
        tool.greet.use = "kit/greet"
        tool.read.use = "kit/loud"
        context.prompt.use = "kit/notes"
        command.hail.use = "kit/hail"
        policy.guard.use = "kit/guard"
        worker.runner.use = "kit/runner"
        observer.watch.use = "kit/watch""#,
    );
    world.write("note", "softly\n");
    world.model.will([Answer::call("greet", json!({"name": "Ada"}))
        .and("read", json!({"path": "note"}))
        .and("shell", json!({"command": "touch friday"}))
        .and("agent", json!({"prompt": "home", "role": "runner"}))
        .and("greet", json!({"name": 7}))]);
    let flags = ["--plugin", &folder, "--set", "parts.tool.greet.word=ahoy"];
    assert_eq!(world.exec(&[&flags[..], &["/hail Bo"]].concat()).ok().stdout, "done, yours\n");
    let request = world.model.last();
    assert!(request.texts("system")[0].starts_with("Mind the gap.\n\nStarted on"));
    assert_has(&request.texts("user").concat(), &["Hail, Bo"]);
    for (result, wanted) in
        request.results().iter().zip(["ahoy Ada", "SOFTLY", "not on Fridays", "ran home", "Wrong arguments"])
    {
        assert_has(result, &[wanted]);
    }
    assert!(!world.exists("friday"));
    assert_eq!(fs::read_to_string(world.home.join("plugins/data/kit/seen")).unwrap(), "done, yours");
    run(world.configure(&mut world.hames(&["sessions", "compact", "--focus", "greetings"])).args(flags)).ok();
    world.exec(&[&flags[..], &["--continue", "on"]].concat()).ok();
    assert_has(&world.model.last().body.to_string(), &["a summary about greetings"]);
    until("the plugin's end", || processes(&world).is_empty());
}

#[test]
fn a_model_needs_no_provider_and_is_held_to_caps_and_policy() {
    let world = World::new();
    let folder = kit(&world, "parts.model.use = \"kit/parrot\"");
    let exec = |more: &[&str]| {
        run(world.hames(&["exec", "--profile", "minimal", "--plugin", &folder, "go"]).args(more))
    };
    assert_eq!(exec(&[]).ok().stdout, "Polly has 1 tool\n");
    assert_eq!(exec(&["--continue"]).ok().stdout, "Polly has 1 tool\n");
    exec(&["--budget-usd", "1"]).fails(2, "does not declare");
    let policy = world.write("policy.toml", "models = [\"openai/*\"]");
    exec(&["--policy", policy.to_str().unwrap()]).fails(2, "does not admit the model kit/parrot");
}

#[test]
fn a_router_chooses_among_models_whose_keys_it_never_sees() {
    let world = World::new();
    let folder = kit(&world, "parts.model.use = \"kit/router\"");
    world.model.will([Answer::shell("true")]);
    let flags = [
        "--plugin",
        &folder,
        "--set",
        "parts.model.models=[\"small\"]",
        "--set",
        "parts.model.retries=1",
        "go",
    ];
    world.exec(&flags).ok();
    assert_eq!(
        Vec::from_iter(world.model.requests().iter().map(|request| request.body["model"].clone())),
        ["scripted", "small"]
    );
    world
        .exec(&[&flags[..], &crate::budget::PRICED, &["--budget-usd", "1"]].concat())
        .fails(2, "needs the price of small");
    let policy = world.write("policy.toml", "models = [\"scripted\"]");
    world
        .exec(&[&flags[..], &["--policy", policy.to_str().unwrap()]].concat())
        .fails(2, "does not admit the model small");
}

#[test]
fn a_store_is_used_only_once_it_has_passed_and_then_survives_a_kill() {
    let (world, folder) = (World::new(), example("sqlite-store"));
    let flags = ["--plugin", &folder, "--set", "parts.store.use=sqlite-store/sqlite"];
    world.exec(&[&flags[..], &["go"]].concat()).fails(2, "hames plugin test");
    plugin(&world, &["test", &folder]).ok();
    world.model.will([Answer::shell("echo paid >> ledger; sleep 300")]);
    let mut hames = world.agent(&[&flags[..], &["pay"]].concat()).spawn().unwrap();
    until("the payment", || world.read("ledger") == "paid\n");
    hames.kill().unwrap();
    hames.wait().unwrap();
    until("the plugin's end", || processes(&world).is_empty());
    world.exec(&[&flags[..], &["--continue"]].concat()).ok();
    assert_has(&world.model.last().results()[0], &["TOOL_OUTCOME_UNKNOWN"]);
    assert_has(&world.sessions(&[&["list"], &flags[..]].concat()).ok().stdout, &["pay"]);
    assert_eq!((world.read("ledger").as_str(), world.session_ids().len()), ("paid\n", 0));
}

#[test]
fn a_store_that_fails_its_suite_is_refused() {
    let world = World::new();
    let folder = kit(&world, "");
    assert_has(&plugin(&world, &["test", &folder]).fails(1, "of the checks failed").stdout, &["FAIL"]);
    world
        .exec(&["--plugin", &folder, "--set", "parts.store.use=kit/forgetful", "go"])
        .fails(2, "has not passed");
    assert_eq!(world.session_ids().len(), 0);
}

#[test]
fn an_environment_serves_the_built_in_tools() {
    let (world, folder) = (World::new(), example("plain-env"));
    plugin(&world, &["test", &folder]).ok();
    world.model.will([
        Answer::call("write", json!({"path": "a.txt", "content": "one\n"})),
        Answer::shell("cat a.txt; echo $PYTHONPATH"),
    ]);
    world.exec(&["--plugin", &folder, "--set", "parts.env.use=plain-env/plain", "go"]).ok();
    assert_has(&world.model.last().results()[1], &["one\n", "plugins/python"]);
}

#[test]
fn a_plugin_has_just_the_rights_of_its_manifest() {
    let world = World::new();
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = &port.local_addr().unwrap().port().to_string();
    let path = |path: &str| world.root.join(path).display().to_string();
    put(&world.root.join(".ssh/id"), "key");
    world.write("plain", "text");
    let probes = [
        ("read", path("project/plain")),
        ("write", path("home/plugins/data/kit/own")),
        ("read", path(".ssh/id")),
        ("write", "kit.py".into()),
        ("variable", "HAMES_API_KEY".into()),
        ("write", path("project/made")),
        ("connect", port.clone()),
        ("variable", "SHOP_TOKEN".into()),
    ];
    let outcomes = |manifest: &str, more: &[&str]| {
        let folder = kit(&world, &format!("{manifest}\nparts.tool.probe.use = \"kit/probe\""));
        world.model.will([probes.iter().fold(Answer::text(""), |all, (what, target)| {
            all.and("probe", json!({"what": what, "target": target}))
        })]);
        let ended = run(world.agent(&["--plugin", &folder, "go"]).args(more).env("SHOP_TOKEN", "0123456789"));
        if ended.code == 0 { world.model.last().results().join(" ") } else { ended.stderr }
    };
    let always = "text allowed refused refused 0";
    assert_eq!(outcomes("", &[]), format!("{always} refused refused 0"));
    assert_eq!(outcomes("", &["--mode", "full"]), format!("{always} refused refused 0"));
    let wide = format!("rights = [\"write(.)\", \"port({port})\"]\nvariables = [\"SHOP_TOKEN\"]");
    assert_eq!(outcomes(&wide, &["--mode", "plan"]), format!("{always} refused allowed 10"));
    assert_eq!(outcomes(&wide, &[]), format!("{always} allowed allowed 10"));
    let policy = world.write("policy.toml", "credentials = []");
    assert_has(
        &outcomes(&wide, &["--policy", policy.to_str().unwrap()]),
        &["does not admit SHOP_TOKEN, which the plugin kit needs"],
    );
}

#[tokio::test]
async fn the_built_in_stores_and_environment_pass_the_suites() {
    let world = World::new();
    let runtime = hames::Runtime::new(Host::new(world.home.clone(), BINARY.into()));
    let setup = hames::protocol::methods::Setup {
        folder: world.project.clone(),
        env: std::env::vars().filter(|(name, _)| name == "PATH").collect(),
        ..Default::default()
    };
    let env = runtime.sandbox(&setup).unwrap().env;
    let mut report = conformance::check_env(&*env, &world.project).await;
    report.extend(conformance::check_store(&*runtime.store(&setup).unwrap()).await);
    report.extend(conformance::check_store(&hames_store::MemoryStore::default()).await);
    env.close().await;
    assert!(report.len() > 10 && report.iter().all(|(_, outcome)| outcome.is_ok()), "{report:#?}");
}

#[tokio::test]
async fn the_line_hash_example_takes_the_place_of_edit() {
    let world = World::new();
    world.write("a.txt", "one\r\ntwo\r\nthree\r\n");
    let edit = json!({"path": "a.txt", "from": format!("2:{}", &hames::protocol::Hash::of("two").to_string()[..4]), "text": "2a\n2b"});
    world.model.will([
        Answer::call("edit", json!({"path": "a.txt"})),
        Answer::call("edit", edit.clone()),
        Answer::call("edit", edit.clone()),
    ]);
    let agent = Agent::new(Host::new(world.home.clone(), BINARY.into()))
        .set("model", "scripted")
        .set("base_url", world.model.url());
    let agent = agent.setup(|setup| {
        (setup.profile, setup.folder) = (Some("coding".into()), world.project.clone());
        setup.env = std::env::vars().filter(|(name, _)| name == "PATH").collect();
    });
    let session = agent.tool(line_hash::LineHashEdit).start().await.unwrap();
    session.run("go").await.unwrap();
    session.close().await.unwrap();
    let results = world.model.last().results();
    assert_has(&results[0], &[&format!("{}|two", edit["from"].as_str().unwrap())]);
    assert_has(&results[2], &["nothing was changed"]);
    assert_eq!(world.read("a.txt"), "one\r\n2a\r\n2b\r\nthree\r\n");
    run(&mut world.hames(&["undo", "--yes"])).ok();
    assert_eq!(world.read("a.txt"), "one\r\ntwo\r\nthree\r\n");
}
