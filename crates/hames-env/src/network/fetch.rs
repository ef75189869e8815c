//! A request that hames makes for a tool. It is judged and routed as a command's would be by the proxy.

use std::time::Duration;

use hames_kernel::parts::{EnvError, Fetch, Fetched};
use hyper::StatusCode;
use reqwest::Url;

use super::Network;
use super::proxy::{Refusal, unreachable};

const TIME_LIMIT: Duration = Duration::from_secs(60);

impl Network {
    pub async fn fetch(&self, request: Fetch) -> Result<Fetched, EnvError> {
        let url = Url::parse(&request.url).map_err(|error| EnvError::Failed(error.to_string()))?;
        let server = url.origin().ascii_serialization();
        self.get(url, request).await.map_err(|(status, why)| {
            EnvError::Failed(match status {
                StatusCode::FORBIDDEN => {
                    format!("{server} was not contacted: {why}. Only the user can allow that.")
                }
                _ => format!(
                    "The request to {server} failed: {}.",
                    why.trim_start_matches("the proxy cannot reach it: ")
                ),
            })
        })
    }

    async fn get(&self, url: Url, Fetch { headers, limit, .. }: Fetch) -> Result<Fetched, Refusal> {
        let request =
            self.client_for(&url).await?.get(url).timeout(TIME_LIMIT).header("accept-encoding", "identity");
        let request = headers.into_iter().fold(request, |request, (name, value)| request.header(name, value));
        let mut response = request.send().await.map_err(unreachable)?;
        let headers = response.headers().iter();
        let headers =
            headers.map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into()));
        let mut fetched =
            Fetched { status: response.status().as_u16(), headers: headers.collect(), ..Fetched::default() };
        while !fetched.cut
            && let Some(chunk) = response.chunk().await.map_err(unreachable)?
        {
            fetched.body.extend_from_slice(&chunk);
            fetched.cut = fetched.body.len() > limit;
        }
        fetched.body.truncate(limit);
        Ok(fetched)
    }
}
