//! TLS, with the meanings that `psql` gives to `sslmode` and its neighbours.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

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
}

impl Tls {
    pub(crate) fn new(
        mode: Option<&str>,
        root: Option<String>,
        certificate: Option<String>,
        key: Option<String>,
    ) -> Result<Self, String> {
        let is_system = root.as_deref() == Some(SYSTEM);
        let name = mode.unwrap_or(if is_system { "verify-full" } else { "prefer" });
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
        if certificate.is_some() != key.is_some() {
            return Err("sslcert and sslkey go together; give both".to_owned());
        }
        Ok(Self { mode, authorities, checks_name: name == "verify-full", identity: certificate.zip(key) })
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
            .with_safe_default_protocol_versions()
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
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(MakeRustlsConnect::new(config))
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

/// rustls's own verifier checks both the signer and the name, and `sslmode` chooses each apart.
#[derive(Debug)]
struct Verifier {
    authorities: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.authorities {
            let certificate = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(&certificate, roots, chain, now, self.algorithms.all)?;
            if self.checks_name {
                verify_server_name(&certificate, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
