//! A proxy on loopback in front of the tests' PostgreSQL, which can go down or lose a commit's reply.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

#[derive(Default)]
pub struct Proxy {
    pub is_down: AtomicBool,
    /// The next commit of inserted events takes effect, and its reply never comes.
    pub loses_next_reply: AtomicBool,
    pub lost_replies: AtomicUsize,
    connections: Mutex<Vec<TcpStream>>,
}

impl Proxy {
    /// Also returns the URL that leads through it.
    pub fn start(url: &str) -> (Arc<Self>, String) {
        let server = url.rsplit_once('@').unwrap().1.split('/').next().unwrap().to_owned();
        let (listener, proxy) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Self::default()));
        let (url, shared) =
            (url.replace(&server, &listener.local_addr().unwrap().to_string()), proxy.clone());
        std::thread::spawn(move || {
            for client in listener.incoming().flatten().filter(|_| !shared.is_down.load(SeqCst)) {
                shared.clone().relay(client, TcpStream::connect(&server).unwrap());
            }
        });
        (proxy, url)
    }

    pub fn cut_connections(&self) {
        self.connections.lock().unwrap().drain(..).for_each(|stream| _ = stream.shutdown(Shutdown::Both));
    }

    fn relay(self: Arc<Self>, client: TcpStream, server: TcpStream) {
        let copy = |stream: &TcpStream| stream.set_nodelay(true).and_then(|()| stream.try_clone()).unwrap();
        self.connections.lock().unwrap().push(copy(&client));
        let (is_muted, mut has_events) = (Arc::new(AtomicBool::new(false)), false);
        let (mutes, proxy) = (is_muted.clone(), self.clone());
        pump(copy(&client), copy(&server), move |request| {
            let holds = |text: &str| memchr::memmem::find(request, text.as_bytes()).is_some();
            has_events |= holds("COPY \"events\"");
            if holds("COMMIT\0")
                && std::mem::take(&mut has_events)
                && proxy.loses_next_reply.swap(false, SeqCst)
            {
                mutes.store(true, SeqCst);
            }
            true
        });
        pump(server, client, move |_| {
            self.lost_replies.fetch_add(is_muted.load(SeqCst).into(), SeqCst);
            !is_muted.load(SeqCst)
        });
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
