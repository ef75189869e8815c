//! A plugin's environment. hames keeps the list of jobs and waits for their ends itself, so that a plugin needs few methods.

mod wire;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::FutureExt;
use hames_kernel::Clip;
use hames_kernel::parts::*;
use hames_protocol::{ChangedFiles, Effects, ErrorCode, Job, RpcError, Rule};
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::plugins::callbacks::Scope;
use crate::plugins::link::Fault;
use crate::plugins::remote::{failed, wrapped};
use crate::plugins::{Remote, code};

/// How soon the end of a job in the background is noticed.
const WATCH: Duration = Duration::from_millis(250);

/// A plugin's environment.
pub struct RemoteEnv {
    remote: Arc<Remote>,
    inner: Option<Arc<dyn Env>>,
    /// Those whose end nobody has been told of.
    jobs: Arc<Mutex<BTreeMap<u32, Arc<Running>>>>,
}

struct Running {
    command: Command,
    since: Instant,
    /// What has been fetched and not yet handed on. Locked during a poll, so that output stays in order.
    news: tokio::sync::Mutex<(Clip, Option<Exit>)>,
}

#[derive(Deserialize)]
struct Line {
    path: PathBuf,
    #[serde(default)]
    line: u64,
    #[serde(default)]
    text: String,
    matched: Option<bool>,
}

impl RemoteEnv {
    /// One that wraps another keeps that one's sandbox and grants.
    pub fn new(remote: Remote, inner: Option<Arc<dyn Env>>) -> Self {
        Self { remote: remote.into(), inner, jobs: Arc::default() }
    }

    /// The wrapped environment, unless the plugin has a say in this method.
    fn untouched(&self, method: &str) -> Option<&dyn Env> {
        self.inner.as_deref().filter(|_| !self.remote.part.has(method))
    }

    async fn ask<T: DeserializeOwned>(&self, method: &str, params: Value) -> Result<T, EnvError> {
        let folder = params["folder"].as_str().map(PathBuf::from);
        let next = |params: Value| {
            async move {
                let lacking =
                    |_| failed(format!("This environment has no `{method}`. Use a command for that."));
                wire::serve(wrapped(&self.inner).map_err(lacking)?, method, &params).await
            }
            .boxed()
        };
        self.remote.ask(method, params, &Scope::default(), &next).await.map_err(|fault| {
            match (fault, folder) {
                (Fault::Refused(RpcError { code: code::CHANGED, message }), _) => {
                    EnvError::Changed(message.into())
                }
                (Fault::Refused(error), Some(folder)) if error.is(ErrorCode::NotFound) => {
                    EnvError::NoFolder(folder)
                }
                (Fault::Refused(error), _) if error.is(ErrorCode::Lost) => EnvError::Lost(error.message),
                (Fault::Lost(why), _) if !matches!(method, "resolve" | "read" | "search") => {
                    EnvError::Lost(why)
                }
                (fault, _) => EnvError::Failed(fault.to_string()),
            }
        })
    }

    fn misshapen(&self, method: &str, why: impl std::fmt::Display) -> EnvError {
        EnvError::Failed(self.remote.misshapen(method, why).to_string())
    }

    /// Fetches a job's news, and hands them on if it has ended or they are `wanted` anyway.
    async fn news(&self, job: u32, wait: Duration, wanted: bool) -> Result<Option<Poll>, EnvError> {
        let gone = || {
            EnvError::Failed(format!(
                "There is no job {job}: it has ended, or was stopped when hames last exited."
            ))
        };
        let running = self.jobs.lock().get(&job).cloned().ok_or_else(gone)?;
        let (output, exit) = &mut *running.news.lock().await;
        if exit.is_some() {
            return Err(gone());
        }
        let polled: Value = self
            .ask("poll", json!({"job": job, "wait_ms": wait.as_millis() as u64}))
            .await
            .inspect_err(|_| drop(self.jobs.lock().remove(&job)))?;
        output
            .push(&wire::bytes(&polled).map_err(|error| self.misshapen("poll", error))?.unwrap_or_default());
        let folder = polled["folder"].as_str().map(PathBuf::from);
        *exit = polled["exit"].as_i64().map(|code| Exit::new(code as i32).folder(folder));
        if exit.is_some() {
            self.jobs.lock().remove(&job);
        }
        Ok((wanted || exit.is_some()).then(|| {
            Poll::new(
                std::mem::replace(output, Clip::new(running.command.output_limit)),
                running.since.elapsed(),
            )
            .exit(exit.clone())
        }))
    }
}

#[async_trait]
impl Env for RemoteEnv {
    async fn resolve(&self, path: &Path) -> Result<Resolved, EnvError> {
        let found: Value = self.ask("resolve", json!({"path": path.to_string_lossy()})).await?;
        let path = found["path"].as_str().map(PathBuf::from).filter(|path| path.is_absolute());
        Ok(Resolved::new(path.ok_or_else(|| self.misshapen("resolve", "`path` must be absolute"))?)
            .hard_linked(found["hard_linked"] == true))
    }

    async fn read(&self, path: &Path) -> Result<Entry, EnvError> {
        let found: Value = self.ask("read", json!({"path": path.to_string_lossy()})).await?;
        match wire::bytes(&found).map_err(|error| self.misshapen("read", error))? {
            _ if found.is_null() => Ok(Entry::Missing),
            Some(bytes) => Ok(Entry::File(bytes)),
            None => Deserialize::deserialize(&found["names"])
                .map(Entry::Folder)
                .map_err(|error| self.misshapen("read", error)),
        }
    }

    async fn write(&self, changes: Vec<Change>) -> Result<(), EnvError> {
        let change = |Change { path, expected, content, like, .. }| {
            let (base64, like) = (
                content.map(|bytes| BASE64_STANDARD.encode(bytes)),
                like.as_deref().map(Path::to_string_lossy),
            );
            json!({"path": path.to_string_lossy(), "expected": expected, "base64": base64, "like": like})
        };
        self.ask::<Value>("write", json!({"changes": Vec::from_iter(changes.into_iter().map(change))}))
            .await
            .map(drop)
    }

    async fn search(&self, search: Search) -> Result<Found, EnvError> {
        if let Some(inner) = self.untouched("search") {
            return inner.search(search).await;
        }
        let Search { root, glob, pattern, context, limit, .. } = search;
        let params = json!({"root": root.to_string_lossy(), "glob": glob, "pattern": pattern, "context": context, "limit": limit});
        let found: Value = self.ask("search", params).await?;
        let lines = Vec::deserialize(&found["hits"]).map_err(|error| self.misshapen("search", error))?;
        let hit = |Line { path, line, text, matched }| Hit {
            path,
            line,
            text,
            cut: false,
            matched: matched != Some(false),
        };
        Ok(Found { hits: lines.into_iter().map(hit).collect(), partial: found["partial"] == true })
    }

    async fn spawn(&self, command: Command) -> Result<u32, EnvError> {
        let job = match self.untouched("spawn") {
            Some(inner) => inner.spawn(command.clone()).await?,
            None => self.ask("spawn", json!({"command": command.text, "folder": command.folder.to_string_lossy(), "terminal": command.terminal})).await?,
        };
        if self.untouched("poll").is_none() {
            let news = (Clip::new(command.output_limit), None).into();
            self.jobs.lock().insert(job, Arc::new(Running { command, since: Instant::now(), news }));
        }
        Ok(job)
    }

    async fn poll(&self, job: u32, wait: Duration) -> Result<Poll, EnvError> {
        match self.untouched("poll") {
            Some(inner) => inner.poll(job, wait).await,
            None => self.news(job, wait, true).await?.ok_or_else(|| self.misshapen("poll", "it has no news")),
        }
    }

    async fn exited(&self, job: u32) -> Result<Option<Poll>, EnvError> {
        if let Some(inner) = self.untouched("poll") {
            return inner.exited(job).await;
        }
        while self.jobs.lock().contains_key(&job) {
            if let Some(last) = self.news(job, Duration::ZERO, false).await? {
                return Ok(Some(last));
            }
            tokio::time::sleep(WATCH).await;
        }
        Ok(None)
    }

    async fn type_into(&self, job: u32, input: Vec<u8>) -> Result<(), EnvError> {
        self.ask::<Value>("type_into", json!({"job": job, "base64": BASE64_STANDARD.encode(input)}))
            .await
            .map(drop)
    }

    async fn kill(&self, job: u32) -> Result<(), EnvError> {
        self.ask::<Value>("kill", json!({"job": job})).await.map(drop)
    }

    async fn jobs(&self) -> Result<Vec<Job>, EnvError> {
        match &self.inner {
            Some(inner) => inner.jobs().await,
            None => Ok(self
                .jobs
                .lock()
                .iter()
                .map(|(id, job)| Job { id: *id, command: job.command.text.clone() })
                .collect()),
        }
    }

    async fn close(&self) -> Vec<Job> {
        if let Some(inner) = &self.inner {
            return inner.close().await;
        }
        let jobs = self.jobs().await.unwrap_or_default();
        futures_util::future::join_all(jobs.iter().map(|job| self.kill(job.id))).await;
        self.jobs.lock().clear();
        jobs
    }

    fn isolation(&self) -> Isolation {
        self.inner.as_ref().map_or(Isolation::Remote, |inner| inner.isolation())
    }

    fn folder(&self) -> Option<&Path> {
        self.inner.as_ref()?.folder()
    }

    fn granting(&self, lasting: &[Rule], once: &[Rule]) -> Option<Arc<dyn Env>> {
        let inner = Some(self.inner.as_ref()?.granting(lasting, once)?);
        Some(Arc::new(Self { remote: self.remote.clone(), inner, jobs: self.jobs.clone() }))
    }

    fn needs(&self, effects: &Effects) -> Vec<Rule> {
        self.inner.iter().flat_map(|inner| inner.needs(effects)).collect()
    }

    fn grants_of(&self, job: u32) -> Vec<Rule> {
        self.inner.iter().flat_map(|inner| inner.grants_of(job)).collect()
    }

    fn denials(&self, command: &Command, output: &str) -> Vec<Rule> {
        self.inner.iter().flat_map(|inner| inner.denials(command, output)).collect()
    }

    async fn traffic(&self) -> Traffic {
        if let Some(inner) = &self.inner { inner.traffic().await } else { std::future::pending().await }
    }

    fn settle(&self, allowed: bool) {
        self.inner.iter().for_each(|inner| inner.settle(allowed));
    }

    async fn forward(&self, port: u16) -> Result<u16, EnvError> {
        self.wrapped("forwards no ports")?.forward(port).await
    }

    async fn launch(&self, program: Program) -> Result<Process, EnvError> {
        self.wrapped("starts no such programs")?.launch(program).await
    }

    async fn fetch(&self, request: Fetch) -> Result<Fetched, EnvError> {
        self.wrapped("fetches nothing itself. Use curl in the shell")?.fetch(request).await
    }

    async fn spill(&self, bytes: Vec<u8>) -> Result<PathBuf, EnvError> {
        self.wrapped("saves no output")?.spill(bytes).await
    }

    async fn changed_files(&self) -> ChangedFiles {
        if let Some(inner) = &self.inner {
            inner.changed_files().await
        } else {
            ChangedFiles { paths: Vec::new(), partial: true }
        }
    }
}

impl RemoteEnv {
    fn wrapped(&self, otherwise: &str) -> Result<&dyn Env, EnvError> {
        self.inner.as_deref().ok_or_else(|| EnvError::Failed(format!("This environment {otherwise}.")))
    }
}
