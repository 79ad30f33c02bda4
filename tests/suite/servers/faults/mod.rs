//! The fault run: three members under a steady workload, faults and operators' commands at random, and then the checker.
//! `docs/guarantees.md` describes it.

mod checker;
mod fault;
mod operator;
mod site;
mod workload;

use std::collections::BTreeMap;
use std::panic::catch_unwind;
use std::sync::Mutex;
use std::time::Instant;

use fastrand::Rng;

use super::support::rig::Member;
use super::support::share_machine;
use checker::Evidence;
use fault::Fault;
use operator::Act;
use site::Site;
use workload::Workload;

/// The slowest first.
const TARGETS: [&str; 5] = ["mongodb", "mysql", "mariadb", "postgres", "sqlite"];

fn setting(name: &str) -> Option<usize> {
    std::env::var(name).ok().map(|text| text.parse().unwrap())
}

/// With no count, it has each fault once.
fn run(target: &'static str, count: Option<usize>, records: usize) {
    let _machine = share_machine();
    let (seed, began) = (setting("SEED").unwrap_or(1) as u64, Instant::now());
    let (mut rng, mut kinds, mut plan) = (Rng::with_seed(seed), Fault::all(target), Vec::<Fault>::new());
    let wanted = std::env::var("KINDS").unwrap_or_default();
    kinds.retain(|kind| wanted.split(' ').any(|start| format!("{kind:?}").starts_with(start)));
    assert!(!kinds.is_empty(), "the kinds are {:?}", Fault::all(target));
    while plan.len() < count.unwrap_or(1) {
        rng.shuffle(&mut kinds);
        plan.extend(&kinds);
    }
    plan.truncate(count.unwrap_or(usize::MAX));

    let mut site = Site::new(target);
    let workload = Workload::start(&site.task.name, seed, site.is_quiet.clone());
    let (mut fired, mut memory) = (BTreeMap::<_, usize>::new(), Vec::new());
    site.begin();
    for (number, fault) in (1..).zip(&plan) {
        workload.reach(records * number / plan.len());
        let mut act = Act::begin(&mut site, &mut rng);
        if fault.goes_back() {
            act.finish(&mut site);
        }
        println!("{target}, {:.0?}, {number}: {}, and {fault:?}", began.elapsed(), act.name);
        Fault::fire(*fault, &mut site, &workload, &mut rng);
        act.finish(&mut site);
        *fired.entry(format!("{fault:?}")).or_default() += 1;
        // Otherwise the next one meets a group that is still recovering.
        if rng.bool() {
            site.wait_for_progress();
        }
        site.assert_lean();
        memory.push(site.members.iter().map(Member::resident_mib).max().unwrap());
    }
    let topics = workload.finish();
    site.settle();

    let evidence = Evidence::gather(&mut site, &topics);
    assert_eq!(evidence.breaches(), [""; 0], "with SEED={seed}");
    evidence.show_that_it_can_fail();
    let peaks =
        Vec::from_iter(memory.chunks(memory.len().div_ceil(4)).map(|part| *part.iter().max().unwrap()));
    println!(
        "{target}: {} faults in {:.0?}; {evidence}; MiB in each quarter: {peaks:?}; {fired:?}",
        plan.len(),
        began.elapsed()
    );
    assert!(
        count.is_none()
            || peaks[peaks.len() - 1] <= peaks[..peaks.len().div_ceil(2)].iter().max().unwrap() + 32
    );
}

#[test]
fn each_fault_once() {
    run("postgres", None, 0);
}

#[test]
#[ignore = "tests/long-run runs it"]
fn at_length() {
    let (faults, records) = (setting("FAULTS").unwrap_or(200), setting("RECORDS").unwrap_or(2_000_000));
    let wanted = std::env::var("TARGETS").unwrap_or_default();
    let targets =
        TARGETS.into_iter().filter(|target| wanted.is_empty() || wanted.split(' ').any(|one| one == *target));
    let (count, queue) = (targets.clone().count(), Mutex::new(targets));
    assert!(count > 0, "the targets are {TARGETS:?}");
    let next = || queue.lock().unwrap().next();
    let passes = |target: &&'static str| catch_unwind(|| run(target, Some(faults), records)).is_ok();
    // With more runs than cores, servers take minutes to start.
    let passed: usize = std::thread::scope(|scope| {
        let cores = 0..std::thread::available_parallelism().unwrap().get();
        let workers =
            Vec::from_iter(cores.map(|_| scope.spawn(|| std::iter::from_fn(next).filter(passes).count())));
        workers.into_iter().map(|worker| worker.join().unwrap()).sum()
    });
    assert_eq!(passed, count);
}
