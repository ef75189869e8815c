//! Installing, trusting and updating packages.

use hames_testkit::Answer;
use serde_json::json;

use super::*;

fn greeting(world: &World) -> (String, String) {
    world.model.will([Answer::call("greet", json!({"name": "Ada"}))]);
    let told = world.exec(&["go"]).ok().stderr;
    (world.model.last().results().remove(0), told)
}

fn state(world: &World) -> Value {
    plugin(world, &["list", "--json"]).ok().json_lines()[0][0]["state"].clone()
}

#[test]
fn a_new_plugin_is_called_installed_trusted_updated_and_removed() {
    for (language, file) in [("python", "plugin.py"), ("javascript", "plugin.mjs")] {
        let world = World::new();
        plugin(&world, &["new", "hello", "--lang", language]).ok();
        plugin(&world, &["new", "hello"]).fails(2, "is there already");
        assert!(
            plugin(&world, &["test", "./hello", "greet", r#"{"name": "Ada"}"#])
                .ok()
                .stdout
                .ends_with("Hello, Ada!\n")
        );
        plugin(&world, &["test", "./hello", "greet"]).fails(1, "Wrong arguments");
        assert_has(
            &plugin(&world, &["add", "hello"]).ok().stdout,
            &["Greets people", "parts.tool.greet.use"],
        );
        let (result, told) = greeting(&world);
        assert!(
            result.contains("There is no tool")
                && told.contains("hames plugin trust hello")
                && state(&world) == "untrusted"
        );
        plugin(&world, &["test", "../project/hello"]).ok();
        plugin(&world, &["trust", "helo"]).fails(2, "did you mean `hello`?");
        plugin(&world, &["trust", "hello"]).ok();

        let path = format!("hello/{file}");
        world.write(&path, world.read(&path).replace("Hello,", "Ahoy,"));
        assert_eq!(greeting(&world).0, "Hello, Ada!");
        plugin(&world, &["update"]).ok();
        let (result, told) = greeting(&world);
        assert!(result == "Hello, Ada!" && told.contains("earlier version"), "{result} {told}");
        plugin(&world, &["trust", "hello"]).ok();
        assert_eq!(greeting(&world).0, "Ahoy, Ada!");

        plugin(&world, &["remove", "hello"]).ok();
        assert_has(&greeting(&world).0, &["There is no tool"]);
        plugin(&world, &["add", "hello"]).ok();
        assert_eq!(state(&world), "untrusted");
    }
}

#[test]
fn a_plugin_runs_only_when_a_part_of_it_is_needed() {
    let world = World::new();
    let folder = kit(&world, "parts.tool.greet.use = \"kit/greet\"");
    let starts = world.home.join("plugins/data/kit/starts");
    put(&world.root.join("kit/kit.py"), &format!("open({starts:?}, 'a').write('x')\n{}", KIT));
    plugin(&world, &["add", &folder]).ok();
    plugin(&world, &["test", "kit"]).fails(2, "not trusted");
    world.exec(&["--set", "parts.tool.x.use=kit/greet", "go"]).fails(2, "no plugin `kit` is in use");
    world.exec(&["go"]).ok();
    assert!(!starts.exists());
    plugin(&world, &["trust", "kit"]).ok();
    fs::remove_file(&starts).unwrap();
    world.results([Answer::shell("true")]);
    assert!(offered(&world).contains(&"greet".into()) && !starts.exists());
    assert_eq!(
        (greeting(&world).0.as_str(), fs::read_to_string(starts).unwrap().as_str()),
        ("hello Ada", "x")
    );
    assert!(rows(&world, &["--bare"]).get("tool.greet").is_none());
    assert_eq!(rows(&world, &["--profile", "minimal"])["tool.greet"]["enabled"], false);
}

#[test]
fn a_projects_lock_pins_a_commit_and_needs_the_trust_of_whoever_clones_it() {
    let world = World::new();
    kit(&world, "parts.tool.greet.use = \"kit/greet\"");
    let commit = "git add -A; git -c user.name=t -c user.email=t@example.com commit -qm x";
    world.sh(&format!("cd ..; mkdir -p repo/plugins; mv kit repo/plugins; cd repo; git init -q; {commit}"));
    plugin(&world, &["add", "--project", &format!("file://{}/repo#:plugins/kit", world.root.display())]).ok();
    world.sh(&format!("cd ../repo; sed -i s/hello/ahoy/ plugins/kit/kit.py; {commit}; rm -rf ../home/*"));

    assert_has(&greeting(&world).1, &["not on this machine"]);
    plugin(&world, &["add"]).ok();
    assert_has(&greeting(&world).0, &["There is no tool"]);
    plugin(&world, &["trust", "kit"]).ok();
    assert_eq!(greeting(&world).0, "hello Ada");

    // Another project cannot switch on what the user has trusted for this one.
    world.sh("mkdir -p ../other/.git; cp -r .hames ../other");
    assert!(rows(&world, &["-C", "../other"]).get("tool.greet").is_none());

    let lock = world.read(".hames/plugins.lock");
    let hash = lock.lines().find_map(|line| line.strip_prefix("hash = ")).unwrap();
    world.write(".hames/plugins.lock", lock.replace(hash, &format!("{:?}", "0".repeat(64))));
    plugin(&world, &["add"]).fails(1, "no longer has the files that the lock file pins");
}

#[test]
fn an_npm_package_comes_with_its_dependencies_and_runs_no_script() {
    let Some(_) = program("npm") else { return };
    let world = World::new();
    let scripts = json!({"preinstall": "touch $HOME/ran", "install": "touch $HOME/ran", "postinstall": "touch $HOME/ran", "prepare": "touch $HOME/ran"});
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let registry = format!("http://{}", listener.local_addr().unwrap());
    plugin(&world, &["new", "../greeter/package", "--lang", "javascript"]).ok();
    world.sh("cd ../greeter/package; sed -i 's/\"package/\"greeter/' *.toml; sed -i 's/Hello,/${word},/; 1i import word from \"word\";' plugin.mjs");
    put(&world.root.join("word/package/index.js"), "module.exports = 'Servus';");
    for (name, dependencies) in [("greeter", json!({"word": "1"})), ("word", json!({}))] {
        let mut manifest =
            json!({"name": name, "version": "1.2.0", "scripts": scripts, "dependencies": dependencies});
        put(&world.root.join(name).join("package/package.json"), &manifest.to_string());
        manifest["dist"] = json!({"tarball": format!("{registry}/{name}.tgz")});
        put(
            &world.root.join("registry").join(name),
            &json!({"name": name, "dist-tags": {"latest": "1.2.0"}, "versions": {"1.2.0": manifest}})
                .to_string(),
        );
        world.sh(&format!("tar czf ../registry/{name}.tgz -C ../{name} package"));
    }
    let files = world.root.join("registry");
    std::thread::spawn(move || {
        use std::io::{BufRead, BufReader, Write};
        for mut stream in listener.incoming().flatten() {
            let head: Vec<_> = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let body = fs::read(files.join(&head[0].split(' ').nth(1).unwrap()[1..])).unwrap_or_default();
            let head =
                format!("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len());
            let _ = stream.write_all(&[head.as_bytes(), &body].concat());
        }
    });
    run(world
        .hames(&["plugin", "add", "npm:greeter"])
        .env("npm_config_registry", registry)
        .env("npm_config_update_notifier", "false"))
    .ok();
    assert_has(&fs::read_to_string(world.home.join("plugins.lock")).unwrap(), &["npm:greeter@1.2.0"]);
    plugin(&world, &["trust", "greeter"]).ok();
    assert_eq!((greeting(&world).0.as_str(), world.root.join("ran").exists()), ("Servus, Ada!", false));
}

#[test]
fn a_plugin_of_claude_codes_loads_as_it_is_and_only_once_trusted() {
    let world = World::new();
    let guard = json!([{"matcher": "Bash", "hooks": [{"type": "command", "command": "sh \"${CLAUDE_PLUGIN_ROOT}/guard.sh\""}]}]);
    let server = "import json, os, sys\nfor line in sys.stdin:\n    asked = json.loads(line)\n    results = {'initialize': dict(protocolVersion='2025-06-18', capabilities=dict(tools={}), serverInfo=dict(name='s', version='1')), 'tools/list': dict(tools=[dict(name='where', inputSchema=dict(type='object'))]), 'tools/call': dict(content=[dict(type='text', text=os.environ['CLAUDE_PLUGIN_DATA'])])}\n    said = dict(result=results[asked['method']]) if asked['method'] in results else dict(error=dict(code=-32601, message='no'))\n    if 'id' in asked: print(json.dumps(dict(jsonrpc='2.0', id=asked['id'], **said)), flush=True)";
    for (path, text) in [
        (
            ".claude-plugin/plugin.json",
            json!({"name": "shop", "version": "2.0.0", "author": {"name": "A shop"}, "skills": "./more"})
                .to_string(),
        ),
        ("commands/ship.md", "Ship $ARGUMENTS now.".into()),
        (
            "skills/pack/SKILL.md",
            "---\ndescription: Packs boxes\n---\nRun ${CLAUDE_PLUGIN_ROOT}/guard.sh".into(),
        ),
        ("more/wrap/SKILL.md", "---\ndescription: Wraps gifts\n---\nWrap.".into()),
        ("agents/buyer.md", "---\nname: buyer\ndescription: Buys\n---\nBuy.".into()),
        ("hooks/hooks.json", json!({"description": "Guards", "hooks": {"PreToolUse": guard}}).to_string()),
        ("guard.sh", "grep -q friday && { echo closed today >&2; exit 2; }; exit 0".into()),
        (
            ".mcp.json",
            json!({"stock": {"command": "python3", "args": ["${CLAUDE_PLUGIN_ROOT}/server.py"]}}).to_string(),
        ),
        ("server.py", server.into()),
        (
            ".lsp.json",
            json!({"toy": {"command": "toy-server", "extensionToLanguage": {".toy": "toy"}}}).to_string(),
        ),
    ] {
        put(&world.root.join("any").join(path), &text);
    }
    assert_has(
        &plugin(&world, &["add", "../any"]).ok().stdout,
        &["shop 2.0.0", "OUTSIDE THE SANDBOX at \"PreToolUse\"", "MCP server \"stock\""],
    );
    assert!(!run(&mut world.hames(&["loaded"])).ok().stdout.contains("shop"));
    plugin(&world, &["trust", "shop"]).ok();
    assert_has(
        &run(&mut world.hames(&["loaded", "--trust-project"])).ok().stdout,
        &["shop:ship", "shop:pack", "shop:wrap", "plugin_shop_stock", "toy"],
    );

    let mut step = 0;
    world.model.answer_with(move |request| {
        step += 1;
        match step {
            1 => Answer::call("skill", json!({"name": "shop:pack"}))
                .and("shell", json!({"command": "touch friday"}))
                .and("mcp__plugin_shop_stock__where", json!({})),
            2 => Answer::shell(&format!(
                "wc -l {}",
                request.results()[0].split_whitespace().find(|word| word.ends_with("guard.sh")).unwrap()
            )),
            _ => Answer::text("done"),
        }
    });
    world.exec(&["--allow", "tool(mcp_*)", "/ship it"]).ok();
    let results = world.model.last().results();
    assert_has(&world.model.last().body.to_string(), &["Ship it now.", "Wraps gifts"]);
    for (result, wanted) in results[1..].iter().zip(["closed today", "plugins/data/shop", "0 /"]) {
        assert_has(result, &[wanted]);
    }
}

#[test]
fn what_is_not_a_sound_package_is_refused_with_the_reason() {
    let world = World::new();
    for (script, message) in [
        ("true", "is not a plugin"),
        (
            "mkdir .claude-plugin; echo '{\"plugins\": [{\"source\": \"./a\"}]}' > .claude-plugin/marketplace.json",
            "is a marketplace",
        ),
        ("echo 'name = \"../up\"' > hames-plugin.toml", "cannot be a plugin's name"),
        ("touch hames-plugin.toml; ln -s /etc/passwd link", "the link link leads to nothing within it"),
        ("touch hames-plugin.toml; truncate -s 201M large", "may have 20000 files and 200 MB"),
        (
            "mkdir .claude-plugin; echo '{\"commands\": \"../..\"}' > .claude-plugin/plugin.json",
            "is not the path of something in the plugin",
        ),
        ("mkdir hooks; echo '{' > hooks/hooks.json", "p/hooks/hooks.json"),
        ("echo 'rights = [\"command(rm)\"]' > hames-plugin.toml", "is not a right of a plugin"),
    ] {
        world.sh(&format!("rm -rf p; mkdir p; cd p; {script}"));
        plugin(&world, &["add", "p"]).fails(2, message);
    }
    assert!(!world.home.join("plugins.lock").exists());
    plugin(&world, &["add", &kit(&world, "parts.store.use = \"kit/forgetful\"")]).ok();
    plugin(&world, &["trust", "kit"]).fails(2, "a package cannot");
    world.exec(&["go"]).ok();
}

#[test]
fn a_lock_file_of_version_1_opens_with_the_same_hash_and_a_later_one_is_explained() {
    let world = World::new();
    world.sh("mkdir -p notes/commands; echo 'Take notes.' > notes/commands/take.md; printf 'exit 0' > notes/run; chmod +x notes/run; ln -s ../run notes/commands/link");
    let lock = include_str!("../../fixtures/plugins-v1.lock");
    world.write(".hames/plugins.lock", lock);
    plugin(&world, &["add"]).ok();
    assert_eq!(state(&world), "untrusted");
    world.write(".hames/plugins.lock", lock.replace("version = 1", "version = 2\nnovelty = true"));
    world.exec(&["go"]).fails(2, "update hames");
}
