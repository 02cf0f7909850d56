//! Who may connect to whom, and how that is protected.

use std::fmt;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use subtle::ConstantTimeEq;

use crate::{Error, Result};

const MAX_TOKEN_BYTES: usize = 1 << 10;

/// How connections are protected. Any address but loopback needs TLS, with a token or client
/// certificates. Without either, a follower on loopback must be of the bus's owner, of the server's user or of root.
///
/// A node with a certificate serves TLS. One with an authority connects by TLS, and when it serves
/// demands a client certificate from that authority.
#[derive(Clone, Default)]
pub struct Security {
    token: Option<Vec<u8>>,
    command_token: Option<Vec<u8>>,
    /// The files of the chain of certificates and of its private key.
    certificate: Option<(PathBuf, PathBuf)>,
    authority: Option<PathBuf>,
    pub(crate) insecure: bool,
}

type Certificates = Vec<CertificateDer<'static>>;

impl Security {
    /// The secret that a follower must show its leader.
    pub fn token(self, token: impl Into<Vec<u8>>) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    /// The secret that a client must show to send commands. A node without one takes none. It differs from the
    /// [`token`](Self::token), so a follower cannot send, and a client cannot follow a node that has both.
    pub fn command_token(self, token: impl Into<Vec<u8>>) -> Self {
        Self { command_token: Some(token.into()), ..self }
    }

    /// The PEM files of this node's chain of certificates and of its private key.
    pub fn certificate(self, chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { certificate: Some((chain.into(), key.into())), ..self }
    }

    /// The PEM file of the authorities that this node trusts.
    pub fn authority(self, path: impl Into<PathBuf>) -> Self {
        Self { authority: Some(path.into()), ..self }
    }

    /// Allows any address with no protection, for a network that has its own.
    pub fn insecure(self) -> Self {
        Self { insecure: true, ..self }
    }

    pub(crate) fn token_to_send(&self) -> Vec<u8> {
        self.token.clone().unwrap_or_default()
    }

    pub(crate) fn admits(&self, received: &[u8]) -> bool {
        self.token.as_ref().is_none_or(|token| token.ct_eq(received).into())
    }

    /// Whether nothing but being on this host lets a follower in.
    pub(crate) fn trusts_loopback(&self) -> bool {
        self.token.is_none() && self.authority.is_none() && !self.insecure
    }

    pub(crate) fn command_token_to_send(&self) -> Vec<u8> {
        self.command_token.clone().unwrap_or_default()
    }

    /// Checks the token of a client, and gives the cause to tell it otherwise.
    pub(crate) fn admit_client(&self, received: &[u8]) -> Result<(), &'static str> {
        match &self.command_token {
            Some(token) if token.ct_eq(received).into() => Ok(()),
            Some(_) => Err("the command token is wrong or missing"),
            None => Err("this node takes no commands; give it a command token to allow them"),
        }
    }

    /// The TLS configuration to serve with at `address`, or None to serve plainly.
    pub(crate) fn server(&self, address: SocketAddr) -> Result<Option<Arc<ServerConfig>>> {
        self.check_token()?;
        if self.certificate.is_none() || self.token.is_none() && self.authority.is_none() {
            let needs = "a TLS certificate, and a token or an authority for client certificates";
            self.allow_unprotected(address, needs)?;
        }
        let Some((chain, key)) = &self.certificate else {
            let cause = "a server with a TLS authority needs a certificate of its own";
            return if self.authority.is_some() {
                Err(Error::Invalid(cause.into()))
            } else {
                Ok(None)
            };
        };
        let chain = certificates(chain)?;
        let key = private_key(key)?;
        let verifier = match self.roots()? {
            Some(roots) => WebPkiClientVerifier::builder_with_provider(roots, provider()).build(),
            None => Ok(WebPkiClientVerifier::no_client_auth()),
        };
        let builder = ServerConfig::builder_with_provider(provider());
        let builder = builder.with_safe_default_protocol_versions().map_err(unusable)?;
        let builder = builder.with_client_cert_verifier(verifier.map_err(unusable)?);
        Ok(Some(builder.with_single_cert(chain, key).map_err(unusable)?.into()))
    }

    /// The TLS configuration to connect with, or None to connect plainly.
    pub(crate) fn client(&self) -> Result<Option<Arc<ClientConfig>>> {
        self.check_token()?;
        let Some(roots) = self.roots()? else {
            let cause = "a node with a TLS certificate needs an authority to check its leader's";
            return if self.certificate.is_some() {
                Err(Error::Invalid(cause.into()))
            } else {
                Ok(None)
            };
        };
        let builder = ClientConfig::builder_with_provider(provider());
        let builder = builder.with_safe_default_protocol_versions().map_err(unusable)?;
        let builder = builder.with_root_certificates(roots);
        let config = match &self.certificate {
            Some((chain, key)) => {
                builder.with_client_auth_cert(certificates(chain)?, private_key(key)?)
            }
            None => Ok(builder.with_no_client_auth()),
        };
        Ok(Some(config.map_err(unusable)?.into()))
    }

    /// Checks that this node may connect to each of `addresses`.
    pub(crate) fn check_destinations(&self, addresses: &[SocketAddr]) -> Result<()> {
        if self.authority.is_some() {
            return Ok(());
        }
        let needs = "TLS, with an authority to check the certificate there";
        addresses.iter().try_for_each(|&address| self.allow_unprotected(address, needs))
    }

    fn allow_unprotected(&self, address: SocketAddr, needs: &'static str) -> Result<()> {
        if self.insecure || address.ip().to_canonical().is_loopback() {
            return Ok(());
        }
        Err(Error::Unprotected { address: address.to_string(), needs })
    }

    fn check_token(&self) -> Result<()> {
        let mut tokens = self.token.iter().chain(&self.command_token);
        let cause = if tokens.any(|token| !(1..=MAX_TOKEN_BYTES).contains(&token.len())) {
            "the token must have 1 to 1,024 bytes"
        } else if self.token.is_some() && self.token == self.command_token {
            "the command token must differ from the followers' token"
        } else {
            return Ok(());
        };
        Err(Error::Invalid(cause.into()))
    }

    /// This node's chain of certificates, and its private key in PEM.
    pub(crate) fn certificate_and_pem_key(&self) -> Result<Option<(Certificates, Vec<u8>)>> {
        let Some((chain, key)) = &self.certificate else { return Ok(None) };
        let chain = certificates(chain)?;
        private_key(key)?;
        let pem = std::fs::read(key).map_err(pem::Error::Io);
        Ok(Some((chain, pem.map_err(|error| unreadable(key, "private key", &error))?)))
    }

    pub(crate) fn authorities(&self) -> Result<Option<Certificates>> {
        self.authority.as_deref().map(certificates).transpose()
    }

    fn roots(&self) -> Result<Option<Arc<RootCertStore>>> {
        let Some(authorities) = self.authorities()? else { return Ok(None) };
        let mut roots = RootCertStore::empty();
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

fn certificates(path: &Path) -> Result<Certificates> {
    let failed = |error| unreadable(path, "certificate", &error);
    let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    let all: Certificates = read.map_err(failed)?;
    if all.is_empty() { Err(failed(pem::Error::NoItemsFound)) } else { Ok(all) }
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_file(path).map_err(|error| unreadable(path, "private key", &error))
}

/// The parser's own messages are left out: they may quote the file, which may be a secret.
fn unreadable(path: &Path, what: &str, error: &pem::Error) -> Error {
    unusable(match error {
        pem::Error::Io(cause) => format!("cannot read {}: {cause}", path.display()),
        _ => format!("{} holds no {what} in PEM", path.display()),
    })
}

pub(crate) fn unusable(cause: impl ToString) -> Error {
    Error::TlsFiles { cause: cause.to_string() }
}

impl fmt::Debug for Security {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Security").field("insecure", &self.insecure).finish_non_exhaustive()
    }
}
