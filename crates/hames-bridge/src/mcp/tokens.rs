//! A remote server's OAuth tokens, in a file that all processes share.
//!
//! It changes only under a lock, and whoever gets the lock reads it again. So a refresh token is used once,
//! and only the authorization server's own refusal removes it.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hames_kernel::Secrets;
use hames_protocol::Hash;
use rmcp::transport::auth::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::definition::{Grant, Remote};

/// A token is renewed this many seconds before its end, or halfway if it is short-lived.
const MARGIN: u64 = 30;
const LOCK_POLL: Duration = Duration::from_millis(20);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Kept {
    pub credentials: Option<StoredCredentials>,
    pub client_secret: Option<String>,
    pub metadata: Option<AuthorizationMetadata>,
    /// The server's last refusal, which says where to log in and for which scopes.
    pub challenge: Option<String>,
}

impl Kept {
    fn response(&self) -> Value {
        json!(self.credentials.as_ref().map(|credentials| &credentials.token_response))
    }

    fn token(&self) -> Option<String> {
        self.response()["access_token"].as_str().map(String::from)
    }

    fn is_stale(&self) -> bool {
        let received = self.credentials.as_ref().and_then(|credentials| credentials.token_received_at);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        received
            .zip(self.response()["expires_in"].as_u64())
            .is_some_and(|(received, life)| now.saturating_sub(received) >= life - MARGIN.min(life / 2))
    }
}

#[derive(Clone)]
pub struct Tokens {
    pub remote: Arc<Remote>,
    file: PathBuf,
    secrets: Secrets,
}

impl Tokens {
    /// They belong to the address, so that no other server gets them by taking the name.
    pub fn new(folder: &Path, remote: &Remote, secrets: Secrets) -> Self {
        let owner = format!("{} {}", remote.url, remote.oauth.client_id.as_deref().unwrap_or_default());
        let file = folder.join(format!("{}.json", &Hash::of(owner).to_string()[..32]));
        Self { remote: remote.clone().into(), file, secrets }
    }

    pub fn load(&self) -> Kept {
        let kept: Kept = fs::read(&self.file)
            .ok()
            .and_then(|bytes| serde_json::from_slice(&bytes).ok())
            .unwrap_or_default();
        self.learn(&kept);
        kept
    }

    fn learn(&self, kept: &Kept) {
        let response = kept.response();
        let tokens = ["access_token", "refresh_token"].into_iter().filter_map(|key| response[key].as_str());
        tokens.for_each(|token| self.secrets.learn("an MCP server's token", token));
    }

    fn unwritable(&self, error: io::Error) -> String {
        format!("cannot write {}: {error}", self.file.display())
    }

    pub async fn lock(&self) -> Result<File, String> {
        let folder = DirBuilder::new().recursive(true).mode(0o700).create(self.file.with_file_name(""));
        let file = folder.and_then(|()| File::create(self.file.with_extension("lock")));
        let file = file.map_err(|error| self.unwritable(error))?;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_POLL).await,
                Err(TryLockError::Error(error)) => return Err(self.unwritable(error)),
            }
        }
    }

    pub fn save(&self, _locked: &File, kept: &Kept) -> Result<(), String> {
        self.learn(kept);
        let write = || {
            let mut staged = tempfile::NamedTempFile::new_in(self.file.with_file_name(""))?;
            staged.write_all(&serde_json::to_vec(kept)?)?;
            staged.as_file().sync_data()?;
            Ok(staged.persist(&self.file).map(drop)?)
        };
        write().map_err(|error| self.unwritable(error))
    }

    /// The token to send, if there is one.
    pub async fn current(&self) -> Result<Option<String>, String> {
        let kept = self.load();
        if !kept.is_stale() {
            return Ok(kept.token());
        }
        // The old one may still do. If not, its refusal brings a second try, and that one's error.
        let renewed = self.renew(kept.token(), kept.challenge.as_deref().unwrap_or("Bearer")).await;
        Ok(renewed.ok().flatten().or(kept.token()))
    }

    /// A token other than `refused`, unless that takes a person.
    pub async fn renew(&self, refused: Option<String>, challenge: &str) -> Result<Option<String>, String> {
        let (own, challenge) = (self.clone(), challenge.to_owned());
        // In a task of its own, as a refresh that is dropped halfway loses the log-in.
        let renewal = tokio::spawn(async move {
            let locked = own.lock().await?;
            let mut kept = own.load();
            if kept.token() == refused {
                own.exchange(&mut kept, &challenge).await.map_err(|error| error.to_string())?;
                own.save(&locked, &kept)?;
            }
            Ok(kept.token().filter(|token| Some(token) != refused.as_ref()))
        });
        renewal.await.map_err(|error| error.to_string())?
    }

    async fn exchange(&self, kept: &mut Kept, challenge: &str) -> Result<(), AuthError> {
        let Remote { url, oauth, .. } = &*self.remote;
        let is_machine = oauth.grant == Grant::ClientCredentials;
        if !is_machine && kept.response()["refresh_token"].is_null() {
            return Ok(());
        }
        let (mut manager, store) = self.manager().await?;
        // This also finds the name under which the server wants its tokens.
        let found = manager.resolve_metadata_from_challenge(Some(challenge)).await;
        if is_machine {
            manager.set_metadata(found?.metadata);
            let config = ClientCredentialsConfig::ClientSecret {
                client_id: oauth.client_id.clone().unwrap_or_default(),
                client_secret: oauth.client_secret.clone().unwrap_or_default(),
                scopes: oauth.scopes.clone(),
                resource: Some(url.to_string()),
            };
            manager.validate_client_credentials_metadata(&config)?;
            manager.configure_client_credentials(&config)?;
            manager.exchange_client_credentials(&config).await?;
        } else if let Some((credentials, metadata)) = kept.credentials.clone().zip(kept.metadata.clone()) {
            // Only the server that issued the refresh token gets it.
            manager.set_metadata(metadata);
            let mut client = OAuthClientConfig::new(&credentials.client_id, url.as_str());
            client.client_secret = oauth.client_secret.clone().or(kept.client_secret.clone());
            manager.configure_client(client)?;
            store.save(credentials).await?;
            match manager.refresh_token().await {
                Err(AuthError::TokenRefreshRejected(_)) => store.clear().await?,
                other => drop(other?),
            }
        }
        kept.credentials = store.load().await?;
        Ok(())
    }

    pub async fn manager(&self) -> Result<(AuthorizationManager, InMemoryCredentialStore), AuthError> {
        let (mut manager, store) =
            (AuthorizationManager::new(self.remote.url.clone()).await?, InMemoryCredentialStore::new());
        manager.set_credential_store(store.clone());
        Ok((manager, store))
    }

    /// Keeps a refusal for the next log-in.
    pub async fn note(&self, challenge: &str) -> Result<(), String> {
        let locked = self.lock().await?;
        self.save(&locked, &Kept { challenge: Some(challenge.into()), ..self.load() })
    }

    pub async fn forget(&self) -> Result<(), String> {
        self.save(&self.lock().await?, &Kept::default())
    }
}
