//! Connection URLs, as `psql` reads them. No message here quotes what may be part of a password.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;

use crate::connect::{Route, Server};
use crate::fault::explain;
use crate::libpq::{self, Environment};
use crate::tls::Tls;

const DEFAULT_PORT: u16 = 5432;

const ESCAPE: &str = "in a user name or a password, write `@` as %40, `/` as %2F, `&` as %26 and `%` as %25";

/// Where a URL leads, and how to get there.
pub(crate) struct Destination {
    pub(crate) route: Route,
    pub(crate) schema: Option<String>,
    /// The URL without its password and options.
    pub(crate) name: String,
}

/// Options by name. Each is taken out by the part that honours it, and the driver gets the rest.
#[derive(Default)]
pub(crate) struct Settings(BTreeMap<&'static str, String>);

pub(crate) fn parse(url: &str, environment: &Environment) -> Result<Destination, String> {
    let mut settings = Settings::of_url(url)?;
    environment.fill(&mut settings)?;
    settings.add_defaults();

    let (name, schema) = (settings.name(), settings.take("schema"));
    let tls = Tls::new(&mut settings, environment)?;
    let servers = settings.take_servers()?;
    let config = settings.config()?;
    Ok(Destination { route: Route { servers, config, tls }, schema, name })
}

fn decode(text: &str) -> Result<String, String> {
    let text = percent_decode_str(text).decode_utf8().ok().filter(|text| !text.contains('\0'));
    text.map(String::from).ok_or_else(|| format!("a %-escape in it is not text; {ESCAPE}"))
}

fn split(text: &str, at: char) -> (&str, &str) {
    text.split_once(at).unwrap_or((text, ""))
}

fn default_host() -> &'static str {
    ["/var/run/postgresql", "/tmp"]
        .into_iter()
        .find(|folder| Path::new(folder).is_dir())
        .unwrap_or("localhost")
}

/// One entry of the lists `host`, `hostaddr` and `port`, in which any may be empty.
fn server(host: &str, address: &str, port: &str) -> Result<Server, String> {
    let port = match port {
        "" => DEFAULT_PORT,
        port => port.parse().map_err(|_| format!("its port is not a number up to 65535; {ESCAPE}"))?,
    };
    let host = match (host, address) {
        ("", "") => default_host(),
        (host, "") if host.starts_with('@') => {
            return Err("redrive cannot reach a host that is an abstract socket; give a folder".to_owned());
        }
        // A folder is no name for a certificate to have.
        (host, address) if !address.is_empty() && (host.is_empty() || host.starts_with(['/', '@'])) => {
            address
        }
        (host, _) => host,
    };
    let address = (!address.is_empty()).then(|| address.parse()).transpose();
    let address = address.map_err(|_| "hostaddr takes an IP address")?;
    Ok(Server { host: host.to_owned(), address, port })
}

impl Settings {
    fn of_url(url: &str) -> Result<Self, String> {
        let rest = ["postgres://", "postgresql://"].iter().find_map(|scheme| url.trim().strip_prefix(scheme));
        let rest = rest.ok_or("it must have the form postgres://user:password@host:port/database")?;
        let (credentials, rest) = match split(rest, '/').0.rfind('@') {
            Some(at) => (&rest[..at], &rest[at + 1..]),
            None => ("", rest),
        };
        let (location, query) = split(rest, '?');
        let ((user, password), (servers, database)) = (split(credentials, ':'), split(location, '/'));
        if database.contains('@') {
            return Err(format!("it has an `@` after a `/`; {ESCAPE}"));
        }
        let (hosts, ports): (Vec<_>, Vec<_>) = servers
            .split(',')
            .map(|server| match server.strip_prefix('[').map(|bracketed| split(bracketed, ']')) {
                Some((host, port)) => (host, port.strip_prefix(':').unwrap_or(port)),
                None => split(server, ':'),
            })
            .unzip();

        let mut settings = Self::default();
        let (host, port) = (hosts.join(","), ports.join(","));
        let port = if ports.concat().is_empty() { "" } else { &port };
        for (name, value) in
            [("user", user), ("password", password), ("host", &host), ("port", port), ("dbname", database)]
        {
            settings.or(name, &decode(value)?);
        }
        settings.add_query(query)?;
        Ok(settings)
    }

    fn add_query(&mut self, query: &str) -> Result<(), String> {
        let mut follows_password = false;
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = split(pair, '=');
            let (name, value) = (decode(name)?, decode(value)?);
            if let Some(known) = libpq::honoured(&name) {
                self.take(known);
                self.or(known, &value);
            } else if !libpq::is_harmless(&name, &value) {
                return Err(if follows_password || pair.contains('@') {
                    format!("what follows its password is not an option that redrive can honour; {ESCAPE}")
                } else {
                    format!("redrive cannot honour its option {name:?}; leave that out")
                });
            }
            follows_password = name == "password";
        }
        Ok(())
    }

    /// Sets `name`, unless it is set already or `value` is empty.
    pub(crate) fn or(&mut self, name: &'static str, value: &str) {
        if !value.is_empty() {
            self.0.entry(name).or_insert_with(|| value.to_owned());
        }
    }

    pub(crate) fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub(crate) fn take(&mut self, name: &str) -> Option<String> {
        self.0.remove(name)
    }

    fn add_defaults(&mut self) {
        let addresses = self.get("hostaddr").to_owned();
        self.or("host", &addresses);
        self.or("host", default_host());
        self.or("application_name", "redrive");
        self.or("keepalives_idle", "60");
        if self.get("host").contains(',') {
            // Without a limit, one silent host would use up the time of all that follow it.
            self.or("connect_timeout", "5");
            self.or("target_session_attrs", "read-write");
        }
    }

    fn take_servers(&mut self) -> Result<Vec<Server>, String> {
        let [hosts, addresses, ports] =
            ["host", "hostaddr", "port"].map(|name| self.take(name).unwrap_or_default());
        let count = |list: &str| list.split(',').count();
        if !addresses.is_empty() && count(&addresses) != count(&hosts) {
            return Err("give one hostaddr for each host".to_owned());
        }
        if count(&ports) != 1 && count(&ports) != count(&hosts) {
            return Err("give one port, or one for each host".to_owned());
        }
        let each = hosts.split(',').zip(addresses.split(',').cycle()).zip(ports.split(',').cycle());
        let servers = each.map(|((host, address), port)| server(host, address, port.trim()));
        let mut servers = servers.collect::<Result<Vec<_>, _>>()?;
        match self.take("load_balance_hosts").as_deref() {
            None | Some("disable") => {}
            Some("random") => fastrand::shuffle(&mut servers),
            Some(_) => return Err("load_balance_hosts takes disable or random".to_owned()),
        }
        Ok(servers)
    }

    fn config(mut self) -> Result<Config, String> {
        // The driver would read it as seconds.
        let millis = self.take("tcp_user_timeout").map_or(Ok(0), |millis| millis.trim().parse());
        let millis = millis.map_err(|_| "tcp_user_timeout takes a number of milliseconds")?;
        let pairs = self.0.iter().map(|(name, value)| {
            let name = if *name == "keepalives_count" { "keepalives_retries" } else { name };
            format!("{name}='{}' ", value.replace('\\', r"\\").replace('\'', r"\'"))
        });
        let config = pairs.collect::<String>().parse::<Config>();
        let mut config = config.map_err(|error| format!("{}; correct it", explain(&error)))?;
        if millis > 0 {
            config.tcp_user_timeout(Duration::from_millis(millis));
        }
        Ok(config)
    }

    fn name(&self) -> String {
        let ports = self.get("port").split(',').cycle();
        let servers = self.get("host").split(',').zip(ports).map(|(host, port)| {
            let host = if host.contains(':') { format!("[{host}]") } else { host.replace('/', "%2F") };
            if port.is_empty() { host } else { format!("{host}:{port}") }
        });
        let user = self.0.get("user").map(|user| format!("{user}@")).unwrap_or_default();
        format!("postgres://{user}{}/{}", servers.collect::<Vec<_>>().join(","), self.get("dbname"))
    }
}

#[cfg(test)]
mod tests {
    use tokio_postgres::config::{SslMode, TargetSessionAttrs};

    use super::*;

    fn parsed(url: &str) -> Destination {
        parse(url, &Environment::default()).unwrap()
    }

    fn with(variables: &[(&str, &str)]) -> Environment {
        let variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string()));
        Environment { variables: variables.collect(), folder: None }
    }

    #[test]
    fn a_variable_that_cannot_be_honoured_is_refused_by_name() {
        for (name, value) in [
            ("PGCLUSTER", "15/other"),
            ("PGGSSENCMODE", "require"),
            ("PGMINPROTOCOLVERSION", "3.2"),
            ("PGREQUIREAUTH", "scram-sha-256"),
            ("PGREQUIREPEER", "postgres"),
            ("PGSERVICE", "shop"),
            ("PGSSLCERTMODE", "require"),
            ("PGSSLCRL", "list.crl"),
            ("PGSSLCRLDIR", "lists"),
        ] {
            let refusal = parse("postgres://host/shop", &with(&[(name, value)])).err().unwrap();
            assert!(refusal.contains(name), "{refusal}");
        }
        let harmless = with(&[("PGGSSENCMODE", "prefer"), ("PGSERVICE", ""), ("PGCLIENTENCODING", "LATIN1")]);
        assert!(parse("postgres://host/shop", &harmless).is_ok());
    }

    #[test]
    fn tcp_user_timeout_is_in_milliseconds() {
        let config = parsed("postgres://host/shop?tcp_user_timeout=1500").route.config;
        assert_eq!(config.get_tcp_user_timeout(), Some(&Duration::from_millis(1500)));
    }

    #[test]
    fn every_part_of_a_url_is_unescaped_and_the_name_leaves_the_password_out() {
        let found = parsed(r"postgresql://a%40b:p%2F'w@r?d\@[::1]:6543/my%20shop?sslmode=require&schema=A+b");
        assert_eq!(found.route.config.get_user(), Some("a@b"));
        assert_eq!(found.route.config.get_password(), Some(&br"p/'w@r?d\"[..]));
        assert_eq!(found.route.servers, [Server { host: "::1".to_owned(), address: None, port: 6543 }]);
        assert_eq!(found.route.tls.mode, SslMode::Require);
        assert_eq!(found.schema.as_deref(), Some("A+b"));
        assert_eq!(found.name, "postgres://a@b@[::1]:6543/my shop");
    }

    #[test]
    fn of_several_hosts_the_one_that_takes_writes_is_chosen() {
        let found = parsed("postgres://one:1,two/shop?keepalives_count=3&client_encoding=UTF-8");
        assert_eq!(Vec::from_iter(found.route.servers.iter().map(|server| server.port)), [1, 5432]);
        assert_eq!(found.route.config.get_target_session_attrs(), TargetSessionAttrs::ReadWrite);
        assert_eq!(found.route.config.get_keepalives_retries(), Some(3));
        assert_eq!(found.name, "postgres://one:1,two/shop");
    }

    #[test]
    fn an_option_beats_the_rest_of_the_url_which_beats_the_environment() {
        let environment = with(&[("PGUSER", "other"), ("PGPASSWORD", "environment"), ("PGHOST", "other")]);
        let found = parse("postgres://ada@one:1/shop?host=two&port=2", &environment).unwrap();
        assert_eq!(found.name, "postgres://ada@two:2/shop");
        assert_eq!(found.route.config.get_password(), Some(&b"environment"[..]));
    }

    #[test]
    fn an_option_that_cannot_be_honoured_is_refused_by_name() {
        for option in ["gssencmode=require", "sslcrl=x", "service=x", "sslmode=maybe", "port=x", "sslkey=x"] {
            let refusal =
                parse(&format!("postgres://host/shop?{option}"), &Environment::default()).err().unwrap();
            assert!(refusal.contains(split(option, '=').0), "{refusal}");
        }
    }

    #[test]
    fn a_password_that_was_not_escaped_stays_out_of_the_refusal() {
        for url in [
            "postgres://ada:123/secret@host/shop",
            "postgres://ada:secret/x?secret=x@host/shop",
            "postgres://ada:secret%FF@host/shop",
            "postgres://ada:secret",
            "postgres://host/shop?password=x&secret",
            "host=host password=secret",
        ] {
            let refusal = parse(url, &Environment::default()).err().unwrap();
            assert!(!refusal.contains("secret") && !refusal.contains("123"), "{refusal}");
        }
    }
}
