//! Whether a hook is due, and the JSON that it reads.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde_json::{Value, json};

use super::calls::View;
use super::definition::Hook;
use super::events::{Occasion, Shape};

const MAX_CONTENT: u64 = 1 << 20;

/// Something that has happened, in Claude's terms.
pub struct Occurrence {
    pub occasion: Occasion,
    /// What matchers are tested against.
    pub subjects: Vec<String>,
    pub fields: Value,
    pub view: Option<View>,
}

pub fn extend(fields: &mut Value, more: Value) {
    if let (Value::Object(fields), Value::Object(more)) = (fields, more) {
        fields.extend(more);
    }
}

impl Occurrence {
    pub fn new(occasion: Occasion, subject: Option<&str>, fields: Value) -> Self {
        Self { occasion, subjects: subject.map(String::from).into_iter().collect(), fields, view: None }
    }

    pub fn of_call(occasion: Occasion, view: View, mut fields: Value) -> Self {
        extend(&mut fields, json!({"tool_name": view.names[0], "tool_input": view.input}));
        Self { occasion, subjects: view.names.clone(), fields, view: Some(view) }
    }

    /// What `hook` reads, if it is due. Cursor's fields are added to Claude's.
    pub fn input(&self, hook: &Hook, common: &Value) -> Option<Value> {
        let event = hook.event?;
        let ends_either_way = matches!(event.shape, Shape::Shell | Shape::Mcp)
            && (event.occasion, self.occasion) == (Occasion::AfterTool, Occasion::ToolFailed);
        if event.occasion != self.occasion && !ends_either_way {
            return None;
        }
        let (subjects, cursors) = match (event.shape, &self.view) {
            (Shape::Claude, _) => (self.subjects.clone(), Value::Null),
            (shape, Some(view)) => self.cursors_call(shape, view)?,
            (_, None) => (Vec::new(), self.cursors_other()?),
        };
        if !hook.matcher.matches(&subjects) {
            return None;
        }
        let mut input = common.clone();
        extend(&mut input, self.fields.clone());
        if event.shape != Shape::Claude {
            let turn = format!("{}-{}", common["session_id"].as_str().unwrap_or_default(), common["turn_id"]);
            let roots = [hook.source.base.to_string_lossy()];
            extend(
                &mut input,
                json!({"conversation_id": common["session_id"], "generation_id": turn, "workspace_roots": roots}),
            );
            extend(&mut input, cursors);
        }
        input["hook_event_name"] = event.name.into();
        Some(input)
    }

    fn cursors_other(&self) -> Option<Value> {
        let fields = &self.fields;
        // Cursor's sessions start only once.
        fields.get("source").is_none_or(|source| source == "startup").then(|| match self.occasion {
            Occasion::Prompt => json!({"attachments": []}),
            Occasion::Stop => json!({"status": "completed", "text": fields["last_assistant_message"]}),
            Occasion::SessionEnd => json!({"reason": "completed"}),
            _ => Value::Null,
        })
    }

    fn cursors_call(&self, shape: Shape, view: &View) -> Option<(Vec<String>, Value)> {
        let (input, result) =
            (&view.input, self.fields.get("tool_response").unwrap_or(&self.fields["error"]));
        let mcp = view.names[0].strip_prefix("mcp__").and_then(|name| name.split_once("__"));
        let name = match (&*view.names[0], mcp) {
            (_, Some((_, tool))) => format!("MCP:{tool}"),
            ("Bash", _) => "Shell".into(),
            ("Edit", _) => "Write".into(),
            (other, _) => other.into(),
        };
        let mut subjects = [std::slice::from_ref(&name), &view.names].concat();
        let fields = match (shape, &*name, mcp) {
            (Shape::Cursor, ..) => {
                let output = self.fields.get("tool_response").map(Value::to_string);
                json!({"tool_name": name, "tool_output": output, "error_message": self.fields["error"]})
            }
            (Shape::Shell, "Shell", _) => {
                subjects = vec![input["command"].as_str().unwrap_or_default().into()];
                json!({"command": input["command"], "output": result.get("stdout").unwrap_or(result)})
            }
            (Shape::Mcp, _, Some((server, tool))) => {
                json!({"tool_name": tool, "mcp_server_name": server, "tool_input": input.to_string(), "result_json": result.to_string()})
            }
            (Shape::Read, "Read", _) => {
                json!({"file_path": input["file_path"], "content": content(&input["file_path"]), "attachments": []})
            }
            (Shape::Edit, "Write", _) => {
                let (old, new) =
                    (input["old_string"].as_str(), input.get("content").unwrap_or(&input["new_string"]));
                json!({"file_path": input["file_path"], "edits": [{"old_string": old.unwrap_or_default(), "new_string": new}]})
            }
            _ => return None,
        };
        Some((subjects, fields))
    }
}

fn content(path: &Value) -> String {
    let mut bytes = Vec::new();
    if let Some(path) = path.as_str().map(Path::new).filter(|path| path.is_file()) {
        let _the_tool_reports_that =
            File::open(path).and_then(|file| file.take(MAX_CONTENT).read_to_end(&mut bytes));
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
