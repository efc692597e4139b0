//! Listing throttles.

use super::{Admin, ThrottleInfo};
use crate::Error;

impl Admin {
    /// Every throttle of the build that last opened the store, by address. It reads each queue through.
    pub async fn throttles(&self) -> Result<Vec<ThrottleInfo>, Error> {
        redrive_saga::throttles(&*self.reader().await?).await
    }
}
