//! Each file prints one table.

pub mod bad_rows;
pub mod contest;
pub mod formats;
pub mod recovery;
pub mod service;
pub mod transactions;
pub mod wide;

fn heading(columns: &[&str]) {
    println!("\n| {} |\n{}|", columns.join(" | "), "|---".repeat(columns.len()));
}
