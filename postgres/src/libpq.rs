//! The options, variables and files that `psql` takes its settings from, and what becomes of each.
//!
//! Whatever changes the server that is reached, or how safely, is honoured or refused. A variable
//! that is in neither list changes neither: it is about encodings, dates, passwords or Kerberos.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::url::Settings;

/// Each option that is honoured, and the environment variable that it defaults to.
const HONOURED: &[(&str, Option<&str>)] = &[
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
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslsni", Some("PGSSLSNI")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("tcp_user_timeout", None),
    ("user", Some("PGUSER")),
];

/// Variables that cannot be honoured, and the options that they stand for.
const REFUSED: &[(&str, &str)] = &[
    ("PGGSSENCMODE", "gssencmode"),
    ("PGMINPROTOCOLVERSION", "min_protocol_version"),
    ("PGREQUIREAUTH", "require_auth"),
    ("PGREQUIREPEER", "requirepeer"),
    ("PGSERVICE", "service"),
    ("PGSSLCERTMODE", "sslcertmode"),
    ("PGSSLCRL", "sslcrl"),
    ("PGSSLCRLDIR", "sslcrldir"),
];

/// Options that are not honoured, each with a value that asks for nothing beyond what is done anyway.
const HARMLESS: &[(&str, &str)] = &[
    ("client_encoding", "utf8"),
    ("gssencmode", "disable"),
    ("gssencmode", "prefer"),
    ("min_protocol_version", "3.0"),
    ("sslcertmode", "allow"),
    ("sslcompression", "0"),
];

pub(crate) fn honoured(option: &str) -> Option<&'static str> {
    HONOURED.iter().map(|(name, _)| *name).find(|name| *name == option)
}

pub(crate) fn is_harmless(option: &str, value: &str) -> bool {
    HARMLESS.contains(&(option, &value.to_lowercase().replace('-', "")))
}

/// What `psql` would find around it.
#[derive(Default)]
pub(crate) struct Environment {
    pub(crate) variables: BTreeMap<String, String>,
    /// Where the user's certificates are.
    pub(crate) folder: Option<PathBuf>,
}

impl Environment {
    pub(crate) fn of_process() -> Self {
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.to_string_lossy().into_owned()))
        });
        let folder = if cfg!(windows) {
            std::env::var_os("APPDATA").map(|folder| PathBuf::from(folder).join("postgresql"))
        } else {
            std::env::home_dir().map(|home| home.join(".postgresql"))
        };
        Self { variables: variables.collect(), folder }
    }

    fn get(&self, variable: &str) -> &str {
        self.variables.get(variable).map_or("", String::as_str)
    }

    /// The path of one of the user's files, if that exists.
    pub(crate) fn file(&self, name: &str) -> Option<String> {
        let path = self.folder.as_ref()?.join(name);
        path.exists().then(|| path.display().to_string())
    }

    /// Gives `settings` what the URL left out.
    pub(crate) fn fill(&self, settings: &mut Settings) -> Result<(), String> {
        for (variable, option) in REFUSED {
            let value = self.get(variable);
            if !value.is_empty() && !is_harmless(option, value) {
                return Err(format!("redrive cannot honour the environment variable {variable}; unset it"));
            }
        }
        for (option, variable) in HONOURED {
            if let Some(variable) = variable {
                settings.or(option, self.get(variable));
            }
        }
        if self.get("PGREQUIRESSL").starts_with('1') {
            settings.or("sslmode", "require");
        }
        // Debian's `psql` takes its default host and port from there.
        if !self.get("PGCLUSTER").is_empty()
            && ["host", "port"].iter().any(|name| settings.get(name).is_empty())
        {
            return Err(
                "redrive cannot honour the environment variable PGCLUSTER; give a host and a port".into()
            );
        }
        Ok(())
    }
}
