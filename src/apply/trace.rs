//! A row as each step of its way left it.

use foldhash::HashMap;
use serde::Serialize;
use serde_json::value::RawValue;

use super::Outcome;
use super::books::Books;
use super::edit::Edit;
use super::job::Job;
use super::route::Destination;
use crate::model::{Cell, Change, Origin, Step};
use crate::policy::{Trace, Traced};

#[derive(Debug, Serialize)]
pub struct StepImage {
    pub step: Step,
    pub row: Box<RawValue>,
}

/// The images of the steps before the one at which the change `failed`, or of them all.
pub fn images(
    change: Option<&Change>,
    edit: Option<&Edit>,
    destination: &Destination,
    failed: Option<Step>,
) -> Vec<StepImage> {
    let sent = change.and_then(Change::image).map(|image| image.to_json());
    let names = destination.table.columns.iter().map(|column| column.name.as_str());
    let bound = edit.map(|edit| Cell::object(names.zip(&*edit.row)));
    let passed_filter = sent.clone().filter(|_| edit.is_some() || failed.is_some());
    let steps = [
        (Step::Decode, sent),
        (Step::Filter, passed_filter),
        (Step::Transform, bound.clone()),
        (Step::Check, bound),
    ];
    let image = |(step, row): (Step, Option<String>)| {
        Some(StepImage { step, row: RawValue::from_string(row?).ok()? })
    };
    steps
        .into_iter()
        .filter(|(step, _)| failed.is_none_or(|failed| *step < failed))
        .filter_map(image)
        .collect()
}

/// The messages for the trace topic.
pub fn messages(job: &Job, books: &Books) -> Vec<Vec<u8>> {
    if job.routes.iter().all(|route| route.policy().trace.is_none()) {
        return Vec::new();
    }
    let failed: HashMap<_, _> = books
        .rulings
        .iter()
        .filter(|r| !r.decision.action.resolves())
        .map(|r| (r.item, r.fault.step))
        .collect();
    let mut messages = Vec::new();
    for (index, item) in job.items.iter().enumerate() {
        let (failed, destination) = (failed.get(&index).copied(), job.destination(index));
        let is_done = books.outcomes.get(index).is_some_and(|outcome| *outcome < Outcome::Waiting);
        let is_wanted = |trace: &&Trace| failed.is_some() || (trace.records == Some(Traced::All) && is_done);
        let Some(wanted) = job.route(index).policy().trace.as_ref().filter(is_wanted) else { continue };
        let images = images(item.entry.change(), item.edit(), destination, failed);
        for image in
            images.into_iter().filter(|image| wanted.steps.is_empty() || wanted.steps.contains(&image.step))
        {
            let message = TraceMessage {
                id: job.exception_id(index),
                table: &destination.label,
                origin: job.origin(index),
                failed_at: failed,
                image,
            };
            messages.push(serde_json::to_vec(&message).expect("plain data"));
        }
    }
    messages
}

#[derive(Serialize)]
struct TraceMessage<'a> {
    id: String,
    table: &'a str,
    #[serde(flatten)]
    origin: &'a Origin,
    failed_at: Option<Step>,
    #[serde(flatten)]
    image: StepImage,
}
