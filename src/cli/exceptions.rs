//! `sluicegate exceptions ...`

use super::progress;
use crate::control::Letters;
use crate::kafka::Moment;
use crate::ledger::Summary;
use crate::member::kafka_source;
use crate::ops;
use crate::ops::exceptions::Discarded;
use std::collections::HashSet;
use std::io::IsTerminal;

use anyhow::{Context, Result};

use super::args::{Edit, Exceptions, Selection};
use super::show;
use super::terminal::{ask, command, say, say_json};
use crate::model::Failure;
use crate::ops::erase::erase;
use crate::ops::exceptions::{self, ReplayOptions};
use crate::topology::Topology;

pub async fn run(command: Exceptions) -> Result<()> {
    let load = |selection: &Selection| Topology::load(&selection.topology);
    // A script has said what it wants by naming it. A person at a terminal is asked.
    let agrees = |yes: bool, question: String| yes || !std::io::stdin().is_terminal() || ask(&question);
    match command {
        Exceptions::List { selection, follow: false } => list(&load(&selection)?, &selection, |_| {}).await?,
        Exceptions::List { selection, follow: true } => follow(&load(&selection)?, &selection).await?,
        Exceptions::Show(selection) => {
            let print = |shown| if selection.json { say_json(&shown) } else { say(show::exception(&shown)) };
            exceptions::show(&load(&selection)?, selection.filter(), print).await?;
        }
        Exceptions::Replay { selection, dry_run, from_topic } => {
            let (mut filter, bar) = (selection.filter(), progress::bar("Replaying"));
            let show = move |tried, total| {
                bar.update(|bar| {
                    bar.set_len(total);
                    bar.set_pos(tried)
                })
            };
            let options = ReplayOptions { is_dry_run: dry_run, from_topic, progress: Some(Box::new(show)) };
            filter.states.retain(|_| !selection.state.is_empty());
            let replayed = exceptions::replay(&load(&selection)?, filter, options).await?;
            match selection.json {
                true => say_json(
                    &serde_json::json!({"replayed": replayed.applied, "dropped": replayed.dropped, "still_open": replayed.failed.len(), "dry_run": dry_run}),
                ),
                false => say(replayed.summary(dry_run)),
            }
        }
        Exceptions::Edit(arguments) => edit(arguments).await?,
        Exceptions::Discard { selection, all, yes } => {
            if selection.ids.is_empty() && selection.table.is_empty() && selection.class.is_empty() && !all {
                Err(Failure::Misconfigured(
                    "name the exceptions to discard by id, --table or --class, or give --all".into(),
                ))?;
            }
            let confirm = |count| {
                agrees(yes, format!("This closes {count} exceptions for good, without applying them."))
            };
            let discarded = exceptions::discard(&load(&selection)?, selection.filter(), confirm).await?;
            let Discarded { count, followers } = &discarded;
            match selection.json {
                true => say_json(
                    &serde_json::json!({"discarded": count, "replayed": followers.applied, "still_open": followers.failed.len()}),
                ),
                false => say(discarded.summary()),
            }
        }
        Exceptions::Erase { topology, table, key, yes } => {
            anyhow::ensure!(
                agrees(yes, "This removes the row's exceptions for good.".into()),
                "nothing was erased"
            );
            let erased = erase(&Topology::load(&topology)?, &table, &key).await?;
            if erased.discarded > 0 {
                say(format!("Discarded {} changes that had not been applied.", erased.discarded));
            }
            if erased.has_lost_delete {
                say("One of them was the row's delete: delete the row from the target yourself.");
            }
            say(format!(
                "Erased from {} exceptions in the ledger and {} lines of the error file.\nCopies may remain in:",
                erased.exceptions, erased.lines
            ));
            erased.copies.iter().for_each(|place| say(format!("  - {place}")));
        }
    }
    Ok(())
}

async fn list(
    topology: &Topology,
    selection: &Selection,
    mut note: impl FnMut(&Summary) + Send,
) -> Result<()> {
    /// A table's columns are as wide as its widest cell, so a long list is printed in parts.
    const PAGE: usize = 1000;
    let (mut page, mut is_empty) = (Vec::new(), true);
    let listed = exceptions::list(topology, selection.filter(), |summary| {
        is_empty = false;
        note(&summary);
        if selection.json {
            say_json(&summary)
        } else {
            page.push(summary)
        }
        if page.len() == PAGE {
            say(show::exceptions(&std::mem::take(&mut page)));
        }
    });
    listed.await?;
    if !page.is_empty() {
        say(show::exceptions(&page));
    } else if is_empty && !selection.json {
        say("No exceptions match.");
    }
    Ok(())
}

/// The topics' ends are noted before the list, so that no exception falls between the two.
async fn follow(topology: &Topology, selection: &Selection) -> Result<()> {
    let (source, mut listed) = (kafka_source(topology)?, HashSet::new());
    let mut letters = Letters::open(&source.cluster, topology.rulebook.decoding.decoder(), Moment::End)?;
    let tables = ops::tables_named(topology, &selection.table).await?;
    list(topology, selection, |summary| _ = listed.insert(summary.id.clone())).await?;
    let is_among = |wanted: Vec<&str>, own: &str| {
        wanted.is_empty() || wanted.iter().any(|one| one.eq_ignore_ascii_case(own))
    };
    loop {
        let Some(letter) = letters.poll()?.filter(|letter| !listed.remove(&letter.id)) else { continue };
        if is_among(tables.iter().map(String::as_str).collect(), &letter.table)
            && is_among(selection.class.iter().map(|class| class.name()).collect(), &letter.class)
            && is_among(selection.ids.iter().map(String::as_str).collect(), &letter.id)
        {
            if selection.json { say_json(&letter) } else { say(show::letter(&letter)) }
        }
    }
}

async fn edit(Edit { topology, id, set, null, value }: Edit) -> Result<()> {
    let read = |path: std::path::PathBuf| {
        let bytes =
            std::fs::read(if path.as_os_str() == "-" { "/dev/stdin".as_ref() } else { path.as_path() });
        let bytes = bytes.with_context(|| format!("cannot read {}", path.display()))?;
        anyhow::Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
    };
    let cells = set
        .into_iter()
        .map(|(name, text)| (name, Some(text)))
        .chain(null.into_iter().map(|name| (name, None)));
    exceptions::edit(&Topology::load(&topology)?, &id, value.map(read).transpose()?, cells.collect()).await?;
    say(format!(
        "It is edited, and its original is kept. To apply it, run\n  {} {id}",
        command("exceptions replay", &topology)
    ));
    Ok(())
}
