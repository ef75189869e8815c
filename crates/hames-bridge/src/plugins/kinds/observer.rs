use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use hames_kernel::parts::Observer;
use hames_protocol::foreign::field;
use hames_protocol::{Event, SessionId};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::task::TaskTracker;

use crate::plugins::Remote;
use crate::plugins::callbacks::Scope;
use crate::plugins::remote::wrapped;

/// A plugin that falls further behind misses events, as it must never hold up the agent.
const MAX_WAITING: usize = 10_000;
const BATCH: usize = 100;
const LAST_WAIT: Duration = Duration::from_secs(10);

/// A plugin's observer.
pub struct RemoteObserver(Arc<Feed>, TaskTracker);

struct Feed {
    remote: Remote,
    inner: Option<Arc<dyn Observer>>,
    /// `None` while no task is sending.
    waiting: Mutex<Option<VecDeque<Event>>>,
}

impl RemoteObserver {
    /// The wrapped observer gets what the plugin passes on, and what that does not want.
    pub fn new(remote: Remote, inner: Option<Arc<dyn Observer>>) -> Self {
        Self(Arc::new(Feed { remote, inner, waiting: Mutex::default() }), TaskTracker::new())
    }
}

impl Feed {
    fn batch(&self) -> Option<Vec<Event>> {
        let mut waiting = self.waiting.lock();
        waiting.take_if(|events| events.is_empty());
        waiting.as_mut().map(|events| events.drain(..events.len().min(BATCH)).collect())
    }

    async fn send(&self, session: &SessionId) {
        let next = |params: Value| {
            async move {
                let (inner, events) = (wrapped(&self.inner)?, field::<Value>(&params, "events")?.to_string());
                let events: Vec<Event> =
                    serde_json::from_str(&events).map_err(hames_protocol::foreign::invalid)?;
                events.iter().for_each(|event| inner.observe(session, event));
                Ok(Value::Null)
            }
            .boxed()
        };
        while let Some(events) = self.batch() {
            let params = json!({"session": session, "events": events});
            if let Err(fault) = self.remote.ask::<Value>("observe", params, &Scope::default(), &next).await {
                self.remote.plugin.faults.add(self.remote.explain(&fault));
            }
        }
    }
}

#[async_trait]
impl Observer for RemoteObserver {
    fn observe(&self, session: &SessionId, event: &Event) {
        let Feed { remote, inner, waiting } = &*self.0;
        if remote.part.events.as_ref().is_some_and(|wanted| !wanted.contains(&event.kind)) {
            return inner.iter().for_each(|inner| inner.observe(session, event));
        }
        match &mut *waiting.lock() {
            Some(events) if events.len() >= MAX_WAITING => remote
                .plugin
                .faults
                .add(format!("the observer {} is too slow, and has missed events", remote.name())),
            Some(events) => events.push_back(event.clone()),
            idle => {
                *idle = Some([event.clone()].into());
                let (feed, session) = (self.0.clone(), session.clone());
                self.1.spawn(async move { feed.send(&session).await });
            }
        }
    }

    async fn flush(&self) {
        self.1.close();
        let _otherwise_it_misses_the_rest = tokio::time::timeout(LAST_WAIT, self.1.wait()).await;
        self.0.waiting.lock().iter_mut().for_each(VecDeque::clear);
        if let Some(inner) = &self.0.inner {
            inner.flush().await;
        }
    }
}
