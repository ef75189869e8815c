//! The files that name servers, trust, and `hames mcp add`, `list` and `remove`.

use super::*;

/// Each server's name, and its note.
fn list(world: &World, flags: &[&str]) -> Vec<String> {
    let rows = run(world.hames(&["mcp", "list", "--json"]).args(flags)).ok().json_lines().remove(0);
    let line = |row: &Value| format!("{}: {}", row["name"].as_str().unwrap(), row["note"].as_str().unwrap());
    rows.as_array().unwrap().iter().map(line).collect()
}

fn file(servers: Value) -> String {
    json!({"mcpServers": servers}).to_string()
}

#[test]
fn claudes_and_cursors_files_are_read_in_place() {
    let world = World::new();
    let (usual, odd) = (Desk::new(&world, "t").entry(&[]), Desk::new(&world, "t").entry(&["odd"]));
    let here = json!({"mcpServers": {"local": odd}, "disabledMcpServers": ["off"], "disabledMcpjsonServers": ["no"]});
    let projects = json!({world.project.to_str().unwrap(): here, "/other": {"mcpServers": {"other": odd}}});
    let claudes =
        json!({"numStartups": 3, "mcpServers": {"local": usual, "off": usual}, "projects": projects});
    world.write("../.claude.json", claudes.to_string());
    world.write("../.cursor/mcp.json", format!("\u{feff}// Mine\r\n{}\r\n", file(json!({"cursor": usual}))));
    world.write(".cursor/mcp.json", file(json!({"cursors.own": odd})));
    world.write(".mcp.json", file(json!({"no": usual})));
    let all = list(&world, &["--trust-project"]).join("\n");
    let wanted = [
        "cursor: 9 tools",
        "cursors.own: 5",
        "local: 5",
        "has one of this name",
        "off: it is disabled",
        "no: it is",
    ];
    assert_has(&all, &wanted);
    assert!(!all.contains("other") && list(&world, &["--bare"]).is_empty());
}

#[test]
fn a_projects_server_runs_only_while_its_entry_and_script_are_trusted() {
    let world = World::new();
    let desk = Desk::new(&world, "t");
    let script = fs::read_to_string(SERVER).unwrap();
    let entry = json!({"command": "python3", "args": ["${CLAUDE_PROJECT_DIR}/server.py", desk.0]});
    world.write("server.py", &script);
    world.write(".mcp.json", file(json!({"t": entry})));
    world.model.will([call("look")]);
    assert_has(&world.exec(&["go"]).ok().stderr, &[".mcp.json is not trusted"]);
    assert_has(
        &run(&mut world.hames(&["trust"])).ok().stdout,
        &["outside the sandbox", "server.py\", whose hash"],
    );
    assert_eq!(desk.read("pid"), "");

    let results =
        allowed(&world, [call("look"), Answer::shell("echo >>server.py"), call("die"), call("look")]);
    assert_has(&results[0], &["look got"]);
    assert_has(&results[3], &["server.py has changed"]);
    assert_has(&list(&world, &[])[0], &["not trusted"]);
    world.write("server.py", script);
    assert_has(&list(&world, &[])[0], &["9 tools"]);
    world.write(".mcp.json", file(json!({"t": with(entry, "env", json!({"A": "b"}))})));
    set_servers(&world, json!({"t": desk.entry(&["odd"])}));
    assert_has(&list(&world, &[]).join("\n"), &["t: 5 tools", "t: it is not trusted"]);
}

#[test]
fn variables_are_filled_in_and_keys_stay_out_of_the_log() {
    let world = World::new();
    let env = json!({"SHOWN": "${WHO}-${NOBODY:-none}-${env:WHO} literal-key-12345", "A_TOKEN": "literal-key-12345"});
    let config =
        world.write("servers.json", file(json!({"t": with(Desk::new(&world, "t").entry(&[]), "env", env)})));
    world.model.will([call("look"), Answer::call("write", json!({"path": "servers.json", "content": ""}))]);
    run(world.agent(&["--mcp-config", "servers.json", "go"]).env("WHO", "me")).ok();
    assert_has(&world.model.last().results()[0], &["me-none-me [masked secret: A_TOKEN] None"]);
    assert!(!world.log().contains("literal-key") && config.metadata().unwrap().len() > 0);
}

#[test]
fn a_broken_file_or_server_is_named_and_the_rest_works() {
    let world = World::new();
    let broken = [
        (json!({"command": "no-such-program"}), "no-such-program"),
        (json!({"command": "${UNSET}"}), "the variable UNSET is not set"),
        (json!({"command": "a", "args": "sk-secret"}), "`args` must be a sequence"),
        (json!({"type": "ws", "url": "ws://a"}), "stdio, http and sse"),
        (json!({"url": "example"}), "its `url` must be"),
        (json!({}), "needs a `command`"),
        (json!(7), "must be an object"),
    ];
    let mut servers: Value =
        broken.iter().enumerate().map(|(at, (entry, _))| (at.to_string(), entry.clone())).collect();
    servers["t"] = Desk::new(&world, "t").entry(&[]);
    set_servers(&world, servers);
    world.write(".mcp.json", "{\n\"mcpServers\": {");
    let all = list(&world, &[]).join("\n");
    assert_has(&all, &broken.map(|(_, note)| note));
    assert!(all.contains("the whole file: it is not JSON") && !all.contains("sk-secret"), "{all}");
    assert_has(&allowed(&world, [call("look")])[0], &["look got"]);
    for (config, message) in
        [("gone.json", "cannot be read"), (".mcp.json", "line 2"), ("{}", "no `mcpServers`")]
    {
        world.exec(&["--mcp-config", config, "go"]).fails(2, message);
    }
}

#[test]
fn a_policy_that_needs_the_sandbox_admits_no_server() {
    let world = World::new();
    let desk = Desk::new(&world, "t");
    set_servers(&world, json!({"t": desk.entry(&[])}));
    world.write("policy.toml", "unsandboxed = false");
    assert_has(&list(&world, &["--policy", "policy.toml"])[0], &["does not admit running MCP servers"]);
    assert_eq!(desk.read("pid"), "");
}

#[test]
fn a_servers_flag_reaches_its_sessions() {
    let world = World::new();
    let config = file(json!({"t": Desk::new(&world, "t").entry(&[])}));
    assert_has(&Open::new(&world, &["--mcp-config", &config]).result(call("look")), &["look got"]);
}

#[test]
fn add_and_remove_keep_the_rest_of_the_file() {
    let world = World::new();
    let mcp = |args: &[&str]| run(world.hames(&["mcp"]).args(args));
    mcp(&["add", "t", "-e", "A=b", "--", "python3", SERVER, world.root.to_str().unwrap()]).ok();
    assert_eq!(list(&world, &[]), ["t: 9 tools, 1 prompt, resources"]);
    mcp(&["add", "t", "--", "other"]).fails(2, "remove that first");
    mcp(&["add", "u"]).fails(2, "give one address");
    mcp(&["add", "u", "-e", "A", "--", "a"]).fails(2, "NAME=VALUE");
    mcp(&["login", "t"]).fails(1, "is a program");
    mcp(&["remove", "t"]).ok();
    mcp(&["remove", "t"]).fails(2, "no server `t`");

    world.write(".mcp.json", "\u{feff}{\"note\": 1}\r\n");
    mcp(&["add", "--project", "docs", "https://docs.invalid/mcp", "-H", "X-Key: ${KEY}"]).ok();
    let docs = json!({"type": "http", "url": "https://docs.invalid/mcp", "headers": {"X-Key": "${KEY}"}});
    assert_eq!(world.read(".mcp.json"), format!("{:#}\n", json!({"note": 1, "mcpServers": {"docs": docs}})));
    world.write(".mcp.json", "// mine\n{}");
    mcp(&["add", "--project", "playwright"]).fails(2, "edit it by hand");
}

#[test]
fn a_users_server_needs_trust_to_run_a_projects_script() {
    let world = World::new();
    let desk = Desk::new(&world, "t");
    world.write("server.py", fs::read(SERVER).unwrap());
    set_servers(
        &world,
        json!({"own": desk.entry(&[]), "t": {"command": "python3", "args": ["./server.py", desk.0]}}),
    );
    assert_has(&list(&world, &[]).join("\n"), &["own: 9 tools", "t: it is not trusted"]);
    run(&mut world.hames(&["trust"])).ok();
    assert_has(&list(&world, &[]).join("\n"), &["own: 9 tools", "t: 9 tools"]);
}

#[test]
fn the_configuration_defines_and_changes_servers_and_names_a_slip() {
    let world = World::new();
    let desk = one_server(&world, &[]);
    let own =
        format!("[parts.tool.mcp.servers.u]\ncommand = 'python3'\nargs = {}\n", desk.entry(&["odd"])["args"]);
    fs::write(world.home.join("config.toml"), own.clone() + "[parts.tool.mcp.servers.t]\nenabled = false")
        .unwrap();
    assert_eq!(list(&world, &[]), ["u: 5 tools, 1 prompt, resources", "t: it is disabled"]);
    fs::write(world.home.join("config.toml"), own + "requierd = true").unwrap();
    world.exec(&["go"]).fails(2, "config.toml:4: unknown key").fails(2, "did you mean `required`?");
}
