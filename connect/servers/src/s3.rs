use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use ring::{digest, hmac};
use rustix::process::Signal;
use tempfile::TempDir;
use ureq::Agent;
use ureq::http::Request;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::process::Process;
use crate::{Certificates, free_port};

/// A MinIO server with no buckets. It listens on one port, and contacts nothing.
#[derive(Debug)]
pub struct S3 {
    // It is dropped before its folder.
    process: Option<Process>,
    folder: TempDir,
    agent: Agent,
    address: String,
    /// The server's URL, on 127.0.0.1.
    pub endpoint: String,
    /// What it proves itself with, if it has TLS.
    pub certificates: Certificates,
}

fn program() -> PathBuf {
    let own = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/servers/s3/bin/minio");
    if own.exists() { own } else { "minio".into() }
}

fn hex(bytes: impl AsRef<[u8]>) -> String {
    bytes.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn escaped(path: &str) -> String {
    let escape = |byte: u8| match byte {
        b'-' | b'.' | b'_' | b'~' | b'/' => char::from(byte).into(),
        _ if byte.is_ascii_alphanumeric() => char::from(byte).into(),
        _ => format!("%{byte:02X}"),
    };
    path.bytes().map(escape).collect()
}

impl S3 {
    /// The id of the access key that may do anything.
    pub const KEY_ID: &str = "deltabus-admin";
    /// The secret of the server's only access key.
    pub const SECRET: &str = "wR7/quince+Lantern42";
    /// The only region that it takes in a signature.
    pub const REGION: &str = "test-north-1";

    /// Starts one that speaks plain HTTP.
    pub fn start() -> Self {
        Self::start_as("http")
    }

    /// Starts one that speaks only TLS.
    pub fn start_with_tls() -> Self {
        Self::start_as("https")
    }

    #[allow(deprecated, reason = "ring is the provider that the rest of the workspace builds")]
    fn start_as(scheme: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let certificates = Certificates::new(folder.path());
        let own = folder.path().join("certs");
        fs::create_dir(&own).unwrap();
        if scheme == "https" {
            fs::copy(&certificates.certificate, own.join("public.crt")).unwrap();
            fs::copy(&certificates.key, own.join("private.key")).unwrap();
        }
        let authority = Certificate::from_pem(&fs::read(&certificates.authority).unwrap()).unwrap();
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into())
            .root_certs(RootCerts::new_with_certs(&[authority]));
        // A kept connection would be dead after a restart.
        let config =
            Agent::config_builder().proxy(None).max_idle_connections(0).tls_config(tls.build());
        let address = format!("127.0.0.1:{}", free_port());
        let mut server = Self {
            process: None,
            folder,
            agent: config.build().into(),
            endpoint: format!("{scheme}://{address}"),
            address,
            certificates,
        };
        server.resume();
        server
    }

    /// Starts it again, after a crash.
    pub fn resume(&mut self) {
        let mut command = Command::new(program());
        let folder = self.folder.path();
        command.args(["server", "--address", &self.address, "--certs-dir"]);
        command.args([folder.join("certs"), folder.join("data")]);
        // Whatever else the environment tells MinIO could make it contact something.
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.env("HOME", folder).envs([
            ("MINIO_ROOT_USER", Self::KEY_ID),
            ("MINIO_ROOT_PASSWORD", Self::SECRET),
            ("MINIO_SITE_REGION", Self::REGION),
            ("MINIO_BROWSER", "off"),
            ("MINIO_UPDATE", "off"),
            ("MINIO_CALLHOME_ENABLE", "off"),
        ]);
        let is_ready = || self.request("GET", "", b"").is_ok();
        self.process =
            Some(Process::start(&mut command, &folder.join("log"), Signal::KILL, is_ready));
    }

    /// Kills it.
    pub fn crash(&mut self) {
        self.process = None;
    }

    /// Makes the bucket `bucket`, or writes the object `bucket/key`.
    #[track_caller]
    pub fn put(&self, path: &str, bytes: &[u8]) {
        self.request("PUT", path, bytes).expect(path);
    }

    /// Deletes an object, or a bucket that is empty.
    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.request("DELETE", path, b"").expect(path);
    }

    /// Lets anyone list a bucket.
    pub fn make_public(&self, bucket: &str) {
        let policy = format!(
            r#"{{"Version": "2012-10-17", "Statement": [{{"Effect": "Allow", "Principal": {{"AWS": ["*"]}},
                "Action": ["s3:ListBucket"], "Resource": ["arn:aws:s3:::{bucket}"]}}]}}"#
        );
        self.send("PUT", bucket, "policy=", policy.as_bytes()).unwrap();
    }

    fn request(&self, method: &str, path: &str, body: &[u8]) -> Result<(), ureq::Error> {
        self.send(method, path, "", body)
    }

    /// Signs it with AWS's signature of version 4.
    fn send(&self, method: &str, path: &str, query: &str, body: &[u8]) -> Result<(), ureq::Error> {
        const HEADERS: &str = "host;x-amz-content-sha256;x-amz-date";
        let hash = |bytes: &[u8]| hex(digest::digest(&digest::SHA256, bytes));
        let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ").to_string();
        let scope = format!("{}/{}/s3/aws4_request", &time[..8], Self::REGION);
        let path = escaped(path);
        let content = hash(body);
        let canonical = format!(
            "{method}\n/{path}\n{query}\nhost:{}\nx-amz-content-sha256:{content}\nx-amz-date:{time}\n\n{HEADERS}\n{content}",
            self.address
        );
        let signed = format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", hash(canonical.as_bytes()));
        let sign = |key: Vec<u8>, text: &str| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().to_vec()
        };
        let secret = format!("AWS4{}", Self::SECRET).into_bytes();
        let authorization = format!(
            "AWS4-HMAC-SHA256 Credential={}/{scope}, SignedHeaders={HEADERS}, Signature={}",
            Self::KEY_ID,
            hex(scope.split('/').chain([signed.as_str()]).fold(secret, sign))
        );
        let request = Request::builder()
            .method(method)
            .uri(format!("{}/{path}?{query}", self.endpoint))
            .header("x-amz-content-sha256", content)
            .header("x-amz-date", time)
            .header("authorization", authorization);
        self.agent.run(request.body(body)?).map(drop)
    }
}
