//! One request to a server, with the progress, questions and cancellation that go with it.

use std::time::Duration;

use hames_kernel::CallContext;
use hames_kernel::parts::ToolError;
use hames_protocol::CallStatus;
use rmcp::model::{ClientRequest, CustomRequest, ProgressNotificationParam};
use rmcp::service::{PeerRequestOptions, RequestHandle};
use rmcp::{Peer, RoleClient, ServiceError};
use serde_json::{Map, Value, json};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::PATIENCE;
use super::definition::Place;
use super::fault::Fault;
use super::form;
use super::server::{Server, Status};

const MAX_ROUNDS: usize = 20;
/// For a server that asks for nothing but another try.
const BETWEEN_ROUNDS: Duration = Duration::from_millis(250);
/// How long a cancellation gets to reach the server, and a dead program to say why it died.
const FAREWELL: Duration = Duration::from_secs(3);

/// The call that a request belongs to, and its tool's name.
pub type Caller<'a> = Option<(&'a CallContext, &'a str)>;

async fn cancelled(caller: Caller<'_>) {
    match caller {
        Some((call, _)) => call.cancelled().await,
        None => std::future::pending().await,
    }
}

impl Server {
    /// Connects if need be. Only a request that `only_reads` is ever sent a second time.
    pub async fn request(
        &self,
        method: &str,
        params: Value,
        only_reads: bool,
        caller: Caller<'_>,
    ) -> Result<Value, ToolError> {
        let mut may_repeat = only_reads;
        loop {
            self.revive();
            let (peer, attempt) = tokio::select! {
                ready = self.ready(PATIENCE) => ready?,
                () = cancelled(caller) => return Err(self.error(&Fault::Cancelled, only_reads)),
            };
            let mut fault = match self.exchange(&peer, method, params.clone(), caller).await {
                Ok(result) => return Ok(result),
                Err(fault) => fault,
            };
            if let (Fault::Lost(why), Place::Local(_)) = (&mut fault, &self.definition.place) {
                let ended =
                    self.until(|state| state.attempt != attempt || !matches!(state.status, Status::Ready(_)));
                if let Ok(Status::Down(last_words)) = timeout(FAREWELL, ended).await.map(|state| state.status)
                {
                    *why = last_words;
                }
            }
            if matches!(fault, Fault::Unsent(_) | Fault::Lost(_) | Fault::Unauthorized) {
                self.give_up(attempt, fault.reason(&self.name));
            }
            if !(matches!(fault, Fault::Unsent(_)) && std::mem::take(&mut may_repeat)) {
                return Err(self.error(&fault, only_reads));
            }
        }
    }

    fn error(&self, fault: &Fault, only_reads: bool) -> ToolError {
        let (name, why) = (&self.name, fault.reason(&self.name));
        let (status, message) = match fault {
            Fault::Answered(_) => (CallStatus::Error, format!("The MCP server `{name}` says: {why}")),
            Fault::Cancelled => {
                (CallStatus::Cancelled, "The call was cancelled, and may have done some of its work.".into())
            }
            Fault::Unsent(_) | Fault::Unauthorized | Fault::Forbidden => {
                (CallStatus::Error, format!("The MCP server `{name}` did not carry out the call: {why}"))
            }
            Fault::Lost(_) | Fault::Unanswered(_) => (
                if only_reads { CallStatus::Error } else { CallStatus::OutcomeUnknown },
                format!("The MCP server `{name}` gave no result: {why}."),
            ),
        };
        ToolError::new(message).status(status)
    }

    /// Since 2026, a server that needs something says so in its result, and is asked again.
    pub async fn exchange(
        &self,
        peer: &Peer<RoleClient>,
        method: &str,
        params: Value,
        caller: Caller<'_>,
    ) -> Result<Value, Fault> {
        let mut sent = params.clone();
        for _ in 0..MAX_ROUNDS {
            let result = self.round(peer, method, sent, caller).await?;
            if result["resultType"] != "input_required" {
                return Ok(result);
            }
            let mut responses = Map::new();
            for (key, request) in result["inputRequests"].as_object().cloned().unwrap_or_default() {
                let response = match request["method"].as_str().unwrap_or_default() {
                    form::METHOD => Some(self.elicit(&request["params"], caller).await),
                    method => self.handler.answer(method),
                };
                let lacking =
                    || Fault::Answered(format!("it needs {}, which hames lacks", request["method"]));
                responses.insert(key, response.ok_or_else(lacking)?);
            }
            sent = params.clone();
            if responses.is_empty() {
                sleep(BETWEEN_ROUNDS).await;
            } else {
                sent["inputResponses"] = responses.into();
            }
            if let Some(state) = result.get("requestState") {
                sent["requestState"] = state.clone();
            }
            if caller.is_some_and(|(call, _)| call.is_cancelled()) {
                return Err(Fault::Cancelled);
            }
        }
        Err(Fault::Unanswered(format!("it still wanted more after {MAX_ROUNDS} rounds")))
    }

    async fn elicit(&self, params: &Value, caller: Caller<'_>) -> Value {
        let Some(caller) = caller else { return form::declined() };
        form::fill(&self.name, params, caller).await.unwrap_or_else(form::declined)
    }

    async fn round(
        &self,
        peer: &Peer<RoleClient>,
        method: &str,
        params: Value,
        caller: Caller<'_>,
    ) -> Result<Value, Fault> {
        let (mut progress, mut questions) =
            (self.handler.progress.subscribe(), caller.map(|_| self.handler.questions()));
        let request = ClientRequest::CustomRequest(CustomRequest::new(method, Some(params)));
        let sent = peer.send_cancellable_request(request, PeerRequestOptions::no_options()).await;
        let mut handle: RequestHandle<_> =
            sent.map_err(|_| Fault::Unsent("it closed the connection".into()))?;
        let limit = self.definition.tool_timeout;
        let mut deadline = Instant::now() + limit;
        let fault = loop {
            tokio::select! {
                result = &mut handle.rx => {
                    let result = result.unwrap_or(Err(ServiceError::TransportClosed));
                    return result.map(|result| json!(result)).map_err(Fault::of_request);
                }
                step = progress.recv() => match step {
                    Ok(step) if step.progress_token == handle.progress_token => {
                        caller.inspect(|(call, _)| call.progress(&line(&step)));
                    }
                    _ => continue,
                },
                Some((params, reply)) = async { questions.as_mut()?.recv().await } => {
                    let _it_may_have_given_up = reply.send(self.elicit(&params, caller).await);
                }
                () = cancelled(caller) => break Fault::Cancelled,
                () = sleep_until(deadline) => {
                    break Fault::Unanswered(format!("it was silent for {limit:?}, which its `toolTimeout` sets"));
                }
            }
            deadline = Instant::now() + limit;
        };
        let _it_may_be_gone = timeout(FAREWELL, handle.cancel(Some(fault.reason(&self.name)))).await;
        Err(fault)
    }
}

fn line(ProgressNotificationParam { progress, total, message, .. }: &ProgressNotificationParam) -> String {
    let total = total.map(|total| format!("/{total}")).unwrap_or_default();
    format!("[{progress}{total}] {}\n", message.as_deref().unwrap_or_default())
}
