//! What the connectors that use rustls share: its cryptography, and the authorities to trust.

use std::path::Path;
use std::sync::Arc;

use deltabus_sql::Result;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::error::{error, fail};

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but builds in seconds with any C compiler"
)]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The authorities in the PEM `file` that `option` has named, or else the system's.
pub(crate) fn authorities(
    file: Option<&Path>,
    option: &str,
) -> Result<Vec<CertificateDer<'static>>> {
    let Some(path) = file else { return Ok(rustls_native_certs::load_native_certs().certs) };
    let certificates: Vec<CertificateDer<'static>> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|cause| error!("cannot read {}, which {option} names: {cause}", path.display()))?;
    if certificates.is_empty() {
        fail!("{}, which {option} names, has no certificate in PEM", path.display());
    }
    Ok(certificates)
}
