//! Serves the metrics over HTTP.
//!
//! Each connection has a thread, so a slow one keeps no other waiting. Their number is bounded, as the collector
//! needs file descriptors too.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};

/// One more ends the oldest.
const MOST_CONNECTIONS: usize = 32;
const PATIENCE: Duration = Duration::from_secs(30);
const LONGEST_REQUEST: usize = 16 << 10;
const MOST_HEADERS: usize = 100;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// Returns the address, with the port that was chosen for a port of 0.
pub fn start(
    address: SocketAddr,
    text: impl Fn() -> Result<String> + Send + Sync + 'static,
) -> Result<SocketAddr> {
    let listener = TcpListener::bind(address).with_context(|| {
        format!("--metrics-port: cannot listen on {address} (a port of 0 takes any free one)")
    })?;
    let address = listener.local_addr()?;
    let text = Arc::new(text);
    thread::spawn(move || {
        let mut open: VecDeque<Weak<TcpStream>> = VecDeque::new();
        for stream in listener.incoming() {
            let Ok(stream) = stream.map(Arc::new) else {
                thread::sleep(PAUSE_AFTER_ERROR);
                continue;
            };
            open.retain(|stream| stream.strong_count() > 0);
            if open.len() == MOST_CONNECTIONS
                && let Some(oldest) = open.pop_front().and_then(|oldest| oldest.upgrade())
            {
                let _ = oldest.shutdown(Shutdown::Both);
            }
            open.push_back(Arc::downgrade(&stream));
            let text = Arc::clone(&text);
            let _ = thread::Builder::new().spawn(move || answer(&stream, &*text));
        }
    });
    Ok(address)
}

fn answer(mut stream: &TcpStream, text: &dyn Fn() -> Result<String>) -> io::Result<()> {
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    let (method, target) = read_request(stream)?;
    let (status, body) = match (method.as_str(), target.split('?').next()) {
        ("GET" | "HEAD", Some("/" | "/metrics" | "/metrics/")) => match text() {
            Ok(text) => ("200 OK", text),
            Err(error) => ("500 Internal Server Error", format!("{error:#}\n")),
        },
        ("GET" | "HEAD", _) => ("404 Not Found", "gpuleak's metrics are at /metrics\n".into()),
        _ => ("405 Method Not Allowed", "only GET and HEAD are served\n".into()),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {}; charset=utf-8\r\nContent-Length: {}\r\n\
         X-Content-Type-Options: nosniff\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n",
        prometheus::TEXT_FORMAT,
        body.len()
    );
    stream.write_all((head + if method == "HEAD" { "" } else { &body }).as_bytes())
}

/// Its method and its target.
fn read_request(mut stream: &TcpStream) -> io::Result<(String, String)> {
    let mut bytes = vec![0; LONGEST_REQUEST];
    let mut length = 0;
    loop {
        match stream.read(&mut bytes[length..])? {
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            more => length += more,
        }
        let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        if request.parse(&bytes[..length]).map_err(io::Error::other)?.is_complete() {
            return Ok((request.method.unwrap_or_default().into(), request.path.unwrap_or_default().into()));
        }
    }
}
