//! Checking the server's certificate, and saying what is wrong with it.

use std::error::Error;
use std::io;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme};
use x509_cert::der::{Decode, Encode};

/// rustls's own verifier checks both the signer and the name, and `sslmode` chooses each apart.
#[derive(Debug)]
pub(crate) struct Verifier {
    pub(crate) authorities: Option<RootCertStore>,
    pub(crate) checks_name: bool,
    pub(crate) algorithms: WebPkiSupportedAlgorithms,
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
        let Some(key) = key_if_version_1(certificate) else {
            return crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms);
        };
        let key = webpki::RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        // In TLS 1.2 a scheme does not say which curve the key is on, so it has several algorithms.
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signature.scheme);
        let mut algorithms = schemes.flat_map(|(_, algorithms)| *algorithms);
        if algorithms
            .any(|algorithm| key.verify_signature(*algorithm, message, signature.signature()).is_ok())
        {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match key_if_version_1(certificate) {
            Some(key) => {
                crypto::verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
            }
            None => crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// The public key of an X.509 v1 certificate, which rustls cannot parse. PostgreSQL's own manual
/// makes such certificates, and they serve wherever no signer is checked.
fn key_if_version_1(certificate: &CertificateDer<'_>) -> Option<SubjectPublicKeyInfoDer<'static>> {
    let content = x509_cert::Certificate::from_der(certificate).ok()?.tbs_certificate;
    let key = content.subject_public_key_info.to_der().ok()?;
    (content.version == x509_cert::Version::V1).then(|| key.into())
}

/// What rustls said, if it was rustls that ended the connection.
pub(crate) fn tls_error(error: &tokio_postgres::Error) -> Option<&rustls::Error> {
    error.source()?.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref()
}

/// Whether `psql` would turn the certificate down too.
pub(crate) fn is_untrusted(error: &rustls::Error) -> bool {
    use CertificateError::{ExpiredContext, NotValidYetContext, UnknownIssuer};
    matches!(
        error,
        rustls::Error::InvalidCertificate(UnknownIssuer | ExpiredContext { .. } | NotValidYetContext { .. })
    )
}

pub(crate) fn remedy(error: &rustls::Error) -> &'static str {
    let rustls::Error::InvalidCertificate(fault) = error else {
        return "check the client's certificate, and that the server offers TLS 1.2 or 1.3 with modern ciphers";
    };
    let detail = if let CertificateError::Other(other) = fault { other.0.downcast_ref() } else { None };
    match (fault, detail) {
        (_, Some(webpki::Error::UnsupportedCertVersion)) => {
            "the server's certificate is X.509 v1, whose signer rustls cannot check; issue it again as v3, \
             with a subjectAltName"
        }
        (_, Some(webpki::Error::CaUsedAsEndEntity)) => {
            "the server's certificate is marked as an authority, which rustls does not accept from a server; \
             issue it again with basicConstraints=CA:FALSE"
        }
        (CertificateError::UnknownIssuer, _) => {
            "no trusted authority signed the server's certificate; give the one that did as sslrootcert, \
             whose default is ~/.postgresql/root.crt"
        }
        (CertificateError::NotValidForNameContext { .. }, _) => {
            "use a host that the certificate's subjectAltName lists (rustls does not read its CN), or issue \
             it again with this host there"
        }
        (CertificateError::ExpiredContext { .. } | CertificateError::NotValidYetContext { .. }, _) => {
            "renew the server's certificate, or correct this machine's clock"
        }
        _ => {
            "issue the server's certificate again as X.509 v3, signed with SHA-256 or better, for an RSA key \
             of 2,048 bits or more or a P-256 or P-384 key"
        }
    }
}
