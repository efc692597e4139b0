//! Connection URLs, as `psql` reads them. No message here quotes what may be part of a password.

use std::collections::BTreeMap;
use std::path::Path;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;

use crate::fault::explain;
use crate::tls::Tls;

/// Each option that is honoured, and the environment variable that it defaults to.
const OPTIONS: &[(&str, Option<&str>)] = &[
    ("application_name", Some("PGAPPNAME")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("dbname", Some("PGDATABASE")),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("keepalives", None),
    ("keepalives_count", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS")),
    ("options", Some("PGOPTIONS")),
    ("password", Some("PGPASSWORD")),
    ("port", Some("PGPORT")),
    ("schema", None),
    ("sslcert", Some("PGSSLCERT")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("tcp_user_timeout", None),
    ("user", Some("PGUSER")),
];

/// Options, each with the one value that asks for nothing beyond what is done anyway.
const HARMLESS: &[(&str, &str)] =
    &[("client_encoding", "utf8"), ("gssencmode", "disable"), ("sslcompression", "0"), ("sslsni", "1")];

const ESCAPE: &str = "in a user name or a password, write `@` as %40, `/` as %2F, `&` as %26 and `%` as %25";

/// Where a URL leads, and how to get there.
pub(crate) struct Destination {
    pub(crate) config: Config,
    pub(crate) tls: Tls,
    pub(crate) schema: Option<String>,
    /// The URL without its password and options.
    pub(crate) name: String,
}

#[derive(Default)]
struct Settings(BTreeMap<&'static str, String>);

pub(crate) fn parse(url: &str, environment: impl Fn(&str) -> Option<String>) -> Result<Destination, String> {
    let mut settings = Settings::of_url(url)?;
    for (name, variable) in OPTIONS {
        variable.and_then(&environment).inspect(|value| settings.or(name, value));
    }
    settings.add_defaults();

    let mut take = |name| settings.0.remove(name);
    let schema = take("schema");
    let tls = Tls::new(take("sslmode").as_deref(), take("sslrootcert"), take("sslcert"), take("sslkey"))?;
    let mut config = settings.config()?;
    // As in `psql`, a Unix socket never carries TLS.
    if settings.get("host").split(',').all(|host| host.starts_with('/')) {
        config.ssl_mode(tokio_postgres::config::SslMode::Disable);
    } else {
        config.ssl_mode(tls.mode);
    }
    Ok(Destination { config, tls, schema, name: settings.name() })
}

fn decode(text: &str) -> Result<String, String> {
    let text = percent_decode_str(text).decode_utf8().ok().filter(|text| !text.contains('\0'));
    text.map(String::from).ok_or_else(|| format!("a %-escape in it is not text; {ESCAPE}"))
}

fn split(text: &str, at: char) -> (&str, &str) {
    text.split_once(at).unwrap_or((text, ""))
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
            if let Some((known, _)) = OPTIONS.iter().find(|(known, _)| *known == name) {
                self.0.remove(known);
                self.or(known, &value);
            } else if !HARMLESS.contains(&(&name, &value.to_lowercase().replace('-', ""))) {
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
    fn or(&mut self, name: &'static str, value: &str) {
        if !value.is_empty() {
            self.0.entry(name).or_insert_with(|| value.to_owned());
        }
    }

    fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    fn add_defaults(&mut self) {
        let addresses = self.get("hostaddr").to_owned();
        self.or("host", &addresses);
        let sockets = ["/var/run/postgresql", "/tmp"].into_iter().find(|folder| Path::new(folder).is_dir());
        self.or("host", sockets.unwrap_or("localhost"));
        self.or("application_name", "redrive");
        // Without a limit, one silent host would use up the time of all that follow it.
        self.or("connect_timeout", "5");
        self.or("keepalives_idle", "60");
        if self.get("host").contains(',') {
            self.or("target_session_attrs", "read-write");
        }
    }

    fn config(&self) -> Result<Config, String> {
        let pairs = self.0.iter().map(|(name, value)| {
            let name = if *name == "keepalives_count" { "keepalives_retries" } else { name };
            format!("{name}='{}' ", value.replace('\\', r"\\").replace('\'', r"\'"))
        });
        pairs.collect::<String>().parse().map_err(|error| format!("{}; correct it", explain(&error)))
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
    use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};

    use super::*;

    fn parsed(url: &str) -> Destination {
        parse(url, |_| None).unwrap()
    }

    #[test]
    fn every_part_of_a_url_is_unescaped_and_the_name_leaves_the_password_out() {
        let found = parsed(r"postgresql://a%40b:p%2F'w@r?d\@[::1]:6543/my%20shop?sslmode=require&schema=A+b");
        assert_eq!(found.config.get_user(), Some("a@b"));
        assert_eq!(found.config.get_password(), Some(&br"p/'w@r?d\"[..]));
        assert_eq!(found.config.get_hosts(), [Host::Tcp("::1".to_owned())]);
        assert_eq!(found.config.get_ssl_mode(), SslMode::Require);
        assert_eq!(found.schema.as_deref(), Some("A+b"));
        assert_eq!(found.name, "postgres://a@b@[::1]:6543/my shop");
    }

    #[test]
    fn of_several_hosts_the_one_that_takes_writes_is_chosen() {
        let found = parsed("postgres://one:1,two/shop?keepalives_count=3&client_encoding=UTF-8");
        assert_eq!(found.config.get_ports(), [1, 5432]);
        assert_eq!(found.config.get_target_session_attrs(), TargetSessionAttrs::ReadWrite);
        assert_eq!(found.config.get_keepalives_retries(), Some(3));
        assert_eq!(found.name, "postgres://one:1,two/shop");
    }

    #[test]
    fn an_option_beats_the_rest_of_the_url_which_beats_the_environment() {
        let environment = |name: &str| match name {
            "PGUSER" | "PGPASSWORD" | "PGHOST" => Some("environment".to_owned()),
            _ => None,
        };
        let found = parse("postgres://ada@one:1/shop?host=two&port=2", environment).unwrap();
        assert_eq!(found.name, "postgres://ada@two:2/shop");
        assert_eq!(found.config.get_password(), Some(&b"environment"[..]));
    }

    #[test]
    fn an_option_that_cannot_be_honoured_is_refused_by_name() {
        for option in ["gssencmode=require", "sslcrl=x", "service=x", "sslmode=maybe", "port=x", "sslkey=x"] {
            let refusal = parse(&format!("postgres://host/shop?{option}"), |_| None).err().unwrap();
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
            let refusal = parse(url, |_| None).err().unwrap();
            assert!(!refusal.contains("secret") && !refusal.contains("123"), "{refusal}");
        }
    }
}
