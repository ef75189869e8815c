//! What a plugin may ask of hames while one of its requests is open.

use hames_kernel::parts::{ModelErrorKind, ModelEvent};
use hames_kernel::{CallContext, Halt, Turn};
use hames_protocol::foreign::{field, invalid, optional};
use hames_protocol::{Aside, Content, ErrorCode, RequestSettings, RpcError};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;

use super::link::Fault;
use super::remote::answer;
use super::{Remote, code};

/// All of a plugin's values. Each compaction copies them.
const MAX_VALUE_BYTES: usize = 256 << 10;
const MAX_NOTE_BYTES: usize = 1 << 20;

/// The handles that one request lends out.
#[derive(Default)]
pub struct Scope<'a> {
    pub turn: Option<&'a Turn>,
    /// It is a driver's. Any other part would wait for itself if it sampled or made a call.
    pub drives: bool,
    pub call: Option<&'a CallContext>,
    pub events: Option<&'a UnboundedSender<ModelEvent>>,
    /// Why the last callback failed, so that a plugin which passes the error on ends the turn for that very reason.
    pub halt: Mutex<Option<Halt>>,
}

impl<'a> Scope<'a> {
    pub fn of_turn(turn: &'a Turn) -> Self {
        Self { turn: Some(turn), ..Self::default() }
    }

    pub fn of_call(call: &'a CallContext) -> Self {
        Self { call: Some(call), ..Self::of_turn(call.turn()) }
    }

    pub fn halted(&self, halt: Halt) -> RpcError {
        let code = match &halt {
            Halt::Model(error) if error.kind == ModelErrorKind::Overflow => code::OVERFLOW,
            Halt::Model(_) => code::MODEL_FAILED,
            _ => code::HALTED,
        };
        RpcError { code, message: self.halt.lock().insert(halt).to_string() }
    }

    /// Why the turn ends, when a request has failed.
    pub fn halt_for(&self, remote: &Remote, fault: Fault) -> Halt {
        let is_passed_on = matches!(&fault, Fault::Refused(error) if [code::HALTED, code::OVERFLOW, code::MODEL_FAILED].contains(&error.code));
        self.halt
            .lock()
            .take()
            .filter(|_| is_passed_on)
            .unwrap_or_else(|| Halt::Failed(remote.explain(&fault)))
    }

    pub async fn serve(&self, plugin: &str, method: &str, params: Value) -> Result<Value, RpcError> {
        let params = &params;
        match (method, self.turn, self.call, self.events) {
            ("call/progress", _, Some(call), _) => call.progress(&field::<String>(params, "text")?),
            ("call/charge", _, Some(call), _) => {
                call.charge(field::<u64>(params, "nanos")?.min(u64::MAX >> 24))
            }
            ("model/delta", .., Some(events)) => {
                let _the_reply_follows =
                    events.send(ModelEvent::Delta(Deserialize::deserialize(params).map_err(invalid)?));
            }
            (_, Some(turn), ..) => return self.on_turn(turn, plugin, method, params).await,
            _ => return Err(unavailable(method)),
        }
        Ok(Value::Null)
    }

    async fn on_turn(
        &self,
        turn: &Turn,
        plugin: &str,
        method: &str,
        params: &Value,
    ) -> Result<Value, RpcError> {
        let (halted, prefix) = (|halt| self.halted(halt), format!("plugin:{plugin}:"));
        let text = |name| {
            let text = Some(field::<String>(params, name)?).filter(|text| text.len() <= MAX_NOTE_BYTES);
            text.ok_or_else(|| invalid(format!("`{name}` has more than 1 MB")))
        };
        // Never a provider's own search or compaction, which no gate would see.
        let settings = || {
            Ok::<_, RpcError>(RequestSettings {
                max_output: optional::<u64>(params, "max_output")?.map(|most| most.max(1)),
                effort: optional(params, "effort")?,
                output_schema: optional(params, "output_schema")?,
                ..RequestSettings::default()
            })
        };
        match method {
            "turn/state" => {
                let state = turn.state();
                Ok(json!({
                    "number": state.number, "steps": state.steps, "answer": state.answer, "stop": state.stop,
                    "options": state.options, "usage": state.usage, "reply_owed": turn.reply_owed(),
                    "is_full": turn.can_compact() && turn.fill().is_full(), "values": turn.values_under(&prefix),
                }))
            }
            "turn/history" => {
                let (history, last) = (turn.history(), optional(params, "last")?.unwrap_or(usize::MAX));
                answer(&history[history.len().saturating_sub(last)..])
            }
            "turn/set_value" => {
                let (key, mut values) = (text("key")?, turn.values_under(&prefix));
                values.insert(key.clone(), params["value"].clone());
                if json!(values).to_string().len() > MAX_VALUE_BYTES {
                    return Err(invalid("a plugin's values may take 256 KB; keep more than that in its data folder"));
                }
                answer(turn.set_value(&(prefix + &key), params["value"].clone()).await.map_err(halted)?)
            }
            "turn/notify" => {
                turn.notify(&hames_kernel::shorten(&format!("{plugin}: {}", text("text")?), 2_000)).await;
                Ok(Value::Null)
            }
            "turn/aside" => {
                use hames_protocol::Scope::{Conversation, Nothing};
                let scope = if params["conversation"] == true { Conversation } else { Nothing };
                let aside = Aside::new(text("role")?, scope, vec![Content::text(text("text")?)]);
                answer(turn.aside(aside, settings()?).await.map_err(halted)?)
            }
            _ if !self.drives => Err(unavailable(method)),
            "turn/take_steers" => answer(turn.take_steers().await.map_err(halted)?),
            "turn/take_follow_up" => answer(turn.take_follow_up().await.map_err(halted)?),
            "turn/await_background" => answer(turn.await_background().await.map_err(halted)?),
            "turn/add_note" => answer(turn.add_note(&text("name")?, &text("text")?).await.map_err(halted)?),
            "turn/sample" => answer(turn.sample(settings()?).await.map_err(halted)?),
            "turn/run_calls" => answer(turn.run_calls().await.map_err(halted)?),
            "turn/call" => {
                let arguments = optional(params, "arguments")?.unwrap_or(json!({}));
                answer(turn.call(&text("tool")?, arguments).await.map_err(halted)?)
            }
            "turn/compact" => {
                let focus: String = optional(params, "focus")?.unwrap_or_default();
                answer(turn.compact(&format!("the driver of {plugin} asked for it"), &focus).await.map_err(halted)?)
            }
            "turn/verify" => answer(turn.verify().await.map_err(halted)?.map(
                |(command, result)| json!({"command": command, "status": result.status, "content": result.content}),
            )),
            _ => Err(unavailable(method)),
        }
    }
}

fn unavailable(method: &str) -> RpcError {
    RpcError::new(ErrorCode::UnknownMethod, format!("this request has no callback {method:.100}"))
}
