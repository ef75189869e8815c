//! A plugin that goes wrong fails its own call, and no more.

use hames_testkit::Answer;
use serde_json::json;

use super::*;

#[test]
fn a_tool_that_crashes_hangs_floods_or_prints_junk_fails_its_call_with_its_stderr() {
    let world = World::new();
    let folder = kit(
        &world,
        "parts.driver.use = \"kit/signing\"\nparts.tool.unruly = {use = \"kit/unruly\", patience = 3}",
    );
    let ways = ["crash", "hang", "flood", "junk"];
    world.model.will(
        ways.iter().flat_map(|how| [*how, "well"]).map(|how| Answer::call("unruly", json!({"how": how}))),
    );
    assert_eq!(world.exec(&["--plugin", &folder, "go"]).ok().stdout, "done, signed\n");
    for (results, how) in world.model.last().results().chunks(2).zip(ways) {
        assert_has(&results[0], &["kit/unruly", &format!("last words of {how}")]);
        assert_eq!(results[1], "behaved");
    }
    until("the plugin's end", || processes(&world).is_empty());
}

#[test]
fn a_policy_that_fails_denies() {
    let world = World::new();
    let folder = kit(&world, "parts.policy.guard = {use = \"kit/guard\", patience = 3}");
    world.model.will(
        ["crash-the-guard", "hang-the-guard", "fine"].map(|name| Answer::shell(&format!("touch {name}"))),
    );
    world.exec(&["--plugin", &folder, "go"]).ok();
    let statuses =
        Vec::from_iter(world.events("tool.finished").iter().map(|result| result["status"].clone()));
    assert_eq!(statuses, ["denied", "denied", "ok"]);
    assert_has(&world.model.last().results()[0], &["last words of crash"]);
    assert_eq!(names(&world.project), [".git", "fine"]);
}

#[test]
fn a_plugins_side_effect_is_not_repeated_after_a_kill() {
    let world = World::new();
    let (folder, ledger) =
        (kit(&world, "parts.tool.pay.use = \"kit/pay\""), world.home.join("plugins/data/kit/ledger"));
    world.model.will([Answer::call("pay", json!({}))]);
    world.exec(&["--plugin", &folder, "unasked"]).ok();
    assert!(!ledger.exists());
    world.model.will([Answer::call("pay", json!({}))]);
    let flags = ["--plugin", &folder, "--allow", "tool(pay)", "--continue"];
    let mut hames = world.agent(&[&flags[..], &["pay"]].concat()).spawn().unwrap();
    until("the payment", || fs::read_to_string(&ledger).is_ok_and(|text| !text.is_empty()));
    hames.kill().unwrap();
    hames.wait().unwrap();
    until("the plugin's end", || processes(&world).is_empty());
    world.exec(&flags).ok();
    assert_has(&world.model.last().results()[1], &["TOOL_OUTCOME_UNKNOWN"]);
    assert_eq!(fs::read_to_string(ledger).unwrap(), "paid\n");
}

#[test]
fn a_plugin_that_cannot_start_or_speaks_another_version_is_explained() {
    let world = World::new();
    let folder = kit(&world, "parts.tool.greet.use = \"kit/greet\"");
    let answer = |version: u32| {
        format!(
            "import json\nasked = json.loads(input())\nprint(json.dumps(dict(jsonrpc='2.0', id=asked['id'], result=dict(version={version}, parts=[]))))"
        )
    };
    for (code, message) in [
        ("import no_such_module".to_owned(), "No module named 'no_such_module'"),
        (answer(2), "speaks version 2 of the plugin protocol, and this hames 1; update hames"),
        (answer(0), "update the plugin"),
        (answer(1), "has no parts"),
    ] {
        put(&world.root.join("kit/kit.py"), &code);
        world.exec(&["--plugin", &folder, "go"]).fails(2, message);
    }
    assert_eq!(world.session_ids().len(), 0);
}
