//! A reverse proxy that adds one service's credential, which commands therefore never hold.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use hames_protocol::{Rule, RuleKind};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::header::{ACCEPT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HeaderName, HeaderValue, RANGE};
use hyper::{Request, Response, StatusCode};
use reqwest::{Body, Client, Url};
use serde::Deserialize;

use super::Network;
use super::proxy::{Refusal, client, passed_on, unreachable};
use crate::{Stance, Variables};

/// An index is rewritten whole. The largest on npm have about 100 MB.
const MAX_INDEX_BYTES: usize = 256 << 20;

/// A service, such as a private registry, that commands may use with the user's credential.
#[derive(Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Service {
    url: String,
    /// The variable that holds the credential.
    pub token_env: String,
    header: String,
    /// What stands before the credential in that header.
    prefix: String,
    methods: Vec<String>,
    /// Set for commands, with `{url}` for the service's address in the sandbox.
    variables: BTreeMap<String, String>,
    #[serde(skip)]
    ready: Option<(Url, HeaderName, HeaderValue, String)>,
    #[serde(skip)]
    client: OnceLock<Result<Client, Refusal>>,
}

impl Default for Service {
    fn default() -> Self {
        let (url, token_env, variables, ready, client) = Default::default();
        Self {
            url,
            token_env,
            header: "authorization".into(),
            prefix: "Bearer ".into(),
            methods: vec!["GET".into(), "HEAD".into()],
            variables,
            ready,
            client,
        }
    }
}

impl Service {
    /// Checks it, takes its credential from `variables`, and returns its host.
    pub fn prepare(&mut self, variables: &Variables) -> Result<Rule, String> {
        let url = Url::parse(&format!("{}/", self.url.trim_end_matches('/')))
            .ok()
            .filter(|url| url.scheme() == "https");
        let url = url.ok_or("`url` must be an https:// address, as the credential is sent to it")?;
        let token =
            variables.get(&self.token_env).map(|token| token.trim()).filter(|token| !token.is_empty());
        let token = token.ok_or("the variable that `token_env` names is not set")?;
        let header =
            self.header.parse().ok().zip(HeaderValue::try_from(format!("{}{token}", self.prefix)).ok());
        let (name, mut value) =
            header.ok_or("`header` or the credential holds a character that no header may")?;
        value.set_sensitive(true);
        let host = Rule::new(RuleKind::Host, url.authority());
        self.ready = Some((url, name, value, token.into()));
        Ok(host)
    }
}

impl Network {
    fn service_address(&self, port: u16, name: &str) -> String {
        format!("http://127.0.0.1:{port}/{}/{name}/", self.service_key)
    }

    pub fn service_variables(&self, port: u16) -> Variables {
        let of_service = |(name, service): (&String, &Service)| {
            let address = self.service_address(port, name);
            service
                .variables
                .iter()
                .map(|(variable, value)| {
                    (variable.clone(), value.replace("{url}/", &address).replace("{url}", &address))
                })
                .collect::<Vec<_>>()
        };
        self.services.iter().flat_map(of_service).collect()
    }

    pub(super) async fn serve_service(
        &self,
        request: Request<Incoming>,
        port: u16,
    ) -> Result<Response<Body>, Refusal> {
        let (head, body) = request.into_parts();
        let target = head
            .uri
            .path_and_query()
            .map(|target| target.as_str().trim_start_matches('/'))
            .unwrap_or_default();
        let named = target
            .strip_prefix(&format!("{}/", self.service_key))
            .map(|rest| rest.split_once('/').unwrap_or((rest, "")));
        let found = named.and_then(|(name, rest)| {
            Some((name, rest, self.services.get(name)?, self.services.get(name)?.ready.as_ref()?))
        });
        let (name, rest, service, (base, header, credential, token)) =
            found.ok_or((StatusCode::NOT_FOUND, "there is no such service".into()))?;
        let is_below = |url: &Url| {
            url.as_str().starts_with(base.as_str())
                && !url.path().to_lowercase().replace("%2e", ".").contains("..")
        };
        let is_allowed = (self.rights.stance)() != Stance::ReadOnly
            && service.methods.iter().any(|method| method.eq_ignore_ascii_case(head.method.as_str()));
        let url = Url::parse(&format!("{base}{rest}")).ok().filter(|url| is_allowed && is_below(url));
        self.tell(format!("service {name}"), url.is_some());
        let url = url.ok_or_else(|| {
            (StatusCode::FORBIDDEN, format!("the service {name} is not open to this request"))
        })?;

        let mut headers = passed_on(head.headers);
        // A compressed or partial body could be neither rewritten nor masked.
        headers.remove(RANGE);
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        headers.insert(header, credential.clone());
        let proxy =
            self.upstream_for(base).filter(|_| !matches!(base.host_str(), Some("localhost" | "127.0.0.1")));
        let client =
            service.client.get_or_init(|| client(base, proxy)?.build().map_err(unreachable)).clone()?;
        let response = client
            .request(head.method, url)
            .headers(headers)
            .body(Body::wrap(body))
            .send()
            .await
            .map_err(unreachable)?;
        let (mut head, body) = Response::from(response).into_parts();

        // Indexes and redirects name files by the service's own address, and an error may echo the credential.
        let local = self.service_address(port, name);
        let rewrite = |text: &str| text.replace(base.as_str(), &local).replace(token, "[masked]");
        (head.headers, head.version) = (passed_on(head.headers), hyper::Version::HTTP_11);
        for value in head.headers.values_mut() {
            *value = HeaderValue::try_from(rewrite(&String::from_utf8_lossy(value.as_bytes())))
                .map_err(unreachable)?;
        }
        let kind = head.headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or_default();
        if head.status.is_success() && !kind.contains("json") && !kind.contains("html") {
            return Ok(Response::from_parts(head, body));
        }
        let whole = Limited::new(body, MAX_INDEX_BYTES)
            .collect()
            .await
            .map_err(|error| (StatusCode::BAD_GATEWAY, error.to_string()))?;
        head.headers.remove(CONTENT_LENGTH);
        Ok(Response::from_parts(head, rewrite(&String::from_utf8_lossy(&whole.to_bytes())).into()))
    }
}
