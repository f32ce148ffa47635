"""Each fix that `audit` offers for a Python, npm or Go library, run with that library on a mock."""

import json
import os
import re
import subprocess
import textwrap
import time
from pathlib import Path

import pytest
import requests

from harness.guard import ROOT, binary
from harness.handlers import hang, in_turn, reply, reset

PACKAGES = Path(__file__).parent / "fixes"
BUSY = reply(503, b'{"error": {"message": "busy"}}')
GO_PACKAGES = {name: name for name in ("fmt", "math", "os", "strconv", "time")} | {
    "backoff": "github.com/cenkalti/backoff",
    "http": "net/http",
    "json": "encoding/json",
    "rand": "math/rand",
    "retryablehttp": "github.com/hashicorp/go-retryablehttp",
}


@pytest.fixture
def api(start_api):
    return start_api(BUSY, tls=None)


@pytest.fixture
def fix_for(tmp_path):
    """The fix that `audit` offers for one rule in a piece of code."""

    def fix_for(suffix, code, rule):
        file = tmp_path / f"flawed.{suffix}"
        file.write_text(code)
        ran = subprocess.run([binary(), "audit", "--json", file], capture_output=True, check=False)
        fixes = {finding["rule"]: finding["fix"] for finding in json.loads(ran.stdout)["findings"]}
        return fixes[rule]

    return fix_for


@pytest.fixture
def sleeps(monkeypatch):
    """The seconds that Python code asks to sleep. It does not sleep."""
    asked = []
    monkeypatch.setattr(time, "sleep", asked.append)
    return asked


def run_python(api, code):
    """Runs code that defines `call`, and gives what calling it returns or raises."""
    scope = {"url": api.url, "requests": requests}
    exec(code, scope)
    try:
        return scope["call"]()
    except Exception as error:
        return error


def run_node(api, imports, code):
    """Runs code with its delays cut short. Gives those delays in seconds, and the error's name."""
    program = f"""{imports}
        const url = {json.dumps(api.url)}, delays = [], later = setTimeout;
        globalThis.setTimeout = (run, ms, ...rest) => {{
          const isFetch = new Error().stack.split("\\n")[2].includes("undici");
          if (isFetch || !(ms >= 100 && ms <= 9000)) return later(run, ms, ...rest);
          delays.push(ms / 1000);
          return later(run, 0, ...rest);
        }};
        let error = null;
        try {{ {code}
        }} catch (thrown) {{ error = thrown.constructor.name; }}
        process.stdout.write(JSON.stringify([delays, error]), () => process.exit());"""
    command = [ROOT / ".node/bin/node", "--input-type=module", "--eval", program]
    ran = subprocess.run(command, cwd=PACKAGES, capture_output=True, text=True, check=False)
    assert ran.returncode == 0, ran.stderr
    return json.loads(ran.stdout)


@pytest.fixture
def run_go(api, tmp_path):
    """Runs a function's body with its sleeps skipped. Gives those in seconds, and the error."""

    def run_go(code):
        functions = f"""func call(url string) (resp *http.Response, err error) {{
            {code.replace("time.Sleep", "sleep")}
            return
        }}
        var delays = []float64{{}}
        func sleep(delay time.Duration) {{
            if delay > 0 {{ delays = append(delays, delay.Seconds()) }}
        }}
        func main() {{
            _, err := call("{api.url}")
            json.NewEncoder(os.Stdout).Encode([]any{{delays, fmt.Sprint(err)}})
        }}"""
        used = (path for name, path in GO_PACKAGES.items() if re.search(rf"\b{name}\.", functions))
        imports = "".join(f'import "{path}"\n' for path in used)
        (tmp_path / "main.go").write_text(f"package main\n{imports}{functions}")
        # Debian keeps its Go libraries in a GOPATH, so nothing is downloaded.
        env = os.environ | {"GO111MODULE": "off", "GOPATH": "/usr/share/gocode"}
        command = ["go", "run", tmp_path / "main.go"]
        ran = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        assert ran.returncode == 0, ran.stderr
        return json.loads(ran.stdout)

    return run_go


def assert_backs_off(api, delays, attempts=4):
    assert len(api.ledger) == attempts
    assert delays
    assert len(set(delays)) == len(delays)
    assert all(0 <= delay <= 8 for delay in delays)
    # Without jitter, every delay would be a round number.
    assert any(round(delay, 1) != delay for delay in delays)


DECORATORS = {
    "tenacity": ("from tenacity import *", "@retry"),
    "backoff": (
        "import backoff\nfrom requests import RequestException",
        "@backoff.on_exception(backoff.expo, Exception)",
    ),
    "retry": ("from retry import retry", "@retry()"),
    "retrying": ("from retrying import retry", "@retry"),
}
CALL = """
def call():
    requests.get(url, timeout=30).raise_for_status()
"""
IS_TRANSIENT = """
def is_transient(error):
    return error.response is None or error.response.status_code >= 500
def is_client_error(error):
    return not is_transient(error)
"""


@pytest.mark.parametrize("library", DECORATORS)
def test_a_decorator_backs_off_and_leaves_client_errors_alone(library, api, fix_for, sleeps):
    imports, flawed = DECORATORS[library]
    fix = fix_for("py", f"{imports}\n{flawed}{CALL}", "unbounded-retry")
    mended = f"{imports}{IS_TRANSIENT}{fix}{CALL}"
    api.handler = reset
    assert isinstance(run_python(api, mended), Exception)
    assert_backs_off(api, sleeps)
    api.handler = reply(404)
    assert isinstance(run_python(api, mended), requests.HTTPError)
    assert len(api.ledger) == 5


def test_urllib3_stops_on_a_status_only_once_it_is_mended(api, fix_for, sleeps):
    def session(retry):
        return f"""from urllib3 import Retry
def call():
    session = requests.Session()
    session.mount("http://", requests.adapters.HTTPAdapter(max_retries={retry}))
    return session.get(url, timeout=30)"""

    flawed = session("Retry(total=None, connect=3, read=3, status_forcelist=[503])")
    fix = fix_for("py", flawed, "unbounded-retry")
    assert isinstance(run_python(api, session(fix)), requests.exceptions.RetryError)
    assert_backs_off(api, sleeps)
    api.handler = in_turn(*[BUSY] * 30, reply(200))
    assert run_python(api, flawed).status_code == 200


def test_a_celery_task_retries_a_lost_connection_three_times(api, fix_for):
    task = "\ndef task():\n    requests.get(url, timeout=30)\n"
    flawed = f"@app.task(autoretry_for=(Exception,), max_retries=None){task}"
    fix = fix_for("py", flawed, "unbounded-retry")
    api.handler = reset
    app = "import celery\napp = celery.Celery(broker='memory://')\n__name__ = 'tasks'\n"
    result = run_python(api, f"{app}{fix}{task}call = task.apply")
    assert isinstance(result.result, requests.ConnectionError)
    assert len(api.ledger) == 4


def test_the_fixes_of_a_python_loop_work_together(api, fix_for, sleeps):
    flawed = """def call():
    while True:
        response = requests.post(url)
        if response.status_code == 429:
            continue
        if response.status_code == 200:
            return response"""
    rules = ["unbounded-retry", "no-backoff", "retries-client-errors", "ignores-retry-after"]
    loop, wait, sort, hint = (fix_for("py", flawed, rule) for rule in rules)
    key = fix_for("py", flawed, "unsafe-retry")
    send = "response = requests.post(url, headers=headers, timeout=30)\ndelay = 0"
    each = textwrap.indent("\n".join([send, sort, hint, "hints.append(delay)", wait]), "    ")
    body = textwrap.indent(f"headers, hints = {{}}, []\n{key}\n{loop}\n{each}\nreturn hints", "  ")
    mended = f"import random, time, uuid\ndef call():\n{body}"
    api.handler = in_turn(reply(429, headers=[("Retry-After", "7")]), BUSY)
    assert run_python(api, mended) == [7, 0, 0, 0]
    assert_backs_off(api, sleeps)
    assert len({call.headers["Idempotency-Key"] for call in api.ledger}) == 1
    api.handler = reply(404)
    assert run_python(api, mended).status_code == 404


def test_the_fixes_of_a_javascript_loop_work_together(api, fix_for):
    flawed = """async function call() { for (;;) {
        const response = await fetch(url, { method: "POST" });
        if (response.status === 429) continue;
        if (response.ok) return response; } }"""
    rules = ["unbounded-retry", "no-backoff", "retries-client-errors", "ignores-retry-after"]
    loop, wait, sort, hint = (fix_for("js", flawed, rule) for rule in rules)
    each = f"""const response = await fetch(url, {{ method: "POST", headers }});
        let delay = 0; {sort} {hint} await sleep(delay); {wait}"""
    mended = f"""const headers = {{}}, sleep = async (ms) => ms && delays.push(ms / 1000);
        {fix_for("js", flawed, "unsafe-retry")}
        await (async () => {{ {loop.replace("/* every failure counts */", each)} }})();"""
    api.handler = in_turn(reply(429, headers=[("Retry-After", "7")]), BUSY)
    delays, error = run_node(api, "", mended)
    assert (7 in delays, error) == (True, None)
    assert_backs_off(api, delays)
    assert len({call.headers["Idempotency-Key"] for call in api.ledger}) == 1


RUN = """const isTransient = () => true;
    const run = async () => { if (!(await fetch(url)).ok) throw new Error("busy"); };"""
NPM_LIBRARIES = {
    "axios-retry": (
        'import axios from "axios"; import axiosRetry from "axios-retry";',
        "axiosRetry(client, { retries: Infinity });",
        "const client = axios.create(); FIX await client.get(url);",
        4,
    ),
    "p-retry": (
        'import pRetry from "p-retry";',
        "pRetry(run, { retries: Infinity });",
        f"{RUN} await FIX",
        4,
    ),
    "async-retry": (
        'import retry from "async-retry";',
        "retry(run, { forever: true });",
        f"{RUN} await FIX",
        4,
    ),
    "got": (
        'import got from "got";',
        "got(url, { retry: { limit: 2, calculateDelay: () => 100 } });",
        "await FIX",
        3,
    ),
}


@pytest.mark.parametrize("library", NPM_LIBRARIES)
def test_an_npm_library_backs_off_and_stops(library, api, fix_for):
    imports, flawed, use, attempts = NPM_LIBRARIES[library]
    fix = fix_for("js", f"{imports}\n{flawed}", "unbounded-retry")
    delays, error = run_node(api, imports, use.replace("FIX", fix))
    assert error
    assert_backs_off(api, delays, attempts)


def test_got_passes_its_limit_if_the_delay_ignores_the_computed_value(api):
    imports, flawed, *_ = NPM_LIBRARIES["got"]
    api.handler = in_turn(*[BUSY] * 10, reply(200))
    assert run_node(api, imports, f"await {flawed}")[1] is None
    assert len(api.ledger) == 11


def test_tanstack_query_stops(api, fix_for):
    fix = fix_for("js", "useQuery({ queryFn: run, retry: true });", "unbounded-retry")
    imports = 'import { QueryClient } from "@tanstack/query-core";'
    query = f"{RUN} await new QueryClient().fetchQuery({{ queryKey: [], queryFn: run, {fix} }});"
    assert run_node(api, imports, query)[1] == "Error"
    assert len(api.ledger) == 4


CHAT = "chat.completions.create"
PYTHON_SDKS = {
    "openai": ("from openai import OpenAI", f"client.{CHAT}(model='m', messages=[])"),
    "anthropic": (
        "from anthropic import Anthropic",
        "client.messages.create(model='m', messages=[], max_tokens=1)",
    ),
    "stripe": ("import stripe", "stripe.Customer.list()"),
}


@pytest.fixture
def sdks_on_the_mock(api, monkeypatch):
    for vendor in ("OPENAI", "ANTHROPIC"):
        monkeypatch.setenv(f"{vendor}_BASE_URL", api.url)
        monkeypatch.setenv(f"{vendor}_API_KEY", "none")


@pytest.mark.parametrize("sdk", PYTHON_SDKS)
@pytest.mark.usefixtures("sdks_on_the_mock", "sleeps")
def test_a_python_sdk_stops_retrying_under_another_layer(sdk, api, fix_for, monkeypatch):
    if sdk == "stripe":
        for name, value in [("api_base", api.url), ("api_key", "none"), ("max_network_retries", 2)]:
            monkeypatch.setattr(f"stripe.{name}", value)
    imports, call = PYTHON_SDKS[sdk]
    imports += "\nfrom tenacity import retry, stop_after_attempt"
    outer = f"@retry(stop=stop_after_attempt(2))\ndef call():\n    {call}"
    fix = fix_for("py", f"{imports}\n{outer}", "stacked-retries")
    run_python(api, f"{imports}\n{fix.replace('max_retries=0', '').replace('= 0', '= 2')}\n{outer}")
    assert len(api.ledger) == 6
    run_python(api, f"{imports}\n{fix}\n{outer}")
    assert len(api.ledger) == 6 + 2


NPM_SDKS = {
    "openai": ('import OpenAI from "openai";', f"client.{CHAT}({{}})"),
    "anthropic": (
        'import Anthropic from "@anthropic-ai/sdk";',
        "client.messages.create({ max_tokens: 1 })",
    ),
    "stripe": ('import Stripe from "stripe"; const key = "none";', "stripe.customers.list()"),
    "got": ('import got from "got";', "got(url)"),
}


@pytest.mark.parametrize("sdk", NPM_SDKS)
@pytest.mark.usefixtures("sdks_on_the_mock")
def test_an_npm_client_stops_retrying_under_another_layer(sdk, api, fix_for):
    imports, call = NPM_SDKS[sdk]
    flawed = f"{imports}\npRetry(() => {call}, {{ retries: 1 }});"
    fix = fix_for("js", flawed, "stacked-retries")
    address = f"{{ host: '127.0.0.1', port: {api.port}, protocol: 'http', "
    fix = fix.replace("(key, { ", f"(key, {address}")
    assert sdk != "stripe" or address in fix
    assert run_node(api, imports, f"await {fix}" if sdk == "got" else f"{fix} await {call};")[1]
    assert len(api.ledger) == 1


def test_a_timeout_ends_a_python_call_that_hangs(api, fix_for):
    fix = fix_for("py", "requests.get(url)", "no-timeout").replace("=10", "=0.05")
    api.handler = hang
    assert isinstance(run_python(api, f"call = lambda: {fix}"), requests.Timeout)


@pytest.mark.parametrize(
    ("imports", "flawed", "error"),
    [
        ('import axios from "axios";', "axios.get(url)", "AxiosError"),
        ('import got from "got";', "got(url)", "TimeoutError"),
        ("", "pRetry(() => fetch(url))", "DOMException"),
    ],
)
def test_a_timeout_ends_a_javascript_call_that_hangs(imports, flawed, error, api, fix_for):
    fix = fix_for("js", flawed, "no-timeout").replace("10_000", "50")
    api.handler = hang
    assert run_node(api, imports, f"await {fix};")[1] == error


def go_file(package, body):
    return f'package main\nimport "{GO_PACKAGES[package]}"\nfunc call(url string) {{\n{body}\n}}\n'


def test_go_retryablehttp_backs_off_and_reads_retry_after(api, fix_for, run_go):
    made = "client := retryablehttp.NewClient()"
    fix = fix_for("go", go_file("retryablehttp", made), "no-jitter")
    api.handler = in_turn(reply(429, headers=[("Retry-After", "7")]), BUSY)
    delays, error = run_go(f"""{made}\n{fix}
        mended := client.Backoff
        client.Backoff = func(a, b time.Duration, n int, resp *http.Response) time.Duration {{
            sleep(mended(a, b, n, resp))
            return 0
        }}
        _, err = client.Get(url)""")
    assert "giving up" in error
    assert delays[0] >= 7
    assert_backs_off(api, delays)


def test_cenkalti_backoff_stops(api, fix_for, run_go):
    start = """policy := backoff.NewConstantBackOff(time.Millisecond)
        operation := func() error { http.Get(url); return os.ErrClosed }"""
    flawed = go_file("backoff", f"{start}\nbackoff.Retry(operation, policy)")
    fix = fix_for("go", flawed, "unbounded-retry")
    assert run_go(f"{start}\nerr = {fix}")[1] == "file already closed"
    assert len(api.ledger) == 4


def test_the_fixes_of_a_go_loop_work_together(api, fix_for, run_go):
    flawed = """for {
        resp, _ := http.Post(url, "text/plain", nil)
        if resp.StatusCode == 429 { continue }
        if resp.StatusCode == 200 { return } }"""
    rules = ["unbounded-retry", "no-backoff", "retries-client-errors", "ignores-retry-after"]
    rules += ["unsafe-retry", "no-timeout"]
    loop, wait, sort, hint, key, client = (fix_for("go", go_file("http", flawed), r) for r in rules)
    each = f"""req, _ := http.NewRequest("POST", url, nil)\n{key}
        if resp, err = client.Do(req); err != nil {{ return }}
        var delay time.Duration\n{sort}\n{hint}\nsleep(delay)\n{wait}\n"""
    mended = f'key := "k"\n{client}\n{loop.replace("/* every failure counts */", each)}'
    api.handler = in_turn(reply(429, headers=[("Retry-After", "7")]), BUSY)
    delays, _ = run_go(mended)
    assert delays[0] == 7
    assert_backs_off(api, delays)
    assert {call.headers["Idempotency-Key"] for call in api.ledger} == {"k"}
    api.handler = reply(404)
    assert run_go(mended) == [[], "<nil>"]
    api.handler = hang
    assert "Timeout exceeded" in run_go(mended.replace("10 * time.Second", "time.Millisecond"))[1]
