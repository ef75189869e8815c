//! One record of a session's log, and the hash chain that links the records.
//!
//! An event keeps its payload as the bytes that were hashed, so one that this version does not
//! know still verifies and is passed on unchanged.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::{Hash, Payload};

/// The log format that this version writes.
pub const FORMAT: u32 = 1;

/// Who caused an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Actor {
    /// A person, or the host that acts for one.
    User,
    /// The model.
    Model,
    /// The loop that drives the turn.
    Driver,
    /// A tool.
    Tool,
    /// The runtime itself.
    Kernel,
}

impl Actor {
    /// The name in the log.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Model => "model",
            Self::Driver => "driver",
            Self::Tool => "tool",
            Self::Kernel => "kernel",
        }
    }
}

/// The end of a chain. The default is the empty chain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Head {
    /// The last event's number.
    pub seq: u64,
    /// The last event's hash.
    pub hash: Hash,
}

/// One record of the log.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    /// Position in the log, from 1.
    pub seq: u64,
    /// Milliseconds since the Unix epoch.
    pub time: u64,
    /// Who caused it: an [`Actor`]'s name, or one that a later version adds.
    pub actor: String,
    /// Which [`Payload`] it carries.
    #[serde(rename = "type")]
    pub kind: String,
    /// The payload, verbatim. A redacted event has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<Box<RawValue>>,
    /// Stands in for a redacted payload.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data_hash: Option<Hash>,
    /// Covers the previous hash, the fields above and the payload.
    pub hash: Hash,
}

/// An event that cannot be trusted or read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum EventError {
    /// It does not follow the event before it.
    #[error("event {0} does not follow from the one before it: the log was changed there")]
    BrokenChain(u64),
    /// Its payload does not fit its type.
    #[error("event {seq} ({kind}) cannot be read: {source}")]
    Malformed {
        /// The event's number.
        seq: u64,
        /// The event's type.
        kind: String,
        /// What is wrong with it.
        source: serde_json::Error,
    },
}

impl Event {
    /// Makes the event that follows `head`.
    pub fn after(head: Head, time: u64, actor: Actor, payload: &Payload) -> serde_json::Result<Self> {
        let event = Self {
            seq: 0,
            time,
            actor: actor.as_str().into(),
            kind: payload.kind().into(),
            data: Some(payload.to_raw()?),
            data_hash: None,
            hash: Hash::default(),
        };
        Ok(event.moved_after(head))
    }

    /// The same record, linked into another chain.
    pub fn moved_after(mut self, head: Head) -> Self {
        self.seq = head.seq + 1;
        self.hash = self.digest(head.hash);
        self
    }

    /// The chain that ends with this event.
    pub fn head(&self) -> Head {
        Head { seq: self.seq, hash: self.hash }
    }

    /// Checks that this event is the one that follows `head`.
    pub fn verify(&self, head: Head) -> Result<(), EventError> {
        // A newline in either would let two different headers hash alike.
        let plain = !self.actor.contains('\n') && !self.kind.contains('\n');
        if plain && self.seq.checked_sub(1) == Some(head.seq) && self.hash == self.digest(head.hash) {
            Ok(())
        } else {
            Err(EventError::BrokenChain(self.seq))
        }
    }

    /// The typed payload; `None` if it is redacted or of a type that this version does not know.
    pub fn payload(&self) -> Result<Option<Payload>, EventError> {
        let Some(data) = &self.data else { return Ok(None) };
        Payload::from_raw(&self.kind, data).map_err(|source| EventError::Malformed {
            seq: self.seq,
            kind: self.kind.clone(),
            source,
        })
    }

    /// The blobs that the payload names, whatever its type: every hash under a `blob` key.
    pub fn blobs(&self) -> Vec<Hash> {
        fn collect(value: &Value, found: &mut Vec<Hash>) {
            match value {
                Value::Object(fields) => {
                    found.extend(fields.get("blob").and_then(Value::as_str).and_then(Hash::parse));
                    fields.values().for_each(|field| collect(field, found));
                }
                Value::Array(items) => items.iter().for_each(|item| collect(item, found)),
                _ => {}
            }
        }
        let mut found = Vec::new();
        if let Some(data) = self.data.as_ref().filter(|data| data.get().contains("\"blob\"")) {
            collect(&serde_json::from_str(data.get()).unwrap_or_default(), &mut found);
        }
        found
    }

    fn digest(&self, previous: Hash) -> Hash {
        let payload = match &self.data {
            Some(data) => Hash::of(data.get()),
            None => self.data_hash.unwrap_or_default(),
        };
        let Self { seq, time, actor, kind, .. } = self;
        Hash::of(format!("{previous}\n{seq}\n{time}\n{actor}\n{kind}\n{payload}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::InputTaken;

    fn first() -> Event {
        Event::after(Head::default(), 5, Actor::Driver, &InputTaken { inputs: vec![1] }.into()).unwrap()
    }

    #[test]
    fn hash_follows_the_documented_recipe() {
        // From `sha256sum`, applied as docs/log-format.md says.
        assert_eq!(
            first().hash.to_string(),
            "cb3cb7353d0ae5d8fd1307837a17321081f493727e29b13d4f474fed2e1bfde0"
        );
    }

    #[test]
    fn a_change_to_any_field_breaks_the_chain() {
        let line = serde_json::to_string(&first()).unwrap();
        let verifies =
            |line: &str| serde_json::from_str::<Event>(line).unwrap().verify(Head::default()).is_ok();
        assert!(verifies(&line));
        for (old, new) in [
            ("\"seq\":1", "\"seq\":2"),
            ("\"time\":5", "\"time\":6"),
            ("driver", "user"),
            ("taken", "added"),
            ("[1]", "[ 1]"),
        ] {
            assert!(!verifies(&line.replace(old, new)), "{old}");
        }
    }

    #[test]
    fn a_redacted_event_still_verifies() {
        let mut event = first();
        event.data_hash = event.data.take().map(|data| Hash::of(data.get()));
        assert!(event.verify(Head::default()).is_ok());
        assert!(event.payload().unwrap().is_none());
    }

    #[test]
    fn an_unknown_event_keeps_its_bytes() {
        let line = format!(
            r#"{{"seq":1,"time":5,"actor":"x","type":"x.acme.note","data":{{"b": 1.50,"a":"\u00e9"}},"hash":"{}"}}"#,
            Hash::default()
        );
        let event: Event = serde_json::from_str(&line).unwrap();
        assert!(event.payload().unwrap().is_none());
        assert_eq!(serde_json::to_string(&event).unwrap(), line);
    }
}
