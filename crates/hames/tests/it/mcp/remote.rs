//! Servers over HTTP, and logging in to them.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;

use super::*;

fn first_line(process: &mut Server) -> String {
    BufReader::new(process.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap()
}

/// Starts the user's server `t`, which is at `path`.
fn remote(world: &World, path: &str, traits: &[&str]) -> (Desk, Server) {
    let desk = Desk::new(world, "t");
    let mut server =
        Server(world.command("python3").arg(SERVER).arg(&desk.0).arg("http").args(traits).spawn().unwrap());
    set_servers(world, json!({"t": {"url": first_line(&mut server) + path}}));
    (desk, server)
}

fn log_in(world: &World) {
    let mut login = Server(world.hames(&["mcp", "login", "t", "--no-open"]).spawn().unwrap());
    let page = run(world.command("curl").args(["-sSL", &first_line(&mut login)])).ok();
    assert_has(&page.stdout, &["go back to the terminal"]);
    assert!(login.0.wait().unwrap().success());
}

#[test]
fn each_transport_is_found_from_the_address_alone() {
    for (path, traits) in [("/mcp", &[][..]), ("/mcp", &["stateless"]), ("/moved", &[]), ("/sse", &[])] {
        let world = World::new();
        let _server = remote(&world, path, traits);
        assert_has(&allowed(&world, [call("change")])[0], &["change got"]);
    }
}

#[test]
fn a_forgotten_session_is_replaced_and_only_a_read_is_sent_again() {
    let world = World::new();
    let (desk, _server) = remote(&world, "/mcp", &[]);
    let mut open = Open::new(&world, &[]);
    assert_has(&open.result(call("change")), &["ok: "]);
    desk.put("forget");
    assert_has(&open.result(call("change")), &["did not carry out the call", "404"]);
    assert_has(&open.status("t"), &["404"]);
    assert_has(&open.result(call("change")), &["ok: "]);
    desk.put("forget");
    assert_has(&open.result(call("look")), &["ok: "]);
    assert_eq!((desk.saw("tools/call change"), desk.saw("initialize")), (2, 3));
}

#[test]
fn a_remote_server_that_dies_in_a_call_fails_it() {
    for path in ["/mcp", "/sse"] {
        let world = World::new();
        let _server = remote(&world, path, &[]);
        let mut open = Open::new(&world, &[]);
        assert_has(&open.result(call("die")), &["outcome_unknown"]);
        assert!(!open.status("t").contains("tools"));
    }
}

#[test]
fn a_log_in_reaches_an_open_session_and_can_be_removed() {
    let world = World::new();
    let _server = remote(&world, "/mcp", &["oauth"]);
    let mut open = Open::new(&world, &[]);
    assert_has(&open.result(call("look")), &["`hames mcp login t`"]);
    log_in(&world);
    let echo = Answer::call("mcp__t__look", json!({"heard": "access-1"}));
    assert_has(&open.result(echo), &[r#"ok: look got {"heard": "[masked secret"#]);
    assert_eq!(world.home.join("mcp-tokens").metadata().unwrap().permissions().mode() & 0o777, 0o700);
    run(&mut world.hames(&["mcp", "login", "t", "--remove"])).ok();
    assert_has(&open.result(call("look")), &["`hames mcp login t`"]);
}

#[test]
fn five_processes_refresh_once_and_only_a_refusal_ends_the_log_in() {
    let world = World::new();
    let (desk, _server) = remote(&world, "/mcp", &["oauth"]);
    log_in(&world);
    let list = || world.hames(&["mcp", "list"]).spawn().unwrap();
    desk.put("expire");
    [(); 5]
        .map(|()| list())
        .into_iter()
        .for_each(|child| assert_has(&finish(child).ok().stdout, &["9 tools"]));
    assert_eq!(desk.saw("refresh_token"), 1);

    ["expire", "outage"].iter().for_each(|name| desk.put(name));
    assert_has(&finish(list()).stdout, &["the log-in is kept"]);
    desk.take("outage");
    assert_has(&finish(list()).stdout, &["9 tools"]);
    ["expire", "revoke"].iter().for_each(|name| desk.put(name));
    assert_has(&finish(list()).stdout, &["hames mcp login t"]);
}
