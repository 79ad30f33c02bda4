//! The first page: what is wrong, and the button that puts it right.

use axum::extract::Query;
use maud::{Html, html};

use super::exceptions::Selection;
use super::layout::{Page, badge, button, number, trouble};
use super::{Console, State};
use crate::ledger::Cause;
use crate::monitor::history::{EVERY, SAMPLES};
use crate::ops::exceptions;
use crate::ops::status::{Status, TableState, TableStatus};

const MOST_FAULTS: usize = 5;

pub async fn page(console: State, Query(Selection { done, .. }): Query<Selection>) -> Html {
    let status = console.history.watcher.lock().await.look().await;
    let causes = exceptions::causes(&console.topology).await;
    let content = html! {
        h1 { "The task is " (badge(status.state.name())) }
        p.facts {
            span { "Members: " b { (status.members.len()) } }
            @if let Some(lag) = status.lag() { span { "Lag: " b { (number(lag)) } } }
            span { "Open exceptions: " b { (number(status.open_exceptions)) } }
            @if status.unpublished > 0 { span { "In the outbox: " b { (number(status.unpublished)) } } }
        }
        (halts(&status))
        h2 { "Tables" }
        (tables(&console, &status))
        h2 { "Open exceptions by cause" }
        @match causes {
            Ok(causes) if causes.is_empty() => p.quiet { "There are none." },
            Ok(causes) => (by_cause(&causes)),
            Err(failure) => (trouble(&failure.to_string())),
        }
    };
    Page { title: status.state.name(), done: done.and_then(|done| done.parse().ok()), refreshes: true }
        .around(&console, content)
}

fn halts(status: &Status) -> Html {
    html! {
        @for warning in status.warnings() { (trouble(&warning)) }
        @if let Some(reload) = &status.reload { p.notice { "Reloading " progress value=(reload.done) max=(reload.total) {} } }
        @if let Some(stop) = &status.stop {
            section.halt {
                p { b { "The task is stopped: " } (stop.reason) }
                (button("resume", "Resume", &[]))
                @if !stop.faults.is_empty() { (button("skip", "Log the record and resume", &[])) }
            }
        }
        @for (name, table) in &status.tables {
            @if let Some(reason) = &table.reason { (hold(name, table, reason)) }
        }
    }
}

fn hold(name: &str, table: &TableStatus, reason: &str) -> Html {
    let untold = table.faults.iter().filter(|fault| !reason.contains(&fault.message));
    html! {
        section.halt {
            p { b { (name) " is " (table.state) ": " } (reason) }
            ul { @for fault in untold.take(MOST_FAULTS) { li { (fault.origin) ": " (fault.message) } } }
            @if let Some(time) = table.behind.iter().filter_map(|backlog| backlog.expires_at).min() {
                p.quiet { "Nothing is lost while Kafka keeps its records: until " (format!("{time:.0}")) " at least." }
            }
            @if table.state == TableState::Unreleased {
                (button("release", "Release", &[("table", name)]))
            } @else {
                (button("resume", "Resume", &[("table", name)]))
                @if !table.faults.is_empty() { (button("skip", "Log the record and resume", &[("table", name)])) }
            }
        }
    }
}

fn tables(console: &Console, status: &Status) -> Html {
    let mut tables = Vec::from_iter(&status.tables);
    tables.sort_by_key(|(_, table)| (table.state == TableState::Active, table.open_exceptions == 0));
    html! {
        table #tables {
            thead { tr { th { "Table" } th { "State" } th colspan="2" { "Lag" } th colspan="2" { "Records a second" } th.number { "Open exceptions" } } }
            @for (name, table) in tables {
                @let samples = console.history.of(name);
                tr {
                    th { (name) }
                    td { (badge(table.state.name())) }
                    td.number { (table.lag.map(number).unwrap_or_default()) }
                    td { (chart(samples.iter().map(|sample| sample.lag as f64).collect())) }
                    td.number { (number(samples.last().map_or(0, |sample| sample.records_per_second.round() as i64))) }
                    td { (chart(samples.iter().map(|sample| sample.records_per_second).collect())) }
                    td.number {
                        a href=(Selection::address(&[("table", name)])) { (number(table.open_exceptions)) }
                        @for (count, state) in [(table.held, "held"), (table.waiting, "waiting")] {
                            @if count > 0 { " " a.quiet href=(Selection::address(&[("table", name), ("state", state)])) { "+" (number(count)) " " (state) } }
                        }
                    }
                }
            }
        }
        p.quiet { "The charts show up to the last " (EVERY.as_secs() * SAMPLES as u64 / 60) " minutes." }
    }
}

fn chart(values: Vec<f64>) -> Html {
    let (top, last) = (values.iter().copied().fold(1.0, f64::max), values.len().max(2) - 1);
    let point = |(index, value): (usize, &f64)| {
        format!("{:.1},{:.1} ", 160.0 * index as f64 / last as f64, 27.0 - 25.0 * value / top)
    };
    html! {
        svg viewBox="0 0 160 28" width="160" height="28" role="img" {
            title { "At most " (number(top as i64)) }
            polyline points=(values.iter().enumerate().map(point).collect::<String>()) {}
        }
    }
}

fn by_cause(causes: &[Cause]) -> Html {
    html! {
        table #causes {
            thead { tr { th.number { "Count" } th { "Table" } th { "Class" } th { "Column" } th { "For example" } th {} } }
            @for Cause { count, example } in causes {
                @let fields = Selection::like(example);
                tr {
                    td.number { a href=(Selection::address(&fields)) { (number(*count)) } }
                    td { (example.table.as_deref().unwrap_or_default()) }
                    td { (example.class) }
                    td { code { (example.column.as_deref().unwrap_or_default()) } }
                    td.wide { a href=(Selection::address(&fields)) { (format!("{:.200}", example.message)) } }
                    td { (button("replay", "Replay", &fields)) }
                }
            }
        }
    }
}
