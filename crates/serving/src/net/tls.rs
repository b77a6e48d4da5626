//! TLS from an `SSLConfig`, whose fields hold PEM text.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};

use crate::pb::SslConfig;

fn certificates(field: &str, pem: &str) -> Result<Vec<CertificateDer<'static>>> {
    let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    let certificates = certificates.with_context(|| format!("{field} is not valid PEM"))?;
    ensure!(!certificates.is_empty(), "{field} holds no certificate; it must be PEM text, not a file's name");
    Ok(certificates)
}

pub(crate) fn acceptor(config: &SslConfig) -> Result<TlsAcceptor> {
    let chain = certificates("server_cert", &config.server_cert)?;
    let key = PrivateKeyDer::from_pem_slice(config.server_key.as_bytes()).context("server_key holds no key in PEM")?;

    #[allow(deprecated, reason = "it lacks post-quantum key exchange, but the other provider takes minutes to build")]
    let provider = Arc::new(ring::default_provider());
    let verifier = if config.client_verify {
        let mut roots = RootCertStore::empty();
        for certificate in certificates("custom_ca", &config.custom_ca)? {
            roots.add(certificate).context("custom_ca")?;
        }
        WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider.clone()).build()?
    } else {
        WebPkiClientVerifier::no_client_auth()
    };
    let mut server = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain, key)?;
    server.alpn_protocols = vec![b"h2".to_vec()];
    Ok(Arc::new(server).into())
}
