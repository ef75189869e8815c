//! The proxy. Every server here is the test's own, and no name but `localhost` is ever resolved.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use hames::protocol::*;
use hames_testkit::Answer;
use serde_json::json;

use crate::harness::*;
use crate::kernel::{Open, runtime};

const TOKEN: &str = "reg-7f3a9c1e5b2d";
/// Through the proxy, although the server is on loopback.
const CURL: &str = "curl -sS --noproxy ''";

/// A server, or a company's proxy, that answers every request alike and reports its head.
fn web() -> (u16, mpsc::Receiver<String>) {
    let (listener, (heads, received)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let mut head =
                || lines.by_ref().take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
            let first = head();
            if first.starts_with("CONNECT") {
                (&stream).write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
                head();
            }
            let _ = heads.send(first);
            let _ = (&stream)
                .write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\nConnection: close\r\n\r\nserved");
        }
    });
    (port, received)
}

fn registry(world: &World) -> (Server, u16) {
    world.sh(
        "cd; new='openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'; $new -x509 -subj /CN=ca -keyout ca.key -out ca.pem; \
         $new -subj /CN=localhost -keyout leaf.key | openssl x509 -req -CA ca.pem -CAkey ca.key -set_serial 1 \
         -extfile <(echo subjectAltName=DNS:localhost) -out leaf.pem",
    );
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/registry.py");
    let mut server =
        Server(world.command("python3").args([script, "../leaf.pem", "../leaf.key", TOKEN]).spawn().unwrap());
    let port = BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    (server, port.parse().unwrap())
}

#[test]
fn pip_and_npm_install_from_a_private_registry_with_a_token_that_they_never_see() {
    let world = World::new();
    let (_server, port) = registry(&world);
    let variables = "PIP_INDEX_URL = '{url}simple', npm_config_registry = '{url}', REGISTRY = '{url}'";
    world.write("../home/config.toml", format!("[parts.env.services.corp]\nurl = 'https://localhost:{port}/repo'\ntoken_env = 'CORP_PASS'\nvariables = {{ {variables} }}"));
    let inside = |script: &str| {
        run(world
            .hames(&["sandbox", "--", script])
            .env("CORP_PASS", TOKEN)
            .env("SSL_CERT_FILE", world.root.join("ca.pem")))
        .ok()
        .stdout
    };
    // Past any version manager's wrapper, which would write to its own folder.
    let pip = inside(
        "$(python3 -c 'import sys; print(sys.executable)') -m pip --disable-pip-version-check install --target lib demo && PYTHONPATH=lib python3 -c 'import demo; print(demo.WORD)'",
    );
    assert!(pip.ends_with("from-pip\n"), "{pip}");
    if program("npm").is_some() {
        assert_has(
            &inside(
                "echo {} > package.json; npm install --no-audit --no-package-lock demo && cat node_modules/demo/package.json",
            ),
            &["from-npm"],
        );
    }
    let prying = inside(
        "env; curl -s ${REGISTRY}missing; curl -s -X PUT ${REGISTRY}demo; curl -s --path-as-is ${REGISTRY}../public; cat /proc/*/environ; true",
    );
    assert!(
        !prying.contains(TOKEN)
            && prying.contains("not for Bearer [masked]")
            && prying.matches("is not open to this request").count() == 2,
        "{prying}"
    );
    run(&mut world.hames(&["sandbox", "--", "true"]))
        .fails(2, "parts.env.services.corp: the variable that `token_env` names is not set");
}

#[test]
fn tls_passes_through_a_tunnel_only_to_what_is_allowed_and_each_try_is_logged() {
    let world = World::new();
    let (_server, port) = registry(&world);
    let fetch = || {
        world
            .model
            .will([Answer::shell(&format!("{CURL} --cacert ../ca.pem https://localhost:{port}/public"))])
    };
    fetch();
    // Any host on the internet is not this machine.
    let account = world.exec(&["--json", "--allow", "host(*:*)", "go"]).ok().account();
    assert_has(&world.model.last().results()[0], &["403", &format!(r#""grants": ["port({port})"]"#)]);
    assert_eq!(account["denials"][0]["what"], format!("network localhost:{port}"));
    fetch();
    world.exec(&["--continue", "--allow", &format!("port({port})"), "go"]).ok();
    assert_eq!(world.model.last().results()[1], "public");
    fetch();
    world.exec(&["--continue", "--allow", &format!("port({port})"), "--mode", "plan", "go"]).ok();
    assert_eq!(
        world.events("network.accessed").iter().map(|event| event["allowed"] == true).collect::<Vec<_>>(),
        [false, true, false]
    );
}

#[test]
fn named_hosts_go_on_to_the_companys_proxy_and_others_reach_nothing() {
    let (world, (port, heads)) = (World::new(), web());
    let company = format!("http://me:pass@127.0.0.1:{port}");
    let script = "for url in a.good.test/x b.good.test:81 bad.good.test other.test; do curl -s http://$url; echo; done; curl -sp http://c.good.test; echo \" $http_proxy\"";
    let mut command =
        world.hames(&["sandbox", "--allow", "host(*.good.test)", "--deny", "host(bad.*)", "--", script]);
    let output = run(command.env("http_proxy", &company).env("HTTPS_PROXY", &company)).ok();
    let lines: Vec<_> = output.stdout.lines().filter(|line| !line.is_empty()).collect();
    assert_eq!(
        lines[..4],
        [
            "served",
            "hames: the sandbox does not allow host(b.good.test:81)",
            "hames: the sandbox does not allow host(bad.good.test)",
            "hames: the sandbox does not allow host(other.test)"
        ]
    );
    assert!(
        lines[4].starts_with("served http://127.0.0.1:")
            && output.stderr.ends_with("it needs host(b.good.test:81), host(other.test)\n"),
        "{output:?}"
    );
    let heads: Vec<_> = heads.try_iter().collect();
    assert!(
        heads.len() == 2
            && heads[0].starts_with("GET http://a.good.test/x")
            && heads[1].starts_with("CONNECT c.good.test:80"),
        "{heads:?}"
    );
    assert!(heads.iter().all(|head| head.contains("Basic bWU6cGFzcw==")));
}

#[tokio::test]
async fn a_connection_waits_while_the_person_is_asked_so_the_command_runs_once() {
    let (world, (allowed, _), (refused, heads)) = (World::new(), web(), web());
    let fetch = |port: u16| format!("{CURL} http://127.0.0.1:{port}/");
    let script = format!("echo run >> runs; {0}; {0}; {1}; {1}", fetch(allowed), fetch(refused));
    world.model.will([Answer::shell(&script), Answer::shell(&fetch(allowed))]);
    let open = Open::new(&world, runtime(&world), json!({})).await;
    open.start("go").await;
    for (port, allow) in [(allowed, true), (refused, false), (allowed, false)] {
        assert_eq!(Rule::list(&open.reply(allow, Lasting::Once, "").await.rules), format!("port({port})"));
    }
    open.wait().await;
    let results = world.model.last().results();
    assert!(
        results[0].starts_with("servedservedhames: the sandbox does not allow")
            && !results[1].contains("served"),
        "{results:?}"
    );
    assert_eq!((&*world.read("runs"), heads.try_iter().count()), ("run\n", 0));
}
