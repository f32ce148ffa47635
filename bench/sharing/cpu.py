"""What a label and its limit cost, beside a guard that passes plain calls."""

from functools import partial

from costs.cpu import ratio
from costs.servers import GUARDS, guarded, herdguard, upstream
from costs.slices import Load
from figures import Figure, Workloads

TENANTS = 100


def labelled(seed: int, *, limit: str) -> list[Figure]:
    """The tenants call by turns, each under a `limit` that is checked and never reached."""
    with upstream() as api:
        each = {"tenant": {limit: GUARDS[limit], "unlabelled": "refuse"}}
        with (
            herdguard({"upstreams": {"api": guarded(api)}}) as plain,
            herdguard({"upstreams": {"api": guarded(api, each=each)}}) as limited,
        ):
            loads = {"plain": Load(plain), "labelled": Load(limited, ["tenants", str(TENANTS)])}
            return ratio(loads, 1.10, seed)


WORKLOADS: Workloads = {f"cpu-{limit}": partial(labelled, limit=limit) for limit in GUARDS}
