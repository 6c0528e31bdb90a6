"""Points the package's OpenSSL at the certificate authorities of the machine that it runs on."""

import os

_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)

if _found := next((each for each in _BUNDLES if os.access(each, os.R_OK)), None):
    os.environ.setdefault("SSL_CERT_FILE", _found)
os.environ.setdefault("SSL_CERT_DIR", "/etc/ssl/certs")
