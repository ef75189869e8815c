//! The certificate that other devices are shown.

use std::sync::Arc;

use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use sha2::{Digest, Sha256};

/// A certificate with its key.
pub struct Identity {
    /// What a listener needs.
    pub config: Arc<ServerConfig>,
    /// The certificate's SHA-256, as browsers show it.
    pub fingerprint: String,
}

/// Reads a chain of certificates and their key from PEM.
pub fn read(chain: &str, key: &str) -> Result<Identity, String> {
    let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<Result<Vec<_>, _>>();
    let chain = chain.map_err(|error| format!("the certificate is not PEM ({error})"))?;
    let first = chain.first().ok_or("there is no `BEGIN CERTIFICATE` in the certificate's file")?;
    let fingerprint =
        Vec::from_iter(Sha256::digest(first).iter().map(|byte| format!("{byte:02X}"))).join(":");
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
        .map_err(|error| format!("the key is not an unencrypted private key in PEM ({error})"))?;
    #[allow(deprecated, reason = "the other provider adds minutes to every build")]
    let config = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| format!("the key does not go with the certificate ({error})"))?;
    Ok(Identity { config: config.into(), fingerprint })
}

/// A new certificate for these names and addresses, signed by itself, and its key, as PEM. It holds from the start of
/// `year` to the end of the next, as Apple's systems refuse one that lasts over 825 days.
pub fn self_signed(names: &[String], year: i32) -> Result<String, String> {
    let make = || {
        let (mut params, key) = (CertificateParams::new(names)?, KeyPair::generate()?);
        params.distinguished_name.push(DnType::CommonName, "hames web");
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        (params.not_before, params.not_after) =
            (rcgen::date_time_ymd(year - 1, 12, 31), rcgen::date_time_ymd(year + 2, 1, 1));
        Ok(params.self_signed(&key)?.pem() + &key.serialize_pem())
    };
    make().map_err(|error: rcgen::Error| format!("cannot make a certificate: {error}"))
}
