//! Signalling the waits that have a key.

use redrive_core::host::Link;
use redrive_core::{Address, Error, Storable};

use crate::Signal;
use crate::key::owner::Offer;
use crate::run::driver::calls::SendSignal;
use crate::stored::key;

/// The waits that have one [key](crate::WaitBuilder::key), in one run or in any. It is cheap to make, and
/// does nothing until used.
#[derive(Clone)]
pub struct Keyed {
    link: Link,
    run: Option<Address>,
    key: String,
}

impl Keyed {
    #[doc(hidden)]
    pub fn new(link: Link, run: Option<Address>, key: String) -> Self {
        Self { link, run, key }
    }

    /// Sends a signal with the key, which is on disk when this returns.
    ///
    /// To one run, it fails as [`Run::signal`](crate::Run::signal) does. By the key alone, it is kept until
    /// a wait of any run claims it, the oldest first, and is refused only if no registered plan waits for
    /// this signal with a key.
    pub async fn signal<T: Storable>(&self, signal: Signal<T>, value: T) -> Result<(), Error> {
        self.send(signal, value, None).await
    }

    /// Like [`signal`](Self::signal), but safe to repeat: of the signals that share `once`, only the first
    /// counts. A run remembers it until it is forgotten, and a key for 30 days after it was last used,
    /// unless `Builder::expire_once_keys_after` is set.
    pub async fn signal_once<T: Storable>(
        &self,
        once: impl Into<String>,
        signal: Signal<T>,
        value: T,
    ) -> Result<(), Error> {
        self.send(signal, value, Some(once.into())).await
    }

    async fn send<T: Storable>(
        &self,
        signal: Signal<T>,
        value: T,
        once: Option<String>,
    ) -> Result<(), Error> {
        let node = self.link.node().await?;
        node.limits().check_id(&self.key, format_args!("the key of signal {:?}", signal.name()))?;
        let send = SendSignal::new(signal, Some(self.key.clone()), &value, node.limits())?;
        match &self.run {
            Some(run) => node.call(run, send, once).await,
            None => node.call(&key::address(signal.name(), &self.key), Offer(send.value), once).await,
        }
    }
}

redrive_core::opaque_debug!(Keyed);
