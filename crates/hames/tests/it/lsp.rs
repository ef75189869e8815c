//! Language servers: a real one, and ones that hang or die.

use hames_testkit::Answer;
use serde_json::json;

use crate::harness::*;

fn use_server(world: &World, command: serde_json::Value, wait_ms: u32) {
    let settings = format!(
        "[parts.context.lsp]\nwait_ms = {wait_ms}\nservers.own = {{ command = {command}, extensions = ['.PY'] }}\n"
    );
    world.write(".hames/config.toml", settings);
    run(&mut world.hames(&["trust"])).ok();
}

#[test]
fn a_real_server_reports_the_error_that_an_edit_introduced_and_finds_symbols() {
    let (world, ty) = (World::new(), program("ty"));
    if !has("ty", ty.is_some()) {
        return;
    }
    use_server(&world, json!([ty, "server"]), 60_000);
    world.write("prices.py", "def total(count: int) -> int:\n    return count * 2\n");
    world.write("shop é.py", "from prices import total\nold: str = 1\nprint(total(3))\n");
    let edit = |old: &str, new: &str| {
        Answer::call("edit", json!({"path": "shop é.py", "old_string": old, "new_string": new}))
    };
    let results = world.results([
        Answer::call("read", json!({"path": "shop é.py"})),
        edit("print(total(3))", "\nprint(total('3'))"),
        edit("'3'", "4"),
        Answer::call("lsp", json!({"find": "definition", "path": "shop é.py", "symbol": "total", "line": 4})),
        Answer::call("lsp", json!({"find": "references", "path": "prices.py", "symbol": "total"})),
    ]);
    assert_has(&results[1], &["new errors", "shop é.py:4: ", "Expected `int`"]);
    assert!(!results[1].contains("py:2: ") && !results[2].contains("new errors"), "{results:?}");
    assert_eq!(results[3], "prices.py:1: def total(count: int) -> int:");
    assert_has(&results[4], &["shop é.py:4: print(total(4))"]);
}

#[test]
fn a_server_that_hangs_holds_up_no_turn_runs_in_the_sandbox_and_ends_with_hames() {
    let world = World::new();
    let outside = world.home.join("escaped");
    use_server(
        &world,
        json!(["sh", "-c", format!("touch {outside:?}; touch started; exec sleep 98761")]),
        20,
    );
    let results = world.results([
        Answer::call("write", json!({"path": "a.py", "content": "1\n"})),
        Answer::shell("until [ -e started ]; do sleep 0.05; done; echo went on"),
    ]);
    assert_eq!(results[1], "went on");
    assert!(!outside.exists());
    until("the server has ended", || {
        world.sh("grep -l '^sleep.9876[1]' /proc/*/cmdline 2>/dev/null || true").is_empty()
    });
}

#[test]
fn a_server_that_dies_is_named_and_skipped() {
    let world = World::new();
    use_server(&world, json!(["sh", "-c", "echo no licence >&2"]), 60_000);
    world.results([Answer::call("write", json!({"path": "a.py", "content": "1\n"}))]);
    assert_has(&world.log(), &["the language server own is skipped: it stopped: no licence"]);
}

#[test]
fn an_installed_server_waits_for_trust_and_costs_no_tokens_until_then() {
    let world = World::new();
    world.write("node_modules/.bin/gopls", "#!/bin/sh\ntouch started\n");
    world.sh("chmod +x node_modules/.bin/gopls");
    world.results([Answer::call("write", json!({"path": "a.go", "content": "1\n"}))]);
    assert!(!world.exists("started") && !world.model.last().body.to_string().contains("lsp"));
    assert_has(
        &run(&mut world.hames(&["loaded"])).ok().stdout,
        &["gopls", "skipped: the project is not trusted"],
    );
    run(&mut world.hames(&["trust"])).ok();
    assert_has(&run(&mut world.hames(&["loaded"])).ok().stdout, &["starts on .go"]);
}

#[test]
fn a_server_may_make_its_output_non_blocking_as_node_does() {
    let world = World::new();
    let script = "use Fcntl; fcntl(STDOUT, F_SETFL, O_NONBLOCK); $| = 1; my $reply = '{\"id\":0,\"result\":{}}';
        print 'Content-Length: ' . length($reply) . qq(\\r\\n\\r\\n$reply);
        while (sysread(STDIN, $_, 99999)) { system('touch second') if /b[.]py/; system('touch first') if /a[.]py/ }";
    use_server(&world, json!(["perl", "-e", script]), 20);
    let write = |path: &str| Answer::call("write", json!({"path": path, "content": "1\n"}));
    let wait = |path: &str| Answer::shell(&format!("until [ -e {path} ]; do sleep 0.05; done"));
    world.results([write("a.py"), wait("first"), write("b.py"), wait("second")]);
    assert!(world.exists("second"));
}
