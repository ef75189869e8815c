//! A session's one way into its log: append, then fold, then tell the watchers.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use hames_protocol::{Actor, Delta, Event, FORMAT, Head, Kind, LogSigned, Notification, Payload, SessionId};
use tokio::sync::{Mutex, broadcast, watch};

use crate::State;
use crate::parts::{Epoch, Observer, Signer, Store, StoreError};

/// A subscriber that falls further behind than this catches up from the store.
const BACKLOG: usize = 256;

pub(crate) type Entries = Vec<(Actor, Payload)>;

pub(crate) fn entries(actor: Actor, payloads: impl IntoIterator<Item = Payload>) -> Entries {
    payloads.into_iter().map(|payload| (actor, payload)).collect()
}

pub(crate) fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}

pub(crate) fn failed(error: impl ToString) -> StoreError {
    StoreError::Failed(error.to_string())
}

/// A log, read as far as it goes.
#[derive(Default)]
pub(crate) struct Loaded {
    pub state: State,
    pub head: Head,
    /// The first place where the hash chain does not hold.
    pub broken: Option<String>,
}

/// Folds a log up to event `at`, starting from the last compaction. `each` sees the events folded.
pub(crate) async fn load(
    store: &dyn Store,
    id: &SessionId,
    at: u64,
    mut each: impl FnMut(Event),
) -> Result<Loaded, StoreError> {
    let start = store.last_compaction(id, at).await?;
    let mut loaded = Loaded::default();
    let mut page = store.read(id, 0).await?;
    if let Some(format) = page.first().and_then(format_of).filter(|format| *format > u64::from(FORMAT)) {
        return Err(failed(format!(
            "session {id} has log format {format}, and this hames reads up to {FORMAT}; update hames"
        )));
    }
    if let Some(seq) = start {
        page = store.read(id, seq.saturating_sub(1)).await?;
    }
    while !page.is_empty() {
        for event in page {
            if event.seq > at {
                return Ok(loaded);
            }
            if Some(event.seq) != start && loaded.broken.is_none() {
                loaded.broken = event.verify(loaded.head).err().map(|error| error.to_string());
            }
            let unreadable = |error: String| {
                let before = event.seq.saturating_sub(1);
                failed(format!(
                    "session {id}: {error}; `hames sessions fork {id} --at {before}` keeps all before it"
                ))
            };
            if let Some(payload) = event.payload().map_err(|error| unreadable(error.to_string()))? {
                loaded
                    .state
                    .apply(payload)
                    .map_err(|error| unreadable(format!("event {} cannot be read: {error}", event.seq)))?;
            }
            // The highest number, so that reading ends even if an edit has put events out of order.
            loaded.head = Head { seq: loaded.head.seq.max(event.seq), hash: event.hash };
            each(event);
        }
        page = if loaded.head.seq < at { store.read(id, loaded.head.seq).await? } else { Vec::new() };
    }
    Ok(loaded)
}

/// Read without the header's type, which a later format may change.
fn format_of(header: &Event) -> Option<u64> {
    serde_json::from_str::<serde_json::Value>(header.data.as_ref()?.get()).ok()?["format"].as_u64()
}

pub(crate) struct Journal {
    pub id: SessionId,
    pub store: Arc<dyn Store>,
    pub state: watch::Sender<State>,
    pub epoch: Epoch,
    /// Why the last append that failed did.
    pub failure: watch::Sender<Option<StoreError>>,
    head: Arc<Mutex<Head>>,
    live: broadcast::Sender<Notification>,
    closed: watch::Sender<bool>,
    pub observers: parking_lot::RwLock<Vec<Arc<dyn Observer>>>,
    signer: Option<Arc<dyn Signer>>,
    /// The time of the last event, unless that is a signature.
    unsigned: parking_lot::Mutex<Option<u64>>,
}

impl Journal {
    pub fn new(
        id: SessionId,
        store: Arc<dyn Store>,
        epoch: Epoch,
        loaded: Loaded,
        observers: Vec<Arc<dyn Observer>>,
        signer: Option<Arc<dyn Signer>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            id,
            store,
            state: watch::Sender::new(loaded.state),
            epoch,
            failure: watch::Sender::new(None),
            head: Arc::new(Mutex::new(loaded.head)),
            live: broadcast::Sender::new(BACKLOG),
            closed: watch::Sender::new(false),
            observers: observers.into(),
            signer,
            unsigned: Default::default(),
        })
    }

    pub async fn log(self: &Arc<Self>, actor: Actor, payload: impl Into<Payload>) -> Result<(), StoreError> {
        let payload = payload.into();
        self.log_with(|_| vec![(actor, payload)]).await
    }

    /// Appends what `decide` makes of the state. Nothing else is logged in between.
    pub async fn log_with(
        self: &Arc<Self>,
        decide: impl FnOnce(&State) -> Entries,
    ) -> Result<(), StoreError> {
        let mut head = self.head.clone().lock_owned().await;
        let entries = decide(&self.state.borrow());
        if entries.is_empty() {
            return Ok(());
        }
        // In a task of its own: were the caller dropped halfway, log and state would disagree.
        let journal = self.clone();
        tokio::spawn(async move { journal.commit(&mut head, entries).await }).await.map_err(failed)?
    }

    async fn commit(&self, head: &mut Head, entries: Entries) -> Result<(), StoreError> {
        // With no entries, it only signs what is there.
        let time = self.unsigned.lock().filter(|_| entries.is_empty()).unwrap_or_else(now_ms);
        let (mut last, mut events) = (*head, Vec::new());
        let mut add = |entry: Option<&(Actor, Payload)>| {
            let signature = || Some((Actor::Kernel, self.signer.as_ref()?.sign(&self.id, last).into()));
            let signature = entry.is_none().then(signature).flatten();
            let Some((actor, payload)) = entry.or(signature.as_ref()) else { return Ok(()) };
            Event::after(last, time, *actor, payload).map_err(failed).map(|event| {
                last = event.head();
                events.push(event);
            })
        };
        entries.is_empty().then(|| add(None)).transpose()?;
        for entry in &entries {
            add(Some(entry))?;
            matches!(entry.1, Payload::TurnEnded(_)).then(|| add(None)).transpose()?;
        }
        let durable = entries.iter().any(|(_, payload)| {
            use Payload::*;
            matches!(payload, ToolStarted(_) | ApprovalRequested(_) | ApprovalAnswered(_) | TurnEnded(_))
        });
        let appended = self.store.append(&self.id, self.epoch, &events, durable).await;
        appended.inspect_err(|error| drop(self.failure.send_replace(Some(error.clone()))))?;
        *head = last;
        *self.unsigned.lock() =
            events.last().filter(|event| event.kind != LogSigned::KIND).map(|event| event.time);
        let mut folded = Ok(());
        self.state.send_modify(|state| {
            folded = entries.into_iter().try_for_each(|(_, payload)| state.apply(payload))
        });
        for event in events {
            self.observers.read().iter().for_each(|observer| observer.observe(&self.id, &event));
            let _ = self.live.send(Notification::Event { session: self.id.clone(), event: Arc::new(event) });
        }
        folded.map_err(failed)
    }

    pub async fn seq(&self) -> u64 {
        self.head.lock().await.seq
    }

    /// The state, and the number of the last event in it.
    pub async fn read<T>(&self, look: impl FnOnce(u64, &State) -> T) -> T {
        look(self.head.lock().await.seq, &self.state.borrow())
    }

    pub fn delta(&self, delta: Delta) {
        self.store.share(&self.id, &delta);
        let _ = self.live.send(Notification::Delta { session: self.id.clone(), delta });
    }

    pub fn subscribe(self: &Arc<Self>, after: u64) -> Subscription {
        Subscription {
            live: self.live.subscribe(),
            journal: self.clone(),
            after,
            stored: VecDeque::new(),
            behind: true,
        }
    }

    pub async fn close(&self) {
        let mut head = self.head.lock().await;
        if self.signer.is_some() && self.unsigned.lock().is_some() {
            let _otherwise_an_audit_names_the_tail = self.commit(&mut head, Vec::new()).await;
        }
        self.store.release(&self.id, self.epoch).await;
        self.closed.send_replace(true);
    }
}

/// A session's events from some point on, each once and in order. A slow reader never holds up the session.
pub struct Subscription {
    journal: Arc<Journal>,
    live: broadcast::Receiver<Notification>,
    after: u64,
    stored: VecDeque<Event>,
    behind: bool,
}

impl Subscription {
    /// The next notification; `None` once the session is closed and all were delivered.
    pub async fn next(&mut self) -> Result<Option<Notification>, StoreError> {
        let mut closed = self.journal.closed.subscribe();
        loop {
            if let Some(event) = self.stored.pop_front() {
                self.after = self.after.max(event.seq);
                return Ok(Some(Notification::Event {
                    session: self.journal.id.clone(),
                    event: Arc::new(event),
                }));
            }
            if self.behind {
                // Beyond the head, the store may hold an append that will yet be rolled back.
                let head = self.journal.seq().await;
                if self.after < head {
                    self.stored = self.journal.store.read(&self.journal.id, self.after).await?.into();
                    self.stored.retain(|event| event.seq <= head);
                }
                self.behind = !self.stored.is_empty();
                continue;
            }
            let received = tokio::select! {
                biased;
                received = self.live.recv() => received,
                _ = closed.wait_for(|closed| *closed) => return Ok(None),
            };
            match received {
                Ok(Notification::Event { event, .. }) if event.seq <= self.after => {}
                Ok(notification) => {
                    if let Notification::Event { event, .. } = &notification {
                        self.after = event.seq;
                    }
                    return Ok(Some(notification));
                }
                Err(_) => self.behind = true,
            }
        }
    }
}
