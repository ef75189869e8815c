//! Checks a log's chain, signatures and certificates against pinned keys, one event at a time.

use std::fs::File;
use std::path::Path;

use hames_kernel::parts::Store;
use hames_kernel::rules::allows;
use hames_protocol::{
    Certificate, Event, Head, Kind, LogSigned, Payload, Rule, SessionId, TurnEnded, TurnJudged,
};
use serde_json::Value;

use crate::identity::{certified_text, holds, key_id, signed_text};

/// The events that a redacted log keeps whole, as it could not be checked without them.
pub const NEVER_REDACTED: [&str; 3] = ["session.created", "agent.certified", "log.signed"];
const MODES: [&str; 4] = ["plan", "ask", "auto", "full"];

fn is_within(child: &Value, parent: &Value) -> bool {
    let rank = |grant: &Value| MODES.iter().position(|mode| grant["mode"] == *mode).unwrap_or(MODES.len());
    let rules = |grant: &Value, key: &str| {
        serde_json::from_value::<Vec<Rule>>(grant.get(key).cloned().unwrap_or(Value::Array(Vec::new()))).ok()
    };
    let all = |key: &str, holds: fn(&[Rule], &[Rule]) -> bool| {
        rules(child, key).zip(rules(parent, key)).is_some_and(|(own, above)| holds(&own, &above))
    };
    rank(child) <= rank(parent)
        && all("allow", |own, above| own.iter().all(|rule| above.iter().any(|wider| allows(wider, rule))))
        && ["ask", "deny"]
            .into_iter()
            .all(|key| all(key, |own, above| above.iter().all(|rule| own.contains(rule))))
}

/// Returns the key of the agent at the chain's end.
pub(crate) fn check_chain(
    chain: &[Certificate],
    session: &SessionId,
    pinned: &[String],
) -> Result<String, String> {
    let (first, last) = chain.first().zip(chain.last()).ok_or("it holds no certificate")?;
    if !pinned.contains(&first.issuer) {
        return Err(format!(
            "its agent was certified by the key {}, which is not pinned; name that installation's keys with --jwks",
            key_id(&first.issuer)
        ));
    }
    if !chain.iter().all(|link| holds(&link.issuer, &certified_text(link, session), &link.signature))
        || chain.windows(2).any(|pair| pair[1].issuer != pair[0].agent)
    {
        return Err("a certificate is not signed by its parent".into());
    }
    chain
        .windows(2)
        .all(|pair| is_within(&pair[1].grant, &pair[0].grant))
        .then(|| last.agent.clone())
        .ok_or("an agent's grant is wider than its parent's".into())
}

/// Hands `each` a stored session's events. They are its file's own lines where `data_folder` has one, as a reader of
/// pages skips what is out of order.
pub async fn each_event(
    data_folder: &Path,
    store: &dyn Store,
    session: &SessionId,
    mut each: impl FnMut(&Event) -> Result<(), String>,
) -> Result<(), String> {
    if let Ok(log) = File::open(data_folder.join("sessions").join(session.as_str()).join("log.jsonl")) {
        return crate::bundle::read(log, each).map_err(|error| format!("session {session}: {error}"));
    }
    let mut after = 0;
    loop {
        let page = store.read(session, after).await.map_err(|error| error.to_string())?;
        let Some(last) = page.iter().map(|event| event.seq).max() else { return Ok(()) };
        page.iter().try_for_each(&mut each)?;
        after = last;
    }
}

/// A check in progress.
#[derive(Default)]
pub struct Audit {
    pinned: Vec<String>,
    session: Option<SessionId>,
    head: Head,
    time: u64,
    /// Up to this event, a fork holds copies, whose signatures are its parent's.
    copied: u64,
    agent: Option<String>,
    signed: u64,
    /// Something other than a person's verdict follows the last signature.
    has_tail: bool,
    turn_is_unsigned: bool,
    redacted: u64,
    /// The first event of each stretch that was signed only by a later run.
    adopted: Vec<u64>,
}

impl Audit {
    /// Trusts these public keys.
    pub fn new(pinned: Vec<String>) -> Self {
        Self { pinned, ..Self::default() }
    }

    /// Takes the next event. An error names it.
    pub fn add(&mut self, event: &Event) -> Result<(), String> {
        event.verify(self.head).map_err(|error| error.to_string())?;
        let checked =
            self.check(event).map_err(|why| format!("event {} ({}) is bad: {why}", event.seq, event.kind));
        (self.head, self.time) = (event.head(), event.time);
        checked
    }

    fn check(&mut self, event: &Event) -> Result<(), String> {
        self.redacted += u64::from(event.data.is_none());
        if std::mem::replace(
            &mut self.turn_is_unsigned,
            event.kind == TurnEnded::KIND && event.seq > self.copied,
        ) && event.kind != LogSigned::KIND
        {
            return Err("the turn before it ended without a signature".into());
        }
        let had_tail = self.has_tail;
        self.has_tail |= event.kind != TurnJudged::KIND;
        if event.seq > 1 && (!NEVER_REDACTED.contains(&&*event.kind) || event.seq <= self.copied) {
            return Ok(());
        }
        match (event.payload().map_err(|error| error.to_string())?, &self.session) {
            (Some(Payload::SessionCreated(created)), None) => {
                (self.session, self.copied) =
                    (Some(created.id), created.parent.map_or(0, |parent| parent.copied.saturating_add(1)));
            }
            (Some(Payload::AgentCertified(certified)), Some(session)) => {
                self.agent = Some(check_chain(&certified.chain, session, &self.pinned)?);
                self.adopted.extend((had_tail && event.seq > 2).then_some(self.signed + 1));
            }
            (Some(Payload::LogSigned(LogSigned { agent, signature, .. })), Some(session)) => {
                // Nothing covers the last signature's own header, so that may only repeat what is covered.
                let is_plain = event.time == self.time && event.actor == "kernel";
                if !is_plain
                    || self.agent.as_ref() != Some(&agent)
                    || !holds(&agent, &signed_text(session, self.head), &signature)
                {
                    return Err(format!(
                        "its signature does not hold, so something in events {} to {} was changed",
                        self.signed + 1,
                        self.head.seq
                    ));
                }
                (self.signed, self.has_tail) = (event.seq, false);
            }
            _ => return Err("it is missing its content, or out of place".into()),
        }
        Ok(())
    }

    /// What was shown. It fails for a log whose end is not signed.
    pub fn finish(mut self) -> Result<String, String> {
        let session = self.session.ok_or("the log is empty")?;
        let tail = format!("events {} to {} are an unsigned tail", self.signed + 1, self.head.seq);
        if self.has_tail {
            return Err(format!(
                "the chain holds, but {tail}: the session is running, crashed, is a new fork, or was cut"
            ));
        }
        let mut lines = vec![format!(
            "session {session}: the chain, certificates and signatures of events 1 to {} hold",
            self.signed
        )];
        self.adopted.dedup();
        lines.extend(self.adopted.iter().map(|seq| {
            format!("events from {seq} on were signed only by a later run, as after a crash or a fork")
        }));
        lines.extend((self.redacted > 0).then(|| format!("{} events are redacted", self.redacted)));
        lines.extend(
            (self.signed < self.head.seq).then(|| format!("{tail}, and hold only a person's verdicts")),
        );
        Ok(lines.join("\n"))
    }
}
