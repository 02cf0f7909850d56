//! Who may connect to whom, and how that is protected.

use std::fmt;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use subtle::ConstantTimeEq;

use crate::{Error, Result};

const MAX_TOKEN_BYTES: usize = 1 << 10;

/// Any address but loopback needs TLS, and a token or client certificates with it.
///
/// A node with a certificate serves TLS. One with an authority connects by TLS, and when it serves
/// demands a client certificate from that authority.
#[derive(Clone, Default)]
pub struct Security {
    token: Option<Vec<u8>>,
    identity: Option<(PathBuf, PathBuf)>,
    authority: Option<PathBuf>,
    pub(crate) insecure: bool,
}

type Identity<Key> = (Vec<CertificateDer<'static>>, Key);

impl Security {
    /// The secret that a follower must show its leader.
    pub fn token(self, token: impl Into<Vec<u8>>) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    /// The PEM files of this node's chain of certificates and of its private key.
    pub fn certificate(self, chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { identity: Some((chain.into(), key.into())), ..self }
    }

    /// The PEM file of the authorities that this node trusts.
    pub fn authority(self, path: impl Into<PathBuf>) -> Self {
        Self { authority: Some(path.into()), ..self }
    }

    /// Allows any address with no protection, for a network that has its own.
    pub fn insecure(self) -> Self {
        Self { insecure: true, ..self }
    }

    pub(crate) fn shown_token(&self) -> Vec<u8> {
        self.token.clone().unwrap_or_default()
    }

    pub(crate) fn admits(&self, shown: &[u8]) -> bool {
        self.token.as_ref().is_none_or(|token| token.ct_eq(shown).into())
    }

    /// How to serve at `address`: by TLS, or plainly.
    pub(crate) fn server(&self, address: SocketAddr) -> Result<Option<Arc<ServerConfig>>> {
        self.check_token()?;
        let is_protected =
            self.identity.is_some() && (self.token.is_some() || self.authority.is_some());
        self.check(
            address,
            is_protected,
            "a TLS certificate, and a token or an authority for client certificates",
        )?;
        let Some((chain, key)) = self.identity()? else {
            let missing = || {
                Err(Error::Invalid(
                    "a server with a TLS authority needs a certificate of its own".into(),
                ))
            };
            return self.authority.as_ref().map_or(Ok(None), |_| missing());
        };
        let builder = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(unusable)?;
        let builder = match self.roots()? {
            Some(roots) => builder.with_client_cert_verifier(
                WebPkiClientVerifier::builder_with_provider(roots, provider())
                    .build()
                    .map_err(unusable)?,
            ),
            None => builder.with_no_client_auth(),
        };
        Ok(Some(builder.with_single_cert(chain, key).map_err(unusable)?.into()))
    }

    /// How to connect: by TLS, or plainly.
    pub(crate) fn client(&self) -> Result<Option<Arc<ClientConfig>>> {
        self.check_token()?;
        let Some(roots) = self.roots()? else {
            let missing = || {
                Err(Error::Invalid(
                    "a node with a TLS certificate needs an authority to check its leader's".into(),
                ))
            };
            return self.identity.as_ref().map_or(Ok(None), |_| missing());
        };
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(unusable)?;
        let builder = builder.with_root_certificates(roots);
        Ok(Some(Arc::new(match self.identity()? {
            Some((chain, key)) => builder.with_client_auth_cert(chain, key).map_err(unusable)?,
            None => builder.with_no_client_auth(),
        })))
    }

    pub(crate) fn check_destination(&self, address: SocketAddr) -> Result<()> {
        self.check(
            address,
            self.authority.is_some(),
            "TLS, with an authority to check the certificate there",
        )
    }

    fn check(&self, address: SocketAddr, is_protected: bool, needs: &str) -> Result<()> {
        if is_protected || self.insecure || address.ip().to_canonical().is_loopback() {
            return Ok(());
        }
        Err(Error::Invalid(format!(
            "{address} is not loopback, so it needs {needs}; or allow it with --insecure"
        )))
    }

    fn check_token(&self) -> Result<()> {
        let is_sound =
            self.token.as_ref().is_none_or(|token| (1..=MAX_TOKEN_BYTES).contains(&token.len()));
        if is_sound {
            Ok(())
        } else {
            Err(Error::Invalid("the token must have 1 to 1,024 bytes".into()))
        }
    }

    /// The chain, and the key as its file has it.
    pub(crate) fn identity_pem(&self) -> Result<Option<Identity<Vec<u8>>>> {
        let Some(((chain, _), (_, key))) = self.identity()?.zip(self.identity.as_ref()) else {
            return Ok(None);
        };
        let pem = std::fs::read(key).map_err(|cause| {
            unreadable(key, "private key", &rustls::pki_types::pem::Error::Io(cause))
        })?;
        Ok(Some((chain, pem)))
    }

    fn identity(&self) -> Result<Option<Identity<PrivateKeyDer<'static>>>> {
        let Some((chain, key)) = &self.identity else { return Ok(None) };
        Ok(Some((
            certificates(chain)?,
            PrivateKeyDer::from_pem_file(key)
                .map_err(|error| unreadable(key, "private key", &error))?,
        )))
    }

    pub(crate) fn authorities(&self) -> Result<Option<Vec<CertificateDer<'static>>>> {
        self.authority.as_deref().map(certificates).transpose()
    }

    fn roots(&self) -> Result<Option<Arc<RootCertStore>>> {
        let (Some(authorities), mut roots) = (self.authorities()?, RootCertStore::empty()) else {
            return Ok(None);
        };
        authorities.into_iter().try_for_each(|authority| roots.add(authority)).map_err(unusable)?;
        Ok(Some(roots.into()))
    }
}

#[allow(
    deprecated,
    reason = "it has no post-quantum key exchange, but builds in seconds with any C compiler"
)]
pub(crate) fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let read = read.and_then(|all| {
        if all.is_empty() { Err(rustls::pki_types::pem::Error::NoItemsFound) } else { Ok(all) }
    });
    read.map_err(|error| unreadable(path, "certificate", &error))
}

/// The parser's own messages may quote the file, which may be a secret.
fn unreadable(path: &Path, what: &str, error: &rustls::pki_types::pem::Error) -> Error {
    Error::Invalid(match error {
        rustls::pki_types::pem::Error::Io(cause) => {
            format!("cannot read {}: {cause}", path.display())
        }
        _ => format!("{} holds no {what} in PEM", path.display()),
    })
}

fn unusable(cause: impl fmt::Display) -> Error {
    Error::Invalid(format!("the TLS files cannot be used: {cause}"))
}

impl fmt::Debug for Security {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Security").field("insecure", &self.insecure).finish_non_exhaustive()
    }
}
