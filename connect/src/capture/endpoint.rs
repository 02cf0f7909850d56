//! Where a database is, and how to prove who connects.

use std::path::PathBuf;

use deltabus_sql::{Error, Result};
use percent_encoding::percent_decode_str;
use url::Url;

use super::logins;
use crate::dialect::Dialect;
use crate::error::{error, fail, transient};
use crate::options::{Options, Password, is_loopback};

/// The parameters of the databases' usual drivers that bear neither on where a connection goes nor on how
/// safe it is. Any other that is not obeyed is refused, since no list of the rest could be complete.
const HARMLESS: &str = "allowmultiqueries applicationname assumeminserverversion autoreconnect \
    binarytransfer cacheprepstmts cacheresultsetmetadata cacheserverconfiguration characterencoding \
    charactersetresults charset clientencoding connectioncollation connectiontimezone connecttimeout \
    createdatabaseifnotexist defaultfetchsize defaultrowfetchsize failoverreadonly \
    fallbackapplicationname keepalives keepalivescount keepalivesidle keepalivesinterval logintimeout \
    maxreconnects nullcatalogmeanscurrent parsetime preparethreshold prepstmtcachesize \
    prepstmtcachesqllimit rewritebatchedinserts rewritebatchedstatements servertimezone sockettimeout \
    stringtype tcpkeepalive tcpnodelay tcpusertimeout tinyint1isbit usecompression usecursorfetch \
    usejdbccomplianttimezoneshift uselegacydatetimecode uselocalsessionstate useserverprepstmts \
    useunicode zerodatetimebehavior";

/// From the weakest to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tls {
    Off,
    /// If the server has it, with any certificate.
    Preferred,
    /// TLS with any certificate.
    Required,
    /// TLS with a certificate that a trusted authority has signed for the host.
    Verified,
}

#[derive(Debug)]
pub(crate) struct Endpoint {
    /// A name or an address. For PostgreSQL it may be the folder of a Unix socket, which starts with a slash.
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) database: String,
    pub(crate) user: String,
    password: Option<Password>,
    pub(crate) tls: Tls,
    /// Whether TLS is verified only because nothing else was asked for.
    is_tls_implied: bool,
    /// The authorities to trust, if not the usual ones.
    pub(crate) authority: Option<PathBuf>,
    /// The ways of logging in that PostgreSQL may ask for.
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    pub(crate) logins: Vec<&'static str>,
}

fn tls_of(mode: &str) -> Result<Tls> {
    Ok(match mode.trim().to_lowercase().replace('_', "-").as_str() {
        "disable" | "disabled" | "false" => Tls::Off,
        "allow" | "prefer" | "preferred" => Tls::Preferred,
        "require" | "required" | "trust" | "true" => Tls::Required,
        "verify-ca" | "verify-full" | "verify-identity" => Tls::Verified,
        _ => {
            fail!("{mode} is no mode of TLS; write disable, prefer, require or verify-full");
        }
    })
}

/// What a URL and the options ask of TLS. Each mode comes with the words that have asked for it.
#[derive(Default)]
struct Demands {
    at_least: Option<(Tls, String)>,
    /// Somebody has said that this much will do.
    enough: Option<(Tls, String)>,
}

impl Demands {
    fn need(&mut self, tls: Tls, words: &str) {
        self.at_least = self.at_least.take().max(Some((tls, words.into())));
    }

    fn settle_for(&mut self, tls: Tls, words: &str) {
        self.enough = self.enough.take().into_iter().chain([(tls, words.into())]).min();
    }

    /// Takes a parameter of the URL, and tells whether it is one about TLS.
    fn take(&mut self, key: &str, value: &str, words: &str, dialect: Dialect) -> Result<bool> {
        let flag = || match value.to_lowercase().as_str() {
            "true" | "yes" | "1" | "" => Ok(true),
            "false" | "no" | "0" => Ok(false),
            _ => Err(error!("the URL has {words}, where true or false belongs")),
        };
        match key {
            "sslmode" => {
                self.need(tls_of(value)?, words);
                self.settle_for(tls_of(value)?, words);
            }
            "ssl" | "usessl" if !flag()? => self.settle_for(Tls::Off, words),
            "ssl" | "usessl" => self.need(Tls::Required, words),
            "requiressl" if flag()? => self.need(Tls::Required, words),
            "verifyservercertificate" if flag()? => self.need(Tls::Verified, words),
            "trustservercertificate" if !flag()? => self.need(Tls::Verified, words),
            "verifyservercertificate" | "trustservercertificate" => {
                self.settle_for(Tls::Required, words);
            }
            // The driver asks for the server's key only when it has no TLS.
            "allowpublickeyretrieval" if dialect == Dialect::Mysql && !flag()? => {
                self.need(Tls::Required, words);
            }
            // These permit what is not done, or forbid it.
            "requiressl" | "allowpublickeyretrieval" => {}
            "channelbinding" | "gssencmode" if ["disable", "prefer"].contains(&value) => {}
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// The strongest mode that anything needs, and otherwise the one that is said to do, or the `usual` one.
    fn mode(&self, usual: Tls) -> Result<Tls> {
        let least = self.at_least.as_ref().map_or(Tls::Off, |(tls, _)| *tls);
        match (&self.at_least, &self.enough) {
            (Some((needed, one)), Some((Tls::Off, other))) if *needed > Tls::Off => {
                Err(error!("{one} and {other} contradict each other; leave one out"))
            }
            (_, enough) => Ok(least.max(enough.as_ref().map_or(usual, |(tls, _)| *tls))),
        }
    }
}

/// Refuses a property of Debezium's that is not obeyed, if it bears on a connection's safety.
pub(super) fn check_ignorable(property: &str) -> Result<()> {
    let name = property.to_lowercase();
    let words =
        ["ssl", "tls", "cert", "auth", "keystore", "truststore", "encrypt", "gss", "binding"];
    if words.iter().any(|word| name.contains(word)) {
        fail!("the property {property} is not supported; use 'ssl.mode' and 'ssl.ca'");
    }
    Ok(())
}

impl Endpoint {
    /// Options beat the URL, except that none makes a connection less safe than the URL asks.
    pub(super) fn of(
        url: &str,
        dialect: Dialect,
        options: &mut Options,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let url = Url::parse(url).map_err(|cause| error!("the 'url' is malformed: {cause}"))?;
        if url.fragment().is_some() {
            fail!("the 'url' has a #, which would hide what follows it; write %23");
        }
        let decoded = |text: &str| {
            Some(percent_decode_str(text).decode_utf8_lossy().into_owned())
                .filter(|text| !text.is_empty())
        };
        let mut user = decoded(url.username());
        let mut demands = Demands::default();
        let mut host = url.host_str().and_then(decoded);
        let mut port = url.port();
        let mut logins = Vec::from(logins::ALL);
        let mut authority = None;
        for (name, value) in url.query_pairs() {
            let key = name.to_lowercase().replace(['-', '_'], "");
            match key.as_str() {
                "user" => user = Some(value.into()),
                "host" if dialect == Dialect::Postgres => host = Some(value.into()),
                "port" if dialect == Dialect::Postgres => {
                    port = Some(
                        value.parse().map_err(|_| error!("the URL's port {value} is no port"))?,
                    );
                }
                "requireauth" if dialect == Dialect::Postgres => {
                    logins::restrict(&mut logins, &value)?;
                }
                "sslrootcert" | "sslca" | "serversslcert" => authority = Some(String::from(value)),
                "ssl" if dialect == Dialect::Postgres && value == "true" => {
                    demands.need(Tls::Required, "ssl=true");
                    demands.settle_for(Tls::Verified, "ssl=true");
                }
                _ if demands.take(&key, &value, &format!("{name}={value}"), dialect)? => {}
                // Another separator than & would hide a parameter in this one's value.
                _ if HARMLESS.split(' ').any(|harmless| harmless == key)
                    && !value.contains('=') =>
                {
                    warnings.push(format!("the URL's parameter {name} has no use here"));
                }
                _ => fail!(
                    "the URL's parameter {name} is not supported; a URL may have user, sslmode and sslrootcert, with & between them"
                ),
            }
        }
        if let Some(mode) = options.take("ssl.mode") {
            let words = format!("'ssl.mode' = '{mode}'");
            demands.need(tls_of(&mode)?, &words);
            demands.enough = Some((tls_of(&mode)?, words));
        }
        let authority = options.take("ssl.ca").or(authority);
        if authority.is_some() {
            demands.need(Tls::Verified, "a file of authorities");
        }
        let password = options.password()?;
        let host = host.ok_or_else(|| error!("the 'url' names no host"))?;
        let host = host.trim_matches(['[', ']']);
        let is_local = is_loopback(host) || dialect == Dialect::Postgres && host.starts_with('/');
        let tls = demands.mode(if is_local { Tls::Preferred } else { Tls::Verified })?;
        Ok(Self {
            host: host.into(),
            port: port.unwrap_or(if dialect == Dialect::Postgres { 5432 } else { 3306 }),
            database: decoded(url.path().trim_start_matches('/')).unwrap_or_default(),
            user: options.take("username").or(options.take("user")).or(user).unwrap_or_default(),
            password,
            logins,
            tls,
            is_tls_implied: tls > demands.mode(Tls::Preferred)?,
            // That is libpq's word for the system's authorities.
            authority: authority.filter(|path| path != "system").map(PathBuf::from),
        })
    }

    pub(crate) fn password(&self) -> Result<Option<String>> {
        self.password.as_ref().map(Password::read).transpose()
    }

    pub(crate) fn unreachable(&self, cause: impl std::fmt::Display) -> Error {
        let cause = cause.to_string();
        let advice = if self.is_tls_implied
            && ["TLS", "certificate"].iter().any(|word| cause.contains(word))
        {
            "; off loopback TLS is verified, so name the server's authority with 'ssl.ca', or ask for less with 'ssl.mode'"
        } else {
            ""
        };
        transient!("cannot talk to the database at {}:{}: {cause}{advice}", self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tls(url: &str, mode: Option<&str>) -> Result<Tls> {
        let dialect = if url.starts_with("mysql") { Dialect::Mysql } else { Dialect::Postgres };
        let mut options =
            Options(mode.map(|mode| ("ssl.mode".into(), mode.into())).into_iter().collect());
        Endpoint::of(url, dialect, &mut options, &mut Vec::new()).map(|endpoint| endpoint.tls)
    }

    #[test]
    fn tls_is_verified_off_loopback_unless_less_is_asked_for() {
        for (url, mode, expected) in [
            ("mysql://db.invalid/d", None, Tls::Verified),
            ("postgresql://192.0.2.1/d", None, Tls::Verified),
            ("postgresql://localhost.invalid/d", None, Tls::Verified),
            ("postgresql://localhost/d?host=db.invalid", None, Tls::Verified),
            ("postgresql:///d?host=/run/postgresql", None, Tls::Preferred),
            ("postgresql://LOCALHOST/d", None, Tls::Preferred),
            ("mysql://127.0.0.2/d", None, Tls::Preferred),
            ("mysql://[::1]/d", None, Tls::Preferred),
            ("mysql://db.invalid/d", Some("prefer"), Tls::Preferred),
            ("mysql://db.invalid/d?useSSL=false&allowPublicKeyRetrieval=true", None, Tls::Off),
            ("mysql://db.invalid/d?useSSL=true", None, Tls::Verified),
            ("mysql://db.invalid/d?requireSSL=false", None, Tls::Verified),
            ("mysql://db.invalid/d?useSSL=true&verifyServerCertificate=false", None, Tls::Required),
            ("postgresql://db.invalid/d?sslmode=require", None, Tls::Required),
        ] {
            assert_eq!(tls(url, mode).unwrap(), expected, "{url}");
        }
    }

    #[test]
    fn no_parameter_or_option_weakens_what_another_asks_for() {
        for (query, mode, expected) in [
            ("requireSSL=false&useSSL=true", None, Tls::Required),
            ("useSSL=true&requireSSL=false", None, Tls::Required),
            ("sslMode=PREFERRED&requireSSL=true", None, Tls::Required),
            ("verifyServerCertificate=true", None, Tls::Verified),
            ("sslmode=verify-full&sslmode=prefer", None, Tls::Verified),
            ("sslmode=verify-full", Some("require"), Tls::Verified),
            ("sslrootcert=system", None, Tls::Verified),
            ("useSSL=false", Some("verify-full"), Tls::Verified),
        ] {
            assert_eq!(
                tls(&format!("mysql://localhost/d?{query}"), mode).unwrap(),
                expected,
                "{query}"
            );
        }
        assert_eq!(tls("postgresql://localhost/d?ssl=true", None).unwrap(), Tls::Verified);
    }

    #[test]
    fn a_parameter_that_is_not_obeyed_is_refused() {
        for (query, mode, named) in [
            ("require_auth=scram", None, "require_auth lists any of"),
            ("channel_binding=require", None, "channel_binding is not supported"),
            ("gssencmode=require", None, "gssencmode is not supported"),
            ("requirepeer=postgres", None, "requirepeer is not supported"),
            ("hostaddr=192.0.2.1", None, "hostaddr is not supported"),
            ("connectTimeout=5;sslmode=require", None, "with & between"),
            ("user=a#b&sslmode=require", None, "%23"),
            ("useSSL=perhaps", None, "true or false"),
            ("useSSL=false&requireSSL=true", None, "contradict"),
            ("sslrootcert=ca.pem&sslmode=disable", None, "contradict"),
            ("sslmode=verify-full", Some("disable"), "contradict"),
        ] {
            let message =
                tls(&format!("postgresql://localhost/d?{query}"), mode).unwrap_err().to_string();
            assert!(message.contains(named), "{query}: {message}");
        }
    }
}
