//! TLS, with the meanings that `psql` gives to `sslmode` and its neighbours.

use std::sync::Arc;

use rustls::crypto;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, RootCertStore, SupportedProtocolVersion};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::certificate::Verifier;
use crate::libpq::Environment;
use crate::url::Settings;

/// The value of `sslrootcert` that means the operating system's authorities.
const SYSTEM: &str = "system";

/// What a URL asks of TLS.
pub(crate) struct Tls {
    pub(crate) mode: SslMode,
    /// Who must have signed the server's certificate, if that is checked.
    authorities: Option<String>,
    checks_name: bool,
    /// The files of the client's certificate and its key.
    identity: Option<(String, String)>,
    versions: Vec<&'static SupportedProtocolVersion>,
    sends_name: bool,
}

impl Tls {
    /// Takes its options out of `settings`.
    pub(crate) fn new(settings: &mut Settings, environment: &Environment) -> Result<Self, String> {
        let root = settings.take("sslrootcert").or_else(|| environment.file("root.crt"));
        let mode = settings.take("sslmode");
        let is_system = root.as_deref() == Some(SYSTEM);
        let name = mode.as_deref().unwrap_or(if is_system { "verify-full" } else { "prefer" });
        let (mode, authorities) = match name {
            "verify-full" => (SslMode::Require, root.or(Some(SYSTEM.to_owned()))),
            // Anyone can have a public authority sign a certificate for a name of their own.
            _ if is_system => return Err("sslrootcert=system needs sslmode=verify-full".to_owned()),
            "verify-ca" if root.is_none() => {
                return Err("sslmode=verify-ca needs the authority's file; give it as sslrootcert".to_owned());
            }
            "verify-ca" | "require" => (SslMode::Require, root),
            "allow" | "prefer" => (SslMode::Prefer, root),
            "disable" => (SslMode::Disable, None),
            _ => {
                return Err(
                    "sslmode takes disable, allow, prefer, require, verify-ca or verify-full".to_owned()
                );
            }
        };
        if let Some(list) = environment.file("root.crl")
            && authorities.is_some()
        {
            return Err(format!("redrive cannot check the revocation list {list:?}; move it away"));
        }
        Ok(Self {
            mode,
            authorities,
            checks_name: name == "verify-full",
            identity: identity(settings, environment)?.filter(|_| mode != SslMode::Disable),
            versions: versions(settings)?,
            sends_name: settings.take("sslsni").is_none_or(|value| value.starts_with('1')),
        })
    }

    /// Reads the files that the settings name.
    pub(crate) fn connector(&self) -> Result<MakeRustlsConnect, String> {
        // Named outright, since the application may have built rustls with several providers.
        #[allow(
            deprecated,
            reason = "it lacks post-quantum key exchange, but builds with no CMake or aws-lc"
        )]
        let provider = Arc::new(crypto::ring::default_provider());
        let verifier = Verifier {
            authorities: self.authorities.as_deref().map(authorities).transpose()?,
            checks_name: self.checks_name,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&self.versions)
            .map_err(|error| error.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match &self.identity {
            None => builder.with_no_client_auth(),
            Some((certificate, key)) => {
                let chain = certificates("sslcert", certificate)?;
                let key =
                    PrivateKeyDer::from_pem_file(key).map_err(|error| unreadable("sslkey", key, &error))?;
                builder
                    .with_client_auth_cert(chain, key)
                    .map_err(|error| format!("sslcert and sslkey are not a usable pair: {error}"))?
            }
        };
        config.enable_sni = self.sends_name;
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(MakeRustlsConnect::new(config))
    }
}

fn identity(settings: &mut Settings, environment: &Environment) -> Result<Option<(String, String)>, String> {
    let certificate = settings.take("sslcert").or_else(|| environment.file("postgresql.crt"));
    match (certificate, settings.take("sslkey"), environment.file("postgresql.key")) {
        (None, None, _) => Ok(None),
        (Some(certificate), Some(key), _) | (Some(certificate), None, Some(key)) => {
            Ok(Some((certificate, key)))
        }
        (Some(certificate), None, None) => Err(format!("sslcert {certificate:?} has no key; give sslkey")),
        (None, Some(_), _) => Err("sslkey has no certificate; give sslcert".to_owned()),
    }
}

fn versions(settings: &mut Settings) -> Result<Vec<&'static SupportedProtocolVersion>, String> {
    let mut minor = |name, default| match settings.take(name).map(|value| value.to_lowercase()).as_deref() {
        None => Ok(default),
        Some("tlsv1" | "tlsv1.1") => Ok(1),
        Some("tlsv1.2") => Ok(2),
        Some("tlsv1.3") => Ok(3),
        Some(_) => Err(format!("{name} takes TLSv1.2 or TLSv1.3")),
    };
    match (minor("ssl_min_protocol_version", 2)?, minor("ssl_max_protocol_version", 3)?) {
        (..=2, 3) => Ok(vec![&TLS13, &TLS12]),
        (..=2, 2) => Ok(vec![&TLS12]),
        (3, 3) => Ok(vec![&TLS13]),
        _ => Err("ssl_max_protocol_version must be at least TLSv1.2 and ssl_min_protocol_version".to_owned()),
    }
}

fn unreadable(option: &str, path: &str, error: &pem::Error) -> String {
    format!("cannot read {option} {path:?}: {error}; give the path of a PEM file that is not encrypted")
}

fn certificates(option: &str, path: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|error| unreadable(option, path, &error))
}

fn authorities(source: &str) -> Result<RootCertStore, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match source {
        SYSTEM => rustls_native_certs::load_native_certs().certs,
        path => certificates("sslrootcert", path)?,
    });
    if roots.is_empty() {
        return Err(format!("sslrootcert {source:?} holds no certificate; give the authority's PEM file"));
    }
    Ok(roots)
}
