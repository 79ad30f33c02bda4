//! `sluicegate demo`: a real member meets bad rows, and a person puts things right.

mod shop;
mod stage;

use std::time::Duration;

use anyhow::{Result, ensure};

use super::args::Demo;
use super::show;
use super::terminal::{command, say, table};
use crate::ledger::{ExceptionFilter, ParkedState};
use crate::member::{self, Options};
use crate::monitor;
use crate::ops::{exceptions, status, steer};
use stage::Stage;

const REPAIR: &str = "widen `customers.name`, put customer 2 back, and allow negative quantities";

pub async fn run(Demo { dir, serve, listen }: Demo) -> Result<()> {
    let (mut stage, options) =
        (Stage::new(dir, listen)?, Options { waits_on_stop: true, ..Options::default() });
    if serve {
        // A member would wait for the address, and the person would be looking at another program.
        std::net::TcpListener::bind(listen).map_err(|error| {
            anyhow::anyhow!("cannot listen at {listen} ({error}); name another address with --listen")
        })?;
        tokio::spawn(monitor::serve(stage.topology.clone(), options.metrics.clone()));
    }
    let (member, shutdown) = (member::run(stage.topology.clone(), options.clone()), options.shutdown.clone());
    let story = async {
        let _ends_member = shutdown.drop_guard();
        go_wrong(&mut stage).await?;
        if serve { let_a_person(&mut stage).await } else { put_right(&stage).await }
    };
    tokio::try_join!(async { Ok(member.await?) }, story).map(drop)
}

async fn go_wrong(stage: &mut Stage) -> Result<()> {
    say(
        "1. A shop's changes flow through an in-process Kafka broker into SQLite. A member joins the group...",
    );
    stage.send(shop::snapshot())?;
    until(async || stage.is_equal()).await?;
    stage.target.execute_batch(shop::MISHAP)?;
    stage.send(shop::a_bad_day())?;
    say("\n2. Then comes a bad day:
   - Customer 3 has a name too long for the target: a truncation, which is logged.
   - Someone has deleted customer 2 from the target by hand, so its update is a conflict.
   - The shop starts to book returns as negative quantities, which break a CHECK. Two are logged.
     The third reaches the policy's threshold, so `orders` is suspended while `customers` goes on.\n");
    let (ledger, target) = (&stage.topology.ledger, &mut *stage.topology.connector.connect().await?);
    until(async || {
        let open: u64 = ledger.count_parked(target, ParkedState::Open).await?.values().sum();
        Ok(open == 4 && !ledger.standing(target).await?.holds.is_empty())
    })
    .await?;
    let mut open = Vec::new();
    exceptions::list(&stage.topology, ExceptionFilter::default(), |summary| open.push(summary)).await?;
    say(format!(
        "{}\n\n{}",
        show::exceptions(&open),
        show::status(&status::status(&stage.topology).await, &stage.path)
    ));
    Ok(())
}

async fn put_right(stage: &Stage) -> Result<()> {
    say(format!("\n3. The repair: {REPAIR}."));
    stage.target.execute_batch(shop::REPAIR)?;
    say(format!(
        "\n4. sluicegate resume --table orders\n   {}",
        steer::resume(&stage.topology, Some("orders"), false).await?
    ));
    let replayed =
        exceptions::replay(&stage.topology, ExceptionFilter::default(), Default::default()).await?;
    say(format!("\n5. sluicegate exceptions replay\n   {}", replayed.summary(false)));
    until(async || stage.is_equal()).await?;
    say(format!(
        "\n6. The target equals the source:\n\n{}",
        table(["TABLE", "SOURCE", "TARGET"], stage.compare()?)
    ));
    say("\nTo take steps 3 to 5 yourself, in the terminal or the browser:\n  sluicegate demo --serve");
    Ok(())
}

/// It ends on Ctrl-C.
async fn let_a_person(stage: &mut Stage) -> Result<()> {
    let [list, resume, replay] =
        ["exceptions show", "resume", "exceptions replay"].map(|verb| command(verb, &stage.path));
    say(format!(
        "\n3. Your turn. Open http://{}/ or, in another terminal, run\n  {list}\n\n   Press Enter here to {REPAIR}.\n   \
         Then press Resume and each Replay in the console, or run\n  {resume} --table orders\n  {replay}\n\n   Ctrl-C ends the demo.",
        stage.topology.listen
    ));
    let (entered, mut enter) = tokio::sync::mpsc::unbounded_channel();
    std::thread::spawn(move || std::io::stdin().lines().next().map(|_| entered.send(())));
    let (mut has_been_equal, mut interrupted) = (false, std::pin::pin!(tokio::signal::ctrl_c()));
    loop {
        tokio::select! {
            _ = &mut interrupted => return Ok(()),
            Some(()) = enter.recv() => {
                stage.target.execute_batch(shop::REPAIR)?;
                say("The target is repaired. Now resume and replay.");
            }
            () = tokio::time::sleep(Duration::from_secs(1)) => {
                if !has_been_equal && stage.is_equal()? {
                    has_been_equal = true;
                    say("The target equals the source again.");
                }
                stage.send(shop::traffic())?;
            }
        }
    }
}

async fn until(mut is_so: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let began = std::time::Instant::now();
    while !is_so().await? {
        ensure!(
            began.elapsed() < Duration::from_secs(60),
            "the member has not got there within a minute; run it with SLUICEGATE_LOG=info"
        );
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}
