use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, PublicKeyData,
    SigningKey,
};

/// A new authority, and what it has signed for `localhost` and `127.0.0.1`, as PEM files.
#[derive(Debug)]
pub struct Certificates {
    /// The authority's certificate.
    pub authority: PathBuf,
    /// The server's certificate.
    pub certificate: PathBuf,
    /// The server's key, which only its owner can read.
    pub key: PathBuf,
}

impl Certificates {
    /// Writes them into `folder`.
    pub fn new(folder: &Path) -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "deltabus test authority");
        let issuer = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let server = CertificateParams::new(["localhost".into(), "127.0.0.1".into()]).unwrap();
        let key = KeyPair::generate().unwrap();
        let write = |name: &str, pem: String| {
            let path = folder.join(name);
            fs::write(&path, pem).unwrap();
            path
        };
        let files = Self {
            authority: write("authority.pem", issuer.pem()),
            certificate: write("server.pem", server.signed_by(&key, &issuer).unwrap().pem()),
            key: write("server.key", key.serialize_pem()),
        };
        fs::set_permissions(&files.key, fs::Permissions::from_mode(0o600)).unwrap();
        files
    }

    /// Puts a self-signed certificate of X.509 version 1, as old recipes make, in place of the server's.
    pub fn use_version_1(&self) {
        const SEQUENCE: u8 = 0x30;
        let der = |tag: u8, parts: &[&[u8]]| {
            let body = parts.concat();
            let header = match (body.len() as u16).to_be_bytes() {
                [0, short @ ..0x80] => vec![tag, short],
                [0, low] => vec![tag, 0x81, low],
                [high, low] => vec![tag, 0x82, high, low],
            };
            [header, body].concat()
        };
        let key = KeyPair::from_pem(&fs::read_to_string(&self.key).unwrap()).unwrap();
        let ecdsa_with_sha256 =
            der(SEQUENCE, &[&der(6, &[&[0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 3, 2]])]);
        let common_name = der(SEQUENCE, &[&der(6, &[&[0x55, 4, 3]]), &der(12, &[b"localhost"])]);
        let name = der(SEQUENCE, &[&der(0x31, &[&common_name])]);
        let validity =
            der(SEQUENCE, &[&der(23, &[b"200101000000Z"]), &der(23, &[b"490101000000Z"])]);
        let serial = der(2, &[&[1]]);
        let signed = der(
            SEQUENCE,
            &[&serial, &ecdsa_with_sha256, &name, &validity, &name, &key.subject_public_key_info()],
        );
        let signature = der(3, &[&[0], &key.sign(&signed).unwrap()]);
        let certificate = der(SEQUENCE, &[&signed, &ecdsa_with_sha256, &signature]);
        fs::write(&self.certificate, pem::encode(&pem::Pem::new("CERTIFICATE", certificate)))
            .unwrap();
    }
}
