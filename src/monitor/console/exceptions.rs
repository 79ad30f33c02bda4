//! The pages of exceptions: a list, and one with its steps.

use axum::extract::{Path, Query};
use indexmap::{IndexMap, IndexSet};
use maud::{Html, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::State;
use super::layout::{Page, badge, button, discard_button, trouble};
use crate::ledger::{ExceptionFilter, ParkedState, Summary};
use crate::model::Class;
use crate::ops::exceptions::{self, Shown};

const MOST_LISTED: usize = 200;

#[derive(Deserialize, Default)]
#[serde(default)]
pub struct Selection {
    pub id: Option<String>,
    pub table: Option<String>,
    class: Option<Class>,
    code: Option<String>,
    column: Option<String>,
    state: Option<ParkedState>,
    /// Text to search for.
    q: String,
    pub done: Option<String>,
}

impl Selection {
    pub fn filter(&self) -> ExceptionFilter {
        ExceptionFilter {
            ids: self.id.iter().cloned().collect(),
            states: self.state.or(self.id.is_none().then_some(ParkedState::Open)).into_iter().collect(),
            tables: self.table.iter().cloned().collect(),
            classes: self.class.into_iter().collect(),
            cause: self.code.clone().map(|code| (code, self.column.clone().unwrap_or_default())),
        }
    }

    /// The fields that select every exception with this one's cause.
    pub fn like(example: &Summary) -> Vec<(&'static str, &str)> {
        let fields = [
            ("table", example.table.as_deref()),
            ("class", Some(example.class.name())),
            ("code", Some(&example.code)),
            ("column", example.column.as_deref()),
        ];
        fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }

    pub fn address(fields: &[(&str, &str)]) -> String {
        format!(
            "/exceptions?{}",
            url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish()
        )
    }

    /// Those that say what is selected, but for the state.
    fn fields(&self) -> Vec<(&'static str, &str)> {
        let fields = [
            ("table", self.table.as_deref()),
            ("class", self.class.map(Class::name)),
            ("code", self.code.as_deref()),
            ("column", self.column.as_deref()),
        ];
        fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }
}

pub fn address_of(id: &str) -> String {
    format!("/exceptions/{}", utf8_percent_encode(id, NON_ALPHANUMERIC))
}

pub async fn list(console: State, Query(selection): Query<Selection>) -> Html {
    let found =
        exceptions::search(&console.topology, selection.filter(), &selection.q, MOST_LISTED + 1).await;
    let (fields, state) = (selection.fields(), selection.state.unwrap_or(ParkedState::Open));
    let content = html! {
        h1 { "Exceptions" @for (_, value) in &fields { " · " (value) } }
        form.search {
            @for (name, value) in &fields { input type="hidden" name=(name) value=(value); }
            input type="search" name="q" value=(selection.q) placeholder="Id, key, position or message" aria-label="Search";
            select name="state" aria-label="State" { @for one in ParkedState::ALL { option selected[*one == state] { (one) } } }
            button { "Search" }
        }
        @match found {
            Err(failure) => (trouble(&failure.to_string())),
            Ok(found) if found.is_empty() => p.quiet { "None match." },
            Ok(found) => {
                // A search narrows only what is shown, so these would take more than that.
                @if selection.q.is_empty() && state == ParkedState::Open {
                    div.actions { (button("replay", "Replay all of these", &fields)) (discard_button("Close all of these for good, unapplied", &[&fields[..], &[("all", "yes")]].concat())) }
                }
                (listed(&found[..found.len().min(MOST_LISTED)]))
                @if found.len() > MOST_LISTED { p.quiet { "These are the oldest " (MOST_LISTED) ". Search to find others." } }
            }
        }
    };
    Page { title: "Exceptions", done: None, refreshes: false }.around(&console, content)
}

fn listed(found: &[Summary]) -> Html {
    html! {
        table #exceptions {
            thead { tr { @for name in ["Id", "Time", "Table", "Key", "Class", "Message"] { th { (name) } } } }
            @for one in found {
                tr {
                    td { a href=(address_of(&one.id)) { code { (one.id) } } }
                    td { (format!("{:.0}", one.time)) }
                    td { (one.table.as_deref().unwrap_or_default()) }
                    td { code { (format!("{:.60}", one.key.as_ref().map_or("", |key| key.get()))) } }
                    td { (one.class) }
                    td.wide { (format!("{:.200}", one.message)) }
                }
            }
        }
    }
}

pub async fn one(
    console: State,
    Path(id): Path<String>,
    Query(Selection { done, .. }): Query<Selection>,
) -> Html {
    let (filter, mut found) = (ExceptionFilter { ids: vec![id.clone()], ..ExceptionFilter::default() }, None);
    let content = match exceptions::show(&console.topology, filter, |shown| found = Some(shown)).await {
        Ok(()) => found.as_ref().map(in_full).unwrap_or_default(),
        Err(failure) => trouble(&failure.to_string()),
    };
    Page { title: &id, done: done.and_then(|done| done.parse().ok()), refreshes: false }
        .around(&console, content)
}

fn in_full(shown: &Shown) -> Html {
    let (summary, id) = (&shown.summary, [("id", &*shown.summary.id)]);
    let facts = [
        ("Table", summary.table.clone().unwrap_or_default()),
        ("Key", summary.key.as_ref().map_or("", |key| key.get()).into()),
        ("Operation", summary.operation.map_or("", |operation| operation.name()).into()),
        ("Position", format!("{}, parked at {:.0}", summary.origin, summary.time)),
        ("Absorbed", shown.absorbed.join(", ")),
        ("Failed at", format!("{}, as {} ({})", summary.step, summary.class, summary.code)),
        ("Remedy", shown.remedy.into()),
    ];
    html! {
        h1 { "Exception " code { (summary.id) } " " (badge(summary.state.name())) }
        p.cause { (summary.message) }
        dl { @for (name, text) in facts.iter().filter(|(_, text)| !text.is_empty()) { dt { (name) } dd { (text) } } }
        @if summary.state.is_pending() {
            div.actions { (button("replay", "Replay", &id)) (discard_button("Close it for good, unapplied", &id)) }
        }
        @if shown.steps.is_empty() { (raw(shown)) } @else { (steps(shown)) }
    }
}

/// The row after each step, side by side.
fn steps(Shown { summary, steps, edited, columns, .. }: &Shown) -> Html {
    let rows: Vec<IndexMap<String, &RawValue>> =
        steps.iter().map(|step| serde_json::from_str(step.row.get()).unwrap_or_default()).collect();
    let names: IndexSet<_> =
        rows.iter().flat_map(IndexMap::keys).chain(&summary.column).chain(edited.keys()).collect();
    html! {
        h2 { "The row" }
        table #steps {
            thead { tr { th { "Column" } @for step in steps { th { "After " (step.step) } } th { "Edit" } } }
            @for name in names {
                tr.offending[summary.column.as_ref() == Some(name)] {
                    th { (name) }
                    @for row in &rows { td { code { (format!("{:.500}", row.get(name).map_or("", |value| value.get()))) } } }
                    td {
                        @let edited = edited.get(name);
                        @let now = edited.cloned().unwrap_or_else(|| rows.last().and_then(|row| text_of(row.get(name)?)));
                        @if summary.state.is_pending() && columns.contains(name) {
                            form.edit method="post" action="/act/edit" {
                                input type="hidden" name="id" value=(summary.id);
                                input type="hidden" name="set" value=(name);
                                input name="value" value=[now] aria-label={ "New value of " (name) };
                                label { input type="checkbox" name="null" checked[edited == Some(&None)]; " NULL" }
                                button { "Set" }
                            }
                        } @else if let Some(value) = edited {
                            code { (value.as_deref().unwrap_or("NULL")) }
                        }
                    }
                }
            }
        }
    }
}

fn raw(Shown { summary, record_value, edited_value, .. }: &Shown) -> Html {
    html! {
        h2 { "The record's value" }
        form method="post" action="/act/edit" {
            input type="hidden" name="id" value=(summary.id);
            textarea name="value" rows="10" aria-label="The record's value" { (edited_value.as_ref().or(record_value.as_ref()).map_or("", |text| text)) }
            @if summary.state.is_pending() { button { "Save" } }
        }
    }
}

/// `None` for NULL, and for text that a box of one line would change.
fn text_of(json: &RawValue) -> Option<String> {
    let text = serde_json::from_str(json.get()).unwrap_or_else(|_| Some(json.get().to_owned()));
    text.filter(|text| !text.contains(['\r', '\n']))
}
