use std::sync::Arc;

use super::{Connector, Result, Target};

/// A connection that is made when it is needed, and made again after a failure.
pub struct Link {
    connector: Arc<dyn Connector>,
    target: Option<Box<dyn Target>>,
}

impl Link {
    pub fn new(connector: &Arc<dyn Connector>) -> Self {
        Self { connector: connector.clone(), target: None }
    }

    /// A second connection to the same target.
    pub fn another(&self) -> Self {
        Self::new(&self.connector)
    }

    pub async fn target(&mut self) -> Result<&mut dyn Target> {
        let target = match self.target.take() {
            Some(target) => target,
            None => self.connector.connect().await?,
        };
        Ok(&mut **self.target.insert(target))
    }

    /// Passes a result through. A failure drops the connection, and with it any open transaction.
    pub fn checked<T>(&mut self, result: Result<T>) -> Result<T> {
        self.target.take_if(|_| result.is_err());
        result
    }
}
