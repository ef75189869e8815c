//! Reads the whole logs of a session and of the agents below it.

use hames_protocol::methods::EventsParams;
use hames_protocol::*;

use crate::cli::Failure;

pub struct Log {
    pub session: SessionId,
    /// Each event's number, time and payload.
    pub events: Vec<(u64, u64, Payload)>,
    /// How many events are redacted, or of a type that this version does not know.
    pub unread: usize,
    /// The agents that have worked for it, as the root last saw them.
    pub agents: Vec<(AgentUpdated, Log)>,
}

impl Log {
    pub async fn read(client: &dyn Client, session: &SessionId) -> Result<Self, Failure> {
        let mut log = Self::alone(client, session).await?;
        let root = log.header().and_then(|header| header.labels.get(AGENT_OF)?.clone().try_into().ok());
        let mut records = match root {
            // An agent's log may have been imported without its root's.
            Some(root) => Self::alone(client, &root).await.map(|root| root.records()).unwrap_or_default(),
            None => log.records(),
        };
        log.gather(client, &mut records).await?;
        Ok(log)
    }

    pub fn header(&self) -> Option<&SessionCreated> {
        if let Some(Payload::SessionCreated(header)) = self.payloads().next() { Some(header) } else { None }
    }

    pub fn payloads(&self) -> impl DoubleEndedIterator<Item = &Payload> {
        self.events.iter().map(|(.., payload)| payload)
    }

    /// Whether its last turn ended as the provider could not be used.
    pub fn is_refused(&self) -> bool {
        let outcome = |payload: &Payload| {
            if let Payload::TurnEnded(ended) = payload { Some(ended.outcome) } else { None }
        };
        self.payloads().rev().find_map(outcome) == Some(Outcome::Provider)
    }

    pub async fn alone(client: &dyn Client, session: &SessionId) -> Result<Self, RpcError> {
        let mut log = Self { session: session.clone(), events: Vec::new(), unread: 0, agents: Vec::new() };
        let mut after = 0;
        loop {
            let events = client.call(EventsParams::new(session.clone()).after(after)).await?;
            if events.is_empty() {
                return Ok(log);
            }
            for event in events {
                after = after.max(event.seq);
                match event.payload().map_err(|error| RpcError::new(ErrorCode::Failed, error))? {
                    Some(payload) => log.events.push((event.seq, event.time, payload)),
                    None => log.unread += 1,
                }
            }
        }
    }

    fn records(&self) -> Vec<AgentUpdated> {
        let mut records: Vec<AgentUpdated> = Vec::new();
        for payload in self.payloads() {
            let Payload::AgentUpdated(agent) = payload else { continue };
            match records.iter_mut().find(|known| known.session == agent.session) {
                Some(known) => known.clone_from(agent),
                None => records.push(agent.clone()),
            }
        }
        records
    }

    async fn gather(&mut self, client: &dyn Client, records: &mut Vec<AgentUpdated>) -> Result<(), RpcError> {
        for record in Vec::from_iter(records.extract_if(.., |record| record.parent == self.session)) {
            let mut log = match Self::alone(client, &record.session).await {
                // It never started, or its root was imported without it.
                Err(error) if error.is(ErrorCode::NotFound) => continue,
                other => other?,
            };
            Box::pin(log.gather(client, records)).await?;
            self.agents.push((record, log));
        }
        Ok(())
    }
}
