//! Where the brokers are, and how to get in.

use deltabus_sql::Result;
use rdkafka::ClientConfig;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::BaseConsumer;

use super::events::{ClientEvents, ID_LOG};
use crate::error::{error, fail, transient};
use crate::options::{Options, Password, is_loopback};

const PROTOCOLS: [&str; 4] = ["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"];
const MECHANISMS: [&str; 3] = ["plain", "scram-sha-256", "scram-sha-512"];
const TLS_FILES: [&str; 3] = ["ssl.ca.location", "ssl.certificate.location", "ssl.key.location"];

pub(super) struct ClientSettings {
    /// The brokers, as messages name them.
    servers: String,
    /// All but the password.
    config: ClientConfig,
    password: Option<Password>,
}

/// Each broker's protocol if it has one, as in `SSL://host:port`, and its host.
fn brokers(list: &str) -> impl Iterator<Item = (Option<&str>, &str)> {
    list.split([',', ' ']).filter(|broker| !broker.is_empty()).map(|broker| {
        let (protocol, address) = broker.split_once("://").unzip();
        let address = address.unwrap_or(broker);
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        (protocol, host.trim_matches(['[', ']']))
    })
}

/// The one protocol that the option and the brokers' addresses name, if they name any.
fn asked_protocol(option: Option<String>, servers: &str) -> Result<Option<String>> {
    let mut named = brokers(servers).filter_map(|(protocol, _)| protocol).map(str::to_lowercase);
    named.try_fold(option, |asked, named| match asked {
        _ if !PROTOCOLS.contains(&named.as_str()) => {
            Err(error!("'bootstrap.servers' has {named}://, which is no protocol of Kafka's"))
        }
        Some(asked) if asked != named => Err(error!(
            "'bootstrap.servers' has {named}://, and the protocol is also given as {asked}"
        )),
        _ => Ok(Some(named)),
    })
}

impl ClientSettings {
    pub(super) fn take(options: &mut Options) -> Result<Self> {
        let servers = options.take("bootstrap.servers").filter(|list| !list.trim().is_empty());
        let servers = servers.ok_or_else(|| {
            error!("Kafka needs 'bootstrap.servers', or a connection with BOOTSTRAP_SERVERS")
        })?;
        let mut one_of = |key: &str, names: &[&str]| {
            let what = format!("one of '{}'", names.join("', '").to_uppercase());
            options.parsed(key, &what, |name: &String| names.contains(&name.as_str()))
        };
        let protocol = one_of("security.protocol", &PROTOCOLS)?;
        let mechanism = one_of("sasl.mechanism", &MECHANISMS)?;
        let user = options.take("sasl.username");
        let asked = asked_protocol(protocol, &servers)?;
        let is_tls_implied =
            asked.is_none() && !brokers(&servers).all(|(_, host)| is_loopback(host));
        let protocol = asked.unwrap_or_else(|| {
            match (is_tls_implied, &user) {
                (false, _) => "plaintext",
                (true, None) => "ssl",
                (true, Some(_)) => "sasl_ssl",
            }
            .into()
        });
        let password = options.password()?;

        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", &servers)
            .set("security.protocol", &protocol)
            .set("client.id", options.take("client.id").unwrap_or("deltabus".into()))
            .set("allow.auto.create.topics", "false")
            .set("enable.metrics.push", "false")
            .set("socket.keepalive.enable", "true")
            // This is also how often it says that all brokers are down.
            .set("reconnect.backoff.max.ms", "1000")
            .set_log_level(RDKafkaLogLevel::Error);
        match (protocol.starts_with("sasl"), user, &password) {
            (true, Some(user), Some(_)) => {
                let mechanism = mechanism.unwrap_or(MECHANISMS[0].into()).to_uppercase();
                config.set("sasl.mechanism", mechanism).set("sasl.username", user);
            }
            (true, ..) => {
                fail!("SASL needs 'sasl.username', and 'password.env' or 'password.file'");
            }
            (false, None, None) if mechanism.is_none() => {}
            (false, ..) => {
                fail!(
                    "a user and a password need 'security.protocol' = 'SASL_SSL' or 'SASL_PLAINTEXT'"
                );
            }
        }
        for (key, path) in TLS_FILES.iter().filter_map(|&key| Some((key, options.take(key)?))) {
            // Whoever names a certificate believes that the connection is encrypted.
            if !protocol.ends_with("ssl") {
                fail!("'{key}' needs 'security.protocol' = 'SSL' or 'SASL_SSL'");
            }
            config.set(key, path);
        }
        let servers = if is_tls_implied {
            format!(
                "{servers} (with verified TLS, as is usual off loopback; see 'security.protocol')"
            )
        } else {
            servers
        };
        Ok(Self { servers, config, password })
    }

    /// A client with further `settings`. It connects when it is first used.
    pub(super) fn client<T: FromClientConfigAndContext<ClientEvents>>(
        &self,
        settings: &[(&str, &str)],
    ) -> Result<T> {
        self.open(self.config.clone(), settings)
    }

    /// A consumer that joins no group, never stores or resets offsets by itself, and learns topics' ids.
    pub(super) fn consumer(&self, settings: &[(&str, &str)]) -> Result<BaseConsumer<ClientEvents>> {
        let mut config = self.config.clone();
        config
            .set("isolation.level", "read_committed")
            .set("auto.offset.reset", "error")
            .set("enable.auto.commit", "false")
            .set("enable.auto.offset.store", "false")
            .set("enable.partition.eof", "true")
            .set("check.crcs", "true")
            .set("fetch.queue.backoff.ms", "10")
            .set("debug", ID_LOG)
            .set_log_level(RDKafkaLogLevel::Debug);
        self.open(config, settings)
    }

    fn open<T: FromClientConfigAndContext<ClientEvents>>(
        &self,
        mut config: ClientConfig,
        settings: &[(&str, &str)],
    ) -> Result<T> {
        for &(key, value) in settings {
            config.set(key, value);
        }
        if let Some(password) = &self.password {
            config.set("sasl.password", password.read()?);
        }
        // A certificate's file may yet appear.
        config
            .create_with_context(ClientEvents::new(&self.servers))
            .map_err(|cause| transient!("cannot make a Kafka client: {cause}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn protocol(servers: &str, more: &[(&str, &str)]) -> Result<String> {
        let all = more.iter().copied().chain([("bootstrap.servers", servers)]);
        let mut options = Options(all.map(|(key, value)| (key.into(), value.into())).collect());
        Ok(ClientSettings::take(&mut options)?.config.get("security.protocol").unwrap().into())
    }

    #[test]
    fn tls_is_used_off_loopback_unless_less_is_asked_for() {
        let login = [("sasl.username", "u"), ("password.env", "P")];
        for (servers, more, expected) in [
            ("localhost:9092, [::1]:9092,127.0.0.1", &[][..], "plaintext"),
            ("localhost:9092,broker.invalid:9092", &[], "ssl"),
            ("broker.invalid", &login, "sasl_ssl"),
            ("broker.invalid", &[("security.protocol", "PLAINTEXT")], "plaintext"),
            ("PLAINTEXT://broker.invalid:9092", &[], "plaintext"),
            ("SSL://localhost:9092", &[], "ssl"),
        ] {
            assert_eq!(protocol(servers, more).unwrap(), expected, "{servers}");
        }
        assert!(protocol("SSL://localhost:9092", &[("security.protocol", "PLAINTEXT")]).is_err());
        assert!(protocol("https://localhost:9092", &[]).is_err());
    }
}
