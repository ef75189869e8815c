//! `web_search`, through a service or through the model's provider.

use async_trait::async_trait;
use hames_kernel::parts::{ToolError, TypedTool};
use hames_kernel::{CallContext, shorten};
use hames_protocol::{Aside, Content, Effects, Nanos, RequestSettings, Scope};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::{checked, get, markdown, untrusted};
use crate::{Output, said};

/// The role of the requests in which a provider searches.
pub const SEARCH: &str = "search";
const MAX_QUERY_CHARS: usize = 400;
const MAX_RESULTS: usize = 8;
const MAX_RESULT_BYTES: usize = 1_000;
const MAX_OUTPUT: u64 = 4_000;

/// Searches the web.
pub struct WebSearch {
    /// Without one, the provider does.
    pub service: Option<Service>,
    /// What one search costs.
    pub fee: Nanos,
}

/// A search service that answers a GET with JSON.
pub struct Service {
    url: Url,
    key: Option<String>,
    /// Where its answer has the results, and where each has its excerpt.
    places: (&'static str, &'static str),
    /// Its titles and excerpts are HTML.
    has_markup: bool,
    /// What to do if it refuses.
    remedy: &'static str,
}

impl Service {
    /// The SearXNG instance at `url`.
    pub fn searxng(url: &str) -> Result<Self, String> {
        let mut url = address(url)?;
        url.set_path(&format!("{}/search", url.path().trim_end_matches('/').trim_end_matches("/search")));
        url.query_pairs_mut().append_pair("format", "json");
        Ok(Self {
            url,
            key: None,
            places: ("/results", "content"),
            has_markup: false,
            remedy: "whether it has `json` in search.formats",
        })
    }

    /// Brave's API at `url`.
    pub fn brave(url: &str, key: &str) -> Result<Self, String> {
        let url = address(url)?;
        if url.scheme() != "https" && !matches!(url.host_str(), Some("localhost" | "127.0.0.1")) {
            return Err("`url` must be an https:// address, as the key is sent to it".into());
        }
        Ok(Self {
            url,
            key: Some(key.into()),
            places: ("/web/results", "description"),
            has_markup: true,
            remedy: "its key and quota",
        })
    }

    /// No redirect is followed, as the key would go with it.
    async fn search(&self, query: &str, fee: Nanos, call: &CallContext) -> Result<String, ToolError> {
        let mut url = self.url.clone();
        url.query_pairs_mut().append_pair("q", query);
        let key = self.key.as_deref().map(|key| ("x-subscription-token", key));
        let fetched =
            get(&url, &Vec::from_iter([("accept", "application/json")].into_iter().chain(key)), call).await?;
        let answer = serde_json::from_slice::<Value>(&fetched.body)
            .ok()
            .filter(|answer| fetched.status == 200 && answer.is_object());
        let answer = answer.ok_or_else(|| {
            format!("The search service answered {} and gave no results. The user should check its address, and {}.", fetched.status, self.remedy)
        })?;
        call.charge(fee);
        let entry = |result: &Value| {
            let text = |key: &str| match result[key].as_str().unwrap_or_default() {
                html if self.has_markup => markdown::convert(html, &url),
                plain => plain.to_owned(),
            };
            Some(shorten(
                &format!("{}\n{}\n{}", text("title"), result["url"].as_str()?, text(self.places.1)),
                MAX_RESULT_BYTES,
            ))
        };
        let results = answer.pointer(self.places.0).and_then(Value::as_array).into_iter().flatten();
        Ok(results.filter_map(entry).take(MAX_RESULTS).collect::<Vec<_>>().join("\n\n"))
    }
}

fn address(url: &str) -> Result<Url, String> {
    checked(Url::parse(url.trim())).map_err(|why| format!("`url` cannot be used: {why}"))
}

#[derive(Deserialize, JsonSchema)]
pub struct Args {
    query: String,
}

#[async_trait]
impl TypedTool for WebSearch {
    type Args = Args;
    const NAME: &'static str = "web_search";
    const DESCRIPTION: &'static str = include_str!("search.md");

    async fn effects(&self, args: &Args, _: &CallContext) -> Result<Effects, ToolError> {
        if !(1..=MAX_QUERY_CHARS).contains(&args.query.trim().chars().count()) {
            return Err(ToolError::new(format!("Give a `query` of 1 to {MAX_QUERY_CHARS} characters.")));
        }
        // A provider opens pages that no rule about hosts can judge.
        let external = || Effects { external: true, ..Effects::default() };
        Ok(self.service.as_ref().map_or_else(external, |service| super::effects(&service.url)))
    }

    async fn run(&self, args: Args, call: &CallContext) -> Output {
        let query = args.query.trim();
        let found = match &self.service {
            Some(service) => service.search(query, self.fee, call).await?,
            None => {
                let task =
                    format!("Search the web for this, and report briefly what the best pages say:\n{query}");
                let aside = Aside::new(SEARCH.into(), Scope::Nothing, vec![Content::text(task)]);
                let settings = RequestSettings {
                    search: true,
                    max_output: Some(MAX_OUTPUT),
                    ..RequestSettings::default()
                };
                let reply =
                    call.aside(aside, settings).await.map_err(|halt| format!("The search failed: {halt}"))?;
                call.charge(self.fee * reply.calls.len() as u64);
                if reply.calls.is_empty() {
                    return Err(ToolError::new(
                        "The provider made no search. Try other words, or web_fetch.",
                    ));
                }
                reply.text
            }
        };
        said(if found.trim().is_empty() {
            "Nothing was found. Try other words.".into()
        } else {
            untrusted("web search", &found)
        })
    }
}
