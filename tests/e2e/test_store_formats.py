"""A store that the guard cannot trust, or cannot have to itself, is refused and left as it is."""

import contextlib
import shutil
import sqlite3

import pytest

from harness.quotas import monthly
from support import call_anew, spend, wait_for_used


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def make_newer(file):
    with contextlib.closing(sqlite3.connect(file)) as database:
        database.execute("PRAGMA user_version = 99")


def overwrite(file):
    file.write_bytes(b"not a database\n" * 500)


def cut_short(file):
    file.write_bytes(file.read_bytes()[:5000])


def empty(file):
    file.write_bytes(b"")


def scramble_tables(file):
    data = file.read_bytes()
    file.write_bytes(data[:4096] + b"\xa5" * (len(data) - 4096))


@pytest.mark.parametrize("spoil", [make_newer, overwrite, cut_short, empty, scramble_tables])
def test_a_newer_or_damaged_database_is_refused_and_left_byte_for_byte(serve, tmp_path, spoil):
    guard = serve({"store": str(tmp_path)}, quota=monthly(100))
    spend(guard, 3)
    guard.process.terminate()
    assert guard.wait() == 0
    assert "herdguard.db-wal" not in contents(tmp_path)
    spoil(tmp_path / "herdguard.db")
    before = contents(tmp_path)
    guard.start()
    assert guard.wait() == 2
    assert ("newer herdguard" if spoil is make_newer else "damaged") in guard.log
    assert str(tmp_path) in guard.log
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("format", "why"), [(b"99", "newer herdguard"), (b"junk", "did not write")]
)
def test_a_newer_or_foreign_redis_is_refused_and_left_as_it_is(serve, redis, format, why):
    redis.ask("SET", "herdguard:format", format)
    guard = serve({"store": redis.url}, quota=monthly(100))
    assert guard.wait() == 2
    assert why in guard.log
    assert (redis.ask("DBSIZE"), redis.ask("GET", "herdguard:format")) == (1, format)


def test_a_second_process_on_one_folder_is_refused_and_the_first_carries_on(serve, tmp_path):
    first = serve({"store": str(tmp_path)}, quota=monthly(100))
    spend(first, 3)
    second = serve({"store": str(tmp_path)}, quota=monthly(100))
    assert second.wait() == 2
    assert "in use by another process" in second.log
    spend(first, 2)
    first.process.terminate()
    assert first.wait() == 0
    second.start()
    wait_for_used(second, 5)


@pytest.mark.parametrize("has_quota", [False, True])
def test_only_a_guard_with_no_quota_does_without_its_default_folder(serve, tmp_path, has_quota):
    owner = serve({"store": str(tmp_path)}, quota=monthly(100))
    spend(owner, 1)
    guard = serve(rate="1/h", **({"quota": monthly(100)} if has_quota else {}))
    guard.listener("admin")
    guard.stop()
    shutil.rmtree(guard.folder / "herdguard-data", ignore_errors=True)
    (guard.folder / "herdguard-data").symlink_to(tmp_path)
    guard.start()
    if has_quota:
        assert guard.wait() == 2
    else:
        assert [call_anew(guard).status for _ in range(2)] == [200, 429]
        assert "running from memory" in guard.log
        assert guard.status()["store"]["healthy"]
