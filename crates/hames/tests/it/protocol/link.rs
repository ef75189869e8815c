//! A server, and a plain JSON-RPC client for each of its transports.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::spawn;
use std::time::Duration;

use serde_json::{Value, json};
use tungstenite::client::IntoClientRequest;
use tungstenite::protocol::{Role, WebSocket};

use crate::harness::*;

pub const TOKEN: &str = "token-0123456789abcdef";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    Stdio,
    Socket,
    WebSocket,
    Http,
}

/// A server on every transport at once.
pub struct Served {
    pub process: Server,
    pub url: String,
    pub socket: String,
}

pub struct Link {
    send: Box<dyn FnMut(String)>,
    end: Box<dyn FnMut()>,
    received: Receiver<Value>,
    /// What arrived while something else was awaited.
    pub unread: VecDeque<Value>,
    last_id: u64,
}

fn pump(input: impl Read + Send + 'static, prefix: &'static str, to: Sender<Value>) {
    let lines = BufReader::new(input).lines().map_while(Result::ok);
    spawn(move || {
        lines
            .filter_map(|line| line.strip_prefix(prefix).map(|json| serde_json::from_str(json).unwrap()))
            .try_for_each(|message| to.send(message))
    });
}

/// The status and the body.
pub fn curl(url: &str, headers: &[&str], body: Option<&str>) -> (u16, String) {
    let mut command = Command::new("curl");
    command
        .args(["-sS", "--noproxy", "*", "-w", "%{http_code}", url])
        .args(headers.iter().flat_map(|header| ["-H", header]));
    command
        .args(body.map(|_| "--data-binary"))
        .args(body.map(|_| "@-"))
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut text = run_with_input(&mut command, body.unwrap_or_default().as_bytes()).stdout;
    (text.split_off(text.len() - 3).parse().unwrap(), text)
}

impl Served {
    pub fn start(world: &World, flags: &[&str]) -> Self {
        let socket = world.home.join("socket").display().to_string();
        let mut command = world.hames(&["serve", "--stdio", "--http", "0", "--socket", &socket]);
        let mut process = world
            .configure(&mut command)
            .args(flags)
            .env("HAMES_TOKEN", TOKEN)
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(process.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
        let url = lines.next().unwrap();
        assert_eq!(lines.next(), Some(format!("unix:{socket}")), "{url}");
        Self { process: Server(process), url, socket }
    }

    pub fn connect(&mut self, transport: Transport) -> Link {
        self.connect_with(transport, TOKEN)
    }

    pub fn connect_with(&mut self, transport: Transport, token: &str) -> Link {
        let (to, received) = channel();
        let lines = |mut output: Box<dyn Write>| -> Box<dyn FnMut(String)> {
            Box::new(move |line| writeln!(output, "{line}").unwrap())
        };
        let (send, end): (_, Box<dyn FnMut()>) = match transport {
            Transport::Stdio => {
                pump(self.process.0.stdout.take().unwrap(), "", to);
                (lines(Box::new(self.process.0.stdin.take().unwrap())), Box::new(|| ()))
            }
            Transport::Socket => {
                let stream = UnixStream::connect(&self.socket).unwrap();
                pump(stream.try_clone().unwrap(), "", to);
                (
                    lines(Box::new(stream.try_clone().unwrap())),
                    Box::new(move || drop(stream.shutdown(Shutdown::Both))),
                )
            }
            Transport::WebSocket => {
                let stream = TcpStream::connect(&self.url["http://".len()..]).unwrap();
                let mut request =
                    format!("{}/v1/ws", self.url.replace("http", "ws")).into_client_request().unwrap();
                request
                    .headers_mut()
                    .insert("sec-websocket-protocol", format!("hames, bearer.{token}").parse().unwrap());
                let (mut input, _) = tungstenite::client(request, stream.try_clone().unwrap()).unwrap();
                let mut output = WebSocket::from_raw_socket(stream.try_clone().unwrap(), Role::Client, None);
                spawn(move || {
                    while let Ok(message) = input.read() {
                        let _ = serde_json::from_slice(&message.into_data()).map(|message| to.send(message));
                    }
                });
                (
                    Box::new(move |line: String| drop(output.send(line.into()))) as _,
                    Box::new(move || drop(stream.shutdown(Shutdown::Both))),
                )
            }
            Transport::Http => self.over_http(token, to),
        };
        Link { send, end, received, unread: VecDeque::new(), last_id: 0 }
    }

    #[allow(clippy::type_complexity)]
    fn over_http(&self, token: &str, to: Sender<Value>) -> (Box<dyn FnMut(String)>, Box<dyn FnMut()>) {
        let (url, bearer) = (self.url.clone(), format!("Authorization: Bearer {token}"));
        let mut command = Command::new("curl");
        command
            .args(["-sNi", "--noproxy", "*", "-H", &bearer, &format!("{url}/v1/connection")])
            .stdout(Stdio::piped());
        let mut stream = Server(command.spawn().unwrap());
        let mut output = BufReader::new(stream.0.stdout.take().unwrap());
        let connection = (&mut output)
            .lines()
            .map(Result::unwrap)
            .find(|line| line.starts_with("hames-connection"))
            .unwrap();
        pump(output, "data: ", to.clone());
        let send = move |line: String| {
            let (url, headers, to) = (url.clone(), [bearer.clone(), connection.clone()], to.clone());
            spawn(move || {
                let message = serde_json::from_str(&line).unwrap_or(json!({"method": "initialize"}));
                let (method, body) = match message["method"].as_str() {
                    Some(method) => (method, message.get("params").map_or(line, Value::to_string)),
                    None => (
                        "request/answer",
                        json!({"id": message["id"], "result": message["result"], "error": message["error"]})
                            .to_string(),
                    ),
                };
                let (status, body) =
                    curl(&format!("{url}/v1/{method}"), &[&headers[0], &headers[1]], Some(&body));
                if let (Ok(body), true) = (serde_json::from_str::<Value>(&body), method != "request/answer") {
                    let _ = to.send(
                        json!({"id": message["id"], if status == 200 { "result" } else { "error" }: body}),
                    );
                }
            });
        };
        (Box::new(send), Box::new(move || drop(stream.0.kill())))
    }
}

impl Link {
    pub fn send(&mut self, message: impl ToString) {
        (self.send)(message.to_string());
    }

    /// The first message that `is_it` picks. The limit only turns a hang into a failure.
    #[track_caller]
    pub fn next(&mut self, is_it: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some(at) = self.unread.iter().position(&is_it) {
                return self.unread.remove(at).unwrap();
            }
            let Ok(message) = self.received.recv_timeout(Duration::from_secs(60)) else {
                panic!("it never came: {:#?}", self.unread.back())
            };
            self.unread.push_back(message);
        }
    }

    pub fn has_ended(&mut self) -> bool {
        self.unread.extend(self.received.try_iter());
        self.received.try_recv() == Err(std::sync::mpsc::TryRecvError::Disconnected)
    }

    #[track_caller]
    pub fn outcome(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let id = format!("c{}", self.last_id);
        self.send(json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}));
        self.next(|message| message["id"] == id)
    }

    #[track_caller]
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        let outcome = self.outcome(method, params);
        assert!(outcome["error"].is_null(), "{method}: {outcome}");
        outcome["result"].clone()
    }

    #[track_caller]
    pub fn fails(&mut self, method: &str, params: Value, code: i32, words: &str) {
        let error = self.outcome(method, params)["error"].take();
        assert!(
            error["code"] == code && error["message"].as_str().unwrap().contains(words),
            "{method}: {error}"
        );
    }

    /// Creates a session and subscribes to it.
    pub fn open(&mut self, setup: Value) -> Value {
        let session = self.call("session/create", json!({"setup": setup}))["session"].take();
        self.call("session/subscribe", json!({"session": session, "approvals": true}));
        session
    }

    pub fn start(&mut self, session: &Value, text: &str) {
        self.call("turn/start", json!({"session": session, "text": text}));
    }

    #[track_caller]
    pub fn run(&mut self, session: &Value, text: &str) -> Value {
        self.call("turn/start", json!({"session": session, "text": text, "wait": true}))["ended"].take()
    }

    /// The data of the next event of this type.
    #[track_caller]
    pub fn event(&mut self, kind: &str) -> Value {
        self.next(|message| message["params"]["event"]["type"] == kind)["params"]["event"]["data"].take()
    }

    /// The numbers of all events up to the turn's end.
    pub fn numbers(&mut self) -> Vec<u64> {
        let mut numbers = Vec::new();
        loop {
            let event = self.next(|message| message["method"] == "session/event")["params"]["event"].take();
            numbers.push(event["seq"].as_u64().unwrap());
            if event["type"] == "turn.ended" {
                return numbers;
            }
        }
    }

    #[track_caller]
    pub fn asked(&mut self, method: &str) -> Value {
        self.next(|message| message["method"] == method)
    }

    pub fn answer(&mut self, request: &Value, result: Value) {
        self.send(json!({"jsonrpc": "2.0", "id": request["id"], "result": result}));
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        (self.end)();
    }
}

/// The setup of an embedded session with one tool, `charge`.
pub fn shop(effects: &str) -> Value {
    let parameters =
        json!({"type": "object", "properties": {"cents": {"type": "integer"}}, "required": ["cents"]});
    json!({"profile": "embedded", "system": "You sell.", "tools": [{"name": "charge", "parameters": parameters, "effects": effects}]})
}

pub fn text(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}]})
}
