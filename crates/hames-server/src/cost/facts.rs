//! A pure fold from one session's events to the facts that a cost report adds up.

use std::collections::HashMap;

use hames_protocol::ledger::CacheBreak;
use hames_protocol::*;

/// Providers keep a prefix for about this long by default.
const CACHE_MINUTES: u64 = 5;
/// Caches work in blocks, so a smaller shortfall is no break.
const SLACK_TOKENS: u64 = 2_048;
const MAIN: &str = "main";

pub struct Fact {
    pub time: u64,
    pub model: String,
    pub agent: String,
    pub what: What,
}

pub enum What {
    Attempt { usage: Usage, cost: Option<Nanos>, fee: Nanos, replied: bool, retried: bool },
    Call { fee: Nanos },
    Takeover,
    Task { turn: u64, end: u64, files: u64, lines: (u64, u64), accepted: bool },
    CacheBreak(CacheBreak),
}

/// The last request of the conversation.
struct Sent {
    time: u64,
    origin: String,
    input: u64,
}

#[derive(Default)]
pub struct Facts {
    reprice: Option<Prices>,
    header: Option<SessionCreated>,
    model: ModelProfile,
    in_flight: HashMap<u64, RequestStarted>,
    /// The open turn's place in `facts`, and whether it has a check.
    task: Option<(usize, bool)>,
    sent: Option<Sent>,
    caches: bool,
    /// What has changed the prefix since the last request.
    cause: Option<String>,
    facts: Vec<Fact>,
}

impl Facts {
    pub fn new(reprice: Option<Prices>) -> Self {
        Self { reprice, ..Self::default() }
    }

    pub fn finish(self) -> Option<(SessionCreated, Vec<Fact>)> {
        Some((self.header?, self.facts))
    }

    pub fn add(&mut self, event: &Event) {
        let Ok(Some(payload)) = event.payload() else { return };
        self.fold(event, payload);
        // What a fork copied was its parent's doing.
        if self
            .header
            .as_ref()
            .and_then(|header| header.parent.as_ref())
            .is_some_and(|parent| event.seq <= parent.copied + 1)
        {
            (self.facts, self.task) = (Vec::new(), None);
        }
    }

    fn fold(&mut self, event: &Event, payload: Payload) {
        // A turn that a crash left open ends with its own last event, not with the resume.
        let is_work = event.actor != Actor::Kernel.as_str() && event.actor != Actor::User.as_str();
        if let Some((at, _)) = self.task.filter(|_| is_work)
            && let What::Task { end, .. } = &mut self.facts[at].what
        {
            *end = event.time;
        }
        match payload {
            Payload::SessionCreated(header) => self.header = Some(header),
            Payload::ModelProfile(model) => {
                // A turn starts before its first request names the model.
                if let Some((at, _)) = self.task.filter(|(at, _)| at + 1 == self.facts.len()) {
                    self.facts[at].model = model.name();
                }
                self.model = model;
            }
            Payload::HistoryRepaired(repaired) => self.cause = Some(format!("repair: {}", repaired.cause)),
            Payload::HistoryCompacted(mut compacted) => {
                self.cause = Some(format!("compaction: {}", compacted.cause));
                self.model = serde_json::from_value(compacted.state["model"].take()).unwrap_or_default();
            }
            Payload::TurnStarted(started) if started.options.is_task() && self.role().is_none() => {
                self.task = Some((self.facts.len(), started.options.verify.is_some()));
                self.note(
                    event,
                    What::Task {
                        turn: started.turn,
                        end: event.time,
                        files: 0,
                        lines: (0, 0),
                        accepted: false,
                    },
                );
            }
            Payload::TurnEnded(ended) => {
                if let Some((at, checked)) = self.task.take()
                    && let What::Task { files, lines, accepted, .. } = &mut self.facts[at].what
                {
                    *lines = ended.lines;
                    (*files, *accepted) =
                        (ended.changed.paths.len() as u64, checked && ended.outcome == Outcome::Done);
                }
                if ended.outcome == Outcome::Interrupted && self.role().is_none() {
                    self.note(event, What::Takeover);
                }
            }
            Payload::TurnJudged(judged) => {
                for fact in &mut self.facts {
                    if let What::Task { turn, accepted, .. } = &mut fact.what
                        && *turn == judged.turn
                    {
                        *accepted = judged.accepted;
                    }
                }
            }
            Payload::ApprovalAnswered(_) if self.role().is_some() => {}
            Payload::ApprovalAnswered(ApprovalAnswered { allow: false, .. })
            | Payload::FilesRestored(FilesRestored { redo: false, .. }) => self.note(event, What::Takeover),
            Payload::ToolFinished(finished) => self.note(event, What::Call { fee: finished.fee }),
            Payload::WorkerReported(WorkerReported { usage, cost, .. })
                if usage.is_some() || cost.is_some() =>
            {
                let what = What::Attempt {
                    usage: usage.unwrap_or_default(),
                    cost,
                    fee: 0,
                    replied: usage.is_some(),
                    retried: false,
                };
                self.facts.push(Fact {
                    time: event.time,
                    model: format!("worker {}", self.agent()),
                    agent: self.agent(),
                    what,
                });
            }
            Payload::RequestStarted(started) => drop(self.in_flight.insert(started.request, started)),
            Payload::RequestFinished(finished) => {
                self.attempt(event, finished.request, Some(finished.usage), finished.cost, None)
            }
            Payload::RequestFailed(failed) => self.attempt(
                event,
                failed.request,
                failed.usage,
                failed.cost,
                Some(failed.retry_in_ms.is_some()),
            ),
            _ => {}
        }
    }

    /// Set if the session works for another, to whose task its work belongs.
    fn role(&self) -> Option<&String> {
        self.header.as_ref()?.labels.get(AGENT_ROLE)
    }

    fn agent(&self) -> String {
        self.role().map_or(MAIN, String::as_str).into()
    }

    fn note(&mut self, event: &Event, what: What) {
        self.facts.push(Fact { time: event.time, model: self.model.name(), agent: self.agent(), what });
    }

    /// `retried` is set for a failure.
    fn attempt(
        &mut self,
        event: &Event,
        request: u64,
        usage: Option<Usage>,
        cost: Option<Nanos>,
        retried: Option<bool>,
    ) {
        let started = self.in_flight.remove(&request).unwrap_or_default();
        let model = started.model.unwrap_or_else(|| self.model.clone());
        let prices = self.reprice.clone().or(model.prices.clone());
        let of_tokens = usage.zip(prices.as_ref()).map(|(usage, prices)| prices.of_tokens(&usage));
        let cost = if self.reprice.is_some() { of_tokens } else { cost }.or(usage.is_none().then_some(0));
        let fee = cost.zip(of_tokens).map_or(0, |(cost, of_tokens)| cost.saturating_sub(of_tokens));
        let usage = usage.unwrap_or_default();
        let is_work = retried.is_none() && started.aside.is_none();
        let found = if is_work { self.cache_break(event, &model, &usage, prices.as_ref()) } else { None };
        let attempt =
            What::Attempt { usage, cost, fee, replied: retried.is_none(), retried: retried == Some(true) };
        let agent = started.aside.map_or(self.agent(), |aside| aside.role);
        let facts = [attempt].into_iter().chain(found.map(What::CacheBreak));
        self.facts.extend(facts.map(|what| Fact {
            time: event.time,
            model: model.name(),
            agent: agent.clone(),
            what,
        }));
    }

    fn cache_break(
        &mut self,
        event: &Event,
        model: &ModelProfile,
        usage: &Usage,
        prices: Option<&Prices>,
    ) -> Option<CacheBreak> {
        let (cause, input) = (self.cause.take(), usage.all_input());
        let had_cached = self.caches;
        self.caches = usage.cache_read + usage.cache_write > 0
            || (had_cached && self.sent.as_ref().is_some_and(|sent| sent.origin == model.origin()));
        let before = self.sent.replace(Sent { time: event.time, origin: model.origin(), input })?;
        let tokens = before.input.min(input).saturating_sub(usage.cache_read);
        let minutes = event.time.saturating_sub(before.time) / 60_000;
        let cause = match cause {
            _ if before.origin != model.origin() => format!("a switch to {}", model.name()),
            Some(cause) => cause,
            None if !had_cached || tokens < SLACK_TOKENS => return None,
            None if minutes >= CACHE_MINUTES => format!("{minutes} idle minutes"),
            None => "the provider missed an unchanged prefix".into(),
        };
        // What the same request would have cost had those tokens been read from the cache.
        let written = tokens.min(usage.cache_write);
        let served = Usage {
            cache_read: usage.cache_read + tokens,
            cache_write: usage.cache_write - written,
            input: usage.input.saturating_sub(tokens - written),
            ..*usage
        };
        let cost_usd =
            prices.map(|prices| dollars(prices.of_tokens(usage).saturating_sub(prices.of_tokens(&served))));
        Some(CacheBreak {
            session: self.header.as_ref()?.id.clone(),
            seq: event.seq,
            cause,
            tokens,
            cost_usd,
        })
    }
}
