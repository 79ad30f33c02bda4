//! The fault run: three members under a steady workload, faults and operators' commands at random, and then the checker.
//! `docs/guarantees.md` describes it.

mod checker;
mod fault;
mod operator;
mod site;
mod workload;

use std::collections::BTreeMap;
use std::time::Instant;

use fastrand::Rng;

use super::support::share_machine;
use checker::Evidence;
use fault::Fault;
use site::Site;
use workload::Workload;

fn setting(name: &str) -> Option<usize> {
    std::env::var(name).ok().map(|text| text.parse().unwrap())
}

/// The short run has each fault once, and those that do not depend on the target only on PostgreSQL.
fn run(target: &'static str) {
    let _machine = share_machine();
    let (seed, count, began) = (setting("SEED").unwrap_or(1) as u64, setting("FAULTS"), Instant::now());
    let (mut rng, mut kinds, mut plan) = (Rng::with_seed(seed), Fault::all(target), Vec::new());
    kinds.retain(|kind| count.is_some() || target == "postgres" || kind.is_of_the_target());
    while plan.len() < count.unwrap_or(1) {
        rng.shuffle(&mut kinds);
        plan.extend(&kinds);
    }
    plan.truncate(count.unwrap_or(usize::MAX));

    let mut site = Site::new(target);
    let (workload, records) = (Workload::start(&site.task.name, seed), setting("RECORDS").unwrap_or(0));
    let (mut fired, mut memory) = (BTreeMap::<_, usize>::new(), Vec::new());
    site.begin();
    for (number, fault) in (1..).zip(&plan) {
        workload.reach(records * number / plan.len());
        let command = operator::act(&mut site, &mut rng);
        println!("{:.0?}: {command}, then {fault:?}", began.elapsed());
        Fault::fire(*fault, &mut site, &workload, &mut rng);
        *fired.entry(format!("{fault:?}")).or_default() += 1;
        // Otherwise the next one meets a group that is still recovering.
        if rng.bool() {
            site.wait_for_progress();
        }
        memory.push(site.elder().resident_mib());
    }
    let topics = workload.finish();
    site.settle();

    let evidence = Evidence::gather(&mut site, &topics);
    assert_eq!(evidence.breaches(), [""; 0], "with SEED={seed}");
    evidence.show_that_it_can_fail();
    let peaks =
        Vec::from_iter(memory.chunks(memory.len().div_ceil(4)).map(|part| *part.iter().max().unwrap()));
    println!(
        "{target}: {} faults in {:.0?}; {evidence}; MiB in each quarter: {peaks:?}; {fired:#?}",
        plan.len(),
        began.elapsed()
    );
    assert!(
        count.is_none()
            || peaks[peaks.len() - 1] <= peaks[..peaks.len().div_ceil(2)].iter().max().unwrap() + 32
    );
}

#[test]
#[ignore = "tests/long-run runs it"]
fn on_postgres() {
    run("postgres");
}

#[test]
#[ignore = "tests/long-run runs it"]
fn on_mysql() {
    run("mysql");
}

#[test]
#[ignore = "tests/long-run runs it"]
fn on_mariadb() {
    run("mariadb");
}

#[test]
#[ignore = "tests/long-run runs it"]
fn on_mongodb() {
    run("mongodb");
}

#[test]
#[ignore = "tests/long-run runs it"]
fn on_sqlite() {
    run("sqlite");
}
