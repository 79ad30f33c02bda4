//! The console: pages made on the server, with forms that call what the commands call. It needs no script.

mod actions;
mod exceptions;
mod layout;
mod overview;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use axum::http::header::CONTENT_TYPE;
use axum::routing::{get, post};
use axum::{Router, middleware};

use super::guard::guard;
use super::history::History;
use crate::topology::Topology;

const NOTICES: usize = 32;

struct Console {
    topology: Arc<Topology>,
    history: Arc<History>,
    /// What recent actions came to. A page is told only a number, so no link can put words on it.
    notices: Mutex<VecDeque<(u32, Result<String, String>)>>,
}

type State = axum::extract::State<Arc<Console>>;

pub fn routes(topology: Arc<Topology>, history: Arc<History>) -> Router {
    Router::new()
        .route("/", get(overview::page))
        .route("/exceptions", get(exceptions::list))
        .route("/exceptions/{id}", get(exceptions::one))
        .route("/act/{action}", post(actions::act))
        .route("/style.css", get(([(CONTENT_TYPE, "text/css")], include_str!("style.css"))))
        .layer(middleware::from_fn_with_state(topology.clone(), guard))
        .with_state(Console { topology, history, notices: Mutex::default() }.into())
}

impl Console {
    fn remember(&self, notice: Result<String, String>) -> u32 {
        let (mut notices, number) = (self.notices.lock().expect("never poisoned"), fastrand::u32(..));
        notices.truncate(NOTICES);
        notices.push_front((number, notice));
        number
    }

    fn notice(&self, number: Option<u32>) -> Option<Result<String, String>> {
        let notices = self.notices.lock().expect("never poisoned");
        notices.iter().find(|(known, _)| Some(*known) == number).map(|(_, notice)| notice.clone())
    }
}
