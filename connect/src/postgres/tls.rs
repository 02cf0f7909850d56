//! TLS for a connection to PostgreSQL.

use std::sync::Arc;

use deltabus_sql::Result;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore, SignatureScheme,
};

use crate::capture::{Endpoint, Tls};

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds in seconds with any C compiler"
)]
pub(super) fn client(endpoint: &Endpoint) -> Result<ClientConnection> {
    let provider = Arc::new(crypto::ring::default_provider());
    let unverified = Arc::new(AnyCertificate(provider.signature_verification_algorithms));
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(|cause| endpoint.unreachable(cause))?;
    let builder = match endpoint.tls {
        Tls::Verified => builder.with_root_certificates(authorities(endpoint)?),
        _ => builder.dangerous().with_custom_certificate_verifier(unverified),
    };
    let name =
        ServerName::try_from(endpoint.host.clone()).map_err(|cause| endpoint.unreachable(cause))?;
    ClientConnection::new(builder.with_no_client_auth().into(), name)
        .map_err(|cause| endpoint.unreachable(cause))
}

fn authorities(endpoint: &Endpoint) -> Result<RootCertStore> {
    let certificates =
        match &endpoint.authority {
            None => rustls_native_certs::load_native_certs().certs,
            Some(path) => CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(
                |cause| endpoint.unreachable(format!("cannot read {}: {cause}", path.display())),
            )?,
        };
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(certificates);
    Ok(store)
}

/// What `prefer` and `require` mean to every PostgreSQL client: encryption, and no proof of who answers.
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
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
