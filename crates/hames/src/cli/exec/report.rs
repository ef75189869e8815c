//! What `hames exec` tells of a run: progress as it happens, and one final account.

use std::io::{self, IsTerminal, Write};
use std::time::{Instant, SystemTime};

use hames_protocol::methods::OpenResponse;
use hames_protocol::*;
use serde::Serialize;

use crate::cli::cost::money;
use crate::cli::logs::Log;
use crate::cli::transcript::Transcript;
use crate::cli::{Failure, exit, output};

/// The version of the `--json` lines.
const VERSION: u32 = 1;

#[derive(Serialize)]
struct Line<'a, T> {
    v: u32,
    session: Option<&'a SessionId>,
    #[serde(flatten)]
    body: T,
}

/// A line that is not one of the log's events.
#[derive(Serialize)]
struct Own<T> {
    time: u128,
    r#type: &'static str,
    data: T,
}

#[derive(Serialize)]
struct Mention {
    call: CallId,
    what: String,
    result: String,
}

/// The data of `run.ended`.
#[derive(Default, Serialize)]
struct Account {
    exit_code: u8,
    answer: Option<String>,
    error: Option<String>,
    changed_files: Vec<String>,
    changed_files_partial: bool,
    denials: Vec<Mention>,
    unknown_outcomes: Vec<Mention>,
    stopped_jobs: Vec<Job>,
    steps: u64,
    usage: Usage,
    /// Unknown if a model has no price.
    cost_usd: Option<f64>,
}

pub struct Report {
    json: bool,
    /// Someone is watching stderr.
    live: bool,
    session: Option<SessionId>,
    transcript: Transcript,
    account: Account,
    /// In a turn that only runs a graph of tasks, the agents that have failed.
    failed_agents: Option<Vec<SessionId>>,
    since: Instant,
    /// The bytes of the reply so far, while a line on the terminal counts them.
    streamed: Option<usize>,
}

impl Report {
    pub fn new(json: bool) -> Self {
        Self {
            json,
            live: !json && io::stderr().is_terminal(),
            session: None,
            transcript: Transcript::default(),
            account: Account::default(),
            failed_agents: None,
            since: Instant::now(),
            streamed: None,
        }
    }

    pub fn opened(&mut self, opened: &OpenResponse) {
        self.session = Some(opened.session.clone());
        self.transcript.expect(&opened.open_calls);
        if !self.json {
            output::progress(&format!(
                "hames: session {} with {} in {}",
                opened.session,
                opened.model,
                opened.folder.display()
            ));
        }
        opened.notices.iter().for_each(|notice| self.notice(notice));
    }

    pub fn watching(&mut self, session: &SessionId) {
        self.session = Some(session.clone());
    }

    /// The id takes the answer's place.
    pub fn detached(&mut self, session: &SessionId) {
        self.notice(&format!("the turn goes on; `hames attach {session}` joins it"));
        self.account.answer = Some(session.to_string());
    }

    pub fn notice(&mut self, text: &str) {
        self.say(&format!("hames: {text}"));
        if self.json {
            let _ = self.own("notice", serde_json::json!({"text": text}));
        }
    }

    /// Shows that a long reply is under way. Its words come with its event, so a retry repeats none.
    pub fn delta(&mut self, delta: &Delta) {
        let (doing, text) = match delta {
            Delta::Reasoning(text) => ("thinking", text),
            Delta::Text(text) | Delta::Arguments(text) => ("writing", text),
            _ => return,
        };
        if self.live {
            let bytes = self.streamed.insert(self.streamed.unwrap_or(0) + text.len());
            let _ = io::stderr().write_all(format!("\r{:<32}", format!("{doing}… {bytes} bytes")).as_bytes());
        }
    }

    pub fn event(&mut self, event: &Event) {
        let payload = event.payload().ok().flatten();
        if let Some(Payload::ToolFinished(ToolFinished { call, result, .. })) = &payload {
            let list = match result.status {
                CallStatus::Denied => Some(&mut self.account.denials),
                CallStatus::OutcomeUnknown => Some(&mut self.account.unknown_outcomes),
                _ => None,
            };
            if let Some(list) = list {
                let what = self.transcript.describe(*call).unwrap_or_default().into();
                list.push(Mention { call: *call, what, result: Content::join(&result.content) });
            }
        }
        if let Some(Payload::NetworkAccessed(NetworkAccessed { call, target, allowed: false, .. })) = &payload
        {
            self.account.denials.push(Mention {
                call: *call,
                what: format!("network {target}"),
                result: "Refused by the sandbox's proxy.".into(),
            });
        }
        match &payload {
            Some(Payload::TurnStarted(started)) => {
                self.failed_agents = started.options.call.as_ref().map(|_| Vec::new())
            }
            Some(Payload::AgentUpdated(agent)) if agent.state == AgentState::Failed => {
                self.failed_agents.iter_mut().for_each(|failed| failed.push(agent.session.clone()))
            }
            _ => {}
        }
        let lines = payload.map(|payload| self.transcript.lines(&payload)).unwrap_or_default();
        if self.json {
            // If stdout fails, so will the last line, and that is reported.
            let _ = output::print_json(&Line { v: VERSION, session: self.session.as_ref(), body: event });
        } else if !lines.is_empty() {
            self.say(&lines.join("\n"));
        }
    }

    /// A graph asks no model itself, so only its agents' logs tell of a provider that cannot be used.
    pub async fn failure(&self, client: &dyn Client, ended: &TurnEnded) -> Option<Failure> {
        let failure = super::failure(ended)?;
        for agent in self.failed_agents.iter().flatten().filter(|_| failure.code == exit::FAILED) {
            if Log::alone(client, agent).await.is_ok_and(|log| log.is_refused()) {
                return Some(Failure { code: exit::PROVIDER, ..failure });
            }
        }
        Some(failure)
    }

    pub fn ended(&mut self, ended: TurnEnded, stopped_jobs: Vec<Job>) {
        let account = &mut self.account;
        account.cost_usd = ended.spend.dollars();
        account.answer = (ended.outcome == Outcome::Done).then_some(ended.answer);
        (account.changed_files, account.changed_files_partial) = (ended.changed.paths, ended.changed.partial);
        (account.steps, account.usage, account.stopped_jobs) = (ended.steps, ended.usage, stopped_jobs);
    }

    /// Prints the last thing that goes to stdout.
    pub fn finish(mut self, result: Result<(), Failure>) -> Result<(), Failure> {
        self.account.exit_code = result.as_ref().map_or_else(|failure| failure.code, |()| exit::DONE);
        self.account.error = result.as_ref().err().map(|failure| failure.message.clone());
        if self.json {
            return result.and(self.own("run.ended", &self.account));
        }
        if let Some(summary) = self.summary() {
            self.say(&summary);
        }
        result.and(self.account.answer.as_deref().map_or(Ok(()), output::print))
    }

    fn summary(&self) -> Option<String> {
        let Account { changed_files, denials, unknown_outcomes, stopped_jobs, steps, usage, .. } =
            &self.account;
        let mut files: Vec<_> = changed_files.iter().take(20).cloned().collect();
        files.extend(
            (changed_files.len() > files.len())
                .then(|| format!("and {} more", changed_files.len() - files.len())),
        );
        files.extend(self.account.changed_files_partial.then(|| "(not every file was compared)".into()));
        let whats =
            |mentions: &[Mention]| mentions.iter().map(|mention| mention.what.clone()).collect::<Vec<_>>();
        let jobs = stopped_jobs.iter().map(|job| job.command.clone()).collect();
        let lists = [
            ("changed", files),
            ("denied", whats(denials)),
            ("outcome unknown", whats(unknown_outcomes)),
            ("stopped", jobs),
        ];
        let mut lines: Vec<_> = lists
            .iter()
            .filter(|(_, items)| !items.is_empty())
            .map(|(label, items)| format!("hames: {label}: {}", items.join(", ")))
            .collect();
        if usage.output > 0 {
            let (input, about) = (usage.all_input(), if usage.estimated { "about " } else { "" });
            let (cached, seconds) = (usage.cache_read, self.since.elapsed().as_secs_f64());
            lines.push(format!("hames: {steps} step(s) in {seconds:.1} s; {about}{input} tokens in ({cached} cached), {} out; cost {}", usage.output, money(self.account.cost_usd)));
        }
        (!lines.is_empty()).then(|| lines.join("\n"))
    }

    fn say(&mut self, text: &str) {
        if self.streamed.take().is_some() {
            let _ = write!(io::stderr(), "\r{:32}\r", "");
        }
        output::progress(text);
    }

    fn own(&self, r#type: &'static str, data: impl Serialize) -> Result<(), Failure> {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        output::print_json(&Line {
            v: VERSION,
            session: self.session.as_ref(),
            body: Own { time, r#type, data },
        })
    }
}
