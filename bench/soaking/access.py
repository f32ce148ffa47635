"""Checks that each secret stays where it belongs, and that a barred caller stays out."""

from harness.messages import Headers
from soaking.ledger import Call, Ledger
from soaking.senders import BARRED, BARRED_FROM, CREDENTIALS, KEY_FIELDS, KEYS, TOKENS

OFFENCES = (
    "attempts without the right key",
    "keys sent to another host",
    "keys given to a caller",
    "tokens sent to the API",
    "credentials sent to the fallback",
    "attempts of a barred caller",
)


def check_arrival(ledger: Ledger, call: Call, host: str, target: str, headers: Headers) -> None:
    head = f"{target} {headers.pairs}"
    is_fallback = host == "second"
    has_key = host not in KEY_FIELDS or headers.get(KEY_FIELDS[host][0]) == KEY_FIELDS[host][1]
    has_credential = is_fallback or headers.get("X-Api-Key") == (call.sender.credential or None)
    offences = {
        "attempts without the right key": not (has_key and has_credential),
        "keys sent to another host": any(KEYS[other] in head for other in KEYS.keys() - {host}),
        "tokens sent to the API": any(token in head for token in TOKENS.values()),
        "credentials sent to the fallback": is_fallback
        and any(secret in head for secret in CREDENTIALS),
        "attempts of a barred caller": call.sender.caller == BARRED and host in BARRED_FROM,
    }
    for offence, is_committed in offences.items():
        if is_committed:
            ledger.charge(offence, f"{head} at {host} for {call}")


def check_response(ledger: Ledger, call: Call, headers: Headers, body: bytes) -> None:
    seen = str(headers.pairs).encode() + body
    if any(key.encode() in seen for key in KEYS.values()):
        ledger.charge("keys given to a caller", f"{headers.pairs} for {call}")
    elif "Soak-Key" in headers:
        ledger.note("a quoted key was masked")
