//! Which servers a client trusts, and the certificate that it shows them.

use std::sync::{Arc, LazyLock};

use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme, version,
};

use super::Secret;

#[derive(Clone, Default, PartialEq)]
pub struct Tls {
    /// In place of the system's.
    pub authority: Option<Secret>,
    pub certificate: Option<Secret>,
    pub key: Option<Secret>,
    /// What the server's certificate must name, in place of its address.
    pub server_name: Option<String>,
    pub skip_verify: bool,
    pub min_version: Option<TlsVersion>,
    pub max_version: Option<TlsVersion>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum TlsVersion {
    Older,
    V1_2,
    V1_3,
}

/// The authority, the certificate and the key, as PEM.
#[derive(PartialEq)]
pub struct Material([Option<String>; 3]);

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but the bucket's client and tonic are built on it"
)]
pub fn cryptography() -> crypto::CryptoProvider {
    crypto::ring::default_provider()
}

impl Tls {
    pub fn check(&self) -> Result<(), &'static str> {
        if self.certificate.is_some() != self.key.is_some() {
            Err("a certificate and its key go together")
        } else if self.versions().is_empty() {
            Err("the versions allow neither TLS12 nor TLS13")
        } else if self.server_name.as_deref().is_some_and(|name| ServerName::try_from(name).is_err()) {
            Err("the server's name is not a DNS name or an IP address")
        } else {
            Ok(())
        }
    }

    fn versions(&self) -> Vec<&'static tokio_rustls::rustls::SupportedProtocolVersion> {
        let allowed =
            self.min_version.unwrap_or(TlsVersion::Older)..=self.max_version.unwrap_or(TlsVersion::V1_3);
        let all = [(TlsVersion::V1_3, &version::TLS13), (TlsVersion::V1_2, &version::TLS12)];
        all.into_iter().filter(|known| allowed.contains(&known.0)).map(|known| known.1).collect()
    }

    pub(super) fn material(&self) -> Result<Material, String> {
        let read = |secret: &Option<Secret>| secret.as_ref().map(Secret::read).transpose();
        Ok(Material([read(&self.authority)?, read(&self.certificate)?, read(&self.key)?]))
    }

    pub(super) fn client_config(&self, material: &Material, http2: bool) -> Result<ClientConfig, String> {
        let Material([authority, certificate, key]) = material;
        let builder = ClientConfig::builder_with_provider(Arc::new(cryptography()));
        let builder = builder.with_protocol_versions(&self.versions()).map_err(|error| error.to_string())?;
        let own = authority.as_deref().map(|pem| certificates("the authority", pem)).transpose()?;
        let name =
            self.server_name.clone().map(ServerName::try_from).transpose().map_err(|e| e.to_string())?;
        let verifier = Verifier {
            own: own.map(|certificates| (roots(certificates.clone()), certificates)),
            name,
            skip: self.skip_verify,
            algorithms: builder.crypto_provider().signature_verification_algorithms,
        };
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match certificate.as_ref().zip(key.as_ref()) {
            None => builder.with_no_client_auth(),
            Some((certificate, key)) => {
                let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
                    .map_err(|_| "the key is not a private key in PEM")?;
                let chain = certificates("the certificate", certificate)?;
                builder
                    .with_client_auth_cert(chain, key)
                    .map_err(|e| format!("cannot use the certificate: {e}"))?
            }
        };
        config.alpn_protocols =
            http2.then(|| b"h2".to_vec()).into_iter().chain([b"http/1.1".to_vec()]).collect();
        Ok(config)
    }
}

fn certificates(what: &str, pem: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let all = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    all.ok().filter(|all| !all.is_empty()).ok_or_else(|| format!("{what} is not a certificate in PEM"))
}

fn roots(certificates: Vec<CertificateDer<'static>>) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    roots
}

#[derive(Debug)]
struct Verifier {
    own: Option<(RootCertStore, Vec<CertificateDer<'static>>)>,
    name: Option<ServerName<'static>>,
    skip: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer,
        intermediates: &[CertificateDer],
        address: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        static SYSTEM: LazyLock<RootCertStore> =
            LazyLock::new(|| roots(rustls_native_certs::load_native_certs().certs));
        if self.skip {
            return Ok(ServerCertVerified::assertion());
        }
        let (parsed, roots) =
            (ParsedCertificate::try_from(shown)?, self.own.as_ref().map_or_else(|| &*SYSTEM, |own| &own.0));
        let is_authority = self.own.as_ref().is_some_and(|own| own.1.iter().any(|own| **own == **shown));
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            roots,
            intermediates,
            now,
            self.algorithms.all,
        ) {
            // A self-signed certificate is usually marked as an authority too, which Go lets a server show.
            // Its dates have been checked by then.
            Err(Error::InvalidCertificate(CertificateError::Other(_))) if is_authority => {}
            checked => checked?,
        }
        verify_server_name(&parsed, self.name.as_ref().unwrap_or(address))
            .map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, shown, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, shown, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
