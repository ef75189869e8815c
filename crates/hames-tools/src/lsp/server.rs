//! One language server: started on the first file of its language, and kept up to date in the background.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hames_kernel::parts::{Entry, Env, Program};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{Mutex, OnceCell, watch};
use tokio::time::timeout;
use url::Url;

use super::findings::Findings;
use super::link::Link;

pub const MAX_OPEN_FILES: usize = 32;
const MAX_FILE_BYTES: usize = 1 << 20;
const START_LIMIT: Duration = Duration::from_secs(30);
/// For a server's first word on a text. No step waits this long.
const PATIENCE: Duration = Duration::from_secs(10);
/// For further words after that one.
const QUIET: Duration = Duration::from_millis(200);

/// How a language server is run.
#[derive(Clone, Debug, Default, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Launch {
    /// The program and its arguments.
    pub command: Vec<String>,
    /// The endings of its files, without the dot.
    pub extensions: Vec<String>,
}

pub struct Server {
    pub name: String,
    pub launch: Launch,
    link: OnceCell<Result<Link, String>>,
    pub findings: watch::Sender<Findings>,
    /// The files that it has open, oldest first, with the text that it has of each. Held while it is told of a change.
    open: Mutex<VecDeque<(PathBuf, String)>>,
}

pub fn uri(path: &Path) -> Option<String> {
    Url::from_file_path(path).ok().map(String::from)
}

pub fn path_of(uri: &Value) -> Option<PathBuf> {
    Url::parse(uri.as_str()?).ok()?.to_file_path().ok()
}

pub async fn text_of(env: &dyn Env, path: &Path) -> Option<String> {
    let Ok(Entry::File(bytes)) = env.read(path).await else { return None };
    (bytes.len() <= MAX_FILE_BYTES).then(|| encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

fn language(extension: &str) -> &str {
    match extension {
        "rs" => "rust",
        "py" | "pyi" => "python",
        "ts" | "mts" | "cts" => "typescript",
        "js" | "mjs" | "cjs" => "javascript",
        "tsx" => "typescriptreact",
        "jsx" => "javascriptreact",
        "h" | "hpp" | "cc" | "cxx" => "cpp",
        "rb" => "ruby",
        "cs" => "csharp",
        "kt" => "kotlin",
        same => same,
    }
}

pub fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

impl Server {
    pub fn new(name: String, launch: Launch) -> Self {
        Self {
            name,
            launch,
            link: OnceCell::new(),
            findings: watch::Sender::default(),
            open: Mutex::default(),
        }
    }

    /// Whether it has started, or why it is of no use.
    pub fn state(&self) -> Result<bool, String> {
        match self.link.get() {
            Some(link) => link.as_ref().map_err(String::clone)?.failure().map_or(Ok(true), Err),
            None => Ok(false),
        }
    }

    async fn start(&self, env: &dyn Env, project: &Path) -> Result<Link, String> {
        let program =
            Program { command: self.launch.command.clone(), folder: project.into(), ..Program::default() };
        let findings = self.findings.clone();
        let link = Link::new(
            env.launch(program).await.map_err(|error| error.to_string())?,
            move |method, params| {
                if let Some(path) =
                    path_of(&params["uri"]).filter(|_| method == "textDocument/publishDiagnostics")
                {
                    findings.send_modify(|findings| findings.published(path, &params));
                }
            },
        );
        let (root, documents) = (
            uri(project),
            json!({"publishDiagnostics": {"versionSupport": true}, "synchronization": {"didSave": true}}),
        );
        let hello = json!({
            "processId": null,
            "clientInfo": {"name": "hames"},
            "rootUri": root,
            "workspaceFolders": [{"uri": root, "name": "project"}],
            "capabilities": {"textDocument": documents},
        });
        timeout(START_LIMIT, link.request("initialize", hello))
            .await
            .map_err(|_| format!("it did not start within {START_LIMIT:?}"))??;
        link.notify("initialized", json!({}));
        Ok(link)
    }

    /// Has the server look at `files` and at whatever changed in its other open files, and waits for what it finds.
    pub async fn show(
        self: Arc<Self>,
        env: Arc<dyn Env>,
        project: PathBuf,
        files: Vec<(PathBuf, Option<String>)>,
        is_edit: bool,
    ) {
        let mut open = self.open.lock().await;
        let Ok(link) = self.link.get_or_init(|| self.start(&*env, &project)).await else { return };
        let mut all = Vec::new();
        for (path, _) in open.iter().filter(|(path, _)| files.iter().all(|(shown, _)| shown != path)) {
            all.push((path.clone(), text_of(&*env, path).await));
        }
        for (path, text) in all.into_iter().chain(files) {
            let (uri, old) = (
                uri(&path),
                open.iter().position(|(other, _)| *other == path).and_then(|at| open.remove(at)),
            );
            let Some(text) = text else {
                old.inspect(|_| link.notify("textDocument/didClose", json!({"textDocument": {"uri": uri}})));
                continue;
            };
            if old.as_ref().is_none_or(|(_, old)| *old != text) {
                let mut version = 0;
                self.findings
                    .send_modify(|findings| version = findings.sent(&path, is_edit || old.is_some()));
                if old.is_some() {
                    link.notify("textDocument/didChange", json!({"textDocument": {"uri": uri, "version": version}, "contentChanges": [{"text": text}]}));
                } else {
                    let document = json!({"uri": uri, "version": version, "languageId": language(&extension(&path)), "text": text});
                    link.notify("textDocument/didOpen", json!({"textDocument": document}));
                }
                if is_edit {
                    link.notify("textDocument/didSave", json!({"textDocument": {"uri": uri}}));
                }
            }
            open.push_back((path, text));
        }
        while open.len() > MAX_OPEN_FILES {
            link.notify(
                "textDocument/didClose",
                json!({"textDocument": {"uri": open.pop_front().and_then(|(path, _)| uri(&path))}}),
            );
        }
        // What it finds in a file as it was must be known before an edit is sent. What it finds after one holds up nothing.
        let _held = (!is_edit).then_some(open);
        let mut findings = self.findings.subscribe();
        if !findings.borrow().are_awaited() || link.failure().is_some() {
            return;
        }
        let settled = async {
            findings.wait_for(|findings| !findings.are_awaited()).await.ok()?;
            while timeout(QUIET, findings.changed()).await.is_ok() {}
            Some(())
        };
        if timeout(PATIENCE, settled).await.is_err() {
            self.findings.send_modify(Findings::stop_awaiting);
        }
    }

    pub async fn request(&self, method: &str, params: Value) -> Result<Value, String> {
        self.link
            .get()
            .ok_or("it is still starting")?
            .as_ref()
            .map_err(String::clone)?
            .request(method, params)
            .await
    }
}
