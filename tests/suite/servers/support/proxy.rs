//! A proxy on loopback in front of one of the tests' servers, which can go down or spring a trap on a request.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

/// A request to wait for. Its connection then goes silent.
#[derive(Clone, Copy, Debug)]
pub struct Trap {
    pub request: Request,
    /// Whether the server gets it, so that only the reply is lost.
    pub arrives: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Request {
    /// Of a transaction that has sent this text.
    Commit(&'static str),
    /// Kafka's, by the number of its API.
    Api(u16),
}

#[derive(Default)]
pub struct Proxy {
    pub is_down: AtomicBool,
    trap: Mutex<Option<Trap>>,
    /// The port of the client that the trap has caught.
    caught: Mutex<Option<u16>>,
    connections: Mutex<Vec<TcpStream>>,
}

impl Proxy {
    /// Also returns the URL that leads through it.
    pub fn start(url: &str) -> (Arc<Self>, String) {
        let (port, listener) =
            (url::Url::parse(url).unwrap().port().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let url = url.replace(&format!(":{port}"), &format!(":{}", listener.local_addr().unwrap().port()));
        (Self::between(listener, port), url)
    }

    pub fn between(listener: TcpListener, port: u16) -> Arc<Self> {
        let proxy = Arc::new(Self::default());
        let shared = proxy.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten().filter(|_| !shared.is_down.load(SeqCst)) {
                _ = TcpStream::connect(("127.0.0.1", port))
                    .and_then(|server| shared.clone().relay(client, server));
            }
        });
        proxy
    }

    pub fn set(&self, trap: Trap) {
        (*self.caught.lock().unwrap(), *self.trap.lock().unwrap()) = (None, Some(trap));
    }

    /// The next commit of inserted events takes effect, and its reply never comes.
    pub fn lose_next_reply(&self) {
        self.set(Trap { request: Request::Commit(" \"events\" ("), arrives: true });
    }

    pub fn caught(&self) -> Option<u16> {
        *self.caught.lock().unwrap()
    }

    /// How many there were.
    pub fn cut_connections(&self) -> usize {
        self.connections
            .lock()
            .unwrap()
            .drain(..)
            .filter(|stream| stream.shutdown(Shutdown::Both).is_ok())
            .count()
    }

    pub fn cut_caught(&self) {
        let is_caught =
            |stream: &&TcpStream| stream.peer_addr().ok().map(|peer| peer.port()) == self.caught();
        for stream in self.connections.lock().unwrap().iter().filter(is_caught) {
            _ = stream.shutdown(Shutdown::Both);
        }
    }

    fn relay(self: Arc<Self>, client: TcpStream, server: TcpStream) -> std::io::Result<()> {
        let copy = |stream: &TcpStream| stream.set_nodelay(true).and_then(|()| stream.try_clone());
        let (port, mut connections) = (client.peer_addr()?.port(), self.connections.lock().unwrap());
        connections.retain(|stream| stream.peer_addr().is_ok());
        connections.push(copy(&client)?);
        drop(connections);
        let (is_muted, mut has_text) = (Arc::new(AtomicBool::new(false)), false);
        let (mutes, proxy) = (is_muted.clone(), self.clone());
        pump(copy(&client)?, copy(&server)?, move |bytes| {
            let holds = |text: &str| memchr::memmem::find(bytes, text.as_bytes()).is_some();
            let springs = |trap: &mut Trap| match trap.request {
                Request::Commit(text) => {
                    has_text |= holds(text);
                    has_text && (holds("COMMIT") || holds("commitTransaction"))
                }
                Request::Api(number) => {
                    bytes.get(..2) == Some(&[0, 0]) && bytes.get(4..6) == Some(&number.to_be_bytes())
                }
            };
            if mutes.load(SeqCst) {
                return false;
            }
            let Some(trap) = proxy.trap.lock().unwrap().take_if(springs) else { return true };
            mutes.store(true, SeqCst);
            *proxy.caught.lock().unwrap() = (!trap.arrives).then_some(port);
            trap.arrives
        });
        let mut has_told = false;
        pump(server, client, move |_| {
            if is_muted.load(SeqCst) && !std::mem::replace(&mut has_told, true) {
                *self.caught.lock().unwrap() = Some(port);
            }
            !has_told
        });
        Ok(())
    }
}

fn pump(mut from: TcpStream, mut to: TcpStream, mut passes: impl FnMut(&[u8]) -> bool + Send + 'static) {
    std::thread::spawn(move || {
        let mut buffer = [0; 65536];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if passes(&buffer[..length]) && to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        _ = to.shutdown(Shutdown::Both);
    });
}
