//! A small HTTP client, for replies that are not chunked.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Response {
    pub status: u16,
    pub head: String,
    pub body: String,
}

pub fn get(address: SocketAddr, path: &str) -> io::Result<Response> {
    get_within(address, path, Duration::from_secs(10))
}

pub fn get_within(address: SocketAddr, path: &str, timeout: Duration) -> io::Result<Response> {
    receive(send(address, "GET", path, &[], b"", timeout)?)
}

/// Sends a request, and returns the connection that its reply will come on.
pub fn send(
    address: SocketAddr,
    method: &str,
    path: &str,
    headers: &[(&str, &str)],
    body: &[u8],
    timeout: Duration,
) -> io::Result<TcpStream> {
    let mut stream = TcpStream::connect_timeout(&address, timeout)?;
    stream.set_read_timeout(Some(timeout))?;
    stream.set_write_timeout(Some(timeout))?;
    let mut head = format!("{method} {path} HTTP/1.0\r\n");
    if !headers
        .iter()
        .any(|(name, _)| name.eq_ignore_ascii_case("host"))
    {
        head += &format!("Host: {address}\r\n");
    }
    for (name, value) in headers {
        head += &format!("{name}: {value}\r\n");
    }
    head += &format!("Content-Length: {}\r\n\r\n", body.len());
    stream.write_all(&[head.as_bytes(), body].concat())?;
    Ok(stream)
}

pub fn receive(mut stream: TcpStream) -> io::Result<Response> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let parse = || {
        let (head, body) = text.split_once("\r\n\r\n")?;
        Some(Response {
            status: head.split(' ').nth(1)?.parse().ok()?,
            head: head.into(),
            body: body.into(),
        })
    };
    parse().ok_or_else(|| io::Error::other(format!("not an HTTP reply: {text:?}")))
}

/// An HTTP/1.1 client that keeps its connection for as long as the server does.
pub struct KeptAlive {
    address: SocketAddr,
    connection: Option<BufReader<TcpStream>>,
}

impl KeptAlive {
    pub fn to(address: SocketAddr) -> Self {
        Self {
            address,
            connection: None,
        }
    }

    /// As real clients do, it tries again if a connection that it had kept turns out to be closed.
    pub fn get(&mut self, path: &str) -> io::Result<Response> {
        if let Some(Ok(response)) = self.connection.take().map(|kept| self.ask(kept, path)) {
            return Ok(response);
        }
        let timeout = Duration::from_secs(15);
        let stream = TcpStream::connect_timeout(&self.address, timeout)?;
        stream.set_read_timeout(Some(timeout))?;
        self.ask(BufReader::new(stream), path)
    }

    fn ask(&mut self, mut connection: BufReader<TcpStream>, path: &str) -> io::Result<Response> {
        let request = format!("GET {path} HTTP/1.1\r\nHost: {}\r\n\r\n", self.address);
        connection.get_mut().write_all(request.as_bytes())?;
        let mut head = String::new();
        while connection.read_line(&mut head)? > 2 {}
        let number = |text: Option<&str>| text.and_then(|text| text.trim().parse::<u16>().ok());
        let head = head.to_lowercase();
        let length = head
            .lines()
            .find_map(|line| line.strip_prefix("content-length:"));
        let numbers = number(head.split(' ').nth(1)).zip(number(length));
        let (status, length) =
            numbers.ok_or_else(|| io::Error::other(format!("not an HTTP reply: {head:?}")))?;
        let mut body = vec![0; length.into()];
        connection.read_exact(&mut body)?;
        self.connection = Some(connection);
        let body = String::from_utf8_lossy(&body).into();
        Ok(Response { status, head, body })
    }
}
