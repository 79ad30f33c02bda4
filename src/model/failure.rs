use super::Fault;

/// Why a piece of work did not get done. The kind decides what happens next.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Failure {
    /// The target refused a write, through the fault of a row or of the table. Only this can reject a record.
    #[error("{0}")]
    Refused(Box<Fault>),
    /// It will pass: wait, reconnect, read the ledger and try again. A commit that ends so may have happened.
    #[error("{0}")]
    Outage(String),
    /// What the work was based on has changed meanwhile: read it again and start over.
    #[error("the ledger or the catalog has changed meanwhile")]
    Stale,
    /// Another member has taken over a partition.
    #[error("another member has taken over")]
    Fenced,
    /// Not known to pass, nor to be a row's fault: it is tried a few times.
    #[error("{0}")]
    Unknown(String),
    /// Trying again cannot help.
    #[error("{0}")]
    Fatal(String),
    /// The topology must be changed first.
    #[error("{0}")]
    Misconfigured(String),
}

impl From<Box<Fault>> for Failure {
    fn from(fault: Box<Fault>) -> Self {
        Self::Refused(fault)
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self::Refused(Box::new(fault))
    }
}
