//! The TCP connections of this network namespace, from the kernel's `sock_diag`.
//!
//! It needs no privilege. Unlike `/proc/net/tcp` it says when data last moved each way, and it tells
//! of connections that have ended, which is all that a look can see of a short request. The offsets
//! are those of `linux/inet_diag.h` and `linux/tcp.h`.

use std::io;
use std::net::{IpAddr, Ipv6Addr};
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::netlink::{self, SocketAddrNetlink};
use rustix::net::sockopt::set_socket_recv_buffer_size;
use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, bind, recv, send, socket_with,
};

use crate::arguments::Port;
use crate::rule::{Connection, Sight, State};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const REQUEST_A_DUMP: u16 = 0x301;
const NLMSG_ERROR: u16 = 2;
const NLMSG_DONE: u16 = 3;
const IPPROTO_TCP: u8 = 6;
const INET_DIAG_INFO: u16 = 2;
/// `SKNLGRP_INET_TCP_DESTROY` and `SKNLGRP_INET6_TCP_DESTROY`, as a mask.
const ENDED_GROUPS: u32 = 0b101;

/// The sizes of `nlmsghdr`, `inet_diag_req_v2` and `inet_diag_msg`.
const HEADER: usize = 16;
const REQUEST: usize = 56;
const MESSAGE: usize = 72;
/// The largest datagram that the kernel makes for a dump.
const DATAGRAM: usize = 32 << 10;
/// The kernel doubles it, and each ended connection takes about a kilobyte.
const ENDED_BUFFER: usize = 200 << 10;
/// How many ended connections one look reads, so that it comes to an end itself.
const MAX_ENDED: usize = 2048;

const ESTABLISHED: u8 = 1;
const CLOSE_WAIT: u8 = 8;
/// `FIN_WAIT1`, `LAST_ACK` and `CLOSING`: closed by the application, perhaps with data still to send.
const CLOSED: [u8; 3] = [4, 9, 11];

pub struct Sockets<'a> {
    ports: &'a [Port],
    /// Where the kernel tells of each connection that ends.
    ended: io::Result<OwnedFd>,
    buffer: Vec<u8>,
}

impl<'a> Sockets<'a> {
    pub fn watch(ports: &'a [Port]) -> Self {
        let subscribe = |socket: OwnedFd| {
            set_socket_recv_buffer_size(&socket, ENDED_BUFFER)?;
            bind(&socket, &SocketAddrNetlink::new(0, ENDED_GROUPS))?;
            Ok(socket)
        };
        Self {
            ports,
            ended: open().and_then(subscribe),
            buffer: vec![0; DATAGRAM],
        }
    }

    /// Shows each connection to the ports that has ended since the last look, and each that is open.
    pub fn look(&mut self, found: &mut dyn FnMut(&Connection)) -> Sight {
        if self.ports.is_empty() {
            return Sight::NoPorts;
        }
        match (self.each_ended(found), self.each_open(found)) {
            (Ok(sight), Ok(())) => sight,
            _ => Sight::Blind,
        }
    }

    fn each_ended(&mut self, found: &mut dyn FnMut(&Connection)) -> io::Result<Sight> {
        let socket = self.ended.as_ref().map_err(io::Error::kind)?;
        let mut sight = Sight::Whole;
        for _ in 0..MAX_ENDED {
            match recv(socket, &mut self.buffer[..], RecvFlags::DONTWAIT) {
                Ok((length, _)) => drop(read(&self.buffer[..length], self.ports, found)?),
                Err(Errno::AGAIN) => return Ok(sight),
                Err(Errno::NOBUFS) => sight = Sight::Overrun,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(Sight::Overrun)
    }

    fn each_open(&mut self, found: &mut dyn FnMut(&Connection)) -> io::Result<()> {
        let socket = open()?;
        for family in [AddressFamily::INET, AddressFamily::INET6] {
            send(&socket, &request(family), SendFlags::empty())?;
            loop {
                let (length, _) = recv(&socket, &mut self.buffer[..], RecvFlags::empty())?;
                if read(&self.buffer[..length], self.ports, found)? {
                    break;
                }
            }
        }
        Ok(())
    }
}

fn open() -> io::Result<OwnedFd> {
    let (family, protocol) = (AddressFamily::NETLINK, Some(netlink::SOCK_DIAG));
    Ok(socket_with(
        family,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        protocol,
    )?)
}

/// Reads one datagram, and returns whether it was the last of a dump.
fn read(mut rest: &[u8], ports: &[Port], found: &mut dyn FnMut(&Connection)) -> io::Result<bool> {
    while !rest.is_empty() {
        let (kind, body) = next_message(&mut rest).ok_or_else(malformed)?;
        if matches!(kind, NLMSG_DONE | NLMSG_ERROR) {
            return match i32::from_ne_bytes(at(body, 0).ok_or_else(malformed)?) {
                0 => Ok(true),
                code => Err(io::Error::from_raw_os_error(code.saturating_neg())),
            };
        }
        let port = u16::from_be_bytes(at(body, 4).ok_or_else(malformed)?);
        if let Some(port) = ports.iter().find(|known| known.number == port) {
            found(&connection(body, port).ok_or_else(malformed)?);
        }
    }
    Ok(false)
}

fn request(family: AddressFamily) -> Vec<u8> {
    let states = CLOSED.into_iter().chain([ESTABLISHED, CLOSE_WAIT]);
    let states = states.fold(0u32, |set, state| set | 1 << state);
    let extensions = 1 << (INET_DIAG_INFO - 1);
    let mut request = Vec::new();
    request.extend(((HEADER + REQUEST) as u32).to_ne_bytes());
    request.extend(SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    request.extend(REQUEST_A_DUMP.to_ne_bytes());
    request.resize(HEADER, 0);
    request.extend([family.as_raw() as u8, IPPROTO_TCP, extensions, 0]);
    request.extend(states.to_ne_bytes());
    request.resize(HEADER + REQUEST, 0);
    request
}

/// Takes one message off the front, and returns its type and body.
fn next_message<'a>(rest: &mut &'a [u8]) -> Option<(u16, &'a [u8])> {
    let length = number(rest, 0)? as usize;
    let message = (u16::from_ne_bytes(at(rest, 4)?), rest.get(HEADER..length)?);
    *rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
    Some(message)
}

fn connection(message: &[u8], port: &Port) -> Option<Connection> {
    let state = match *message.get(1)? {
        ESTABLISHED => State::Open,
        CLOSE_WAIT => State::Abandoned,
        other if CLOSED.contains(&other) => State::Closed,
        _ => State::Gone,
    };
    let peer = match u16::from(*message.first()?) == AddressFamily::INET.as_raw() {
        true => IpAddr::from(at::<4>(message, 24)?),
        // A dual-stack listener has its IPv4 clients as mapped addresses.
        false => Ipv6Addr::from(at::<16>(message, 24)?).to_canonical(),
    };
    // A FIN counts as a byte in its queue.
    let has_unsent = number(message, 60)? > u32::from(state == State::Closed);
    let info = attribute(message.get(MESSAGE..)?, INET_DIAG_INFO)?;
    let millis = |offset| Some(Duration::from_millis(number(info, offset)?.into()));
    Some(Connection {
        id: u64::from_ne_bytes(at(message, 44)?),
        peer,
        port: port.number,
        is_opaque: port.is_opaque,
        state,
        has_unsent: has_unsent && state != State::Gone,
        received: number(info, 152)?,
        sent: number(info, 156)?,
        bytes_received: u64::from_ne_bytes(at(info, 128)?),
        since_sent: millis(44)?,
        since_received: millis(52)?,
        round_trip: Duration::from_micros(number(info, 68)?.into()),
    })
}

fn attribute(mut attributes: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let length = usize::from(u16::from_ne_bytes(at(attributes, 0)?));
        let value = attributes.get(4..length)?;
        if u16::from_ne_bytes(at(attributes, 2)?) == wanted {
            return Some(value);
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
}

fn number(bytes: &[u8], offset: usize) -> Option<u32> {
    at(bytes, offset).map(u32::from_ne_bytes)
}

fn at<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "an unknown sock_diag message")
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{Shutdown, TcpListener, TcpStream};
    use std::thread::sleep;
    use std::time::Instant;

    use super::*;

    /// Longer than a tick of the kernel's clock.
    const TICK: Duration = Duration::from_millis(30);

    fn listen(address: &str) -> (TcpListener, [Port; 1]) {
        let listener = TcpListener::bind(address).unwrap();
        let port = Port {
            number: listener.local_addr().unwrap().port(),
            is_opaque: false,
        };
        (listener, [port])
    }

    /// A client that has sent five bytes, and the server that has read them.
    fn ask(listener: &TcpListener) -> (TcpStream, TcpStream) {
        let port = listener.local_addr().unwrap().port();
        let mut client = TcpStream::connect(("127.0.0.1", port)).unwrap();
        let mut server = listener.accept().unwrap().0;
        client.write_all(b"hello").unwrap();
        server.read_exact(&mut [0; 5]).unwrap();
        (client, server)
    }

    fn find(sockets: &mut Sockets<'_>, state: State) -> Connection {
        let (began, mut found) = (Instant::now(), None);
        while found.is_none() {
            assert!(began.elapsed().as_secs() < 30, "none is {state:?}");
            sleep(TICK);
            sockets.look(&mut |it| found = found.or(Some(*it).filter(|it| it.state == state)));
        }
        found.unwrap()
    }

    #[test]
    fn the_kernel_tells_who_spoke_last_and_how_a_connection_ended() {
        let (listener, ports) = listen("127.0.0.1:0");
        let mut sockets = Sockets::watch(&ports);
        let (client, mut server) = ask(&listener);
        let asked = find(&mut sockets, State::Open);
        assert_eq!(
            (asked.received, asked.sent, asked.bytes_received),
            (1, 0, 5)
        );
        assert_eq!(asked.peer, client.local_addr().unwrap().ip());

        server.write_all(b"hi").unwrap();
        (&client).read_exact(&mut [0; 2]).unwrap();
        let answered = find(&mut sockets, State::Open);
        assert!(answered.sent == 1 && answered.since_sent < answered.since_received);

        client.shutdown(Shutdown::Write).unwrap();
        assert!(!find(&mut sockets, State::Abandoned).has_unsent);
        server.set_nonblocking(true).unwrap();
        while server.write(&[0; 1 << 16]).is_ok() {}
        drop(server);
        assert!(find(&mut sockets, State::Closed).has_unsent);

        drop(client);
        let gone = find(&mut sockets, State::Gone);
        assert_eq!((gone.id, gone.has_unsent), (asked.id, false));
    }

    #[test]
    fn a_request_between_two_looks_is_seen_and_too_many_are_an_overrun() {
        let (listener, ports) = listen("[::]:0");
        let mut sockets = Sockets::watch(&ports);
        drop(ask(&listener));
        let gone = find(&mut sockets, State::Gone);
        assert_eq!((gone.received, gone.peer), (1, [127, 0, 0, 1].into()));

        for _ in 0..2 * MAX_ENDED {
            drop(ask(&listener));
        }
        assert_eq!(sockets.look(&mut |_| {}), Sight::Overrun);
    }
}
