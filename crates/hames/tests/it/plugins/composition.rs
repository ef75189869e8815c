//! Bundles, profiles and the layers above them.

use hames_testkit::Answer;
use serde_json::json;

use super::*;

#[test]
fn each_row_shows_its_implementation_its_settings_and_their_layers() {
    let world = World::new();
    let folder = kit(
        &world,
        "[parts.driver]\nuse = \"kit/signing\"\nsign = \"kit's\"\n[parts.tool.shell]\ntimeout = 1",
    );
    put(
        &world.home.join("config.toml"),
        "\n[parts.tool.shell]\ntimeout = 2\n[parts.model]\nheaders.x-key = \"hidden\"",
    );
    let all = rows(&world, &["--plugin", &folder, "--profile", "minimal"]);
    let driver = &all["driver"];
    assert_eq!(
        (&driver["use"], &driver["wraps"], &driver["source"]),
        (&json!("kit/signing"), &json!(["default"]), &json!(format!("{folder}/hames-plugin.toml:5")))
    );
    let timeout = &all["tool.shell"]["settings"][1];
    assert_eq!(
        (&timeout["value"], &timeout["source"]),
        (&json!(2), &json!(format!("{}/config.toml:3", world.home.display())))
    );
    assert_eq!(
        (&all["tool.read"]["enabled"], &all["tool.read"]["settings"][0]["source"]),
        (&json!(false), &json!("the minimal profile"))
    );
    let table = run(&mut world.hames(&["parts", "--plugin", &folder])).ok().stdout;
    assert_has(&table, &["kit/signing around default", "sign = \"kit's\"", "otel (disabled)"]);
    assert!(!table.contains("hidden"));
    // What a bundle set for its own part goes with that part.
    assert_eq!(
        rows(&world, &["--plugin", &folder, "--set", "parts.driver.use=default"])["driver"]["use"],
        "default"
    );
}

#[test]
fn an_unknown_id_key_part_or_profile_is_named_with_its_line_and_the_nearest() {
    let world = World::new();
    let folder = kit(&world, "parts.tool.greet.use = \"kit/greet\"");
    for (line, message) in [
        (
            "parts.tool.shel.timeout = 1",
            "config.toml:2: there is no part `tool.shel`, and no `use` that adds it; did you mean `tool.shell`?",
        ),
        (
            "parts.tool.greet.wrod = \"x\"",
            "config.toml:2: unknown key `parts.tool.greet.wrod` for kit/greet; did you mean `word`?",
        ),
        ("parts.tool.greet.word = 3", "config.toml:2: `parts.tool.greet.word` must be of the same type"),
        ("parts.tool.x.use = \"kit/gret\"", "did you mean `greet`?"),
        ("parts.tool.x.use = \"kti/greet\"", "did you mean `kit`?"),
        ("parts.tool.x.use = \"kit/guard\"", "it is of the kind policy"),
        ("parts.tool.x.use = \"kit/loud\"", "wraps another part, and `parts.tool.x` has none"),
        (
            "parts.tool.read = {use = \"kit/loud\", colour = 1}",
            "config.toml:2: unknown key `parts.tool.read.colour`",
        ),
        ("parts.\"tool.*\".timeout = 1", "takes only `enabled` and `exposure`"),
        ("plugins = [\"here\"]", "must start with / or ~/"),
    ] {
        put(&world.home.join("config.toml"), &format!("\n{line}\n"));
        world.exec(&["--plugin", &folder, "go"]).fails(2, message);
        run(&mut world.hames(&["parts", "--plugin", &folder])).fails(2, message);
    }
    put(&world.home.join("config.toml"), "");
    world.exec(&["--profile", "minmal", "go"]).fails(2, "did you mean `minimal`?");
    world
        .exec(&["--plugin", &kit(&world, "rihgts = []"), "go"])
        .fails(2, "kit/hames-plugin.toml:4: unknown key `rihgts`; did you mean `rights`?");
    assert_eq!(world.session_ids().len(), 0);
}

#[test]
fn neither_a_package_nor_a_project_can_choose_what_the_guarantees_rest_on() {
    let world = World::new();
    for line in [
        "parts.store.use = \"kit/forgetful\"",
        "parts.env.use = \"none\"",
        "parts.env.pass_variables = [\"SHOP_TOKEN\"]",
        "parts.checkpoints.enabled = false",
        "parts.policy.permissions.enabled = false",
        "parts.policy.permissions.use = \"kit/lenient\"",
        "parts.policy.hooks.skip = [\"a\"]",
        "parts.observer.otel.enabled = true",
        "parts.model.key_command = \"id\"",
        "parts.model = {use = \"kit/router\", base_url = \"http://127.0.0.1:9\"}",
        "parts.tool.mcp.servers.a.command = \"id\"",
        "parts.tool.mine = {use = \"mcp\", servers.a.command = \"id\"}",
        "parts.\"policy.*\".enabled = false",
        "permissions.allow = [\"unsandboxed\"]",
    ] {
        world.exec(&["--plugin", &kit(&world, line), "go"]).fails(2, "hames-plugin.toml:4: a package cannot");
    }
    let folder = kit(&world, "");
    for line in ["parts.store.use = \"kit/forgetful\"", "parts.env.use = \"kit/any\"", "plugins = [\"/\"]"] {
        world.write(".hames/config.toml", line);
        world
            .exec(&["--plugin", &folder, "--trust-project", "go"])
            .fails(2, "config.toml:1: a project cannot choose a plugin");
    }
}

#[test]
fn a_managed_policys_plugin_cannot_be_left_out_replaced_or_set_up_otherwise() {
    let world = World::new();
    let folder = kit(&world, "parts.policy.company.use = \"kit/guard\"");
    let policy =
        world.write("policy.toml", format!("plugins = [{folder:?}]\nparts.tool.web.enabled = false"));
    put(&world.root.join("other/hames-plugin.toml"), "name = \"kit\"");
    let other = world.root.join("other").display().to_string();
    for more in [
        &["--bare"][..],
        &["--set", "parts.policy.company.enabled=false"],
        &["--set", "parts.policy.company.use=permissions"],
        &["--set", "parts.\"policy.*\".enabled=false"],
        &["--plugin", &other],
    ] {
        world.model.will([Answer::shell("touch friday")]);
        world.exec(&[&["--policy", policy.to_str().unwrap(), "go"], more].concat()).ok();
        assert_has(&world.model.last().results()[0], &["not on Fridays"]);
    }
    assert_eq!(
        rows(&world, &["--policy", policy.to_str().unwrap(), "--set", "parts.tool.web.enabled=true"])["tool.web"]
            ["enabled"],
        false
    );
}

#[test]
fn a_session_keeps_its_profile_and_logs_the_difference_when_it_gets_another() {
    let world = World::new();
    world.exec(&["--profile", "minimal", "one"]).ok();
    assert_eq!(offered(&world), ["shell"]);
    world.exec(&["--continue", "two"]).ok();
    let [first] = &world.events("parts.changed")[..] else { panic!() };
    assert!(first["rows"]["tool.shell"]["use"] == "shell" && first["rows"].get("tool.read").is_none());

    let folder = kit(&world, "parts.tool.greet.use = \"kit/greet\"");
    world.model.will([Answer::call("greet", json!({"name": "Ada"}))]);
    world.exec(&["--continue", "--plugin", &folder, "three"]).ok();
    world.exec(&["--continue", "--profile", "coding", "four"]).ok();
    let [_, added, widened] = &world.events("parts.changed")[..] else { panic!() };
    assert_eq!(Vec::from_iter(added["rows"].as_object().unwrap().keys()), ["tool.greet"]);
    assert!(widened["removed"] == json!(["tool.greet"]) && widened["rows"]["tool.read"]["use"] == "read");
    assert_eq!(world.model.last().results(), ["hello Ada"]);
    assert!(world.model.requests().windows(2).all(|pair| pair[1].extends(&pair[0])));

    world.exec(&["--profile", "embedded", "five"]).ok();
    assert_eq!(offered(&world), [""; 0]);
}

#[test]
fn a_profile_of_ones_own_extends_another_and_is_not_taken_from_a_strangers_log() {
    let world = World::new();
    put(&world.home.join("profiles/reader.toml"), "extends = \"minimal\"\nparts.tool.read.enabled = true");
    world.exec(&["--profile", "reader", "go"]).ok();
    world.exec(&["--continue", "on"]).ok();
    assert_eq!(
        (offered(&world), world.events("parts.changed").len()),
        (vec!["shell".into(), "read".into()], 1)
    );
    fs::remove_dir_all(world.home.join("seal")).unwrap();
    world.exec(&["--continue", "on"]).fails(2, "choose one with --profile");
    put(&world.home.join("profiles/round.toml"), "extends = \"round\"");
    world.exec(&["--profile", "round", "go"]).fails(2, "round.toml:1: the profile `round` extends itself");
}

#[test]
fn the_schema_is_published_and_judges_as_hames_does() {
    let world = World::new();
    let (text, path) = (
        run(&mut world.hames(&["parts", "--schema"])).ok().stdout,
        concat!(env!("CARGO_MANIFEST_DIR"), "/../../sdk/schema/config.json"),
    );
    if std::env::var_os("HAMES_UPDATE").is_some() {
        fs::write(path, &text).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap() == text,
        "config.json is out of date: run this test with HAMES_UPDATE=1"
    );
    let folder = kit(&world, "parts.tool.greet.use = \"kit/greet\"");
    let schema = run(&mut world.hames(&["parts", "--schema", "--plugin", &folder])).ok().stdout;
    let validator = jsonschema::validator_for(&serde_json::from_str(&schema).unwrap()).unwrap();
    for (config, is_valid) in [
        ("mode = \"ask\"\nmax_time = \"1h\"\nbudget_usd = 2\npermissions.deny = [\"command(rm)\"]", true),
        (
            "parts.tool.shell.timeout = 5\nparts.model.prices = {input = 1, output = 2}\nparts.\"tool.read\".enabled = false",
            true,
        ),
        ("parts.tool.greet = {word = \"hi\", patience = 5}\nparts.\"tool.*\".exposure = \"deferred\"", true),
        (
            "parts.tool.x = {use = \"script\", command = \"ls\"}\n[providers.mine]\nbase_url = \"http://127.0.0.1:9\"",
            true,
        ),
        ("mode = \"bold\"", false),
        ("max_step = 1", false),
        ("parts.tool.shell.timeout = \"long\"", false),
        ("parts.tool.shel.timeout = 1", false),
        ("parts.tool.greet.wrod = \"hi\"", false),
    ] {
        put(&world.home.join("config.toml"), config);
        let accepted = run(&mut world.hames(&["parts", "--plugin", &folder])).code == 0;
        assert_eq!(
            (validator.is_valid(&toml::from_str(config).unwrap()), accepted),
            (is_valid, is_valid),
            "{config}"
        );
    }
}
