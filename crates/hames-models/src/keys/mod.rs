//! Where a request's key comes from. Keys live in memory and in the user's key files, and nowhere else.

mod aws;
mod command;
mod stored;

use std::time::{Duration, Instant};

use hames_kernel::parts::{ModelError, ModelErrorKind, ModelEvent};
use hames_protocol::Hash;
use reqwest::header::{AUTHORIZATION, HeaderName, HeaderValue};
pub use stored::KeyFiles;
use tokio::sync::Mutex;

use crate::Variables;
use crate::codecs::Api;
use crate::providers::{Login, Providers, Settings, address, variable};

/// Cloud log-ins hand out tokens with at least five minutes left.
const LIFETIME: Duration = Duration::from_secs(4 * 60);

enum Source {
    Nothing,
    Fixed(String),
    Command(String),
    Aws,
    Minted(Mint, String),
}

pub struct Credential {
    source: Source,
    /// Where the key is from, or where it was looked for.
    pub place: String,
    header: HeaderName,
    variables: Variables,
    fetched: Mutex<Option<(String, Instant)>>,
}

/// Makes a token that names the agent to an audience.
pub type Mint = std::sync::Arc<dyn Fn(&str) -> String + Send + Sync>;

pub type Header = (HeaderName, HeaderValue);

impl Credential {
    /// The first of: `key_command`, the `key_env` variables, `hames login`'s file, the cloud's log-in.
    pub fn find(
        provider: &str,
        settings: &Settings,
        Providers { variables, data_folder, mint, .. }: &Providers,
    ) -> Result<Self, String> {
        let names = settings.key_env.as_ref().map_or(&[][..], |names| names.as_slice());
        if !names.iter().all(|name| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')) {
            return Err("`key_env` takes the name of a variable, and not the key itself".into());
        }
        let set = names.iter().find_map(|name| Some((name, variable(variables, name)?)));
        let run = |command: &str, place: &str| (Source::Command(command.into()), place.to_owned(), true);
        let (source, place, is_token) = match (&settings.key_command, set) {
            _ if matches!(settings.login, Some(Login::Identity)) => {
                let audience = address(settings.base_url.as_deref().unwrap_or_default(), variables)?;
                (Source::Minted(mint()?, audience), "the agent's identity (`hames identity`)".into(), true)
            }
            (Some(command), _) => (Source::Command(command.clone()), "key_command".into(), false),
            (_, Some((name, key))) => (Source::Fixed(key.into()), name.clone(), name.contains("TOKEN")),
            _ => match (KeyFiles::new(data_folder).get(provider)?, settings.login) {
                (Some(key), _) => (Source::Fixed(key), format!("`hames login {provider}`"), false),
                (_, Some(Login::Aws)) => (Source::Aws, "the AWS log-in (`aws sso login`)".into(), true),
                (_, Some(Login::Gcloud)) => run(
                    "gcloud auth application-default print-access-token 2>/dev/null || gcloud auth print-access-token",
                    "the Google Cloud log-in (`gcloud auth application-default login`)",
                ),
                (_, Some(Login::Azure)) => run(
                    "az account get-access-token --scope https://cognitiveservices.azure.com/.default --query accessToken --output tsv",
                    "the Azure log-in (`az login`)",
                ),
                (_, None | Some(Login::Identity)) => {
                    (Source::Nothing, names.first().cloned().unwrap_or("key_env".into()), false)
                }
            },
        };
        let header = match (&settings.key_header, settings.api.unwrap_or_default()) {
            (Some(name), _) => {
                name.parse().map_err(|_| format!("key_header: {name:?} is not a header's name"))?
            }
            (_, Api::Messages) if !is_token => HeaderName::from_static("x-api-key"),
            (_, Api::Gemini) if !is_token => HeaderName::from_static("x-goog-api-key"),
            _ => AUTHORIZATION,
        };
        let runs = matches!(source, Source::Command(_) | Source::Aws);
        let variables = if runs { (*variables).clone() } else { Variables::new() };
        let credential = Self { source, place, header, variables, fetched: Mutex::default() };
        if let Source::Fixed(key) = &credential.source {
            credential.value(key)?;
        }
        Ok(credential)
    }

    pub fn is_missing(&self) -> bool {
        matches!(self.source, Source::Nothing)
    }

    /// Sixteen bits that change with the account: enough to notice a switch, and too few to reveal a key.
    pub fn account(&self) -> String {
        let mark = match &self.source {
            Source::Nothing | Source::Minted(..) => return String::new(),
            Source::Fixed(text) | Source::Command(text) => text,
            Source::Aws => variable(&self.variables, "AWS_PROFILE").unwrap_or_default(),
        };
        Hash::of(format!("hames account\n{mark}")).to_string()[..4].into()
    }

    /// What to do when the provider refuses it.
    pub fn remedy(&self) -> String {
        match self.source {
            Source::Nothing => format!("set {}, or check the headers that carry the key", self.place),
            _ => format!("check the key from {}", self.place),
        }
    }

    /// The header that carries the key. A key that had to be fetched is added to `events`, to be masked.
    pub async fn header(&self, events: &mut Vec<ModelEvent>) -> Result<Option<Header>, ModelError> {
        let fatal = |message: String| ModelError::new(ModelErrorKind::Fatal, message);
        let mut fetched = self.fetched.lock().await;
        let key = match (&self.source, fetched.as_ref().filter(|(_, at)| at.elapsed() < LIFETIME)) {
            (Source::Nothing, _) => return Ok(None),
            (Source::Fixed(key), _) | (_, Some((key, _))) => key,
            (source, None) => {
                let key = match source {
                    Source::Command(command) => command::run(command, &self.variables).await,
                    Source::Minted(mint, audience) => Ok(mint(audience)),
                    _ => aws::token(&self.variables).await,
                };
                let key = key.map_err(|why| fatal(format!("cannot get a key from {}: {why}", self.place)))?;
                events.push(ModelEvent::Secret(key.clone()));
                &fetched.insert((key, Instant::now())).0
            }
        };
        Ok(Some((self.header.clone(), self.value(key).map_err(fatal)?)))
    }

    /// Drops a fetched key, and says whether there was one.
    pub async fn forget(&self) -> bool {
        self.fetched.lock().await.take().is_some()
    }

    fn value(&self, key: &str) -> Result<HeaderValue, String> {
        let scheme = if self.header == AUTHORIZATION { "Bearer " } else { "" };
        let value =
            HeaderValue::try_from(format!("{scheme}{key}")).ok().filter(|value| value.to_str().is_ok());
        let mut value = value.ok_or_else(|| {
            format!(
                "the key from {} holds a line break or a character that no key has; copy it again",
                self.place
            )
        })?;
        value.set_sensitive(true);
        Ok(value)
    }
}
