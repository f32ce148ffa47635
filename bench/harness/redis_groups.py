"""Redis servers that fail over: a pair under Sentinel, and a Cluster. Both need Redis 7."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from harness.mock import reserve_port
from harness.redis_server import RedisServer
from harness.waiting import wait_for

ELECTION = 45.0
_NAME = "herd"
_SLOTS = 16384


@dataclass(frozen=True)
class Group:
    url: str
    pairs: list[tuple[RedisServer, RedisServer]]

    def pair_holding(self, key: str) -> tuple[RedisServer, RedisServer]:
        """The primary that has the key, and its replica."""
        [pair] = (pair for pair in self.pairs if pair[0].ask("KEYS", key))
        return pair


def wait_for_promotion(replica: RedisServer) -> None:
    def is_primary() -> bool:
        try:
            return replica.info("replication")["role"] == "master"
        except OSError:
            # Sentinel cuts every client off as it promotes the replica.
            return False

    wait_for(is_primary, "a failover", ELECTION)


def _wait_for_sync(primary: RedisServer, replica: RedisServer) -> None:
    def synced() -> bool:
        online = "state=online" in primary.info("replication").get("slave0", "")
        return online and replica.info("replication").get("master_link_status") == "up"

    wait_for(synced, "a replica to catch up")


@contextlib.contextmanager
def sentinel() -> Iterator[Group]:
    """One sentinel is its own quorum, so no election can be split and have to wait for another."""
    with contextlib.ExitStack() as stack:
        primary = stack.enter_context(RedisServer())
        replica = stack.enter_context(RedisServer([f"replicaof 127.0.0.1 {primary.port}"]))
        _wait_for_sync(primary, replica)
        settings = [
            f"sentinel monitor {_NAME} 127.0.0.1 {primary.port} 1",
            f"sentinel down-after-milliseconds {_NAME} 1500",
            f"sentinel failover-timeout {_NAME} 5000",
        ]
        watcher = stack.enter_context(RedisServer(settings, is_sentinel=True))

        def knows_replica() -> bool:
            replicas = watcher.ask("SENTINEL", "REPLICAS", _NAME)
            return any(
                fields[fields.index(b"master-link-status") + 1] == b"ok" for fields in replicas
            )

        wait_for(knows_replica, "the sentinel to find the replica")
        yield Group(f"redis+sentinel://{watcher.address}/{_NAME}", [(primary, replica)])


@contextlib.contextmanager
def cluster() -> Iterator[Group]:
    """Three primaries, the fewest that can elect another, each with a replica."""
    with contextlib.ExitStack() as stack:
        buses = [stack.enter_context(reserve_port()).getsockname()[1] for _ in range(6)]
        settings = [
            "cluster-enabled yes",
            "cluster-node-timeout 1500",
            "cluster-replica-validity-factor 0",
            "repl-ping-replica-period 1",
        ]
        nodes = [
            stack.enter_context(RedisServer([*settings, f"cluster-port {bus}"])) for bus in buses
        ]
        pairs = list(zip(nodes[:3], nodes[3:], strict=True))
        for number, node in enumerate(nodes):
            node.ask("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
        for number, (primary, _) in enumerate(pairs):
            first, end = number * _SLOTS // 3, (number + 1) * _SLOTS // 3
            primary.ask("CLUSTER", "ADDSLOTSRANGE", first, end - 1)
        for number, node in enumerate(nodes):
            for other, bus in zip(nodes[:number], buses, strict=False):
                node.ask("CLUSTER", "MEET", "127.0.0.1", other.port, bus)

        def all_see(word: bytes, count: int) -> bool:
            return all(node.ask("CLUSTER", "NODES").count(word) == count for node in nodes)

        wait_for(lambda: all_see(b"master", 6), "the nodes to meet")
        for primary, replica in pairs:
            replica.ask("CLUSTER", "REPLICATE", primary.ask("CLUSTER", "MYID"))
        wait_for(lambda: all_see(b"slave", 3), "the replicas to be known")
        for pair in pairs:
            _wait_for_sync(*pair)
        wait_for(
            lambda: all(b"cluster_state:ok" in node.ask("CLUSTER", "INFO") for node in nodes),
            "the cluster to form",
        )
        yield Group(f"redis+cluster://{','.join(node.address for node in nodes[:3])}", pairs)
