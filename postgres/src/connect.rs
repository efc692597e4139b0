//! Reaching one of a URL's servers, and logging in.

use std::future::poll_fn;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::Notify;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::{AsyncMessage, Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use crate::certificate;
use crate::fault::{Fault, explain};
use crate::tls::Tls;

/// How long an address has to accept a connection, unless `connect_timeout` says.
const ACCEPT_LIMIT: Duration = Duration::from_secs(5);

/// What a URL says about getting to the database.
pub(crate) struct Route {
    pub(crate) servers: Vec<Server>,
    /// Everything but the server and the `sslmode`.
    pub(crate) config: Config,
    pub(crate) tls: Tls,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Server {
    /// A name, or the folder of a Unix socket.
    pub(crate) host: String,
    /// Where to go without looking the name up.
    pub(crate) address: Option<IpAddr>,
    pub(crate) port: u16,
}

/// A client, and the task that moves its bytes.
pub(crate) type Login = (Client, AbortOnDropHandle<()>);

pub(crate) struct Connector {
    route: Route,
    tls: MakeRustlsConnect,
    /// The server that answered last is tried first. A lease would run out in the time that it
    /// takes to pass over a silent one again.
    latest: AtomicUsize,
    pub(crate) hints: Arc<Notify>,
}

impl Connector {
    pub(crate) fn new(route: Route) -> Result<Self, String> {
        Ok(Self { tls: route.tls.connector()?, route, latest: AtomicUsize::new(0), hints: Arc::default() })
    }

    pub(crate) fn application_name(&self) -> &str {
        self.route.config.get_application_name().unwrap_or_default()
    }

    /// Fails as the last server did, if all do.
    pub(crate) async fn connect(&self) -> Result<Login, Fault> {
        let (servers, latest) = (&self.route.servers, self.latest.load(Ordering::Relaxed));
        let mut failure = Fault::Unavailable("the URL names no host".to_owned());
        for index in (latest..servers.len()).chain(0..latest) {
            match self.reach(&servers[index]).await {
                Ok(login) => {
                    self.latest.store(index, Ordering::Relaxed);
                    return Ok(login);
                }
                Err(fault) => failure = fault,
            }
        }
        Err(failure)
    }

    async fn reach(&self, Server { host, address, port }: &Server) -> Result<Login, Fault> {
        let mut config = self.route.config.clone();
        config.host(host).port(*port);
        // As in `psql`, a Unix socket never carries TLS.
        if host.starts_with('/') {
            return self.log_in_on_time(config.ssl_mode(SslMode::Disable)).await;
        }
        config.ssl_mode(self.route.tls.mode);
        let unknown = || Fault::Unavailable(format!("the host {host:?} was not found; check the spelling"));
        let addresses = match address {
            Some(address) => vec![*address],
            None => {
                let found = tokio::net::lookup_host((host.as_str(), *port)).await.map_err(|_| unknown())?;
                found.map(|socket| socket.ip()).collect()
            }
        };
        let mut failure = unknown();
        for address in addresses {
            match self.log_in_on_time(config.clone().hostaddr(address)).await {
                Ok(login) => return Ok(login),
                Err(fault) => failure = fault,
            }
        }
        Err(failure)
    }

    /// The driver would apply `connect_timeout` only until the server has accepted.
    async fn log_in_on_time(&self, config: &mut Config) -> Result<Login, Fault> {
        let Some(&limit) = config.get_connect_timeout() else {
            return self.log_in_either_way(config.connect_timeout(ACCEPT_LIMIT)).await;
        };
        tokio::time::timeout(limit, self.log_in_either_way(config)).await.unwrap_or_else(|_| {
            let detail = format!("no login in {limit:?}; check the server, or lengthen connect_timeout");
            Err(Fault::Unavailable(detail))
        })
    }

    /// With `sslmode=prefer`, goes on without TLS where `psql` would. It does not after a wrong
    /// password, nor for a fault that only rustls finds, since `psql` would then have had TLS.
    async fn log_in_either_way(&self, config: &mut Config) -> Result<Login, Fault> {
        let is_turned_away = |error: &tokio_postgres::Error| {
            error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
        };
        let error = match self.log_in(config).await {
            Err(error) if config.get_ssl_mode() == SslMode::Prefer => error,
            result => return Ok(result?),
        };
        if certificate::tls_error(&error).is_some_and(certificate::is_untrusted) {
            tracing::warn!(error = explain(&error), "trying without TLS, which sslmode=prefer allows");
        } else if !is_turned_away(&error) {
            return Err(error.into());
        }
        match self.log_in(config.ssl_mode(SslMode::Disable)).await {
            Err(second) if is_turned_away(&second) => Err(error.into()),
            result => Ok(result?),
        }
    }

    async fn log_in(&self, config: &Config) -> Result<Login, tokio_postgres::Error> {
        let ((client, mut connection), hints) = (config.connect(self.tls.clone()).await?, self.hints.clone());
        let task = tokio::spawn(async move {
            while let Some(message) = poll_fn(|cx| connection.poll_message(cx)).await {
                match message {
                    Ok(AsyncMessage::Notification(_)) => hints.notify_one(),
                    Ok(_) => {}
                    Err(error) => {
                        return tracing::warn!(error = explain(&error), "a connection to PostgreSQL broke");
                    }
                }
            }
        });
        Ok((client, AbortOnDropHandle::new(task)))
    }
}
