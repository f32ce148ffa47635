"""The local certificate authority."""

import contextlib
import signal
import ssl
import stat
from datetime import UTC, datetime, timedelta

import pytest
import trustme
from cryptography import x509

from proxy_support import address_of, ca_of, get, strict_context, tunnel

INTERCEPT = {"intercept": True}


def handshake(server, client, name):
    """In memory, so that no name is looked up."""
    to_server, to_client = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = (
        client.wrap_bio(to_client, to_server, server_hostname=name),
        server.wrap_bio(to_server, to_client, server_side=True),
    )
    for end in ends * 3:
        with contextlib.suppress(ssl.SSLWantReadError):
            end.do_handshake()
    return ends[0].getpeercert()


def test_the_key_is_its_owners_alone_and_outlives_a_restart(serve, api):
    guard = serve(INTERCEPT)
    context, key = strict_context(ca_of(guard)), ca_of(guard).with_suffix(".key")
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    guard.restart()
    with tunnel(guard, address_of(api.url), context) as connection:
        assert get(connection).attempts == 1


@pytest.mark.parametrize(
    ("spoil", "advice"),
    [(lambda key: key.chmod(0o644), "chmod 600"), (lambda key: key.write_text("x"), "delete it")],
)
def test_a_key_that_is_exposed_or_damaged_stops_the_start(serve, spoil, advice):
    guard = serve(INTERCEPT)
    spoil(ca_of(guard).with_suffix(".key"))
    guard.signal(signal.SIGTERM)
    guard.wait()
    guard.start()
    assert guard.wait() == 2
    assert advice in guard.log


@pytest.mark.parametrize(
    ("host", "others"),
    [
        ("api.courier.example", ["bank.example", "courier.example", "192.0.2.1", "2001:db8::1"]),
        ("127.0.0.1", ["bank.example", "127.0.0.2"]),
    ],
)
def test_a_client_takes_the_cas_word_for_configured_hosts_alone(serve, host, others):
    ca_file = ca_of(serve(INTERCEPT, url=f"https://{host}"))
    signer = trustme.CA.from_pem(ca_file.read_bytes(), ca_file.with_suffix(".key").read_bytes())

    def verify(name):
        server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        signer.issue_cert(name).configure_cert(server)
        return handshake(server, strict_context(ca_file), name)

    assert verify(host)
    for name in others:
        with pytest.raises(ssl.SSLCertVerificationError, match="permitted subtree violation"):
            verify(name)


def test_a_hosts_certificate_is_current_and_within_apples_825_days(serve, api):
    guard = serve(INTERCEPT)
    with tunnel(guard, address_of(api.url), strict_context(ca_of(guard))) as connection:
        leaf = x509.load_der_x509_certificate(connection.socket.getpeercert(binary_form=True))
    assert leaf.not_valid_after_utc - datetime.now(UTC) > timedelta(days=365)
    assert leaf.not_valid_after_utc - leaf.not_valid_before_utc <= timedelta(days=825)


def test_a_reload_adds_hosts_and_keeps_the_old_certificate_good(serve, api, start_api, authority):
    guard, named = serve(INTERCEPT), start_api(tls=authority.server("localhost"))
    before, address = strict_context(ca_of(guard)), f"localhost:{named.port}"
    upstreams = {"api": api.url, "named": f"https://{address}"}
    tls = {"tls": {"ca_file": str(authority.ca_file)}}
    guard.write_config({**INTERCEPT, "store": "moved", "defaults": tls, "upstreams": upstreams})
    assert guard.reload()
    for at, context in ((address_of(api.url), before), (address, strict_context(ca_of(guard)))):
        with tunnel(guard, at, context) as connection:
            assert get(connection).status == 200


def test_a_reload_that_fails_leaves_the_certificate(serve, api):
    guard = serve(INTERCEPT)
    before = ca_of(guard).read_bytes()
    taken = {"url": "https://other.example", "listen": address_of(api.url)}
    guard.write_config({**INTERCEPT, "upstreams": {"other": taken}})
    assert not guard.reload()
    assert ca_of(guard).read_bytes() == before


def test_a_client_that_does_not_trust_the_ca_is_noted_in_the_log(serve, api, authority):
    guard = serve(INTERCEPT)
    distrustful = tunnel(guard, address_of(api.url), strict_context(authority.ca_file))
    with pytest.raises(ssl.SSLCertVerificationError), distrustful:
        pass
    guard.wait_for_log("does it trust")


def test_the_upstreams_own_certificate_is_still_verified(serve, start_api, authority):
    expired = start_api(tls=authority.server(expired=True))
    guard = serve(INTERCEPT, url=expired.url)
    with tunnel(guard, address_of(expired.url), strict_context(ca_of(guard))) as connection:
        assert get(connection).refused == "tls"
