//! The editor's pickers: mode, model and effort.

use hames_protocol::foreign::{field, invalid};
use hames_protocol::methods::*;
use hames_protocol::{Effort, RpcError, SessionId};
use serde_json::{Value, json};

use crate::Agent;

const EFFORTS: [Effort; 5] = [Effort::None, Effort::Low, Effort::Medium, Effort::High, Effort::Max];
/// Stands for an effort that nobody has chosen.
const UNSET: &str = "default";

/// `key` is the field that holds the mode's id.
fn mode_list(status: &Status, key: &str) -> Vec<Value> {
    let entry = |mode: &Mode| {
        let (name, description) = match mode {
            Mode::Plan => ("Plan", "Only read"),
            Mode::Ask => ("Ask", "Ask before each change or command"),
            Mode::Auto => ("Auto", "Ask only to leave the sandbox"),
            Mode::Full => ("Full", "No sandbox"),
        };
        json!({key: mode, "name": name, "description": description})
    };
    let unlisted = Some(&status.mode).filter(|mode| !status.modes.contains(mode));
    status.modes.iter().chain(unlisted).map(entry).collect()
}

pub fn modes(status: &Status) -> Value {
    json!({"currentModeId": status.mode, "availableModes": mode_list(status, "id")})
}

pub fn all(status: &Status, models: &[String]) -> Value {
    let select = |id, name, category, current: Value, options: Vec<Value>| json!({"id": id, "name": name, "category": category, "type": "select", "currentValue": current, "options": options});
    let option = |value: Value| json!({"name": value, "value": value});
    let unlisted = Some(&status.model).filter(|model| !models.contains(model));
    let models = unlisted.into_iter().chain(models).map(|name| option(json!(name))).collect();
    let effort = status.effort.map_or(json!(UNSET), |effort| json!(effort));
    let efforts =
        status.effort.is_none().then(|| json!(UNSET)).into_iter().chain(EFFORTS.map(|effort| json!(effort)));
    json!([
        select("mode", "Mode", "mode", json!(status.mode), mode_list(status, "value")),
        select("model", "Model", "model", json!(status.model), models),
        select("effort", "Effort", "thought_level", effort, efforts.map(option).collect()),
    ])
}

impl Agent {
    /// Sets `option` to the parameter called `name`, and returns all options.
    pub(crate) async fn configure(
        &mut self,
        params: &Value,
        option: &str,
        name: &str,
    ) -> Result<Value, RpcError> {
        let session = self.named(params)?;
        let mut change = ConfigureParams::new(session.clone());
        match option {
            "mode" => change.mode = Some(field(params, name)?),
            "model" => change.model = Some(field(params, name)?),
            "effort" if params[name] == UNSET => {}
            "effort" => change.effort = Some(field(params, name)?),
            _ => {
                return Err(invalid(format!(
                    "there is no option {option:?}; there are mode, model and effort"
                )));
            }
        }
        self.client.call(change).await?;
        self.refresh(&session).await
    }

    /// Tells the editor of any change to the options, and returns them.
    pub(crate) async fn refresh(&mut self, session: &SessionId) -> Result<Value, RpcError> {
        let status = self.client.call(StatusParams::new(session.clone())).await?;
        let Some(open) = self.sessions.get_mut(session) else { return Ok(Value::Null) };
        let (options, told) = (all(&status, &open.models), &mut open.status);
        let (is_same, is_same_mode) = (options == all(told, &open.models), status.mode == told.mode);
        // The spend follows the events, which may lag behind the status.
        *told = Status { spend: told.spend, ..status };
        let mode = told.mode;
        if !is_same_mode {
            self.update(session, json!({"sessionUpdate": "current_mode_update", "currentModeId": mode}));
        }
        if !is_same {
            self.update(session, json!({"sessionUpdate": "config_option_update", "configOptions": options}));
        }
        Ok(options)
    }
}
