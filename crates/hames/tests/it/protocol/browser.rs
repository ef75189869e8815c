//! `hames web` as a server, and the methods that only its page uses. The page itself is tested in `web/`.

use std::fs;
use std::io::{BufRead, BufReader};

use base64::prelude::{BASE64_STANDARD, Engine};
use hames_testkit::Answer;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::link::curl;
use crate::harness::*;
use crate::images::png;

struct Web {
    process: Server,
    url: String,
    token: String,
    /// What it printed for other devices.
    remote: Option<String>,
}

impl Web {
    fn start(world: &World, flags: &[&str]) -> Self {
        let mut command = world.hames(&["web", "--no-open", "--port", "0"]);
        let mut process = Server(world.configure(&mut command).args(flags).spawn().unwrap());
        let mut links = BufReader::new(process.0.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let link = links.next().unwrap();
        let remote = flags.contains(&"--remote").then(|| links.next().unwrap());
        let (url, code) = link.split_once("/#pair=").unwrap();
        let (status, token) = curl(&format!("{url}/pair"), &[], Some(code));
        assert_eq!((status, curl(&format!("{url}/pair"), &[], Some(code)).0), (200, 403));
        assert!(url.starts_with("http://127.0.0.1:") && !link.contains(&token));
        Self { process, url: url.into(), token, remote }
    }

    fn outcome(&self, method: &str, params: Value) -> (u16, Value) {
        let bearer = format!("Authorization: Bearer {}", self.token);
        let (status, body) =
            curl(&format!("{}/v1/{method}", self.url), &[&bearer], Some(&params.to_string()));
        (status, serde_json::from_str(&body).unwrap())
    }

    fn call(&self, method: &str, params: Value) -> Value {
        let (status, body) = self.outcome(method, params);
        assert_eq!(status, 200, "{body}");
        body
    }
}

#[test]
fn the_page_needs_no_token_and_the_api_needs_one_from_its_own_origin() {
    let world = World::new();
    let mut web = Web::start(&world, &[]);
    let page = run(world.command("curl").args(["-si", "--noproxy", "*", &web.url])).ok().stdout;
    assert_has(
        &page,
        &["200 OK", "default-src 'none'", "referrer-policy: no-referrer", "<title>hames</title>"],
    );

    let (sessions, bearer) =
        (format!("{}/v1/sessions", web.url), format!("Authorization: Bearer {}", web.token));
    let own = format!("Origin: {}", web.url);
    let tries: [&[&str]; _] = [
        &[],
        &["Authorization: Bearer wrong"],
        &[&bearer, "Origin: http://127.0.0.1:1"],
        &[&bearer, "Host: other.example"],
        &[&bearer, &own],
    ];
    assert_eq!(tries.map(|headers| curl(&sessions, headers, None).0), [401, 401, 403, 403, 200]);
    assert_eq!(curl(&format!("{}/v1/pairing", web.url), &[], Some("")).0, 401);
    assert_eq!(curl(&web.url, &["Host: other.example"], None).0, 403);

    signal(web.process.0.id(), Signal::TERM);
    let said = std::io::read_to_string(web.process.0.stderr.take().unwrap()).unwrap();
    assert!(web.process.0.wait().unwrap().success() && !said.contains(&web.token), "{said}");
    assert_eq!(Web::start(&world, &[]).token, web.token);
    assert_ne!(Web::start(&world, &["--unpair"]).token, web.token);
}

#[test]
fn other_devices_are_served_over_tls_with_a_certificate_that_is_kept() {
    let world = World::new();
    let fetch = |web: &Web| {
        let (url, code) = web.remote.as_ref().unwrap().split_once("/#pair=").unwrap();
        let [name] = &names(&world.home.join("certificates"))[..] else { panic!("one certificate") };
        let mut command = world.command("curl");
        command.args(["-sS", "--noproxy", "*", "-d", code, &format!("{url}/pair"), "--cacert"]);
        assert!(url.starts_with("https://127.0.0.1:"));
        assert_eq!(run(command.arg(world.home.join("certificates").join(name))).ok().stdout, web.token);
        world.home.join("certificates").join(name).display().to_string()
    };
    let pem = fetch(&Web::start(&world, &["--remote", "127.0.0.1:0"]));
    let first = fs::read_to_string(&pem).unwrap();
    fetch(&Web::start(&world, &["--remote", "127.0.0.1:0"]));
    assert_eq!(fs::read_to_string(&pem).unwrap(), first);

    world.write("saved.pem", format!("\u{feff}{}", first.replace('\n', "\r\n")));
    fetch(&Web::start(&world, &["--remote", "127.0.0.1:0", "--cert", "saved.pem", "--key", "saved.pem"]));
    world.write("other", "not a key");
    let flags = ["web", "--port", "0", "--remote", "127.0.0.1:0", "--cert", &pem, "--key", "other"];
    run(&mut world.hames(&flags)).fails(2, "not an unencrypted private key");
    run(&mut world.hames(&["web", "--set", "no_such_key=1"])).fails(2, "no_such_key");
}

#[test]
fn a_session_gets_the_flags_of_hames_web_and_shows_its_requests_pictures_and_audit() {
    let (world, picture) = (World::new(), png(5, 5));
    world.write("a.png", &picture);
    world.model.will([Answer::call("read", json!({"path": "a.png"})), Answer::text("seen")]);
    let web = Web::start(&world, &["--mode", "plan"]);
    let session = web.call("session/create", json!({}))["session"].clone();
    web.call("turn/start", json!({"session": session, "text": "look", "wait": true}));
    let status = web.call("session/status", json!({"session": session}));
    assert_eq!((&status["mode"], &status["folder"]), (&json!("plan"), &json!(world.project)));

    let body = web.call("session/request", json!({"session": session, "request": 2}));
    let body: Value = serde_json::from_str(body.as_str().unwrap()).unwrap();
    assert_eq!(body["messages"].as_array().unwrap()[..], world.model.last().messages()[..]);
    assert_eq!(web.outcome("session/request", json!({"session": session, "request": 3})).0, 400);
    let result = world.events("tool.finished").remove(0);
    let blob = result["content"].as_array().unwrap().iter().find_map(|piece| piece.get("blob"));
    assert_eq!(
        web.call("session/blob", json!({"session": session, "blob": blob})),
        BASE64_STANDARD.encode(picture)
    );

    web.call("session/close", json!({"session": session}));
    let audit = || web.call("session/audit", json!({"session": session}));
    assert_eq!((&audit()["integrity"], &audit()["calls"][0]["tool"]), (&json!("verified"), &json!("read")));
    let log = world.log();
    fs::write(world.log_path(), log.replace("\"look\"", "\"leak\"")).unwrap();
    assert_eq!(audit()["integrity"], "broken");
    fs::write(
        world.log_path(),
        log.split_inclusive('\n').take_while(|line| !line.contains("turn.ended")).collect::<String>(),
    )
    .unwrap();
    assert_eq!(audit()["integrity"], "unsigned");
    assert_eq!(web.outcome("session/audit", json!({"session": "none"})).0, 404);
}

#[test]
fn notes_are_written_forgotten_and_brought_back() {
    let world = World::new();
    let web = Web::start(&world, &[]);
    let change = |change: Value| web.outcome("memory/change", json!({"change": change})).0;
    let (read, text) = (|| web.call("memory/read", json!({})), "---\ndescription: Tabs\n---\nUse them.\n");
    assert_eq!(change(json!({"type": "write", "name": "user/tabs", "text": text})), 200);
    let notes = json!([{"name": "user/tabs", "description": "Tabs", "text": text}]);
    assert_eq!(read()["notes"], notes);
    let unfit = [("user/../x", "text"), ("user/x", " ")];
    assert_eq!(
        unfit.map(|(name, text)| change(json!({"type": "write", "name": name, "text": text}))),
        [400; 2]
    );

    change(json!({"type": "forget", "name": "user/tabs"}));
    assert_eq!(read()["notes"], json!([]));
    change(json!({"type": "revert", "commit": read()["history"][0]["commit"]}));
    assert_eq!(read()["notes"], notes);
}
