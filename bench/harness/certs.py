"""A throwaway certificate authority."""

import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path

import trustme


class Authority:
    def __init__(self, folder: Path) -> None:
        self._ca = trustme.CA()
        self._folder = folder
        self.ca_file = folder / "ca.pem"
        self._ca.cert_pem.write_to_path(self.ca_file)

    def server(
        self, name: str = "127.0.0.1", *, expired: bool = False, verify_clients: bool = False
    ) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        not_after = datetime.now(UTC) + timedelta(days=-1 if expired else 1)
        self._ca.issue_cert(name, not_after=not_after).configure_cert(context)
        if verify_clients:
            self._ca.configure_trust(context)
            context.verify_mode = ssl.CERT_REQUIRED
        return context

    def client(self, name: str) -> dict[str, str]:
        """Issues a client certificate, and returns the `tls` settings that name its files."""
        return self._issue(name, self._folder)

    def server_files(self, folder: Path, name: str = "127.0.0.1") -> dict[str, str]:
        """The same for a server that is another program."""
        return self._issue(name, folder)

    def _issue(self, name: str, folder: Path) -> dict[str, str]:
        cert = self._ca.issue_cert(name)
        cert_file, key_file = folder / f"{name}.pem", folder / f"{name}.key"
        cert.cert_chain_pems[0].write_to_path(cert_file)
        cert.private_key_pem.write_to_path(key_file)
        return {"cert_file": str(cert_file), "key_file": str(key_file)}
