//! A server that one test has to itself, to crash, copy and fill. On the test's thread it stands in for the shared one.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;

use super::full_disk::Disk;
use super::{signal, within};
use crate::servers::support::proxy::Proxy;

/// After a crash, and on a machine that fault runs share.
const START: Duration = Duration::from_secs(300);

thread_local! {
    static ADDRESSES: RefCell<HashMap<String, String>> = RefCell::default();
}

pub fn address(variable: &str) -> Option<String> {
    ADDRESSES.with_borrow(|addresses| addresses.get(variable).cloned())
}

/// From below the range that the system hands out to clients, so that it is still free after a crash.
pub fn quiet_port() -> u16 {
    let mut ports = std::iter::repeat_with(|| fastrand::u16(10_000..20_000));
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

pub struct OwnServer {
    kind: &'static str,
    /// As `tests/servers/serve` takes them.
    pub ports: Vec<u16>,
    pub disk: Disk,
    process: Option<Child>,
    folder: TempDir,
}

impl OwnServer {
    pub fn new(kind: &'static str, ports: Vec<u16>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
        let mut server = Self { kind, ports, disk: Disk::new(folder.path()), process: None, folder };
        server.start();
        server.stand_in();
        server
    }

    /// With a proxy in front of it, and the address of that.
    pub fn kafka() -> (Self, Arc<Proxy>, SocketAddr) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let broker =
            Self::new("kafka", [(); 4].map(|()| quiet_port()).into_iter().chain([address.port()]).collect());
        let proxy = Proxy::between(listener, broker.ports[3]);
        (broker, proxy, address)
    }

    fn variable(&self) -> String {
        format!("SLUICEGATE_TEST_{}", self.kind.to_uppercase())
    }

    fn stand_in(&self) {
        let place = format!("127.0.0.1:{}", self.ports[0]);
        let address = match self.kind {
            "kafka" => place,
            "postgres" => format!("postgres://postgres:secret@{place}/postgres"),
            "mongodb" => format!("mongodb://{place}/?directConnection=true"),
            _ => format!("mysql://app:secret@{place}"),
        };
        ADDRESSES.with_borrow_mut(|addresses| addresses.insert(self.variable(), address));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn serve(&self, kind: &str, data: &str, ports: &[u16]) -> Child {
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        let mut serve = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/servers/serve"));
        serve.arg(kind).arg(self.path(data)).args(ports.iter().map(u16::to_string));
        // A broker that is often restarted would spend most of its life compiling.
        serve.env("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1");
        let mut process =
            serve.envs(self.disk.variables()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        within(START, "the server has started", || {
            assert!(
                process.try_wait().unwrap().is_none(),
                "{}",
                fs::read_to_string(self.path("log")).unwrap()
            );
            let is_ready =
                || Command::new("pg_isready").args(["-qh127.0.0.1", &format!("-p{}", ports[0])]).status();
            TcpStream::connect(("127.0.0.1", ports[0])).is_ok()
                && (self.kind != "postgres" || is_ready().unwrap().success())
        });
        process
    }

    pub fn start(&mut self) {
        self.process = Some(self.serve(self.kind, "data", &self.ports));
    }

    pub fn crash(&mut self) {
        if let Some(process) = self.process.take() {
            self.end(process);
        }
    }

    /// SIGQUIT is how PostgreSQL crashes with all its processes.
    fn end(&self, mut process: Child) {
        if process.try_wait().unwrap().is_none() {
            signal(process.id(), if self.kind == "postgres" { "QUIT" } else { "KILL" });
            process.wait().unwrap();
        }
    }

    /// As a snapshot of its disk.
    pub fn back_up(&mut self) {
        self.crash();
        assert!(
            Command::new("cp")
                .arg("-a")
                .args([self.path("data"), self.path("copy")])
                .status()
                .unwrap()
                .success()
        );
        self.start();
    }

    /// A standby of PostgreSQL, which then loses touch.
    pub fn replicate(&mut self) {
        self.end(self.serve("standby", "copy", &[quiet_port(), self.ports[0]]));
    }

    /// The backup or the standby takes the server's address.
    pub fn go_back(&mut self) {
        self.crash();
        fs::remove_dir_all(self.path("data")).unwrap();
        fs::rename(self.path("copy"), self.path("data")).unwrap();
        self.start();
        if self.path("data/standby.signal").exists() {
            let mut session =
                postgres::Client::connect(&address(&self.variable()).unwrap(), postgres::NoTls).unwrap();
            session.batch_execute("SELECT pg_promote()").unwrap();
        }
    }
}

impl Drop for OwnServer {
    fn drop(&mut self) {
        self.crash();
        ADDRESSES.with_borrow_mut(|addresses| addresses.remove(&self.variable()));
    }
}
