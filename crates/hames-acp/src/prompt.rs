//! A prompt's blocks as hames's input.

use hames_protocol::foreign::{field, invalid};
use hames_protocol::methods::{CommandListing, InputContent};
use hames_protocol::{Content, Fragment, RpcError, TurnOptions};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

const COMPACT: &str = "compact";

/// The session's commands, and the one that is a kind of turn.
pub fn with_own(mut commands: Vec<CommandListing>) -> Vec<CommandListing> {
    commands.retain(|command| command.name != COMPACT);
    let (description, hint) = ("Shorten the conversation".into(), "what the summary must keep".into());
    commands.push(CommandListing::new(COMPACT.into(), description).hint(hint));
    commands
}

pub fn commands(commands: &[CommandListing]) -> Value {
    let command = |CommandListing { name, description, hint, .. }: &CommandListing| json!({"name": name, "description": description, "input": (!hint.is_empty()).then(|| json!({"hint": hint}))});
    json!({"sessionUpdate": "available_commands_update", "availableCommands": Vec::from_iter(commands.iter().map(command))})
}

/// A leading `/name` is a command only if there is one of that name, so a path stays text.
pub fn read(
    params: &Value,
    commands: &[CommandListing],
) -> Result<(Vec<InputContent>, TurnOptions), RpcError> {
    let mut content =
        field::<Vec<Value>>(params, "prompt")?.iter().map(block).collect::<Result<Vec<_>, _>>()?;
    if let Some(InputContent::Text { text }) = content.first()
        && let Some(line) = text.trim().strip_prefix('/')
        && let (name, arguments) = line.split_once(char::is_whitespace).unwrap_or((line, ""))
        && (name.starts_with("mcp__") || commands.iter().any(|command| command.name == name))
    {
        let (name, arguments) = (name.to_owned(), arguments.trim().to_owned());
        if name != COMPACT {
            content[0] = InputContent::Command { name, arguments };
        } else if content.len() > 1 {
            return Err(invalid("/compact takes only text; send the attachments in a message of their own"));
        } else {
            return Ok((Vec::new(), TurnOptions { compact: Some(arguments), ..Default::default() }));
        }
    }
    if content.is_empty() {
        return Err(invalid("the prompt is empty; say what the agent should do"));
    }
    Ok((content, TurnOptions::default()))
}

fn block(block: &Value) -> Result<InputContent, RpcError> {
    let (text, resource) = (|text| Ok(InputContent::Text { text }), &block["resource"]);
    match &*field::<String>(block, "type")? {
        "text" => text(field(block, "text")?),
        "image" => Ok(InputContent::Image {
            name: block["uri"].as_str().map_or("image".into(), place),
            base64: field(block, "data")?,
        }),
        "resource_link" => text(format!("@{}", place(&field::<String>(block, "uri")?))),
        "resource" => {
            let name = place(&field::<String>(resource, "uri")?);
            match (resource["text"].as_str(), resource["mimeType"].as_str()) {
                // Marked, so that the model does not take a file's words for the person's.
                (Some(body), _) => text(Content::Fragment(Fragment::new(name, body)).to_text()),
                (_, Some(kind)) if kind.starts_with("image/") => {
                    Ok(InputContent::Image { name, base64: field(resource, "blob")? })
                }
                _ => Err(invalid(format!(
                    "{name} is neither text nor a picture; name its path in the message instead"
                ))),
            }
        }
        other => Err(invalid(format!("hames takes text, pictures and resources, but no {other:?} block"))),
    }
}

/// A file's address as the path that tools take.
fn place(uri: &str) -> String {
    match uri.strip_prefix("file://") {
        Some(path) => percent_decode_str(path).decode_utf8_lossy().into(),
        // Some editors put the whole picture there.
        None if uri.starts_with("data:") => "image".into(),
        None => uri.into(),
    }
}
