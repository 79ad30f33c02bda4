//! What the buttons do.

use axum::Form;
use axum::extract::Path;
use axum::response::Redirect;
use serde::Deserialize;

use super::State;
use super::exceptions::{Selection, address_of};
use crate::model::Failure;
use crate::ops::{exceptions, steer};
use crate::target::Result;
use crate::topology::Topology;

#[derive(Deserialize, Clone, Copy, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Replay,
    Edit,
    Discard,
    Resume,
    Skip,
    Release,
}

#[derive(Deserialize)]
pub struct Fields {
    #[serde(flatten)]
    selection: Selection,
    /// For an edit: the column to set, or none for the record's whole value.
    set: Option<String>,
    #[serde(default)]
    value: String,
    null: Option<String>,
    /// A discard of more than one exception must say so.
    all: Option<String>,
}

pub async fn act(console: State, Path(action): Path<Action>, Form(fields): Form<Fields>) -> Redirect {
    let (topology, page) =
        (console.topology.clone(), fields.selection.id.as_deref().map_or("/".into(), address_of));
    // It goes on to its end even if the browser does not wait.
    let done = tokio::spawn(async move { perform(&topology, action, fields).await })
        .await
        .expect("it does not panic");
    Redirect::to(&format!("{page}?done={}", console.remember(done.map_err(|failure| failure.to_string()))))
}

async fn perform(
    topology: &Topology,
    action: Action,
    Fields { selection, set, value, null, all }: Fields,
) -> Result<String> {
    let table = selection.table.as_deref();
    match action {
        Action::Resume | Action::Skip => steer::resume(topology, table, action == Action::Skip).await,
        Action::Release => steer::release(topology, table.unwrap_or_default()).await,
        Action::Replay => {
            Ok(exceptions::replay(topology, selection.filter(), Default::default()).await?.summary(false))
        }
        Action::Discard if selection.id.is_none() && all.is_none() => {
            Err(Failure::Misconfigured("name an exception to discard".into()))
        }
        Action::Discard => Ok(exceptions::discard(topology, selection.filter(), |_| true).await?.summary()),
        Action::Edit => {
            let (whole, cells) = match set {
                Some(column) => (None, [(column, null.is_none().then_some(value))].into()),
                None => (Some(value.into_bytes()), Default::default()),
            };
            exceptions::edit(topology, selection.id.as_deref().unwrap_or_default(), whole, cells).await?;
            Ok("It is edited, and its original is kept. Replay it to apply it.".into())
        }
    }
}
