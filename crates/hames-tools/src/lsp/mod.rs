//! Language servers: new errors after an edit, and the tool `lsp`. They run in the session's environment.

mod findings;
mod link;
mod lookup;
mod server;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hames_kernel::parts::{Context, Finished};
use hames_kernel::{CallContext, Turn, shorten};
use hames_protocol::methods::Loaded;
use hames_protocol::{CallStatus, Fragment};
use parking_lot::Mutex;
pub use server::Launch;
use server::Server;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

const MAX_ERRORS: usize = 20;

/// A session's language servers.
pub struct LanguageServers {
    servers: Vec<Arc<Server>>,
    project: PathBuf,
    /// The longest that a step waits.
    wait: Duration,
    /// The checks of the latest edit.
    checks: Mutex<TaskTracker>,
    dropped: CancellationToken,
}

impl Drop for LanguageServers {
    fn drop(&mut self) {
        self.dropped.cancel();
    }
}

impl LanguageServers {
    /// Of two for the same files, the first is used. None starts before it is needed.
    pub fn new(servers: Vec<(String, Launch)>, project: PathBuf, wait: Duration) -> Self {
        let servers = servers.into_iter().map(|(name, launch)| Arc::new(Server::new(name, launch))).collect();
        Self { servers, project, wait, checks: Mutex::default(), dropped: CancellationToken::new() }
    }

    fn server_for(&self, path: &Path) -> Option<&Arc<Server>> {
        let extension = Some(server::extension(path)).filter(|_| path.starts_with(&self.project))?;
        self.servers
            .iter()
            .find(|server| server.launch.extensions.contains(&extension) && server.state().is_ok())
    }

    /// Shows files to their servers, in the background, but as they are now.
    async fn show(&self, paths: &[PathBuf], is_edit: bool, call: &CallContext) -> TaskTracker {
        let tasks = TaskTracker::new();
        for server in &self.servers {
            let is_its = |path: &&PathBuf| self.server_for(path).is_some_and(|its| Arc::ptr_eq(its, server));
            let mut files = Vec::new();
            for path in Vec::from_iter(paths.iter().filter(is_its).take(server::MAX_OPEN_FILES)) {
                files.push((path.clone(), server::text_of(&**call.env(), path).await));
            }
            if !files.is_empty() {
                let shown = server.clone().show(call.env().clone(), self.project.clone(), files, is_edit);
                tasks.spawn(self.dropped.clone().run_until_cancelled_owned(shown));
            }
        }
        tasks.close();
        tasks
    }

    fn news(&self) -> Option<String> {
        let mut news = Vec::new();
        for server in &self.servers {
            server.findings.send_if_modified(|findings| {
                news.extend(findings.take_news());
                false
            });
        }
        let mut lines: Vec<_> = news
            .iter()
            .filter_map(|(path, found)| {
                Some(format!(
                    "{}:{}: {}",
                    path.strip_prefix(&self.project).ok()?.display(),
                    found.line,
                    shorten(&found.message, 400)
                ))
            })
            .collect();
        if let more @ 1.. = lines.len().saturating_sub(MAX_ERRORS) {
            lines.splice(MAX_ERRORS.., [format!("and {more} more")]);
        }
        (!lines.is_empty()).then(|| format!("A language server reports new errors:\n{}", lines.join("\n")))
    }
}

#[async_trait]
impl Context for LanguageServers {
    async fn with_result(&self, result: &Finished<'_>, call: &CallContext) -> Vec<Fragment> {
        // A server would keep the rights of the call that started it.
        if result.status == CallStatus::Ok && result.effects.grants.is_empty() {
            if result.effects.writes.is_empty() {
                self.show(&result.effects.reads, false, call).await;
            } else {
                let checks = self.show(&result.effects.writes, true, call).await;
                *self.checks.lock() = checks.clone();
                let _the_rest_comes_with_a_later_result = timeout(self.wait, checks.wait()).await;
            }
        }
        for server in &self.servers {
            if let Err(why) = server.state() {
                call.notify(&format!("the language server {} is skipped: {why}", server.name)).await;
            }
        }
        Vec::from_iter(self.news().map(|news| Fragment::new("diagnostics", news)))
    }

    async fn objection(&self, _answer: &str, _turn: &Turn) -> Option<String> {
        let checks = std::mem::take(&mut *self.checks.lock());
        checks.close();
        let _ = timeout(self.wait, checks.wait()).await;
        self.news().map(|news| format!("{news}\nMend those that you caused, then give your answer again."))
    }

    async fn loaded(&self) -> Vec<Loaded> {
        let row = |server: &Arc<Server>| {
            let (state, files) = (server.state(), server.launch.extensions.join(", ."));
            Loaded {
                kind: "lsp".into(),
                name: server.name.clone(),
                origin: server.launch.command.join(" "),
                skipped: state.is_err(),
                note: state.map_or_else(
                    |why| why,
                    |runs| format!("{} .{files}", if runs { "runs for" } else { "starts on" }),
                ),
            }
        };
        self.servers.iter().map(row).collect()
    }
}
