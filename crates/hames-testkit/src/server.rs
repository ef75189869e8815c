//! Just enough HTTP/1.1 to misbehave on purpose, which a real server library would not allow.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;

use crate::{Answer, Received, Wire, validate};

type Script = Box<dyn FnMut(&Received) -> Answer + Send>;

struct Shared {
    script: Mutex<Script>,
    requests: Mutex<Vec<Received>>,
    faults: Mutex<Vec<String>>,
    stopped: AtomicBool,
}

/// A model server on a free loopback port. It refuses a request that a provider would.
pub struct ScriptedModel {
    address: SocketAddr,
    shared: Arc<Shared>,
}

impl ScriptedModel {
    /// Starts a server that answers "done" until it is given a script.
    pub fn start() -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let script: Script = Box::new(|_| Answer::text("done"));
        let shared = Arc::new(Shared {
            script: Mutex::new(script),
            requests: Mutex::default(),
            faults: Mutex::default(),
            stopped: AtomicBool::default(),
        });
        let (address, served) = (listener.local_addr()?, shared.clone());
        std::thread::spawn(move || {
            for (connection, stream) in listener
                .incoming()
                .flatten()
                .take_while(|_| !served.stopped.load(Ordering::Relaxed))
                .enumerate()
            {
                let shared = served.clone();
                std::thread::spawn(move || serve(&stream, connection, &shared));
            }
        });
        Ok(Self { address, shared })
    }

    /// Its base URL, ending in `/v1`.
    pub fn url(&self) -> String {
        format!("http://{}/v1", self.address)
    }

    /// Gives these answers in turn, and "done" after them.
    pub fn will(&self, answers: impl IntoIterator<Item = Answer>) {
        let mut answers = answers.into_iter().collect::<Vec<_>>().into_iter();
        self.answer_with(move |_| answers.next().unwrap_or_else(|| Answer::text("done")));
    }

    /// Has `script` answer each request. It may also act on the world, as a user would meanwhile.
    pub fn answer_with(&self, script: impl FnMut(&Received) -> Answer + Send + 'static) {
        *self.shared.script.lock() = Box::new(script);
    }

    /// The requests so far.
    pub fn requests(&self) -> Vec<Received> {
        self.shared.requests.lock().clone()
    }

    /// The last request. Panics if there was none.
    pub fn last(&self) -> Received {
        self.shared.requests.lock().last().cloned().expect("no request has arrived")
    }

    /// What was wrong with the requests that it refused.
    pub fn faults(&self) -> Vec<String> {
        self.shared.faults.lock().clone()
    }
}

impl Drop for ScriptedModel {
    fn drop(&mut self) {
        self.shared.stopped.store(true, Ordering::Relaxed);
        // Wakes the listener, so that it sees that.
        let _ = TcpStream::connect(self.address);
    }
}

fn serve(mut stream: &TcpStream, connection: usize, shared: &Shared) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut reader = BufReader::new(stream);
    loop {
        let request = read_request(&mut reader, connection)?;
        let number = {
            let mut requests = shared.requests.lock();
            requests.push(request.clone());
            requests.len()
        };
        let answer = match validate(Wire::of(&request.target), &request.body) {
            _ if request.raw.is_empty() => shared.script.lock()(&request),
            Ok(()) => shared.script.lock()(&request),
            Err(fault) => {
                shared.faults.lock().push(fault.clone());
                Answer::error(400, &fault)
            }
        };
        respond(&mut stream, Wire::of(&request.target), number, answer)?;
    }
}

fn read_request(reader: &mut BufReader<&TcpStream>, connection: usize) -> io::Result<Received> {
    let mut lines = reader.lines();
    let first = lines.next().ok_or(io::ErrorKind::UnexpectedEof)??;
    let header = |line: String| {
        line.split_once(':').map(|(name, value)| (name.to_lowercase(), value.trim().to_owned()))
    };
    let headers = lines.map_while(|line| header(line.ok()?)).collect();
    let mut request = Received {
        target: first.split(' ').nth(1).unwrap_or_default().into(),
        headers,
        raw: Vec::new(),
        body: json!(null),
        connection,
    };
    request.raw =
        vec![0; request.header("content-length").and_then(|length| length.parse().ok()).unwrap_or(0)];
    reader.read_exact(&mut request.raw)?;
    request.body = serde_json::from_slice(&request.raw).unwrap_or_default();
    Ok(request)
}

fn respond(stream: &mut impl Write, wire: Wire, number: usize, answer: Answer) -> io::Result<()> {
    const HEAD: &str =
        "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n";
    let chunk =
        |text: &str| if text.is_empty() { String::new() } else { format!("{:x}\r\n{text}\r\n", text.len()) };
    let events = |answer: Answer| wire.events(number, &answer);
    match answer {
        Answer::Error { status, message, headers } => {
            let body = json!({"error": {"message": message}}).to_string();
            let headers: String =
                headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
            stream.write_all(format!("HTTP/1.1 {status} Error\r\nContent-Type: application/json\r\nContent-Length: {}\r\n{headers}\r\n{body}", body.len()).as_bytes())
        }
        Answer::Dropped(reply) => {
            let events = events(*reply);
            stream.write_all(
                (HEAD.to_owned() + &chunk(&events[..events.len().saturating_sub(2)].concat())).as_bytes(),
            )?;
            Err(io::ErrorKind::ConnectionAborted.into())
        }
        Answer::Stalled(start) => {
            stream.write_all((HEAD.to_owned() + &chunk(&start)).as_bytes())?;
            loop {
                std::thread::sleep(Duration::from_millis(20));
                stream.write_all(chunk(": ping\n\n").as_bytes())?;
            }
        }
        whole => stream.write_all(format!("{HEAD}{}0\r\n\r\n", chunk(&events(whole).concat())).as_bytes()),
    }
}
