//! Listening addresses, where "all" means IPv4 and IPv6 if the host has both.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::str::FromStr;

use anyhow::Context;
use socket2::{Domain, Socket, Type};

/// Linux's own default limit. Thousands of hooks may ask at once, and one that finds no room gives up after a second.
const BACKLOG: i32 = 4096;

/// `IP:PORT`, or `:PORT` or `PORT` for all addresses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Address {
    ip: Option<IpAddr>,
    port: u16,
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Ok(port) = text.strip_prefix(':').unwrap_or(text).parse() {
            return Ok(Self { ip: None, port });
        }
        let address: SocketAddr = text
            .replacen("localhost:", "127.0.0.1:", 1)
            .parse()
            .map_err(|_| "expected IP:PORT, [IPv6]:PORT, or :PORT for all addresses")?;
        Ok(Self {
            ip: Some(address.ip()),
            port: address.port(),
        })
    }
}

impl Address {
    /// A listener that is ready for tokio.
    pub fn bind(self) -> anyhow::Result<TcpListener> {
        self.bind_with(listen).with_context(|| match self.ip {
            Some(ip) => format!("cannot listen on {}", SocketAddr::new(ip, self.port)),
            None => format!("cannot listen on port {}", self.port),
        })
    }

    fn bind_with<L>(self, listen: impl Fn(SocketAddr) -> io::Result<L>) -> io::Result<L> {
        let on = |ip: IpAddr| listen(SocketAddr::new(ip, self.port));
        match self.ip {
            Some(ip) => on(ip),
            None => on(Ipv6Addr::UNSPECIFIED.into()).or_else(|error| match error.kind() {
                io::ErrorKind::AddrInUse => Err(error),
                _ => on(Ipv4Addr::UNSPECIFIED.into()),
            }),
        }
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bound(text: &str, ipv6: Option<io::ErrorKind>) -> io::Result<String> {
        text.parse::<Address>()
            .unwrap()
            .bind_with(|address| match ipv6 {
                Some(error) if address.is_ipv6() => Err(error.into()),
                _ => Ok(address.to_string()),
            })
    }

    #[test]
    fn addresses_are_read_as_people_write_them() {
        for (text, wanted) in [
            (":8443", "[::]:8443"),
            ("8443", "[::]:8443"),
            ("0.0.0.0:1", "0.0.0.0:1"),
            ("localhost:1", "127.0.0.1:1"),
            ("[::1]:1", "[::1]:1"),
        ] {
            assert_eq!(bound(text, None).unwrap(), wanted);
        }
    }

    #[test]
    fn all_addresses_means_ipv4_alone_only_where_ipv6_is_off() {
        assert_eq!(
            bound(":1", Some(io::ErrorKind::Unsupported)).unwrap(),
            "0.0.0.0:1"
        );
        assert!(bound(":1", Some(io::ErrorKind::AddrInUse)).is_err());
        assert!(bound("[::1]:1", Some(io::ErrorKind::Unsupported)).is_err());
    }
}
