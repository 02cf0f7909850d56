use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use deltabus_net::{Error, Follower, Options, Security, Server};
use rcgen::{BasicConstraints, CertificateParams, IsCa, Issuer, KeyPair};

use crate::fixture::*;

/// Writes `NAME.ca`, and `NAME.crt` and `NAME.key` for 127.0.0.1, and gives a node with all three.
pub(crate) fn certify(hosts: &Hosts, name: &str) -> Security {
    let authority_key = KeyPair::generate().unwrap();
    let key = KeyPair::generate().unwrap();
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(rcgen::DnType::CommonName, name);
    let authority = params.self_signed(&authority_key).unwrap();
    let own = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    let own = own.signed_by(&key, &Issuer::new(params, authority_key)).unwrap();
    let write = |ending: &str, pem: String| {
        let path = hosts.path(&format!("{name}.{ending}"));
        fs::write(&path, pem).map(|()| path).unwrap()
    };
    let security = Security::default().authority(write("ca", authority.pem()));
    security.certificate(write("crt", own.pem()), write("key", key.serialize_pem()))
}

#[test]
fn tls_with_a_token_or_with_client_certificates_admits_only_those_that_have_them() {
    let hosts = Hosts::new();
    let bus = hosts.bus("a");
    let both = certify(&hosts, "ours");
    let foreign = certify(&hosts, "theirs");
    add(&mut bus.writer("p").unwrap(), 0..50_000);
    let trusting = Security::default().authority(hosts.path("ours.ca"));
    let secured = |security| Options::default().security(security);
    let by_token = Security::default()
        .certificate(hosts.path("ours.crt"), hosts.path("ours.key"))
        .token("sesame");
    let wrong_tokens = [
        (trusting.clone().token("sesam"), "token is wrong"),
        (foreign.clone().token("sesame"), "TLS failed"),
    ];
    let wrong_certificates = [
        (trusting.clone(), "TLS failed"),
        (foreign.authority(hosts.path("ours.ca")), "TLS failed"),
    ];
    let cases = [
        (by_token, trusting.token("sesame"), wrong_tokens),
        (both.clone(), both, wrong_certificates),
    ];
    for (index, (own, good, bad)) in cases.into_iter().enumerate() {
        let options = secured(own);
        let copy = hosts.bus(&index.to_string());
        let server = Server::start(&bus, "0", &options).unwrap();
        let address = server.address().to_string();
        for (security, cause) in bad {
            let error = refusal(&copy, &address, &secured(security));
            assert_refused(&error, cause);
            assert!(!error.to_string().contains("sesam"), "{error}");
        }
        let plain = Follower::start(&copy, &address, &Options::default()).unwrap();
        wait_until(|| plain.last_error().is_some_and(|error| error.to_string().contains("TLS")));
        drop(plain);
        assert_eq!(digest(&copy).0, 0);
        let follower = Follower::start(&copy, &address, &secured(good)).unwrap();
        wait_until(|| follower.is_caught_up());
        assert_eq!(digest(&copy), digest(&bus));
        assert!(!format!("{options:?} {server:?} {follower:?}").contains("sesam"));
    }
    assert!(is_logged(&[
        "WARN",
        "refused a follower",
        "peer=127.0.0.1:",
        "cause=the token is wrong"
    ]));
    assert!(!is_logged(&["sesam"]));
}

/// Each is refused before any socket is made.
#[test]
fn an_address_that_is_not_loopback_needs_protection() {
    let hosts = Hosts::new();
    let bus = hosts.bus("a");
    certify(&hosts, "ours");
    let anonymous = Security::default().certificate(hosts.path("ours.crt"), hosts.path("ours.key"));
    for security in [Security::default(), Security::default().token("sesame"), anonymous] {
        let error = Server::start(&bus, "192.0.2.1:7411", &Options::default().security(security))
            .unwrap_err();
        assert!(matches!(error, Error::Unprotected { .. }), "{error}");
    }
}

fn frame(body: &[u8]) -> Vec<u8> {
    let mut hasher = crc32fast::Hasher::new_with_initial(body.len() as u32 / 8);
    hasher.update(body);
    [&(body.len() as u32 / 8).to_le_bytes(), &hasher.finalize().to_le_bytes(), body].concat()
}

#[test]
fn clients_that_idle_or_talk_nonsense_are_dropped_and_a_newer_protocol_is_refused_by_name() {
    let hosts = Hosts::new();
    let bus = hosts.bus("a");
    let copy = hosts.bus("b");
    add(&mut bus.writer("p").unwrap(), 0..10);
    let server = serve(&bus, &[]);
    let answer = |mut client: TcpStream| {
        let mut answer = Vec::new();
        client.set_read_timeout(Some(PATIENCE)).unwrap();
        let ended = client.read_to_end(&mut answer).map_err(|error| error.kind());
        assert!(matches!(ended, Ok(_) | Err(std::io::ErrorKind::ConnectionReset)), "{ended:?}");
        String::from_utf8_lossy(&answer).into_owned()
    };
    let say = |bytes: &[u8]| {
        let mut client = TcpStream::connect(server.address()).unwrap();
        client.write_all(bytes).map(|()| client).unwrap()
    };
    let idle: Vec<_> = (0..200).map(|count| say(&b"\x09\0\0\0"[..count % 4])).collect();
    catch_up(&copy, &server);
    assert_eq!(digest(&copy), digest(&bus));
    for nonsense in [
        b"GET / HTTP/1.1\r\n\r\n".to_vec(),
        vec![0xff; 64],
        frame(&[7; 16]),
        frame(&[]),
        [&frame(&[0; 8])[..15], b"x"].concat(),
    ] {
        assert_eq!(answer(say(&nonsense)), "");
    }
    let refusal = answer(say(&frame(&[*b"dbus.net", 9u64.to_le_bytes()].concat())));
    assert!(refusal.contains("protocol version 9, and the leader version 1"), "{refusal}");
    idle.into_iter().for_each(|client| assert_eq!(answer(client), ""));
}
