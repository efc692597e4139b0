//! A few named texts that go wherever a call's work goes, such as a tenant or a trace's context.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Error, trace};

const MOST_BYTES: usize = 4096;

tokio::task_local!(static CURRENT: Headers);

/// A few named texts that are stored with a start, a signal or a command, and are passed on to the children and the
/// messages that follow from it. Names are kept in lower case. A call is refused if all come to more than 4,096 bytes.
///
/// ```
/// # use redrive_core::Headers;
/// # async fn start_a_run() {}
/// # async fn serve() {
/// Headers::new().with("Tenant", "acme").scope(start_a_run()).await;
/// # }
/// ```
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "BTreeMap<String, String>", into = "BTreeMap<String, String>")]
#[must_use]
pub struct Headers(Option<Arc<BTreeMap<String, String>>>);

fn tidy(name: &str) -> String {
    name.trim().to_lowercase()
}

impl Headers {
    /// None.
    pub fn new() -> Self {
        Self::default()
    }

    /// These, with `name` set to `value`.
    pub fn with(mut self, name: impl AsRef<str>, value: impl Into<String>) -> Self {
        Arc::make_mut(self.0.get_or_insert_default()).insert(tidy(name.as_ref()), value.into());
        self
    }

    /// The value of `name`, in any letter case.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.as_ref()?.get(&tidy(name)).map(String::as_str)
    }

    /// Each name and value, by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().flat_map(|all| all.iter()).map(|(name, value)| (&**name, &**value))
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Runs `work`. Each call to an engine that it makes has these headers, in place of those of an outer scope.
    /// A task that it spawns is outside the scope. A step runs in the scope of its run's headers.
    pub fn scope<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, work)
    }

    /// Those of a call that is made now.
    #[doc(hidden)]
    pub fn of_this_call() -> Result<Self, Error> {
        let headers = trace::with_present_context(CURRENT.try_with(Self::clone).unwrap_or_default());
        let bytes: usize = headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        if bytes > MOST_BYTES {
            let reason = format!(
                "they have {bytes} bytes, and the limit is {MOST_BYTES}; put large values in the input"
            );
            return Err(Error::invalid("headers", reason));
        }
        Ok(headers)
    }
}

#[doc(hidden)]
impl From<BTreeMap<String, String>> for Headers {
    fn from(all: BTreeMap<String, String>) -> Self {
        Self((!all.is_empty()).then(|| Arc::new(all)))
    }
}

#[doc(hidden)]
impl From<Headers> for BTreeMap<String, String> {
    fn from(headers: Headers) -> Self {
        headers.0.map(Arc::unwrap_or_clone).unwrap_or_default()
    }
}

/// Shows only the names, which keeps values out of logs.
impl fmt::Debug for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter().map(|(name, _)| name)).finish()
    }
}
