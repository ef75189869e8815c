//! Calls a policy's command or webhook when a person must take over.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hames_kernel::parts::Observer;
use hames_models::Variables;
use hames_protocol::{Actor, Content, Event, Outcome, Payload, SessionId};
use parking_lot::Mutex;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::task::JoinSet;

use crate::Wiring;
use crate::compose::credentials;
use crate::config::Managed;

const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Handover {
    command: Option<String>,
    webhook: Option<String>,
    project: PathBuf,
    variables: Variables,
    /// Where a failure is written, as the session may have ended by then.
    failures: PathBuf,
    /// The last result in this turn of a call that was denied because nobody was there.
    blocked: Mutex<Option<String>>,
    calls: Mutex<JoinSet<()>>,
}

impl Handover {
    pub fn of(managed: &Managed, wiring: &Wiring) -> Option<Arc<dyn Observer>> {
        let (command, webhook) = (managed.handover.command.clone(), managed.handover.webhook.clone());
        command.as_ref().or(webhook.as_ref())?;
        let (variables, failures) =
            (credentials::without_provider_keys(wiring), wiring.host.data_folder.join("handover-failed.txt"));
        Some(Arc::new(Self {
            command,
            webhook,
            project: wiring.project.clone(),
            variables,
            failures,
            blocked: Mutex::default(),
            calls: Mutex::default(),
        }))
    }

    fn cause(&self, event: &Event) -> Option<(&'static str, String)> {
        let is_refusal = event.kind == "tool.finished" && event.actor == Actor::Kernel.as_str();
        if !is_refusal && !matches!(&*event.kind, "approval.requested" | "turn.ended") {
            return None;
        }
        match event.payload().ok()?? {
            Payload::ApprovalRequested(asked) => Some(("approval", asked.reason)),
            Payload::ToolFinished(finished) => {
                let text = Content::join(&finished.result.content);
                if text.starts_with(hames_kernel::NOBODY_THERE) {
                    *self.blocked.lock() = Some(text);
                }
                None
            }
            Payload::TurnEnded(ended) => match (ended.outcome, self.blocked.lock().take()) {
                (Outcome::Done, Some(denial)) => Some(("denied", denial)),
                (Outcome::Done | Outcome::Interrupted, _) => None,
                _ => Some(("stopped", ended.error.unwrap_or_default())),
            },
            _ => None,
        }
    }
}

async fn run(command: &str, input: &[u8], variables: &Variables) -> std::io::Result<()> {
    #[expect(clippy::disallowed_methods, reason = "it is the policy's own, and runs outside the sandbox")]
    let mut shell = tokio::process::Command::new("/bin/sh");
    shell
        .args(["-c", command])
        .current_dir("/")
        .env_clear()
        .envs(variables)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let mut child = shell.kill_on_drop(true).spawn()?;
    if let Some(mut pipe) = child.stdin.take() {
        let _it_need_not_read = pipe.write_all(input).await;
    }
    let status = child.wait().await?;
    status.success().then_some(()).ok_or_else(|| std::io::Error::other(status.to_string()))
}

#[async_trait]
impl Observer for Handover {
    fn observe(&self, session: &SessionId, event: &Event) {
        let Some((cause, detail)) = self.cause(event) else { return };
        let body = json!({"session": session, "project": self.project.to_string_lossy(), "cause": cause, "detail": detail}).to_string();
        let (command, webhook, variables, failures) =
            (self.command.clone(), self.webhook.clone(), self.variables.clone(), self.failures.clone());
        self.calls.lock().spawn(async move {
            let ran = async {
                run(command.as_ref()?, body.as_bytes(), &variables).await.err().map(|error| error.to_string())
            };
            let posted = async {
                hames_models::post(webhook.as_ref()?, &Variables::new(), body.clone().into(), &variables)
                    .await
                    .err()
            };
            let both = tokio::time::timeout(TIMEOUT, async { tokio::join!(ran, posted) }).await;
            if let Some(why) = both.map_or(Some("no answer in time".into()), |(ran, posted)| ran.or(posted)) {
                let _ = std::fs::write(failures, format!("{why}\n{body}\n"));
            }
        });
    }

    async fn flush(&self) {
        let calls = std::mem::take(&mut *self.calls.lock());
        calls.join_all().await;
    }
}
