//! TLS for a connection to PostgreSQL.

use std::sync::Arc;

use deltabus_sql::Result;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore, SignatureScheme,
};

use crate::capture::{Endpoint, Tls};
use crate::tls::{authorities, provider};

pub(super) fn client(endpoint: &Endpoint) -> Result<ClientConnection> {
    let provider = provider();
    let unverified = Arc::new(AnyCertificate(provider.signature_verification_algorithms));
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(|cause| endpoint.unreachable(cause))?;
    let builder = match endpoint.tls {
        Tls::Verified => builder.with_root_certificates(roots(endpoint)?),
        _ => builder.dangerous().with_custom_certificate_verifier(unverified),
    };
    let name =
        ServerName::try_from(endpoint.host.clone()).map_err(|cause| endpoint.unreachable(cause))?;
    ClientConnection::new(builder.with_no_client_auth().into(), name)
        .map_err(|cause| endpoint.unreachable(cause))
}

fn roots(endpoint: &Endpoint) -> Result<RootCertStore> {
    let certificates = authorities(endpoint.authority.as_deref(), "'ssl.ca'")
        .map_err(|cause| endpoint.unreachable(cause))?;
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(certificates);
    Ok(store)
}

/// What `prefer` and `require` mean to every PostgreSQL client: encryption, and no proof of who answers.
/// A signature by a key that anybody may have proves nothing, so the certificate is not even parsed, which
/// would refuse those of X.509 version 1.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
