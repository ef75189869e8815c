//! A session's servers together: a source of tools, and the context that names them.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use hames_kernel::parts::{Context, ContextRequest, Finished, Moment, Offered, ToolSource, Wanted};
use hames_kernel::{CallContext, Exposure, Turn, shorten};
use hames_protocol::Fragment;
use hames_protocol::methods::{CommandListing, Loaded};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};

use super::connect::Means;
use super::definition::{Definition, Grant, Place};
use super::login::Login;
use super::server::{START, Server, State, Status};
use super::tokens::Tokens;
use super::{PATIENCE, names, prompt, tool};

/// How long after the session's start a turn still waits, so that a quick server's few tools are listed.
const HEAD_START: Duration = Duration::from_secs(1);
/// So many tools, in so many bytes, cost less than the search for them would.
const FEW: (usize, usize) = (10, 4_000);
const MAX_NAMES: usize = 600;
const MAX_INSTRUCTIONS: usize = 2_000;

/// The servers of one session. They end when this is dropped.
pub struct Servers {
    all: Vec<Arc<Server>>,
    skipped: Vec<Loaded>,
    running: OnceLock<(Instant, JoinSet<()>)>,
}

impl Servers {
    /// From each server's name, origin and definition. Nothing starts yet.
    pub fn new(
        mut defined: Vec<(String, String, Definition)>,
        skipped: Vec<Loaded>,
        means: Option<Means>,
    ) -> Self {
        defined.sort_by(|a, b| a.0.cmp(&b.0));
        let prefixes = names::prefixes(&Vec::from_iter(defined.iter().map(|(name, ..)| name.as_str())));
        let means = means.map(Arc::new);
        let all = defined.into_iter().zip(prefixes).filter_map(|((name, origin, definition), prefix)| {
            Some(Arc::new(Server::new(name, origin, prefix, definition, means.clone()?)))
        });
        Self { all: all.collect(), skipped, running: OnceLock::new() }
    }

    /// Whether any is in use.
    pub fn has_any(&self) -> bool {
        !self.all.is_empty()
    }

    /// Starts them in the background, once, and says when that was.
    pub(super) fn start(&self) -> Instant {
        let start = || (Instant::now(), self.all.iter().map(|server| server.clone().run()).collect());
        self.running.get_or_init(start).0
    }

    /// How they stand once all have started or failed, or `patience` has passed.
    pub async fn survey(&self, patience: Duration) -> Vec<Loaded> {
        settle(&self.all, self.start() + patience).await;
        let row = |server: &Arc<Server>| {
            let State { status, catalogue, .. } = server.state.borrow().clone();
            let count = |count, what| format!("{count} {what}{}", if count == 1 { "" } else { "s" });
            let mut offers = vec![count(catalogue.tools.len(), "tool")];
            offers.extend((!catalogue.prompts.is_empty()).then(|| count(catalogue.prompts.len(), "prompt")));
            offers.extend(catalogue.resources.as_ref().map(|_| "resources".into()));
            let (note, skipped) = match status {
                Status::Starting => ("starting".into(), false),
                Status::Ready(_) => (offers.join(", "), false),
                Status::Down(why) => (why, true),
            };
            Loaded {
                kind: "mcp".into(),
                name: server.name.clone(),
                origin: server.origin.clone(),
                note,
                skipped,
            }
        };
        self.all.iter().map(row).chain(self.skipped.clone()).collect()
    }

    fn find(&self, name: &str) -> Result<&Arc<Server>, String> {
        let is_named = |server: &&Arc<Server>| server.name == name;
        self.all.iter().find(is_named).ok_or_else(|| match self.skipped.iter().find(|row| row.name == name) {
            Some(row) => format!("the MCP server `{name}` is left out: {}", row.note),
            None => format!("there is no MCP server `{name}`; `hames mcp list` shows them"),
        })
    }

    /// Names those that are down. The person is told each thing only once.
    fn failures(&self) -> Vec<String> {
        let failure = |server: &Arc<Server>| match &server.state.borrow().status {
            Status::Down(why) => Some(format!("the MCP server `{}` is down: {why}", server.name)),
            _ => None,
        };
        self.all.iter().filter_map(failure).collect()
    }

    fn owner(&self, name: &str) -> Option<&Arc<Server>> {
        self.all.iter().find(|server| name.starts_with(&server.prefix))
    }

    pub(super) async fn call(&self, server: &str, tool: &str, arguments: Value) -> Result<String, String> {
        self.start();
        let params = json!({"name": tool, "arguments": arguments});
        let result = self.find(server)?.request("tools/call", params, false, None).await;
        Ok(tool::texts(&tool::blocks(result.map_err(|error| error.message)?)?))
    }

    fn tokens(&self, name: &str) -> Result<Tokens, String> {
        let server = self.find(name)?;
        match &server.definition.place {
            Place::Remote(remote) => Ok(server.means.tokens(remote)),
            Place::Local(_) => Err(format!("`{name}` is a program, which takes its keys from `env`")),
        }
    }

    /// Begins a person's log-in to a remote server.
    pub async fn login(&self, name: &str) -> Result<Login, String> {
        let (server, tokens) = (self.find(name)?, self.tokens(name)?);
        if tokens.remote.headers.contains_key("authorization")
            || tokens.remote.oauth.grant == Grant::ClientCredentials
        {
            return Err(format!("`{name}` has its key in {}, and takes no log-in", server.origin));
        }
        // A refusal says where to log in.
        tokio::select! {
            () = server.clone().run() => {}
            ready = server.ready(PATIENCE) => match ready {
                Err(why) if tokens.load().challenge.is_none() => return Err(why),
                _ => {}
            },
        }
        Login::begin(tokens).await
    }

    /// Deletes a remote server's tokens.
    pub async fn logout(&self, name: &str) -> Result<(), String> {
        self.tokens(name)?.forget().await
    }
}

fn settle<'a>(servers: impl IntoIterator<Item = &'a Arc<Server>>, deadline: Instant) -> BoxFuture<'a, ()> {
    let all = join_all(servers.into_iter().map(|server| server.until(State::is_settled)));
    timeout_at(deadline, all).map(drop).boxed()
}

/// Providers refuse these at the top of a listed tool's schema.
fn is_plain(tool: &Offered) -> bool {
    ["oneOf", "anyOf", "allOf", "enum", "not"].iter().all(|key| tool.spec.parameters.get(key).is_none())
}

#[async_trait]
impl ToolSource for Servers {
    fn tools(&self) -> Vec<Arc<Offered>> {
        let all: Vec<_> = self
            .all
            .iter()
            .map(|server| (server.catalogue(), server.definition.exposure.is_none()))
            .collect();
        let undecided =
            || all.iter().filter(|(_, is_open)| *is_open).flat_map(|(catalogue, _)| &catalogue.tools);
        let are_few = undecided().count() <= FEW.0
            && undecided().map(|tool| json!(tool.spec).to_string().len()).sum::<usize>() <= FEW.1;
        let mut tools = Vec::new();
        for (catalogue, is_open) in &all {
            tools.extend(catalogue.tools.iter().map(|own| match are_few && *is_open && is_plain(own) {
                true => Arc::new(Offered::new(own.spec.clone(), Exposure::Direct, own.tool.clone())),
                false => own.clone(),
            }));
            tools.extend(catalogue.resources.clone());
        }
        tools
    }

    fn is_pending(&self, name: &str) -> bool {
        self.owner(name).is_some_and(|server| !server.state.borrow().is_settled())
    }

    async fn wait(&self, wanted: Wanted<'_>) -> Result<(), String> {
        let began = self.start();
        let awaited: Vec<_> = match wanted {
            Wanted::Required => self.all.iter().filter(|server| server.definition.required).collect(),
            Wanted::Named(name) => self.owner(name).into_iter().collect(),
            _ => self.all.iter().collect(),
        };
        // One that has hung would make every search wait.
        awaited
            .iter()
            .filter(|server| wanted != Wanted::All || !server.has_hung())
            .for_each(|server| server.revive());
        let patience = if wanted == Wanted::Required {
            settle(&self.all, began + HEAD_START).await;
            2 * START
        } else {
            settle(awaited.clone(), Instant::now() + PATIENCE).await;
            Duration::ZERO
        };
        let outcomes = join_all(awaited.iter().map(|server| server.ready(patience))).await;
        let missing: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
        match wanted {
            _ if missing.is_empty() => Ok(()),
            Wanted::Required => {
                Err(missing.join("\n") + "\nNo turn begins without it, as it is marked `required`.")
            }
            _ => Err(missing.join("\n")),
        }
    }
}

#[async_trait]
impl Context for Servers {
    /// It says nothing of how they stand, so that it never has to be sent again.
    async fn fragments(&self, _: &ContextRequest<'_>) -> Result<Vec<Fragment>, String> {
        let names =
            self.all.iter().filter_map(|server| server.prefix.strip_prefix("mcp__")?.strip_suffix("__"));
        let names = shorten(&Vec::from_iter(names).join(", "), MAX_NAMES);
        let text = include_str!("servers.md").trim_end().replace("{servers}", &names);
        Ok(Vec::from_iter(self.has_any().then(|| Fragment::new("mcp", text))))
    }

    async fn at(&self, _: Moment, turn: &Turn) {
        for failure in self.failures() {
            turn.notify(&failure).await;
        }
    }

    /// One that failed while the turn ran is named before it ends.
    async fn objection(&self, _: &str, turn: &Turn) -> Option<String> {
        self.at(Moment::Start, turn).await;
        None
    }

    /// A server's instructions come with the first search that finds one of its tools, or the first call of one.
    async fn with_result(&self, result: &Finished<'_>, call: &CallContext) -> Vec<Fragment> {
        let instructions = |server: &Arc<Server>| {
            let is_found =
                result.tool == "tool_search" && result.text.contains(&format!("## {}", server.prefix));
            (is_found || result.tool.starts_with(&server.prefix)).then_some(())?;
            let (key, text) = (format!("mcp:{}", server.name), &server.catalogue().instructions);
            (!text.trim().is_empty() && call.value(&key).is_none()).then_some(())?;
            call.set_value(&key, true.into());
            let text = format!("The MCP server `{}` says of its tools:\n{}", server.name, text.trim());
            Some(Fragment::new("mcp-server", shorten(&text, MAX_INSTRUCTIONS)))
        };
        self.all.iter().filter_map(instructions).collect()
    }

    fn commands(&self) -> Vec<CommandListing> {
        let of =
            |server: &Arc<Server>| Vec::from_iter(server.catalogue().prompts.iter().map(prompt::listing));
        self.all.iter().flat_map(of).collect()
    }

    async fn expand(&self, name: &str, arguments: &str) -> Option<Result<String, String>> {
        let server = self.owner(name)?;
        if let Err(why) = self.wait(Wanted::Named(name)).await {
            return Some(Err(why));
        }
        let catalogue = server.catalogue();
        let (_, found) = catalogue.prompts.iter().find(|(own, _)| own == name)?;
        Some(prompt::expand(server, found, arguments).await)
    }

    async fn loaded(&self) -> Vec<Loaded> {
        self.survey(HEAD_START).await
    }
}
