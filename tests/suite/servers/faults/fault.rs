//! Each fault returns only once there is proof that it has happened, and it is over.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::site::Site;
use super::workload::{MARK, Workload};
use crate::servers::support::kafka;
use crate::servers::support::proxy::{Proxy, Request, Trap};

const PRODUCE: Request = Request::Api(0);
const OFFSET_COMMIT: Request = Request::Api(8);
const END_TRANSACTION: Request = Request::Api(26);
const RECEIPT: Request = Request::Api(28);
const COMMIT: Request = Request::Commit(MARK);

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Kill,
    KillAt(Trap),
    LoseReply(Request),
    Freeze,
    DamageState,
    CutTarget,
    CutBroker,
    CrashTarget,
    CrashBroker,
    FillTargetsDisk,
    FillMembersDisk,
    AddPartition,
    Restore,
    FailOver,
}

use Fault::*;

impl Fault {
    pub fn all(target: &str) -> Vec<Self> {
        let steps = [COMMIT, PRODUCE, RECEIPT, END_TRANSACTION].into_iter();
        let kills = steps.flat_map(|request| [false, true].map(|arrives| KillAt(Trap { request, arrives })));
        let mut all =
            vec![Kill, Freeze, DamageState, CutTarget, CutBroker, CrashTarget, CrashBroker, AddPartition];
        all.extend([
            FillTargetsDisk,
            FillMembersDisk,
            Restore,
            LoseReply(COMMIT),
            LoseReply(END_TRANSACTION),
        ]);
        all.extend(kills.chain([KillAt(Trap { request: OFFSET_COMMIT, arrives: false })]));
        all.extend((target == "postgres").then_some(FailOver));
        all.retain(|fault| target != "sqlite" || !fault.needs_a_server());
        all
    }

    /// It may undo what a command does meanwhile.
    pub fn goes_back(self) -> bool {
        matches!(self, Restore | FailOver)
    }

    fn needs_a_server(self) -> bool {
        let is_commit =
            matches!(self, KillAt(Trap { request: Request::Commit(_), .. }) | LoseReply(Request::Commit(_)));
        is_commit || matches!(self, CutTarget | CrashTarget | FillTargetsDisk)
    }

    pub fn fire(self, site: &mut Site, workload: &Workload, rng: &mut Rng) {
        let victim = rng.usize(1..3);
        std::thread::sleep(Duration::from_millis(rng.u64(..300)));
        match self {
            Kill => site.kill(victim, |_, _| {}),
            KillAt(trap) => {
                let (_, caught) = catch_member(site, trap, 1);
                site.kill(caught, |_, _| {})
            }
            LoseReply(request) => {
                _ = catch_member(site, Trap { request, arrives: true }, 0).0.cut_connections()
            }
            Freeze => freeze(site, rng.usize(..3)),
            DamageState => damage_state(site, victim, rng),
            CutTarget | CutBroker => {
                let proxy = proxy(site, if matches!(self, CutTarget) { COMMIT } else { PRODUCE });
                site.wait("a connection has been cut", |_| proxy.cut_connections() > 0);
            }
            CrashTarget | CrashBroker => {
                let (server, _) =
                    site.server.as_mut().filter(|_| matches!(self, CrashTarget)).unwrap_or(&mut site.broker);
                server.crash();
                server.start();
                site.wait_for_progress();
            }
            FillTargetsDisk => fill_targets_disk(site),
            FillMembersDisk => {
                site.disk.fill();
                site.wait("a write has been refused", |site| site.disk.has_refused());
                std::thread::sleep(Duration::from_secs(1));
                site.disk.free();
                site.wait_for_progress();
            }
            AddPartition => workload.add_partition(),
            Restore | FailOver => site.rewind(None, |site| go_back(site, matches!(self, FailOver))),
        }
    }
}

fn proxy(site: &Site, request: Request) -> Arc<Proxy> {
    site.server.as_ref().filter(|_| matches!(request, Request::Commit(_))).unwrap_or(&site.broker).1.clone()
}

/// Also the index of the member that is caught, unless it has let go.
fn catch(site: &mut Site, trap: Trap) -> (Arc<Proxy>, Option<usize>) {
    let proxy = proxy(site, trap.request);
    proxy.set(trap);
    site.wait("the trap has sprung", |_| proxy.caught().is_some());
    let (address, sockets) =
        (format!("0100007F:{:04X}", proxy.caught().unwrap()), fs::read_to_string("/proc/net/tcp").unwrap());
    let columns = sockets.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    let names = Vec::from_iter(
        columns.filter(|columns| columns[1] == address).map(|columns| format!("socket:[{}]", columns[9])),
    );
    let owns = |process: u32| {
        let open = fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
        open.filter_map(|file| fs::read_link(file.path()).ok())
            .any(|link| names.iter().any(|name| link.as_os_str() == &**name))
    };
    (proxy, site.members.iter().position(|member| owns(member.id())))
}

/// A command, or a member before the one at `first`, only loses that connection, and the trap is set again.
/// To cut the others' too would keep them from ever coming first.
fn catch_member(site: &mut Site, trap: Trap, first: usize) -> (Arc<Proxy>, usize) {
    loop {
        match catch(site, trap) {
            (proxy, Some(index)) if index >= first => return (proxy, index),
            (proxy, _) => proxy.cut_caught(),
        }
    }
}

/// Past its session's end. On a server its partitions must go on meanwhile, whatever it has locked.
fn freeze(site: &mut Site, index: usize) {
    let has = |site: &mut Site, count| {
        kafka::group(&site.task.name)
            .is_some_and(|(state, members)| state == "Stable" && members.len() == count)
    };
    site.wait("the group is whole", |site| has(site, 3));
    site.members[index].signal("STOP");
    site.wait("the group has dropped the member", |site| has(site, 2));
    if site.server.is_some() {
        site.wait_for_progress();
    }
    site.members[index].signal("CONT");
}

fn damage_state(site: &mut Site, index: usize, rng: &mut Rng) {
    site.kill(index, |site, name| {
        let mut folders = fs::read_dir(site.task.path("state").join(&site.task.name))
            .unwrap()
            .map(|folder| folder.unwrap().path());
        let own = folders
            .find(|folder| fs::read_to_string(folder.join("name")).is_ok_and(|found| found == name))
            .unwrap();
        for file in ["db", "conf"] {
            fs::write(
                own.join("sled").join(file),
                Vec::from_iter((0..rng.usize(100..9000)).map(|_| rng.u8(..))),
            )
            .unwrap();
        }
    });
    site.members[index].wait_for_log("is damaged");
}

/// A server that has met a full disk may have given up, so it starts anew.
fn fill_targets_disk(site: &mut Site) {
    site.server.as_ref().unwrap().0.disk.fill();
    site.wait("a write has been refused", |site| site.server.as_ref().unwrap().0.disk.has_refused());
    std::thread::sleep(Duration::from_secs(2));
    let (server, _) = site.server.as_mut().unwrap();
    server.disk.free();
    server.crash();
    server.start();
    site.wait_for_progress();
}

fn go_back(site: &mut Site, is_replica: bool) {
    let (file, backup) = (site.task.url.replace("sqlite://", ""), site.task.path("backup.db"));
    let copy = |from: &std::path::Path, to: &std::path::Path| {
        let [from, mut to] = [from, to].map(|path| rusqlite::Connection::open(path).unwrap());
        let backup = rusqlite::backup::Backup::new(&from, &mut to).unwrap();
        while backup.step(-1).unwrap() != rusqlite::backup::StepResult::Done {}
    };
    match &mut site.server {
        Some((server, _)) if is_replica => server.replicate(),
        Some((server, _)) => server.back_up(),
        None => copy(file.as_ref(), &backup),
    }
    // The copy then lacks commits of every partition.
    site.wait_for_progress();
    match &mut site.server {
        Some((server, _)) => server.go_back(),
        None => copy(&backup, file.as_ref()),
    }
}
