//! What the pages share. Maud escapes all that is put into them.

use maud::{DOCTYPE, Html, html};

use super::Console;

pub struct Page<'a> {
    pub title: &'a str,
    /// The number of a notice to show.
    pub done: Option<u32>,
    pub refreshes: bool,
}

impl Page<'_> {
    pub fn around(&self, console: &Console, content: Html) -> Html {
        let notice = console.notice(self.done);
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    @if self.refreshes { meta http-equiv="refresh" content=(if notice.is_some() { "15; url=/" } else { "5" }); }
                    title { (self.title) " · " (console.topology.name) " · Sluicegate" }
                    link rel="stylesheet" href="/style.css";
                }
                body {
                    header {
                        a.brand href="/" { "Sluicegate" }
                        span { (console.topology.name) " → " (console.topology.address) }
                        form action="/exceptions" role="search" {
                            input type="search" name="q" placeholder="Search exceptions" aria-label="Search exceptions";
                        }
                    }
                    main {
                        @match notice {
                            Some(Ok(text)) => p.notice role="status" { (text) },
                            Some(Err(text)) => (trouble(&text)),
                            None => {},
                        }
                        (content)
                    }
                }
            }
        }
    }
}

pub fn trouble(text: &str) -> Html {
    html! { p.notice.bad role="alert" { (text) } }
}

pub fn badge(state: &str) -> Html {
    html! { span.badge.(state) { (state.replace('_', " ")) } }
}

pub fn button(action: &str, label: &str, fields: &[(&str, &str)]) -> Html {
    html! {
        form method="post" action={ "/act/" (action) } {
            @for (name, value) in fields { input type="hidden" name=(name) value=(value); }
            button.(action) { (label) }
        }
    }
}

/// It takes a second click.
pub fn discard_button(question: &str, fields: &[(&str, &str)]) -> Html {
    html! { details.confirm { summary { "Discard…" } (button("discard", question, fields)) } }
}

/// With commas between thousands.
pub fn number(value: impl Into<i128>) -> String {
    let digits = value.into().to_string();
    digits
        .as_bytes()
        .rchunks(3)
        .rev()
        .map(|group| String::from_utf8_lossy(group))
        .collect::<Vec<_>>()
        .join(",")
}
