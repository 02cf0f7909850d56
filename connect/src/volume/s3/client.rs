//! Requests to an S3 server. They go to its endpoint and nowhere else: no proxy, and no redirect.

use std::time::Duration;

use deltabus_sql::Result;
use object_store::aws::{AwsAuthorizer, AwsCredential};
use object_store::client::HttpRequestBody;
use ureq::Agent;
use ureq::http::{Request, StatusCode};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::Server;
use super::page::Refusal;
use crate::error::error;
use crate::tls::{authorities, provider};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
/// A page of a thousand of the longest keys, all escaped, has under 4 MiB.
const LARGEST_ANSWER_BYTES: u64 = 64 << 20;

/// An HTTP client for one listing, so that a secret or an authority can be changed while a volume runs.
pub(super) struct Client<'a> {
    server: &'a Server,
    agent: Agent,
    credential: Option<AwsCredential>,
}

fn roots(server: &Server) -> Result<RootCerts> {
    let certificates = match server.endpoint.scheme() {
        "http" => Vec::new(),
        _ => authorities(server.authority.as_deref(), "SSL_CA")?,
    };
    Ok(certificates.iter().map(|der| Certificate::from_der(der).to_owned()).into())
}

impl<'a> Client<'a> {
    pub(super) fn new(server: &'a Server) -> Result<Self> {
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(provider())
            .root_certs(roots(server)?);
        let config = Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_global(Some(REQUEST_TIMEOUT))
            .tls_config(tls.build());
        let credential = match &server.key {
            Some((id, secret)) => {
                Some(AwsCredential { key_id: id.clone(), secret_key: secret.read()?, token: None })
            }
            None => None,
        };
        Ok(Self { server, agent: config.build().into(), credential })
    }

    /// The body of the answer, if that is a success.
    pub(super) fn get(&self, url: &str) -> Result<Vec<u8>> {
        let endpoint = &self.server.endpoint;
        let mut request = Request::get(url)
            .body(HttpRequestBody::empty())
            .map_err(|cause| error!("cannot make a request of {url}: {cause}"))?;
        if let Some(credential) = &self.credential {
            AwsAuthorizer::new(credential, "s3", &self.server.region)
                .try_authorize(&mut request, None)
                .map_err(|cause| error!("cannot sign a request: {cause}"))?;
        }
        let failed = |cause| error!("no answer from {endpoint}: {cause}");
        let mut answer = self.agent.run(request.map(drop)).map_err(failed)?;
        let body = answer.body_mut().with_config().limit(LARGEST_ANSWER_BYTES).read_to_vec();
        let advice = match answer.status() {
            StatusCode::OK => return body.map_err(failed),
            StatusCode::FORBIDDEN if self.credential.is_none() => {
                "; there is no ACCESS_KEY_ID, so the request was not signed"
            }
            status if status.is_redirection() => "; check ENDPOINT and REGION",
            _ => "",
        };
        let reason = body.ok().and_then(|body| Refusal::parse(&body));
        let reason = reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
        Err(error!("{endpoint} answers {}{reason}{advice}", answer.status()))
    }
}
