//! Builds `web_fetch`, and `web_search` if anything can serve it.

use std::sync::Arc;

use hames_protocol::nanos;
use hames_tools::web::{SEARCH, Service, WebFetch, WebSearch};
use serde::Deserialize;

use crate::factories::routing;
use crate::{Part, Row, Wiring};

const BRAVE: &str = "https://api.search.brave.com/res/v1/web/search";
const BRAVE_KEY: &str = "BRAVE_API_KEY";
/// Dollars for one search. Providers' own prices lie around this.
const PROVIDER_FEE: f64 = 0.01;
const BRAVE_FEE: f64 = 0.005;

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    search: Option<Engine>,
    url: Option<String>,
    token_env: Option<String>,
    fee: Option<f64>,
}

#[derive(Clone, Copy, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Engine {
    Provider,
    Searxng,
    Brave,
    Off,
}

pub fn build(row: &Row, wiring: &Wiring) -> Result<Part, String> {
    let search = search(row.settings()?, wiring).map_err(|why| format!("parts.{}: {why}", row.id))?;
    let search = search.map(|search| Part::Tool(Arc::new(search)));
    Ok(Part::Several([Part::Tool(Arc::new(WebFetch))].into_iter().chain(search).collect()))
}

fn search(
    Settings { search, url, token_env, fee }: Settings,
    wiring: &Wiring,
) -> Result<Option<WebSearch>, String> {
    let (service, usual) = match search {
        Some(Engine::Off) => return Ok(None),
        Some(Engine::Searxng) => {
            (Some(Service::searxng(&url.ok_or("SearXNG needs its address in `url`")?)?), 0.0)
        }
        Some(Engine::Brave) => {
            let name = token_env.as_deref().unwrap_or(BRAVE_KEY);
            if let Some(managed) = wiring.managed.iter().find(|managed| !managed.admits_credential(name)) {
                return Err(managed.refusal(&format!("the credential {name}")));
            }
            let Some(key) = wiring.setup.env.get(name).filter(|key| !key.trim().is_empty()) else {
                wiring.notices.borrow_mut().push(format!("there is no web search, as {name} is not set"));
                return Ok(None);
            };
            (Some(Service::brave(url.as_deref().unwrap_or(BRAVE), key.trim())?), BRAVE_FEE)
        }
        _ if url.is_some() || token_env.is_some() => {
            return Err(
                "`url` and `token_env` belong to a service; set `search` to \"searxng\" or \"brave\"".into(),
            );
        }
        _ => {
            let model = routing::for_role(SEARCH, wiring);
            match (
                model.is_ok_and(|model| {
                    model.profile().settings.get("web_search").is_some_and(|has| *has == true)
                }),
                search,
            ) {
                (true, _) => (None, PROVIDER_FEE),
                (false, None) => return Ok(None),
                (false, _) => {
                    return Err(
                        "this model has no search of its own; name one that has in roles.search".into()
                    );
                }
            }
        }
    };
    let fee = Some(fee.unwrap_or(usual))
        .filter(|fee| (0.0..=100.0).contains(fee))
        .ok_or("`fee` is dollars for one search, from 0 to 100")?;
    Ok(Some(WebSearch { service, fee: nanos(fee) }))
}
