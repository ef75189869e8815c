//! All that follows from the fleet's one secret: tokens, keys, and the encryption of what waits in the database.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};
use serde::Serialize;
use serde::de::DeserializeOwned;

const SHORTEST: usize = 32;
/// The first byte of what is encrypted.
const VERSION: u8 = 1;

pub struct Vault(hmac::Key);

fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("the system gives random numbers");
    bytes
}

/// Chosen by the sender of a row, so that inserting it twice adds it once.
pub fn new_id() -> i64 {
    i64::from_le_bytes(random()) & i64::MAX
}

impl Vault {
    pub fn new(secret: &str) -> Result<Self, String> {
        if secret.trim().len() < SHORTEST {
            return Err(format!(
                "HAMES_FLEET_SECRET needs {SHORTEST} or more characters, the same in all of the fleet; `openssl rand -hex 32` makes one"
            ));
        }
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, secret.trim().as_bytes())))
    }

    /// A secret of 32 bytes for one purpose, as text.
    pub fn derive(&self, purpose: &str) -> String {
        BASE64.encode(hmac::sign(&self.0, purpose.as_bytes()))
    }

    fn key(&self, tenant: &str) -> LessSafeKey {
        let bytes = hmac::sign(&self.0, format!("encryption {tenant}").as_bytes());
        LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, bytes.as_ref()).expect("both have 32 bytes"))
    }

    pub fn encrypt(&self, tenant: &str, value: &(impl Serialize + ?Sized)) -> Result<Vec<u8>, String> {
        let (nonce, mut bytes) =
            (random::<NONCE_LEN>(), serde_json::to_vec(value).map_err(|error| error.to_string())?);
        let sealed = self.key(tenant).seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::empty(),
            &mut bytes,
        );
        sealed
            .map(|()| [&[VERSION], &nonce[..], &bytes].concat())
            .map_err(|_| "it is too large to encrypt".into())
    }

    pub fn decrypt<T: DeserializeOwned>(&self, tenant: &str, bytes: &[u8]) -> Result<T, String> {
        let open = || {
            let (nonce, rest) = bytes.strip_prefix(&[VERSION])?.split_first_chunk()?;
            let (nonce, mut rest) = (Nonce::assume_unique_for_key(*nonce), rest.to_vec());
            serde_json::from_slice(self.key(tenant).open_in_place(nonce, Aad::empty(), &mut rest).ok()?).ok()
        };
        open().ok_or("this was stored with another HAMES_FLEET_SECRET, or by a newer hames-fleet; give all of the fleet the same of both".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_secret_and_tenant_read_what_is_unchanged() {
        let vault = |letter: &str| Vault::new(&letter.repeat(32)).unwrap();
        let bytes = vault("a").encrypt("acme", "sk-key").unwrap();
        let read = |vault: Vault, tenant, bytes: &[u8]| vault.decrypt::<String>(tenant, bytes).ok();
        assert_eq!(read(vault("a"), "acme", &bytes).as_deref(), Some("sk-key"));
        assert_eq!((read(vault("b"), "acme", &bytes), read(vault("a"), "rival", &bytes)), (None, None));
        for at in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[at] ^= 1;
            assert_eq!(
                (read(vault("a"), "acme", &changed), read(vault("a"), "acme", &bytes[..at])),
                (None, None)
            );
        }
    }
}
