//! Which user is at the other end of a connection on loopback. TCP does not say, but the kernel lists each socket's owner.

use std::fs;
use std::net::{IpAddr, SocketAddr};

/// The user who has the socket at `peer` that is connected to `own`, if it is open and in this network namespace.
pub(crate) fn user_of(peer: SocketAddr, own: SocketAddr) -> Option<u32> {
    let ends = [peer, own].map(|address| Some((address.ip().to_canonical(), address.port())));
    let owner = |row: &str| match row.split_whitespace().collect::<Vec<_>>()[..] {
        // A socket that its process has closed has no inode, and shows as root's.
        [_, local, remote, _, _, _, _, user, _, inode, ..]
            if [local, remote].map(parse) == ends && inode != "0" =>
        {
            user.parse().ok()
        }
        _ => None,
    };
    let table = |name| fs::read_to_string(format!("/proc/thread-self/net/{name}")).ok();
    ["tcp", "tcp6"].into_iter().find_map(|name| table(name)?.lines().find_map(owner))
}

/// An address is listed as words of 32 bits in the host's byte order, and then its port, all in hexadecimal.
fn parse(address: &str) -> Option<(IpAddr, u16)> {
    let (host, port) = address.split_once(':')?;
    let word =
        |at: usize| u32::from_str_radix(host.get(at..at + 8)?, 16).ok().map(u32::to_ne_bytes);
    let bytes = (0..host.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let short = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from);
    let host = short.or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from)).ok()?;
    Some((host.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn an_open_socket_has_its_user_and_a_closed_one_has_none() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let own = listener.local_addr().unwrap();
        let client = TcpStream::connect(own).unwrap();
        let (_socket, peer) = listener.accept().unwrap();
        assert_eq!(user_of(peer, own), Some(rustix::process::geteuid().as_raw()));
        drop(client);
        assert_eq!(user_of(peer, own), None);
    }

    #[test]
    fn addresses_of_both_families_are_read() {
        let parsed = |text| parse(text).map(|(host, port)| format!("{host} {port}"));
        assert_eq!(parsed("0100007F:1CF3").unwrap(), "127.0.0.1 7411");
        assert_eq!(parsed("00000000000000000000000001000000:0050").unwrap(), "::1 80");
        assert_eq!(parsed("0000000000000000FFFF00000100007F:0050").unwrap(), "127.0.0.1 80");
        assert_eq!(parsed("local_address"), None);
    }
}
