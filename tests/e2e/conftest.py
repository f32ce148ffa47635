"""Fixtures. Whatever they start is stopped when the test ends, in reverse order."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.certs import Authority
from harness.guard import Guard, forget_proxies, wait_for_fleet
from harness.handlers import reply
from harness.llm.api import Llm
from harness.llm.billing import MODEL_PRICES, budget
from harness.mock import MockApi, reserve_port
from harness.redis_server import RedisServer
from harness.tap import Tap

pytest.register_assert_rewrite("support", "money_support", "dashboard_support")
forget_proxies()
# They would have every guard send its traces to the developer's own collector.
for name in [name for name in os.environ if name.startswith("OTEL_")]:
    del os.environ[name]


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture
def start_api(stack, authority):
    """Starts a mock. `tls` is a server context, or `None` for plain HTTP."""
    trusted = authority.server()

    def start(handler=None, tls=trusted, reserved=None):
        return stack.enter_context(MockApi(handler or reply(200, b"ok"), tls, reserved))

    return start


@pytest.fixture
def api(start_api):
    """An HTTPS mock that answers 200 until its `handler` is replaced."""
    return start_api()


@pytest.fixture
def closed_port(stack):
    """A bound socket that refuses connections, so that no other server can be behind its port."""
    return stack.enter_context(reserve_port())


@pytest.fixture
def start_guard(stack):
    """Starts a guard from a whole configuration, arguments and environment."""

    def check_log(guard):
        # pytest shows this only for a test that fails.
        print(guard.log)
        assert "panicked" not in guard.log

    def start(config=None, args=(), env=None, wrapper=(), any_ports=True):
        guard = stack.enter_context(Guard(config, args, env, wrapper, any_ports=any_ports))
        stack.callback(check_log, guard)
        return guard

    return start


@pytest.fixture
def serve(start_guard, api, authority):
    """Starts a guard whose upstream `api` is the mock. Keywords are the upstream's keys, `top`
    holds top-level keys, and `env` variables. Backoff is short unless a test sets it."""

    def serve(top=None, env=None, **upstream):
        defaults = {"tls": {"ca_file": str(authority.ca_file)}, "retry": {"base": "10ms"}}
        upstreams = {"api": {"url": api.url, **upstream}}
        return start_guard({"defaults": defaults, "upstreams": upstreams, **(top or {})}, env=env)

    return serve


@pytest.fixture
def llm(api):
    """Makes the mock an LLM API, and gives its behaviour and its bills."""
    api.handler = Llm()
    return api.handler


@pytest.fixture
def serve_llm(serve, llm):
    """As `serve`, with the mock's prices and a roomy `spend`. A key set to `None` is left out."""

    def serve_llm(top=None, **upstream):
        upstream = {"spend": budget(100), "model_prices": MODEL_PRICES, **upstream}
        given = {key: value for key, value in upstream.items() if value is not None}
        return serve({"intercept": True, **(top or {})}, **given)

    return serve_llm


@pytest.fixture(params=["base-url", "intercepted"])
def door(request, api):
    """Runs the test through each way in."""
    # Imported here so that its assertions are rewritten.
    from money_support import Door

    return Door(api.url if request.param == "intercepted" else None)


@pytest.fixture
def redis(stack):
    return stack.enter_context(RedisServer())


@pytest.fixture(params=["sqlite", "redis"])
def store(request):
    """Runs the test on each store. The folder is within the guard's own."""
    return request.getfixturevalue("redis").url if request.param == "redis" else "data"


@pytest.fixture
def serve_fleet(serve, request):
    """Starts like guards on `store`, or on `redis`, and waits until each knows of the others."""

    def serve_fleet(size, store=None, **upstream):
        top = {"store": store or request.getfixturevalue("redis").url}
        guards = [serve(top, **upstream) for _ in range(size)]
        wait_for_fleet(guards)
        return guards

    return serve_fleet


@pytest.fixture
def start_tap(stack):
    return lambda url: stack.enter_context(Tap(url))


@pytest.fixture
def background(stack):
    """Threads for calls that must be in progress while the test does something else."""
    pool = ThreadPoolExecutor(100)
    stack.callback(pool.shutdown, wait=False, cancel_futures=True)
    return pool
