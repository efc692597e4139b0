//! Starting, signalling and following one run.

use std::marker::PhantomData;
use std::sync::Arc;

use redrive_core::host::{Link, Node};
use redrive_core::{Address, Error, Format, Payload, Storable};
use serde::{Deserialize, Serialize};

use crate::plan::saga::kind_of;
use crate::run::driver::calls::{Cancel, Look, SendRequest, SendSignal, Start, StartOrSignal};
use crate::run::news::News;
use crate::run::watch::{Sighting, Watch};
use crate::{Heartbeat, Keyed, Outcome, Request, Saga, Sagas, Search, Signal, Status, Summary};

/// What [`Run::start`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Started {
    /// This call made the run.
    Created,
    /// A run with this id and an equal input was there already. It may have finished.
    Existing,
}

/// A run as it stands.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct RunView<D> {
    /// Its status.
    pub status: Status,
    /// The nodes that it is at: several in a fork, and none once it has finished.
    pub position: Vec<String>,
    /// Its data.
    pub data: D,
    /// What [`Run::outcome`] would return at once, if anything, without the data.
    pub outcome: Option<Outcome<()>>,
    /// Whether it is paused, as a stuck or blocked run can be too.
    pub paused: bool,
    /// Each signal that has unread values, and how many. A finished run will never read them.
    pub unread_signals: Vec<(String, usize)>,
    /// The throttles in whose queues it waits, and the signals' keys that it waits at. A named throttle's
    /// id is its name. A key's type is the signal's name, and its id is the key.
    pub waiting_for: Vec<Address>,
    /// The latest heartbeat of each step that has sent one and is not over.
    pub heartbeats: Vec<Heartbeat>,
}

/// A way to reach one run of a saga or a job. It is cheap to make, and does nothing until used.
///
/// # Cancellation
///
/// Dropping a call's future never cancels the run, and does not take back a start or a signal
/// that has reached its mailbox.
pub struct Run<S> {
    link: Link,
    address: Address,
    saga: PhantomData<fn() -> S>,
}

impl<S: Saga> Run<S> {
    #[doc(hidden)]
    pub fn new(link: Link, id: &str) -> Self {
        Self { link, address: kind_of::<S>().address(id), saga: PhantomData }
    }

    /// Up to `limit` runs that have `term` in `index`, by id, after the id `after`.
    #[doc(hidden)]
    pub async fn find(
        link: Link,
        index: &str,
        term: &str,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Self>, Error> {
        let (node, kind) = (link.node().await?, kind_of::<S>());
        let Some(mut search) = Search::new(node.reader(), &kind, index, term, "", after).await? else {
            return Err(Search::no_index(index, kind));
        };
        let mut runs = Vec::new();
        while runs.len() < limit
            && let Some(address) = search.next().await?
        {
            runs.push(Self { link: link.clone(), address, saga: PhantomData });
        }
        Ok(runs)
    }

    /// The run's address.
    pub fn address(&self) -> &Address {
        &self.address
    }

    async fn node(&self) -> Result<Arc<Node>, Error> {
        let node = self.link.node().await?;
        node.check_registered::<Sagas>(self.address.kind())?;
        Ok(node)
    }

    /// Encodes the input of a start, which then waits if forgetting has fallen behind.
    async fn admit(&self, node: &Node, input: S::Input) -> Result<Payload, Error> {
        let input = S::options().input.write_with_copy(&input, node.limits())?;
        if let Ok(sagas) = node.factory::<Sagas>(self.address.kind())
            && sagas.forgets(self.address.kind())
        {
            Box::pin(sagas.shared.pace.admit()).await;
        }
        Ok(input)
    }

    /// Starts the run, which is on disk when this returns. It is safe to repeat: with an equal
    /// input it returns [`Started::Existing`], and with another [`Error::Conflict`].
    pub async fn start(&self, input: S::Input) -> Result<Started, Error> {
        let node = self.node().await?;
        let input = self.admit(&node, input).await?;
        node.call(&self.address, Start(input), None).await
    }

    /// [Starts](Self::start) the run, and waits for its [outcome](Self::outcome). It is as safe to repeat, and
    /// dropping it leaves the run going.
    pub async fn start_and_wait(&self, input: S::Input) -> Result<Outcome<S::Data>, Error> {
        self.start(input).await?;
        self.outcome().await
    }

    /// Gives the run a signal, which is on disk when this returns and is kept until the run reads
    /// it. Fails with [`Error::NotFound`] or [`Error::Finished`] if there is no run to read it, and
    /// with [`Error::Refused`] if the run is being undone or can no longer come to read it.
    pub async fn signal<T: Storable>(&self, signal: Signal<T>, value: T) -> Result<(), Error> {
        self.send(signal, value, None).await
    }

    /// Like [`signal`](Self::signal), but safe to repeat: of the signals to this run that share a
    /// `key`, only the first counts. Use a webhook's delivery id, for instance.
    pub async fn signal_once<T: Storable>(
        &self,
        key: impl Into<String>,
        signal: Signal<T>,
        value: T,
    ) -> Result<(), Error> {
        self.send(signal, value, Some(key.into())).await
    }

    async fn send<T: Storable>(&self, signal: Signal<T>, value: T, key: Option<String>) -> Result<(), Error> {
        let node = self.link.node().await?;
        node.call(&self.address, SendSignal::new(signal, None, &value, node.limits())?, key).await
    }

    /// The run's waits that have this [key](crate::WaitBuilder::key), to be signalled.
    pub fn keyed(&self, key: impl Into<String>) -> Keyed {
        Keyed::new(self.link.clone(), Some(self.address.clone()), key.into())
    }

    /// Gives the run a signal, and in the same commit starts it with `input` if it does not exist. The
    /// input of a run that exists is not compared. It fails as [`signal`](Self::signal) does, and has then
    /// started nothing.
    pub async fn start_or_signal<T: Storable>(
        &self,
        input: S::Input,
        signal: Signal<T>,
        value: T,
    ) -> Result<Started, Error> {
        self.start_or_send(input, signal, value, None).await
    }

    /// Like [`start_or_signal`](Self::start_or_signal), but safe to repeat, as
    /// [`signal_once`](Self::signal_once) is. A repeat returns [`Started::Existing`].
    pub async fn start_or_signal_once<T: Storable>(
        &self,
        key: impl Into<String>,
        input: S::Input,
        signal: Signal<T>,
        value: T,
    ) -> Result<Started, Error> {
        self.start_or_send(input, signal, value, Some(key.into())).await
    }

    async fn start_or_send<T: Storable>(
        &self,
        input: S::Input,
        signal: Signal<T>,
        value: T,
        key: Option<String>,
    ) -> Result<Started, Error> {
        let node = self.node().await?;
        let input = self.admit(&node, input).await?;
        let signal = SendSignal::new(signal, None, &value, node.limits())?;
        node.call(&self.address, StartOrSignal { input, signal }, key).await
    }

    /// Puts a request to the plan's [`on_request`](crate::Plan::on_request), and returns its reply or its
    /// refusal. What it changed is on disk by then. It fails with [`Error::Finished`] if the run has ended,
    /// and with [`Error::Refused`] if it is paused, blocked or being undone.
    pub async fn request<T: Storable, Reply: Storable, Refusal: Storable>(
        &self,
        request: Request<T, Reply, Refusal>,
        value: T,
    ) -> Result<Result<Reply, Refusal>, Error> {
        self.send_request(request, value, None).await
    }

    /// Like [`request`](Self::request), but safe to repeat: a repeat of `key` changes nothing, and gets the
    /// first one's reply or refusal until the run is forgotten, or the key expires.
    pub async fn request_once<T: Storable, Reply: Storable, Refusal: Storable>(
        &self,
        key: impl Into<String>,
        request: Request<T, Reply, Refusal>,
        value: T,
    ) -> Result<Result<Reply, Refusal>, Error> {
        self.send_request(request, value, Some(key.into())).await
    }

    async fn send_request<T: Storable, Reply: Storable, Refusal: Storable>(
        &self,
        request: Request<T, Reply, Refusal>,
        value: T,
        key: Option<String>,
    ) -> Result<Result<Reply, Refusal>, Error> {
        let node = self.link.node().await?;
        let value = Format::json().write(&value, node.limits())?.payload;
        Ok(
            match node
                .call(&self.address, SendRequest { name: request.name().to_owned(), value }, key)
                .await?
                .map_err(|failed| failed.0)?
            {
                Ok(reply) => Ok(Format::json().read(&reply)?),
                Err(refusal) => Err(Format::json().read(&refusal)?),
            },
        )
    }

    /// Has the run undone. Attempts in flight are told to stop and end first, and undos are never interrupted. It is
    /// refused for a child, after a point of no return, and once the run has completed. A paused
    /// run is undone when it is resumed, and needs attention until then.
    pub async fn cancel(&self) -> Result<(), Error> {
        self.link.node().await?.call(&self.address, Cancel, None).await
    }

    /// Where the run stands now.
    pub async fn view(&self) -> Result<RunView<S::Data>, Error> {
        let report = self.link.node().await?.ask(&self.address, Look).await?;
        Sighting::of(Arc::new(report), &self.link, &self.address).await?.into_view::<S>()
    }

    /// Waits until the run has finished, or is stuck or blocked. If the engine shuts down first,
    /// it fails with [`Error::ShuttingDown`], and the run goes on at the next `open`.
    ///
    /// While the nodes of a cluster differ in their builds, it waits on through being blocked.
    pub async fn outcome(&self) -> Result<Outcome<S::Data>, Error> {
        match self.await_outcome().await {
            Err(sealed @ Error::Sealed { .. }) if !self.is_listed_as_finished().await? => {
                Ok(Outcome::Blocked(sealed.to_string()))
            }
            outcome => outcome,
        }
    }

    async fn is_listed_as_finished(&self) -> Result<bool, Error> {
        let head = self.link.node().await?.reader().head(&self.address).await?;
        Ok(head.is_some_and(|head| Summary::status(&head).is_finished()))
    }

    async fn await_outcome(&self) -> Result<Outcome<S::Data>, Error> {
        let mut news = News::begin(self.node().await?, &self.address, false).await?;
        loop {
            let report = news.next(&self.link, &self.address).await?;
            return Ok(match report.outcome.clone() {
                None => continue,
                Some(Outcome::Completed(())) => Outcome::Completed(S::options().data.read(&report.data)?),
                Some(Outcome::Compensated(cause)) => Outcome::Compensated(cause),
                Some(Outcome::Stuck { failure, compensating }) => Outcome::Stuck { failure, compensating },
                Some(Outcome::Blocked(reason)) => Outcome::Blocked(reason),
            });
        }
    }

    /// Follows the run: first where it stands, then each change.
    pub async fn watch(&self) -> Result<Watch<S>, Error> {
        let news = News::begin(self.node().await?, &self.address, true).await?;
        Ok(Watch::new(self.link.clone(), self.address.clone(), news))
    }
}

impl<S> Clone for Run<S> {
    fn clone(&self) -> Self {
        Self { link: self.link.clone(), address: self.address.clone(), saga: PhantomData }
    }
}

redrive_core::opaque_debug!(Run<S>);
