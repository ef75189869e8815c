//! An installation's Ed25519 key, and the agents' keys that it certifies.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use hames_kernel::parts::Signer;
use hames_protocol::{AgentCertified, Certificate, Hash, Head, LogSigned, SessionId};
use ring::rand::SystemRandom;
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use serde_json::{Value, json};

use crate::files;

#[derive(Clone)]
struct Key(std::sync::Arc<Ed25519KeyPair>);

impl Key {
    fn from_secret(secret: &str) -> Option<Self> {
        Ed25519KeyPair::from_seed_unchecked(
            &BASE64.decode(secret.trim().trim_start_matches('\u{feff}')).ok()?,
        )
        .ok()
        .map(|pair| Self(pair.into()))
    }

    fn public(&self) -> String {
        BASE64.encode(self.0.public_key())
    }

    fn sign(&self, text: &str) -> String {
        BASE64.encode(self.0.sign(text.as_bytes()))
    }

    fn certify(&self, agent: &Self, session: &SessionId, grant: Value) -> Certificate {
        let mut certificate =
            Certificate { issuer: self.public(), agent: agent.public(), grant, signature: String::new() };
        certificate.signature = self.sign(&certified_text(&certificate, session));
        certificate
    }
}

pub(crate) fn holds(public: &str, text: &str, signature: &str) -> bool {
    let decoded = BASE64.decode(public).ok().zip(BASE64.decode(signature).ok());
    decoded.is_some_and(|(public, signature)| {
        UnparsedPublicKey::new(&ED25519, public).verify(text.as_bytes(), &signature).is_ok()
    })
}

pub(crate) fn certified_text(certificate: &Certificate, session: &SessionId) -> String {
    format!("hames certificate 1\n{session}\n{}\n{}", certificate.agent, certificate.grant)
}

pub(crate) fn signed_text(session: &SessionId, head: Head) -> String {
    format!("hames log 1\n{session}\n{}\n{}", head.seq, head.hash)
}

/// A public key's thumbprint, by RFC 7638.
pub fn key_id(public: &str) -> String {
    BASE64.encode(ring::digest::digest(
        &ring::digest::SHA256,
        format!(r#"{{"crv":"Ed25519","kty":"OKP","x":"{public}"}}"#).as_bytes(),
    ))
}

/// A new private key, as text.
pub fn new_secret() -> io::Result<String> {
    let seed = ring::rand::generate::<[u8; 32]>(&SystemRandom::new())
        .map_err(|_| io::Error::other("the system gives no random numbers"))?;
    Ok(BASE64.encode(seed.expose()))
}

fn new_key() -> io::Result<Key> {
    Key::from_secret(&new_secret()?).ok_or(ErrorKind::InvalidData.into())
}

/// This installation.
pub struct Identity {
    key: Key,
    folder: PathBuf,
}

impl Identity {
    /// With the key in `secret`, or else the one in the data folder, which is made on first use.
    pub fn open(data_folder: &Path, secret: Option<&str>) -> Result<Self, String> {
        let folder = data_folder.join("identity");
        let file = folder.join("private");
        let kept = || {
            if !file.exists() {
                // By a link, so that of two that start at once, both get the first one's key.
                let staged = folder.join(Hash::of(new_secret()?).to_string());
                files::replace(&staged, new_secret()?.as_bytes(), true)?;
                let _ = fs::hard_link(&staged, &file)
                    .or_else(|error| if file.exists() { Err(error) } else { fs::rename(&staged, &file) });
                let _ = fs::remove_file(staged);
            }
            fs::read_to_string(&file)
        };
        let key = match secret {
            Some(secret) => Key::from_secret(secret)
                .ok_or("HAMES_IDENTITY_KEY is empty or not a key; unset it, or give it what `hames identity new` prints")?,
            None => {
                let secret =
                    kept().map_err(|error| files::failure("keep a key in", &file)(error).to_string())?;
                Key::from_secret(&secret).ok_or_else(|| {
                    format!("{} is not a key; remove it, and hames makes a new one", file.display())
                })?
            }
        };
        Ok(Self { key, folder })
    }

    /// Its public keys: the current one, then those that it has retired.
    pub fn public_keys(&self) -> Vec<String> {
        let retired = fs::read_dir(self.folder.join("retired"))
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|file| fs::read_to_string(file.path()).ok());
        let mut retired: Vec<_> = retired.filter(|public| *public != self.key.public()).collect();
        retired.sort();
        [self.key.public()].into_iter().chain(retired).collect()
    }

    /// Those keys as a JSON Web Key Set.
    pub fn jwks(&self) -> Value {
        let jwk = |x: String| json!({"kty": "OKP", "crv": "Ed25519", "alg": "EdDSA", "use": "sig", "kid": key_id(&x), "x": x});
        json!({"keys": self.public_keys().into_iter().map(jwk).collect::<Value>()})
    }

    /// Replaces the key in the data folder. The old one's public half is kept, so that old logs still verify.
    pub fn rotate(self) -> io::Result<()> {
        let public = self.key.public();
        files::replace(
            &self.folder.join("retired").join(Hash::of(&public).to_string()),
            public.as_bytes(),
            true,
        )?;
        files::replace(&self.folder.join("private"), new_secret()?.as_bytes(), true)
    }

    /// A new agent that may do what `grant` says. Its key lives in memory alone.
    pub fn agent(self, grant: Value) -> io::Result<Agent> {
        Ok(Agent { installation: self.key, above: Vec::new(), key: new_key()?, grant })
    }
}

/// One run of one session.
pub struct Agent {
    installation: Key,
    /// The agents that it works for, the root first, each with its grant.
    above: Vec<(Key, Value)>,
    key: Key,
    grant: Value,
}

impl Agent {
    /// An agent that works for this one, with the grant that `narrow` makes of this one's.
    pub fn delegate(&self, narrow: impl FnOnce(&mut Value)) -> io::Result<Self> {
        let (mut above, mut grant) = (self.above.clone(), self.grant.clone());
        above.push((self.key.clone(), grant.clone()));
        narrow(&mut grant);
        Ok(Self { installation: self.installation.clone(), above, key: new_key()?, grant })
    }

    /// A JWT that names this agent and its grant to `audience`. The installation signs it, so that its JWKS verifies it.
    pub fn token(&self, audience: &str, seconds: u64) -> String {
        let (issuer, now) = (
            key_id(&self.installation.public()),
            SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
        );
        let claims = json!({
            "iss": format!("hames:{issuer}"), "sub": key_id(&self.key.public()), "aud": audience, "iat": now, "exp": now + seconds,
            "jti": hames_kernel::new_session_id(), "grant": self.grant,
        });
        let signed = [json!({"alg": "EdDSA", "typ": "JWT", "kid": issuer}), claims]
            .map(|part| BASE64.encode(part.to_string()))
            .join(".");
        format!("{signed}.{}", self.installation.sign(&signed))
    }
}

impl Signer for Agent {
    fn certificate(&self, session: &SessionId) -> AgentCertified {
        let links = self.above.iter().map(|(key, grant)| (key, grant)).chain([(&self.key, &self.grant)]);
        let issuers = [&self.installation].into_iter().chain(self.above.iter().map(|(key, _)| key));
        AgentCertified::new(
            issuers
                .zip(links)
                .map(|(issuer, (key, grant))| issuer.certify(key, session, grant.clone()))
                .collect(),
        )
    }

    fn sign(&self, session: &SessionId, head: Head) -> LogSigned {
        LogSigned::new(self.key.public(), self.key.sign(&signed_text(session, head)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::audit::check_chain;

    #[test]
    fn each_link_of_a_delegation_must_be_signed_by_the_one_before_and_grant_no_more() {
        let ([root, parent, child], session) =
            ([(); 3].map(|()| new_key().unwrap()), hames_kernel::new_session_id());
        let first = root.certify(
            &parent,
            &session,
            json!({"mode": "ask", "allow": ["host(*.a.test)"], "deny": ["command(rm)"]}),
        );
        let holds = |issuer: &Key, grant: Value| {
            check_chain(&[first.clone(), issuer.certify(&child, &session, grant)], &session, &[root.public()])
                .is_ok()
        };
        let narrower =
            json!({"mode": "plan", "allow": ["host(b.a.test)"], "deny": ["command(rm)", "port(1)"]});
        assert!(holds(&parent, narrower.clone()) && !holds(&child, narrower.clone()));
        for (key, wider) in [("mode", json!("auto")), ("allow", json!(["host(*)"])), ("deny", json!([]))] {
            let mut grant = narrower.clone();
            grant[key] = wider;
            assert!(!holds(&parent, grant), "{key}");
        }
    }

    #[test]
    fn a_key_id_is_the_thumbprint_of_rfc_8037() {
        assert_eq!(
            key_id("11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo"),
            "kPrK_qmxVWaYVA9wwBF6Iuo3vVzz7TxHCTwXBygrS4k"
        );
    }
}
