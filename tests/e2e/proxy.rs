//! A TCP proxy on loopback that breaks links as networks do.

use std::{
    io::{ErrorKind, Read as _, Write as _},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex, Weak},
    thread,
    time::Duration,
};

const LOOK_EVERY: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Link {
    Open,
    /// Connections are closed.
    Cut,
    /// Bytes wait, and arrive later.
    Stalled,
    /// Connections say nothing ever again, and neither end is told.
    BlackHole,
}

pub(crate) struct Proxy {
    pub(crate) address: String,
    link: Arc<Mutex<Link>>,
}

impl Proxy {
    pub(crate) fn to(target: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, link) =
            (listener.local_addr().unwrap().to_string(), Arc::new(Mutex::new(Link::Open)));
        let (target, watched) = (target.to_owned(), Arc::downgrade(&link));
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(&target) else { continue };
                for (from, to) in
                    [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)]
                {
                    let link = watched.clone();
                    thread::spawn(move || carry(from, to, &link));
                }
            }
        });
        Self { address, link }
    }

    /// It holds for every connection by the time that this returns.
    pub(crate) fn set(&self, link: Link) {
        *self.link.lock().unwrap() = link;
        thread::sleep(3 * LOOK_EVERY);
    }
}

fn carry(mut from: TcpStream, mut to: TcpStream, link: &Weak<Mutex<Link>>) {
    let _ = from.set_read_timeout(Some(LOOK_EVERY)).and(to.set_nodelay(true));
    let (mut bytes, mut is_swallowed) = (vec![0; 1 << 16], false);
    loop {
        match link.upgrade().map_or(Link::Cut, |link| *link.lock().unwrap()) {
            Link::Cut => break,
            Link::Stalled => {
                thread::sleep(LOOK_EVERY);
                continue;
            }
            link => is_swallowed |= link == Link::BlackHole,
        }
        match from.read(&mut bytes) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) if is_swallowed => return,
            Ok(1..) if is_swallowed => {}
            Ok(count @ 1..) if to.write_all(&bytes[..count]).is_ok() => {}
            _ => break,
        }
    }
    let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
}
