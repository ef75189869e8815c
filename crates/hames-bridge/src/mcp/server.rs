//! One server's life in a session. A task owns the connection, and makes a new one when it is asked to.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use hames_kernel::parts::Offered;
use rmcp::model::SubscriptionFilter;
use rmcp::{Peer, RoleClient};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::timeout;

use super::connect::{Connection, Means};
use super::definition::Definition;
use super::fault::Fault;
use super::handler::Handler;
use super::{names, tool};

/// `npx` and `uvx` may have to download the server first.
pub const START: Duration = Duration::from_secs(120);
const SILENT: &str = "it did not answer within 2 minutes";
const MAX_PAGES: usize = 1_000;
const MAX_LISTED: usize = 10_000;
/// Bounds the work that a server causes by announcing changes without end.
const BETWEEN_LISTS: Duration = Duration::from_millis(100);

#[derive(Clone, Default)]
pub enum Status {
    #[default]
    Starting,
    Ready(Peer<RoleClient>),
    Down(String),
}

/// What a server offers. It outlasts the connection, so that a call can bring about a new one.
#[derive(Default)]
pub struct Catalogue {
    pub tools: Vec<Arc<Offered>>,
    /// The tool that reads its resources, if it has any.
    pub resources: Option<Arc<Offered>>,
    /// By their full names.
    pub prompts: Vec<(String, Value)>,
    pub instructions: String,
}

#[derive(Clone, Default)]
pub struct State {
    pub status: Status,
    pub catalogue: Arc<Catalogue>,
    /// How often it has announced a change, and how many of those the catalogue has.
    pub changes: u64,
    listed: u64,
    /// Tells a connection from those before it.
    pub attempt: u64,
}

impl State {
    pub fn is_settled(&self) -> bool {
        match self.status {
            Status::Starting => false,
            Status::Ready(_) => self.listed == self.changes,
            Status::Down(_) => true,
        }
    }
}

pub struct Server {
    pub name: String,
    pub origin: String,
    pub prefix: String,
    pub definition: Definition,
    pub means: Arc<Means>,
    pub handler: Handler,
    pub state: watch::Sender<State>,
}

impl Server {
    pub fn new(
        name: String,
        origin: String,
        prefix: String,
        definition: Definition,
        means: Arc<Means>,
    ) -> Self {
        definition.secrets.iter().for_each(|(name, value)| means.secrets.learn(name, value));
        let state = watch::Sender::default();
        Self {
            handler: Handler::new(&means.roots, state.clone()),
            name,
            origin,
            prefix,
            definition,
            means,
            state,
        }
    }

    pub fn catalogue(&self) -> Arc<Catalogue> {
        self.state.borrow().catalogue.clone()
    }

    /// Has a server that is down started again.
    pub fn revive(&self) {
        self.state.send_if_modified(|state| {
            let is_down = matches!(state.status, Status::Down(_));
            if is_down {
                (state.status, state.attempt) = (Status::Starting, state.attempt + 1);
            }
            is_down
        });
    }

    pub fn has_hung(&self) -> bool {
        matches!(&self.state.borrow().status, Status::Down(why) if why == SILENT)
    }

    /// Gives up a connection, unless a later one has taken its place.
    pub fn give_up(&self, attempt: u64, why: String) {
        self.state.send_if_modified(|state| {
            let is_current = state.attempt == attempt && !matches!(state.status, Status::Down(_));
            if is_current {
                state.status = Status::Down(self.means.secrets.mask(why));
            }
            is_current
        });
    }

    pub async fn until(&self, holds: impl FnMut(&State) -> bool) -> State {
        self.state.subscribe().wait_for(holds).await.map(|state| state.clone()).unwrap_or_default()
    }

    /// Waits for it to be ready, and returns the connection and its number.
    pub async fn ready(&self, patience: Duration) -> Result<(Peer<RoleClient>, u64), String> {
        let _the_state_says_how_it_went =
            timeout(patience, self.until(|state| !matches!(state.status, Status::Starting))).await;
        let State { status, attempt, .. } = self.state.borrow().clone();
        match status {
            Status::Ready(peer) => Ok((peer, attempt)),
            Status::Starting => {
                Err(format!("The MCP server `{}` is still starting; try again later.", self.name))
            }
            Status::Down(why) => Err(format!("The MCP server `{}` cannot be used: {why}", self.name)),
        }
    }

    /// Never returns.
    pub async fn run(self: Arc<Self>) {
        loop {
            let attempt = self.until(move |state| matches!(state.status, Status::Starting)).await.attempt;
            tokio::select! {
                biased;
                _ = self.until(move |state| state.attempt != attempt || matches!(state.status, Status::Down(_))) => {}
                why = self.serve().boxed() => self.give_up(attempt, why),
            }
        }
    }

    /// Connects, and says why the connection has ended.
    async fn serve(self: &Arc<Self>) -> String {
        if let Err(why) = self.definition.check_scripts() {
            return why;
        }
        let connected = self.means.connect(&self.definition.place, &self.handler);
        let Connection { service, ended } = match timeout(START, connected).await {
            Ok(Ok(connection)) => connection,
            Ok(Err(fault)) => return fault.reason(&self.name),
            Err(_) => return SILENT.into(),
        };
        let peer = service.peer().clone();
        let fault = tokio::select! {
            fault = self.keep_lists(&peer) => fault,
            Some(()) = self.listen(&peer) => Fault::Cancelled,
            _ = service.waiting() => Fault::Lost("it closed the connection".into()),
        };
        match (ended, &fault) {
            (Some(ended), Fault::Lost(why)) => self.means.last_words(ended).await.unwrap_or(why.clone()),
            _ => fault.reason(&self.name),
        }
    }

    /// Since 2026, changes are announced only to those who ask.
    async fn listen(&self, peer: &Peer<RoleClient>) -> Option<()> {
        let info = peer.peer_info().filter(|info| !info.protocol_version.has_initialize())?;
        let mut wanted = SubscriptionFilter::new();
        wanted.tools_list_changed = info.capabilities.tools.as_ref().and_then(|tools| tools.list_changed);
        wanted.prompts_list_changed =
            info.capabilities.prompts.as_ref().and_then(|prompts| prompts.list_changed);
        [wanted.tools_list_changed, wanted.prompts_list_changed].contains(&Some(true)).then_some(())?;
        let mut subscription = peer.listen(wanted).await.ok()?;
        loop {
            subscription.next().await.ok()??;
            self.handler.lists_changed();
        }
    }

    async fn keep_lists(self: &Arc<Self>, peer: &Peer<RoleClient>) -> Fault {
        loop {
            let changes = self.state.borrow().changes;
            let read = timeout(START, self.read_catalogue(peer)).await;
            let is_ready = matches!(self.state.borrow().status, Status::Ready(_));
            let catalogue = match read.unwrap_or_else(|_| Err(Fault::Unanswered(SILENT.into()))) {
                Ok(catalogue) => Arc::new(catalogue),
                // The old lists are better than a server that loses its state.
                Err(Fault::Answered(_) | Fault::Unanswered(_)) if is_ready => self.catalogue(),
                Err(fault) => return fault,
            };
            self.state.send_modify(|state| {
                (state.status, state.catalogue, state.listed) =
                    (Status::Ready(peer.clone()), catalogue, changes);
            });
            tokio::join!(
                self.until(move |state| state.changes != changes),
                tokio::time::sleep(BETWEEN_LISTS)
            );
        }
    }

    async fn read_catalogue(self: &Arc<Self>, peer: &Peer<RoleClient>) -> Result<Catalogue, Fault> {
        let info = peer.peer_info().ok_or(Fault::Cancelled)?;
        let (has, mut prompts) = (&info.capabilities, Vec::new());
        // Some servers have tools and do not say so.
        let mut tools = match self.list(peer, "tools/list", "tools").await {
            Err(Fault::Answered(_)) if has.tools.is_none() => Vec::new(),
            other => other?,
        };
        if has.prompts.is_some() {
            prompts = self.list(peer, "prompts/list", "prompts").await.unwrap_or_default();
        }
        let (tools, resources) = tool::all(self, self.named(&mut tools), has.resources.is_some());
        let instructions = info.instructions.clone().unwrap_or_default();
        Ok(Catalogue { tools, resources, prompts: self.named(&mut prompts), instructions })
    }

    /// By their full names, and in an order that the server's own has no part in.
    fn named(&self, listed: &mut Vec<Value>) -> Vec<(String, Value)> {
        listed.retain(|item| item["name"].is_string());
        listed.sort_by(|a, b| a["name"].as_str().cmp(&b["name"].as_str()));
        listed.dedup_by(|a, b| a["name"] == b["name"]);
        let own: Vec<_> = listed.iter().filter_map(|item| item["name"].as_str()).collect();
        names::aliases(&self.prefix, &own).into_iter().zip(listed.drain(..)).collect()
    }

    pub async fn list(&self, peer: &Peer<RoleClient>, method: &str, key: &str) -> Result<Vec<Value>, Fault> {
        let (mut all, mut params) = (Vec::new(), json!({}));
        for _ in 0..MAX_PAGES {
            let mut page = self.exchange(peer, method, params.clone(), None).await?;
            all.append(page.get_mut(key).and_then(Value::as_array_mut).unwrap_or(&mut Vec::new()));
            match page["nextCursor"].as_str() {
                Some(cursor) if params["cursor"] != cursor && all.len() < MAX_LISTED => {
                    params = json!({"cursor": cursor})
                }
                _ => break,
            }
        }
        all.truncate(MAX_LISTED);
        Ok(all)
    }
}
