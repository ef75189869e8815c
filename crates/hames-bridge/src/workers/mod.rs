//! Any agent that speaks version 1 of the Agent Client Protocol, as a worker.
//!
//! Its sandbox bounds what it can do. Of that, hames judges what it asks about, and knows only what it tells.

mod asking;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hames_kernel::parts::{Launcher, Process, Program, Task, ToolError, Worker};
use hames_kernel::{CallContext, nested, shorten};
use hames_protocol::{CallStatus, Effects, Usage, nanos};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::time::timeout;

const MAX_LINE: u64 = 16 << 20;
const MAX_TEXT: usize = 200_000;
/// Updates beyond these are followed, but not logged.
const MAX_LOGGED: usize = 10_000;
/// So often it is asked to go on after a denial has stopped it.
const MAX_DENIALS: u32 = 5;
const MAX_OPEN_CALLS: usize = 1_000;
/// How long it has to answer a cancellation, and to say its last words.
const GRACE: Duration = Duration::from_secs(2);

/// An ACP agent, started anew for each task.
pub struct AcpWorker {
    /// What it is called.
    pub name: String,
    /// What it is good for.
    pub description: String,
    /// How it is started.
    pub program: Program,
    /// Its sandbox, as the mode is now.
    pub launcher: Box<dyn Fn() -> Arc<dyn Launcher> + Send + Sync>,
    /// The longest that it may be silent.
    pub patience: Duration,
}

struct Talk<'a> {
    input: Box<dyn AsyncWrite + Send + Unpin>,
    output: BufReader<Box<dyn AsyncRead + Send + Unpin>>,
    /// Kept here, as a read may be given up halfway.
    line: Vec<u8>,
    call: &'a CallContext,
    patience: Duration,
    last_id: u64,
    /// Its words since its last tool call, and whether the log has them.
    text: (String, bool),
    /// What it has said of each open tool call.
    calls: HashMap<String, Value>,
    logged: usize,
    /// Why its last request was denied, unless it has gone on since.
    denial: Option<String>,
    /// The dollars and the tokens in its window that it has last named.
    told: (Option<u64>, u64),
}

impl Talk<'_> {
    async fn send(&mut self, mut message: Value) -> Result<(), String> {
        message["jsonrpc"] = "2.0".into();
        let line = format!("{message}\n");
        let written = timeout(self.patience, async {
            self.input.write_all(line.as_bytes()).await.and(self.input.flush().await)
        })
        .await;
        written.ok().and_then(Result::ok).ok_or("it no longer reads its input".into())
    }

    async fn receive(&mut self) -> Result<Value, String> {
        let read = timeout(self.patience, async {
            loop {
                let room = MAX_LINE.saturating_sub(self.line.len() as u64);
                match (&mut self.output).take(room).read_until(b'\n', &mut self.line).await {
                    _ if self.line.len() as u64 >= MAX_LINE => {
                        return Err(format!("it sent a line of over {} MB", MAX_LINE >> 20));
                    }
                    Ok(0) | Err(_) => return Err("it exited".to_owned()),
                    // Some print a banner first.
                    Ok(_) => match serde_json::from_slice(&std::mem::take(&mut self.line)) {
                        Ok(message @ Value::Object(_)) => return Ok(message),
                        _ => continue,
                    },
                }
            }
        });
        read.await.unwrap_or_else(|_| {
            Err(format!(
                "it said nothing for {:?}; if it is only slow, raise its row's `patience`",
                self.patience
            ))
        })
    }

    async fn request(&mut self, method: &str, params: Value) -> Result<Value, String> {
        self.last_id += 1;
        self.send(json!({"id": self.last_id, "method": method, "params": params})).await?;
        self.answer().await.map_err(|why| format!("during {method}, {why}"))
    }

    /// Serves the agent until it answers the last request.
    async fn answer(&mut self) -> Result<Value, String> {
        loop {
            let mut message = self.receive().await?;
            let (id, params) = (message["id"].take(), message["params"].take());
            match message["method"].as_str() {
                None if id != self.last_id => {}
                None if message.get("error").is_some() => return Err(format!("it failed: {}", shorten(&message["error"].to_string(), 1_000))),
                None => return Ok(message["result"].take()),
                Some("session/update") => self.update(&params["update"]).await?,
                Some("session/request_permission") => {
                    self.log_text().await?;
                    let wanted = self.remember(&params["toolCall"]);
                    let (outcome, denial) = asking::outcome(&wanted, &params["options"], self.call).await;
                    self.denial = denial;
                    self.send(json!({"id": id, "result": {"outcome": outcome}})).await?;
                }
                Some(_) if id.is_null() => {}
                Some(other) => self.send(json!({"id": id, "error": {"code": -32601, "message": format!("hames does not offer {other}")}})).await?,
            }
        }
    }

    /// A tool call with all that has been said of it.
    fn remember(&mut self, news: &Value) -> Value {
        let id = news["toolCallId"].to_string();
        let mut whole = self.calls.remove(&id).unwrap_or(json!({}));
        for (key, value) in news.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            whole[key] = value.clone();
        }
        if !matches!(whole["status"].as_str(), Some("completed" | "failed"))
            && self.calls.len() < MAX_OPEN_CALLS
        {
            self.calls.insert(id, whole.clone());
        }
        whole
    }

    async fn log(&mut self, update: Value) -> Result<(), String> {
        self.logged += 1;
        if self.logged > MAX_LOGGED {
            Ok(())
        } else {
            nested::relay(self.call, update, None, None).await.map_err(|halt| halt.to_string())
        }
    }

    async fn log_text(&mut self) -> Result<(), String> {
        if std::mem::replace(&mut self.text.1, true) || self.text.0.is_empty() {
            return Ok(());
        }
        self.log(
            json!({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": self.text.0}}),
        )
        .await
    }

    async fn update(&mut self, update: &Value) -> Result<(), String> {
        match update["sessionUpdate"].as_str().unwrap_or_default() {
            "agent_message_chunk" => {
                let piece = update["content"]["text"].as_str().unwrap_or_default();
                if std::mem::take(&mut self.text.1) {
                    self.text.0.clear();
                }
                self.text.0.extend(Some(piece).filter(|_| self.text.0.len() < MAX_TEXT));
                self.call.progress(piece);
                self.denial = None;
                Ok(())
            }
            kind @ ("tool_call" | "tool_call_update" | "plan") => {
                self.log_text().await?;
                let whole = self.remember(update);
                if kind == "tool_call" {
                    self.denial = None;
                    self.call.progress(&format!("\n• {}\n", whole["title"].as_str().unwrap_or_default()));
                }
                self.log(update.clone()).await
            }
            "usage_update" => {
                self.told.1 = update["used"].as_u64().unwrap_or(self.told.1);
                let total = update["cost"]["amount"]
                    .as_f64()
                    .filter(|_| update["cost"]["currency"] == "USD")
                    .map(nanos);
                let Some(total) = total.filter(|total| Some(*total) > self.told.0) else { return Ok(()) };
                let more = total - self.told.0.replace(total).unwrap_or(0);
                nested::relay(self.call, update.clone(), None, Some(more))
                    .await
                    .map_err(|halt| halt.to_string())
            }
            _ => Ok(()),
        }
    }

    /// Books the tokens of the whole prompt. Without a count, what filled its window is the least that it has used.
    async fn book(&mut self, counted: &Value) {
        let count = |name: &str| counted[name].as_u64().unwrap_or(0);
        let (cache_read, cache_write, output) =
            (count("cachedReadTokens"), count("cachedWriteTokens"), count("outputTokens"));
        // Agents differ on whether input includes what was cached, but not on the total.
        let rest = count("totalTokens")
            .checked_sub(cache_read.saturating_add(cache_write).saturating_add(output))
            .filter(|rest| *rest > 0);
        let usage = match counted.is_object() {
            true => Usage {
                input: rest.unwrap_or(count("inputTokens")),
                cache_read,
                cache_write,
                output,
                ..Usage::default()
            },
            false => Usage { input: self.told.1, estimated: true, ..Usage::default() },
        };
        let _a_cap_stops_the_turn_itself =
            nested::relay(self.call, Value::Null, Some(usage), self.told.0.map(|_| 0)).await;
    }

    async fn work(&mut self, prompt: &str, session: &mut Value) -> Result<Value, String> {
        let client = json!({"name": "hames", "version": env!("CARGO_PKG_VERSION")});
        let hello = self
            .request(
                "initialize",
                json!({"protocolVersion": 1, "clientCapabilities": {}, "clientInfo": client}),
            )
            .await?;
        if hello["protocolVersion"] != 1 {
            return Err(format!("it speaks version {} of ACP, and hames speaks 1", hello["protocolVersion"]));
        }
        *session = self
            .request("session/new", json!({"cwd": self.call.folder().to_string_lossy(), "mcpServers": []}))
            .await?["sessionId"]
            .take();
        let (mut text, mut denials) = (prompt.to_owned(), 0);
        loop {
            let answer = self
                .request(
                    "session/prompt",
                    json!({"sessionId": session, "prompt": [{"type": "text", "text": text}]}),
                )
                .await?;
            // ACP carries no reason with a denial, and most agents take one for the person's word to stop.
            let Some(denial) = self.denial.take().filter(|_| denials < MAX_DENIALS) else {
                return Ok(answer);
            };
            self.book(&answer["usage"]).await;
            nested::require_budget(self.call).await.map_err(|halt| halt.to_string())?;
            (text, denials) = (
                format!(
                    "Your last request was refused. {denial}\nFinish the task without it if you can, and then report."
                ),
                denials + 1,
            );
        }
    }
}

#[async_trait]
impl Worker for AcpWorker {
    fn description(&self) -> String {
        self.description.clone()
    }

    /// It is judged, and its changes are recorded, as a command's are.
    fn effects(&self) -> Effects {
        Effects {
            runs: vec![shlex::try_join(self.program.command.iter().map(String::as_str)).unwrap_or_default()],
            ..Effects::default()
        }
    }

    async fn work(&self, task: &Task, call: &CallContext) -> Result<String, ToolError> {
        let program = Program { folder: call.folder().into(), ..self.program.clone() };
        let Process { input, output, ended } = (self.launcher)().launch(program).await?;
        let (line, text, calls, told) = Default::default();
        let mut talk = Talk {
            input,
            output: BufReader::new(output),
            line,
            call,
            patience: self.patience,
            last_id: 0,
            text,
            calls,
            logged: 0,
            denial: None,
            told,
        };
        let mut session = Value::Null;
        let outcome = tokio::select! {
            outcome = talk.work(&task.prompt, &mut session) => outcome,
            () = call.cancelled() => {
                let cancel = json!({"method": "session/cancel", "params": {"sessionId": session}});
                timeout(GRACE, async { talk.send(cancel).await.and(talk.answer().await) }).await.unwrap_or(Err("it was stopped".into()))
            }
        };
        let _the_result_reports_that = talk.log_text().await;
        if !session.is_null() {
            talk.book(outcome.as_ref().map_or(&Value::Null, |answer| &answer["usage"])).await;
        }
        let words = std::mem::take(&mut talk.text.0);
        // Without its streams it is ended, with all that it has started.
        drop(talk);
        let errors = timeout(GRACE, ended).await.unwrap_or_default().errors;
        let why = match outcome {
            Ok(answer) if answer["stopReason"] == "end_turn" => return Ok(words),
            Ok(answer) => format!("it stopped with the reason {}", answer["stopReason"]),
            Err(why) => format!("{why}\n{}", shorten(errors.trim(), 2_000)),
        };
        let status = if call.is_cancelled() { CallStatus::Cancelled } else { CallStatus::Error };
        let words = if words.is_empty() { words } else { format!(" Its last words: {words}") };
        Err(ToolError::new(format!(
            "The worker {} did not finish: {}\nWhat it had changed is kept.{words}",
            self.name,
            why.trim_end()
        ))
        .status(status))
    }
}
