"""One guard gives way to the next: with --replace, after a plain stop, and under systemd."""

import asyncio
import contextlib
import fcntl
import json
import os
import re
import signal
import socket
import threading
import time

import pytest

from alert_support import QUICK, bodies, looping, wait_for_text
from harness.callers import Callers
from harness.client import Connection, call
from harness.handlers import after, by_path, in_turn, is_whole_stream, reply, stream_until
from harness.http2 import Peer
from harness.mock import reserve_port
from harness.quotas import monthly
from harness.waiting import PATIENCE, until, wait_for
from proxy_support import ca_of, strict_context
from restart_support import NOBODY, OpenStream, as_user, edit, half_a_handover, socket_name
from support import spend, spend_all

READ_ONLY = [
    *("unshare", "--map-root-user", "--mount", "sh", "-c"),
    'mount --bind -o ro "$PWD" "$PWD" && cd "$PWD" && ! touch probe && exec "$@"',
    "sh",
]


@pytest.fixture
def port(stack):
    return lambda: stack.enter_context(reserve_port()).getsockname()[1]


@pytest.fixture
def start(start_guard, api, authority, port):
    """Like `serve`, but on fixed ports that the file names. It waits until they are open."""

    def start(top=None, wrapper=(), **upstream):
        config = {
            "listen": port(),
            "admin": port(),
            "defaults": {"tls": {"ca_file": str(authority.ca_file)}, "retry": {"base": "10ms"}},
            "upstreams": {"api": {"url": api.url, **upstream}},
            **(top or {}),
        }
        guard = start_guard(config, wrapper=wrapper, any_ports=False)
        guard.listener("admin")
        return guard

    return start


@pytest.fixture
def launch(stack):
    """Starts another guard in the folder of `old`."""

    def check_log(guard):
        print(guard.log)
        assert "panicked" not in guard.log

    def launch(old, *flags, wrapper=None):
        new = old.twin(*flags)
        new.wrapper = old.wrapper if wrapper is None else wrapper
        stack.callback(check_log, stack.enter_context(new))
        return new

    return launch


@pytest.fixture
def replace(launch):
    def replace(old, **options):
        new = launch(old, "--replace", **options)
        new.listener("admin")
        old.wait_for_log("stopping;")
        return new

    return replace


@pytest.fixture(params=["sqlite", "redis", "none"])
def any_store(request):
    """Top-level keys for each store, and for a guard that has had nothing to keep."""
    if request.param == "none":
        return {}
    return {"store": request.getfixturevalue("redis").url if request.param == "redis" else "data"}


def assert_carries_on(guard):
    assert guard.call("/api/still").status == 200
    assert call(guard.admin_url, "/readyz").status == 200
    assert "stopping" not in guard.log


# Taking over


def test_no_call_fails_and_a_stream_stays_whole(start, replace, any_store, api, stack):
    guards = [start(any_store)]
    stream, urls = OpenStream(stack, api, guards[0].url), [guards[0].url] * 3
    with Callers(urls, pause=0.002) as fresh, Callers(urls, pause=0.002, keep_alive=True) as kept:
        for _ in range(3):
            kept.wait_for_more(30)
            guards.append(replace(guards[-1]))
        fresh.wait_for_more(30)
        assert [guard.wait() for guard in guards[1:-1]] == [0, 0]
    assert set(fresh.results) == set(kept.results) == {200}
    stream.finish()
    assert guards[0].wait() == 0
    assert "have 10m to finish" in guards[0].log


def test_with_no_guard_running_it_just_starts(start_guard, api):
    guard = start_guard(args=["--replace", "--upstream", f"api={api.url}"])
    assert call(guard.admin_url, "/readyz").status == 200


def test_every_listener_passes_on_even_if_the_system_chose_its_port(start, replace):
    old = start({"listen": "127.0.0.1:0", "admin": "127.0.0.1:0"}, listen="127.0.0.1:0")
    new = replace(old)
    assert old.wait() == 0
    for name in ("calls", "admin", "api"):
        assert new.listener(name) == old.listener(name)
    assert call(old.listener("api"), "/own").status == 200


def test_more_listeners_pass_on_than_one_message_can_carry(start, replace, api):
    own = {"url": api.url, "listen": "127.0.0.1:0"}
    old = start({"upstreams": {f"api{number}": own for number in range(300)}})
    new = replace(old)
    ports = [sorted(re.findall(r"listening for .+", guard.log)) for guard in (old, new)]
    assert ports[0] == ports[1]
    assert len(ports[0]) == 302


def test_it_needs_no_writable_folder(start, replace):
    old = start(wrapper=READ_ONLY)
    new = replace(old)
    assert old.wait() == 0
    assert new.call("/api/").status == 200


def test_connections_in_the_backlog_are_served(start, launch, stack):
    old = start()
    old.signal(signal.SIGSTOP)
    connections = [stack.enter_context(old.connect()) for _ in range(200)]
    new = launch(old, "--replace")
    old.signal(signal.SIGCONT)
    new.listener("admin")
    for number, connection in enumerate(connections):
        connection.request(f"/api/{number}")
        assert connection.answer().status == 200


def test_two_replacements_at_once_leave_one_guard(start, launch):
    old = start()
    with Callers([old.url] * 2) as callers:
        rivals = [launch(old, "--replace") for _ in range(2)]
        wait_for(lambda: any(rival.process.poll() == 0 for rival in rivals), "one to be replaced")
        assert old.wait() == 0
        callers.wait_for_more(10)
    assert set(callers.results) == {200}


def test_a_quota_is_not_passed(start, replace, store, api, stack):
    old = start({"store": store}, quota=monthly(60))
    stream = OpenStream(stack, api, old.url)
    spend(old, 20)
    new = replace(old)
    spend(new, 10)
    stream.finish()
    assert old.wait() == 0
    spend_all(new)
    assert len(api.ledger) == 60


def test_a_stream_of_the_old_guard_keeps_its_slot(start, replace, store, api, stack):
    old = start({"store": store}, concurrency=1, wait="300ms")
    stream = OpenStream(stack, api, old.url)
    new = replace(old)
    assert new.call("/api/early").refused == "concurrency"
    stream.finish()
    wait_for(lambda: new.call("/api/late").status == 200, "the slot")


# Connections that are open


def assert_serves_one_more(connection, target):
    connection.request(target)
    answer = connection.answer()
    assert (answer.status, answer.headers["Connection"]) == (200, "close")


def test_an_idle_connection_is_closed_only_with_notice(start, replace, stack):
    old = start()
    connection = stack.enter_context(old.connect())
    connection.request("/api/before")
    connection.answer()
    replace(old)
    time.sleep(1.5)
    assert_serves_one_more(connection, "/api/after")
    assert old.wait() == 0


def test_a_connection_can_be_used_again_after_its_stream(start, replace, api, stack):
    old = start()
    stream = OpenStream(stack, api, old.url)
    replace(old)
    stream.finish(hang_up=False)
    assert_serves_one_more(stream.connection, "/api/after")


def test_an_intercepted_tunnel_is_closed_only_with_notice(start, replace, redis, api, stack):
    old = start({"intercept": True, "store": redis.url})
    connection = stack.enter_context(old.connect())
    replace(old)
    connection.request(f"127.0.0.1:{api.port}", "CONNECT")
    assert "Connection" not in connection.stream().headers
    context = strict_context(ca_of(old))
    connection.socket = context.wrap_socket(connection.socket, server_hostname="127.0.0.1")
    assert_serves_one_more(connection, "/within")


def test_a_blind_tunnel_goes_on_until_its_caller_ends_it(start, replace, api, authority):
    old = start()
    with old.connect() as connection:
        connection.request(f"127.0.0.1:{api.port}", "CONNECT")
        assert connection.stream().status == 200
        context = strict_context(authority.ca_file)
        connection.socket = context.wrap_socket(connection.socket, server_hostname="127.0.0.1")
        replace(old)
        for _ in range(3):
            connection.request("/within")
            assert connection.answer().status == 200
    assert old.wait() == 0


def test_http2_serves_a_request_that_crosses_the_goaway(start, replace, api):
    gate = threading.Event()
    api.handler = by_path({"/stream": stream_until(gate)}, otherwise=reply())
    old = start()

    async def converse():
        address = old.url.removeprefix("http://").split(":")
        peer = Peer(*await asyncio.open_connection(*address))
        reading = asyncio.create_task(peer.run())
        stream, body = peer.request("GET", "/api/stream", [], end=True), b""
        await stream.head()
        # This blocks the loop, so the next request leaves before the GOAWAY is read.
        replace(old)
        assert (await peer.request("GET", "/api/crossing", [], end=True).head())[":status"] == "200"
        await until(lambda: not peer.takes_requests)
        gate.set()
        # The guard ends the connection while this caller still sends, and has not read the end.
        for _ in range(3):
            time.sleep(0.2)
            with peer.sending() as h2:
                h2.increment_flow_control_window(1)
        while piece := await stream.read():
            body += piece
        assert is_whole_stream(body)
        await reading

    asyncio.run(asyncio.wait_for(converse(), PATIENCE))
    assert old.wait() == 0


def test_a_probe_that_keeps_its_connection_stays_ready_and_moves_on(start, replace, api, stack):
    old = start()
    OpenStream(stack, api, old.url)
    probe = stack.enter_context(Connection(old.admin_url))
    probe.request("/readyz")
    probe.answer()
    replace(old)
    assert_serves_one_more(probe, "/readyz")


def test_drain_bounds_the_life_of_the_old_guard(start, replace, api, stack):
    old = start({"drain": "500ms"})
    OpenStream(stack, api, old.url)
    replace(old)
    assert old.wait() == 0
    assert "cut 1 open connections" in old.log


def test_a_stop_of_the_old_guard_closes_idle_connections_and_cuts_no_call(
    start, replace, api, stack
):
    old = start()
    idle = stack.enter_context(old.connect())
    stream = OpenStream(stack, api, old.url)
    replace(old)
    old.signal(signal.SIGTERM)
    assert idle.socket.recv(1) == b""
    stream.finish()
    assert old.wait() == 0


# Changed addresses


@pytest.mark.parametrize("keys", [["listen"], ["admin"], ["listen", "admin"]], ids="-".join)
def test_a_changed_address_is_opened_and_the_old_one_closed(start, replace, port, keys):
    old = start()
    edit(old, **{key: port() for key in keys})
    new = replace(old)
    assert old.wait() == 0
    assert_carries_on(new)
    for key in keys:
        with pytest.raises(ConnectionError):
            Connection(old.url if key == "listen" else old.admin_url)


def test_a_port_can_move_to_an_address_that_overlaps_the_old_one(start, replace, port):
    number = port()
    old = start({"listen": number})
    # The same address in IPv6's form clashes as 0.0.0.0 does, and stays on loopback.
    edit(old, listen=f"[::ffff:127.0.0.1]:{number}", auth="none")
    replace(old)
    assert old.wait() == 0
    assert old.call("/api/").status == 200


def test_a_guard_that_shares_only_a_file_with_variables_is_left_alone(start, launch, port):
    def ports():
        return ["env", f"CALLS={port()}", f"ADMIN={port()}"]

    first = start({"listen": "${CALLS}", "admin": "${ADMIN}"}, wrapper=ports())
    assert_carries_on(launch(first, "--replace", wrapper=ports()))
    assert_carries_on(first)


# A successor that fails


@pytest.mark.parametrize("fault", ["mistake", "port in use", "damaged store"])
def test_the_old_guard_carries_on_if_the_new_one_cannot_start(start, launch, replace, api, fault):
    old = start()
    good = json.loads((old.folder / "herdguard.yaml").read_text())
    (old.folder / "damaged").mkdir()
    (old.folder / "damaged/herdguard.db").write_text("not a database" * 100)
    changes = {"mistake": {"drian": "1s"}, "port in use": {"admin": api.port}}
    edit(old, **changes.get(fault, {"store": "damaged"}))
    with Callers([old.url] * 2) as callers:
        assert launch(old, "--replace").wait() == 2
        assert_carries_on(old)
        old.write_config(good)
        replace(old)
        callers.wait_for_more(10)
    assert set(callers.results) == {200}


def test_a_guard_that_cannot_count_its_quota_replaces_only_one_that_is_stopping(
    start, launch, port, api, stack
):
    old = start(quota="1000/month")
    edit(old, store=f"redis://127.0.0.1:{port()}")
    new = launch(old, "--replace")
    assert new.wait() == 2
    assert (
        "which carries on: api has a quota or a spend limit, and this guard cannot count it"
        in new.log
    )
    assert_carries_on(old)

    OpenStream(stack, api, old.url)
    old.signal(signal.SIGTERM)
    old.wait_for_log("stopping;")
    launch(old, "--replace").listener("admin")
    old.wait_for_log("replaced by process")


def test_the_old_guard_carries_on_if_the_new_one_dies_half_way(start, replace, any_store):
    old = start(any_store)
    with half_a_handover(old):
        assert_carries_on(old)
    old.wait_for_log("did not take over")
    assert_carries_on(old)
    assert_carries_on(replace(old))


def test_the_folder_is_locked_again_after_a_failed_replacement(start, serve):
    old = start({"store": "data"})
    with half_a_handover(old):
        pass
    old.wait_for_log("did not take over")
    (old.folder / "link").symlink_to("data")
    second = serve({"store": str(old.folder / "link")})
    assert second.wait() == 2
    assert "in use by another process" in second.log


def test_a_new_guard_that_is_stopped_as_it_starts_does_not_take_over(start, launch):
    old = start()
    name = socket_name(old)[1:]
    old.signal(signal.SIGSTOP)
    new = launch(old, "--replace")
    with open("/proc/net/unix", encoding="latin-1") as table:
        wait_for(lambda: table.seek(0) or table.read().count(name) > 1, "the new guard to ask")
    new.signal(signal.SIGTERM)
    old.signal(signal.SIGCONT)
    assert new.wait() == 0
    assert_carries_on(old)


# Other users. These need root, to become them.


@pytest.mark.parametrize("owner", [0, NOBODY - 1], ids=["root's", "a user's"])
def test_another_user_cannot_take_the_sockets(start, launch, owner):
    old = start(wrapper=as_user(owner))
    new = launch(old, "--replace", wrapper=as_user(NOBODY))
    assert new.wait() == 2
    assert "belongs to another user" in new.log
    assert_carries_on(old)


def test_the_same_user_can_take_the_sockets(start, replace):
    assert_carries_on(replace(start(wrapper=as_user(NOBODY))))


def test_root_takes_sockets_only_from_the_user_who_owns_the_folder(start, launch, replace):
    old = start(wrapper=as_user(NOBODY))
    new = launch(old, "--replace", wrapper=[])
    assert new.wait() == 2
    assert "belongs to another user" in new.log
    os.chown(old.folder, NOBODY, NOBODY)
    assert_carries_on(replace(old, wrapper=[]))


# A plain stop, and a plain start


def test_a_new_guard_gets_the_ports_and_the_store_of_one_that_drains(
    start, launch, any_store, api, stack
):
    old = start(any_store)
    stream = OpenStream(stack, api, old.url)
    old.signal(signal.SIGTERM)
    wait_for(lambda: call(old.admin_url, "/readyz").status == 503, "/readyz to fail")
    new = launch(old)
    assert (new.url, new.admin_url) == (old.url, old.admin_url)
    assert_carries_on(new)
    stream.finish()
    assert old.wait() == 0
    assert "have 30s to finish" in old.log
    assert_carries_on(new)


@pytest.mark.parametrize("is_streaming", [False, True], ids=["idle", "streaming"])
def test_a_start_in_the_same_instant_as_the_stop_succeeds(
    start, launch, any_store, api, stack, is_streaming
):
    guard = start(any_store)
    for delay in (0, 0.002, 0.01, 0.05):
        if is_streaming:
            OpenStream(stack, api, guard.url)
        old, guard = guard, launch(guard)
        time.sleep(delay)
        old.signal(signal.SIGTERM)
        guard.listener("admin")
        assert_carries_on(guard)


def test_a_second_guard_beside_one_that_is_not_stopping_is_refused(start, launch, any_store):
    old = start(any_store)
    new = launch(old)
    assert new.wait() == 2
    assert "in use" in new.log
    assert_carries_on(old)


def test_readyz_still_fails_if_the_next_guard_cannot_start(start, launch, api, stack):
    old = start()
    OpenStream(stack, api, old.url)
    old.signal(signal.SIGTERM)
    old.wait_for_log("stopping;")
    taken = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    edit(old, listen=taken.getsockname()[1])
    assert launch(old).wait() == 2
    old.wait_for_log("did not take over")
    assert call(old.admin_url, "/readyz").status == 503


# Alerts, the access log and usage


def told(hook):
    return [alert["status"] for body in bodies(hook) for alert in body["alerts"]]


@pytest.fixture
def hook(start_api, api):
    api.handler = reply(503)
    return start_api(tls=None)


def assert_told_once(old, hook, stack, api, succeed):
    stream = OpenStream(stack, api, old.url)
    with looping([old]):
        wait_for_text(hook, "FIRING")
        succeed().wait_for_log("alert runaway-loop")
    wait_for_text(hook, "OVER")
    stream.finish()
    assert old.wait() == 0
    assert told(hook) == ["firing", "resolved"]
    assert "is over" not in old.log
    wait_for(lambda: not any(old.folder.rglob("pending.json")), "the spool to empty")


def test_an_alert_is_told_once_and_resolved_by_the_successor(
    start, replace, any_store, hook, api, stack
):
    old = start({**any_store, "alerts": {**QUICK, "webhook": hook.url}}, breaker="off")
    assert_told_once(old, hook, stack, api, lambda: replace(old))


def test_an_alert_passes_on_with_no_spool(start, replace, hook, api, stack):
    old = start({"alerts": {**QUICK, "webhook": hook.url}}, READ_ONLY, breaker="off")
    assert_told_once(old, hook, stack, api, lambda: replace(old))


def test_an_alert_passes_on_after_a_plain_stop(start, launch, redis, hook, api, stack):
    old = start({"store": redis.url, "alerts": {**QUICK, "webhook": hook.url}}, breaker="off")
    assert_told_once(old, hook, stack, api, lambda: old.signal(signal.SIGTERM) or launch(old))


def test_a_message_that_is_on_its_way_is_not_sent_again(start, replace, hook):
    gate = threading.Event()
    hook.handler = in_turn(after(gate, reply()), reply())
    old = start({"alerts": {**QUICK, "webhook": hook.url}}, breaker="off")
    with looping([old]):
        hook.wait_for_calls(1)
    replace(old)
    gate.set()
    wait_for_text(hook, "OVER")
    assert told(hook) == ["firing", "resolved"]


def test_a_message_that_waits_is_sent_by_the_successor(start, replace, hook, start_api):
    hook.handler, mended = reply(404), start_api(tls=None)
    old = start({"alerts": {**QUICK, "webhook": hook.url}}, breaker="off")
    with looping([old]):
        wait_for_text(hook, "FIRING")
    edit(old, alerts={**QUICK, "webhook": mended.url})
    replace(old)
    wait_for_text(mended, "OVER")
    assert told(mended) == ["firing", "resolved"]


def test_lines_of_both_guards_stay_whole_in_one_slow_pipe(
    start, replace, api, stack, tmp_path, background
):
    os.mkfifo(pipe := tmp_path / "access.log")
    reader = stack.enter_context(pipe.open("r+b", buffering=0))
    fcntl.fcntl(reader, fcntl.F_SETPIPE_SZ, 4096)
    old = start({"access_log": str(pipe)})
    stream = OpenStream(stack, api, old.url)
    # Nothing reads the pipe yet, so each guard has a long write waiting.
    spend(old, 150)
    spend(replace(old), 150)

    def read():
        text = b""
        while text.count(b"\n") < 300:
            text += reader.read(4096)
            # Both guards are then waiting for room again, and take turns.
            time.sleep(0.02)
        return text.splitlines()

    for line in background.submit(read).result(PATIENCE):
        assert json.loads(line)["upstream"] == "api"
    stream.finish()


def test_the_old_guard_stops_asking_for_usage(start, replace, redis, api, stack):
    def quota(path):
        return monthly(100, usage={"url": path, "used": "/n", "every": "1s"})

    def polls(path):
        return sum(each.path == path for each in api.ledger)

    api.handler = reply(200, b'{"n": 0}')
    old = start({"store": redis.url}, quota=quota("/old"))
    OpenStream(stack, api, old.url)
    wait_for(lambda: polls("/old"), "the first guard to ask")
    edit(old, upstreams={"api": {"url": api.url, "quota": quota("/new")}})
    replace(old)
    wait_for(lambda: polls("/new"), "the second guard to ask")
    before = polls("/old")
    wait_for(lambda: polls("/new") >= 4, "it to ask again")
    assert polls("/old") == before


# systemd


@pytest.fixture
def activate(start_guard, api, authority, port):
    """Starts a guard from the real systemd-socket-activate, which waits for a first connection."""

    def activate(*options, **top):
        listen, admin = port(), port()
        upstream = {"url": api.url, "tls": {"ca_file": str(authority.ca_file)}}
        config = {"listen": listen, "admin": admin, "upstreams": {"api": upstream}, **top}
        sockets = [f"--listen=127.0.0.1:{number}" for number in (admin, listen)]
        wrapper = ["systemd-socket-activate", *sockets, *options]
        guard = start_guard(config, wrapper=wrapper, any_ports=False)
        guard.wait_for_log(f"Listening on 127.0.0.1:{listen}")
        return guard, f"http://127.0.0.1:{listen}"

    return activate


def test_the_call_that_activates_the_guard_is_served(activate):
    guard, url = activate()
    assert call(url, "/api/first").status == 200
    assert_carries_on(guard)


def test_a_socket_that_the_configuration_does_not_name_stops_the_start(activate, port):
    guard, url = activate(listen=port())
    with Connection(url):
        assert guard.wait() == 2
    assert f"systemd listens on {url.removeprefix('http://')}" in guard.log


def test_variables_that_are_meant_for_another_process_are_ignored(start):
    assert_carries_on(start(wrapper=["env", "LISTEN_FDS=2"]))


def test_a_restart_on_sockets_that_stay_open_loses_no_call(activate):
    # systemd-socket-activate becomes its command. This one keeps the sockets, as systemd does.
    manager = [
        "sh",
        "-c",
        'while sh -c \'echo "pid $$."; LISTEN_PID=$$ exec "$@"\' sh "$@"; do :; done',
        "sh",
    ]
    guard, url = activate("setsid", *manager)
    with contextlib.ExitStack() as stack:
        stack.callback(os.killpg, guard.process.pid, signal.SIGKILL)
        fresh = stack.enter_context(Callers([url] * 3, pause=0.002))
        kept = stack.enter_context(Callers([url] * 3, pause=0.002, keep_alive=True))
        for count in range(1, 5):
            started = guard.wait_for_log(
                rf"(?s)(?:pid (\d+)\..*?listening for admin.*?){{{count}}}"
            )
            kept.wait_for_more(30)
            if count < 4:
                os.kill(int(started[1]), signal.SIGTERM)
    assert set(fresh.results) == set(kept.results) == {200}


def test_on_sigusr2_the_guard_starts_its_successor_and_tells_systemd(
    activate, api, stack, tmp_path
):
    systemd = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    systemd.bind(str(tmp_path / "notify"))
    systemd.settimeout(PATIENCE)

    def next_main_process():
        notes = sorted(systemd.recv(100).decode() for _ in range(2))
        assert notes[1] == "READY=1"
        return int(notes[0].removeprefix("MAINPID="))

    guard, url = activate(f"--setenv=NOTIFY_SOCKET={tmp_path / 'notify'}", "setsid")
    stack.callback(os.killpg, guard.process.pid, signal.SIGKILL)
    stream = OpenStream(stack, api, url)
    assert systemd.recv(100) == b"READY=1"
    with Callers([url] * 3, pause=0.002, keep_alive=True) as callers:
        main = guard.process.pid
        for _ in range(2):
            os.kill(main, signal.SIGUSR2)
            main = next_main_process()
            callers.wait_for_more(30)
    assert set(callers.results) == {200}
    stream.finish()
    assert guard.wait() == 0
    assert call(url, "/api/last").status == 200
