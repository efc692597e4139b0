//! A way to the PostgreSQL server on which a round trip takes a millisecond more.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use tokio_postgres::config::{Config, Host};

/// Half a millisecond, less what Linux adds to a sleep.
const ONE_WAY: Duration = Duration::from_micros(430);

/// The URL of a proxy for the server at `url`. It uses threads, since tokio's timers are too coarse.
pub fn url(url: &str) -> Result<String> {
    let config: Config = url.parse()?;
    let [Host::Tcp(host)] = config.get_hosts() else { bail!("this trial needs a URL with one TCP host") };
    let server = (host.clone(), config.get_ports().first().copied().unwrap_or(5432));
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (joint, port) = (if url.contains('?') { '&' } else { '?' }, listener.local_addr()?.port());
    thread::spawn(move || -> io::Result<()> {
        for near in listener.incoming() {
            let (near, far) = (near?, TcpStream::connect(&server)?);
            delay(near.try_clone()?, far.try_clone()?)?;
            delay(far, near)?;
        }
        Ok(())
    });
    Ok(format!("{url}{joint}host=127.0.0.1&port={port}"))
}

fn delay(mut from: TcpStream, mut to: TcpStream) -> io::Result<()> {
    to.set_nodelay(true)?;
    let (sender, chunks) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let _ = sender.send((Instant::now() + ONE_WAY, buffer[..length].to_vec()));
        }
    });
    thread::spawn(move || {
        for (due, chunk) in chunks {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&chunk)?;
        }
        to.shutdown(Shutdown::Write)
    });
    Ok(())
}
