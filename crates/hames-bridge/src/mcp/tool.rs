//! A server's tools and resources, as the model calls them.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use hames_kernel::parts::{Offered, Tool, ToolError};
use hames_kernel::{CallContext, Exposure, shorten};
use hames_protocol::{Content, Effects, ToolSpec};
use serde_json::{Value, json};

use super::definition::Place;
use super::server::Server;

const MAX_DESCRIPTION: usize = 4_000;
const MAX_IMAGES: usize = 10;

struct ServersTool {
    server: Weak<Server>,
    spec: ToolSpec,
    /// The server's name for it. None for the one that reads resources.
    own_name: Option<Value>,
    effects: Effects,
}

type Tools = (Vec<Arc<Offered>>, Option<Arc<Offered>>);

/// The listed tools, and one for resources if the server has any.
pub fn all(server: &Arc<Server>, listed: Vec<(String, Value)>, has_resources: bool) -> Tools {
    let offer = |spec: ToolSpec, own_name, only_reads: bool| {
        let effects = Effects {
            external: !only_reads,
            replayable: only_reads,
            // A program may read what a call beside it writes.
            exclusive: matches!(server.definition.place, Place::Local(_)),
            ..Effects::default()
        };
        let tool =
            Arc::new(ServersTool { server: Arc::downgrade(server), spec: spec.clone(), own_name, effects });
        Arc::new(Offered::new(spec, server.definition.exposure.unwrap_or(Exposure::Deferred), tool))
    };
    let mut name = format!("{}resources", server.prefix);
    if listed.iter().any(|(taken, _)| *taken == name) {
        name += "-list";
    }
    let description = include_str!("resources.md").trim_end().replace("{server}", &server.name);
    let parameters = json!({"type": "object", "properties": {"uri": {"type": "string"}}});
    let resources = has_resources.then(|| offer(ToolSpec::new(name, description, parameters), None, true));
    let tools = listed.into_iter().map(|(name, mut tool)| {
        let about = tool["description"].as_str().or(tool["title"].as_str()).unwrap_or_default();
        let description = shorten(&server.means.secrets.mask(about.trim()), MAX_DESCRIPTION);
        let mut parameters = Some(tool["inputSchema"].take()).filter(Value::is_object).unwrap_or(json!({}));
        // Providers refuse a schema without these.
        parameters["type"] = "object".into();
        if !parameters["properties"].is_object() {
            parameters["properties"] = json!({});
        }
        let only_reads = tool["annotations"]["readOnlyHint"] == true;
        offer(ToolSpec::new(name, description, parameters), Some(tool["name"].take()), only_reads)
    });
    (tools.collect(), resources)
}

#[async_trait]
impl Tool for ServersTool {
    fn spec(&self) -> ToolSpec {
        self.spec.clone()
    }

    async fn effects(&self, _: &Value, _: &CallContext) -> Result<Effects, ToolError> {
        Ok(self.effects.clone())
    }

    async fn run(&self, arguments: &Value, call: &CallContext) -> Result<Vec<Content>, ToolError> {
        let server =
            self.server.upgrade().ok_or_else(|| ToolError::new("The session's servers are closed."))?;
        let request = |method, params| {
            server.request(method, params, self.effects.replayable, Some((call, &self.spec.name)))
        };
        let blocks = match (&self.own_name, arguments["uri"].as_str().filter(|uri| !uri.is_empty())) {
            (Some(name), _) => {
                blocks(request("tools/call", json!({"name": name, "arguments": arguments})).await?)?
            }
            (None, Some(uri)) => {
                items(&request("resources/read", json!({"uri": uri})).await?["contents"]).into()
            }
            (None, None) => {
                return tokio::select! {
                    listed = resources(&server) => Ok(vec![Content::text(listed?)]),
                    () = call.cancelled() => Err(ToolError::new("The call was cancelled.")),
                };
            }
        };
        let (mut content, mut images) = (Vec::new(), 0);
        for block in &blocks {
            let Some(bytes) = image(block).filter(|_| images < MAX_IMAGES) else {
                content.push(Content::text(text(block)));
                continue;
            };
            images += 1;
            content.push(match call.image(&format!("image {images} of {}", self.spec.name), bytes).await {
                Ok(image) => image,
                Err(error) => Content::text(format!("[An image is left out: {error}]")),
            });
        }
        if images > 0 && content.len() == images {
            content.push(Content::text("The result is the attached image."));
        }
        Ok(content)
    }
}

async fn resources(server: &Server) -> Result<String, String> {
    server.revive();
    let (peer, _) = server.ready(super::PATIENCE).await?;
    let mut all = server
        .list(&peer, "resources/list", "resources")
        .await
        .map_err(|fault| fault.reason(&server.name))?;
    all.extend(server.list(&peer, "resources/templates/list", "resourceTemplates").await.unwrap_or_default());
    let line = |resource: &Value| {
        let words =
            ["uri", "uriTemplate", "name", "description"].iter().filter_map(|key| resource[key].as_str());
        Vec::from_iter(words).join(" | ") + "\n"
    };
    Ok(if all.is_empty() { "It has no resources.".into() } else { all.iter().map(line).collect() })
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The pieces of a tool's result, or their text if the tool failed.
pub fn blocks(mut result: Value) -> Result<Vec<Value>, String> {
    let mut blocks =
        result.get_mut("content").and_then(Value::as_array_mut).map(std::mem::take).unwrap_or_default();
    // A server should repeat this as text, and one that does must not cost twice the tokens.
    let is_repeated = |block: &Value| block["type"] == "text";
    if let Some(structured) = result.get("structuredContent").filter(|_| !blocks.iter().any(is_repeated)) {
        blocks.push(json!({"type": "text", "text": structured.to_string()}));
    }
    if result["isError"] == true { Err(texts(&blocks)) } else { Ok(blocks) }
}

pub fn texts<'a>(blocks: impl IntoIterator<Item = &'a Value>) -> String {
    Vec::from_iter(blocks.into_iter().map(text)).join("\n")
}

fn text(block: &Value) -> String {
    let block = block.get("resource").unwrap_or(block);
    let word = |key: &str| block[key].as_str().unwrap_or_default();
    match block["text"].as_str() {
        Some(text) => text.into(),
        None if block["type"] == "resource_link" => {
            format!("[Resource {}: {} {}]", word("uri"), word("name"), word("description"))
        }
        None => decoded(block)
            .filter(|_| word("mimeType").starts_with("text/"))
            .and_then(|bytes| String::from_utf8(bytes).ok())
            .unwrap_or_else(|| {
                format!("[Left out, as it is not text: {} {}]", word("mimeType"), word("uri"))
            }),
    }
}

fn decoded(block: &Value) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(block["data"].as_str().or(block["blob"].as_str())?).ok()
}

fn image(block: &Value) -> Option<Vec<u8>> {
    let block = block.get("resource").unwrap_or(block);
    block["mimeType"].as_str()?.starts_with("image/").then(|| decoded(block))?
}
