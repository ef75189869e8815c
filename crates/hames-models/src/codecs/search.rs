//! Providers' own web search. It serves only side requests, whose replies are never replayed.

use hames_kernel::parts::ModelError;
use hames_protocol::{Call, Delta, Reply, Usage};
use serde_json::{Value, json};

use super::blocks::{list, string};
use super::{Api, Decoder};

const MAX_SEARCHES: usize = 3;
const MAX_SOURCES: usize = 15;

/// `body` with the provider's search as its only tool. `None` if the API has none.
pub fn offer(api: Api, body: &[u8]) -> serde_json::Result<Option<Vec<u8>>> {
    let tool = match api {
        Api::Messages => {
            json!({"type": "web_search_20250305", "name": "web_search", "max_uses": MAX_SEARCHES})
        }
        Api::Responses => json!({"type": "web_search"}),
        Api::Gemini => json!({"googleSearch": {}}),
        Api::Chat | Api::Ollama => return Ok(None),
    };
    let mut body: Value = serde_json::from_slice(body)?;
    body["tools"] = json!([tool]);
    serde_json::to_vec(&body).map(Some)
}

/// Notes the searches and the pages that a reply's events name.
pub struct Searching {
    inner: Box<dyn Decoder>,
    searches: usize,
    /// Each page's address and title.
    sources: Vec<(String, String)>,
}

impl Searching {
    pub fn around(inner: Box<dyn Decoder>) -> Box<dyn Decoder> {
        Box::new(Self { inner, searches: 0, sources: Vec::new() })
    }
}

impl Decoder for Searching {
    fn feed(&mut self, data: &str, deltas: &mut Vec<Delta>) -> Result<bool, ModelError> {
        let event: Value = serde_json::from_str(data).unwrap_or_default();
        let (block, grounding) = (&event["content_block"], &event["candidates"][0]["groundingMetadata"]);
        let item = if event["type"] == "response.output_item.done" { &event["item"] } else { &Value::Null };
        // A search that failed has an error in place of its list, and opening a page is no search.
        self.searches +=
            usize::from(block["type"] == "web_search_tool_result" && block["content"].is_array())
                + usize::from(
                    item["type"] == "web_search_call"
                        && matches!(string(&item["action"]["type"]), "" | "search"),
                );
        self.searches = self.searches.max(list(&grounding["webSearchQueries"]).len());
        let cited = list(&item["content"]).iter().flat_map(|part| list(&part["annotations"]));
        let chunks = list(&grounding["groundingChunks"]).iter().map(|chunk| &chunk["web"]);
        for page in list(&block["content"]).iter().chain(cited).chain(chunks) {
            let url = string(page.get("url").unwrap_or(&page["uri"]));
            if !url.is_empty()
                && self.sources.len() < MAX_SOURCES
                && self.sources.iter().all(|(known, _)| known != url)
            {
                self.sources.push((url.into(), string(&page["title"]).into()));
            }
        }
        self.inner.feed(data, deltas)
    }

    fn finish(self: Box<Self>) -> Result<(Reply, Option<Usage>), ModelError> {
        let (mut reply, usage) = self.inner.finish()?;
        if !self.sources.is_empty() {
            reply.text += "\n\nSources:";
            reply.text.extend(self.sources.iter().map(|(url, title)| format!("\n- [{title}]({url})")));
        }
        let search = Call { name: "web_search".into(), arguments: "{}".into(), ..Call::default() };
        Ok((Reply { calls: vec![search; self.searches], raw: None, ..reply }, usage))
    }
}
