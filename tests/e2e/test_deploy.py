"""The files in deploy/, as far as they can be checked with no container engine or cluster."""

import json
import os
import shutil
import subprocess
import sys

import kubernetes_validate
import pytest
import yaml

from harness.guard import ROOT, binary

DEPLOY = ROOT / "deploy"
TOKEN = "0123456789abcdef" * 4


def read(name):
    return (DEPLOY / name).read_text()


@pytest.fixture
def analyze(tmp_path):
    # The command must exist for the unit to pass.
    unit = tmp_path / "herdguard.service"
    unit.write_text(read(unit.name).replace("/usr/local/bin/herdguard", str(binary())))
    (tmp_path / "herdguard.socket").write_text(read("herdguard.socket"))
    return lambda *args: subprocess.run(
        ["systemd-analyze", *args, unit], capture_output=True, text=True
    )


@pytest.fixture
def check(tmp_path):
    def check(config, **env):
        (tmp_path / "herdguard.yaml").write_text(config)
        command = [binary(), "check", "--json"]
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | env, capture_output=True)
        assert done.returncode == 0, done.stdout
        return json.loads(done.stdout)

    return check


@pytest.fixture
def compose_config(tmp_path):
    """Has Compose validate a file, and resolve its variables and defaults."""
    path = os.pathsep.join([str(ROOT / ".tools/bin"), os.environ["PATH"]])
    program = shutil.which("docker-compose", path=path)
    assert program, "docker-compose is missing; run scripts/setup"
    # `config` needs no engine, and so must not be able to find the developer's.
    apart = {"HOME": str(tmp_path), "DOCKER_HOST": f"unix://{tmp_path}/none"}

    def compose_config(text, **env):
        (tmp_path / "compose.yaml").write_text(text)
        command = [program, "--project-name", "example", "config", "--format", "json"]
        return subprocess.run(
            command, cwd=tmp_path, env=apart | env, capture_output=True, text=True
        )

    return compose_config


@pytest.fixture
def compose(compose_config):
    """The example, as Compose would hand it to the engine."""
    done = compose_config(read("compose.yaml"), HERDGUARD_TOKEN=TOKEN)
    assert (done.returncode, done.stderr) == (0, "")
    # It prints a file that it could read again, with each dollar doubled.
    return json.loads(done.stdout.replace("$$", "$"))


def test_systemd_has_no_complaint_about_the_units(analyze, tmp_path):
    done = analyze("verify", tmp_path / "herdguard.socket")
    assert done.returncode == 0, done.stderr
    # A misspelt key is only a warning.
    assert "herdguard.service" not in done.stderr
    assert "herdguard.socket" not in done.stderr


def test_the_socket_unit_has_the_addresses_of_the_services_configuration(check):
    report = check(read("herdguard.yaml"))
    lines = [line for line in read("herdguard.socket").splitlines() if line.startswith("Listen")]
    assert lines == [f"ListenStream={report[key]}" for key in ("listen", "admin")]


def test_systemd_rates_the_units_exposure_at_most_2_of_10(analyze):
    done = analyze("security", "--offline=true", "--threshold=20")
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_services_configuration_keeps_its_store_in_the_state_directory(check):
    folder = check(read("herdguard.yaml"))["store"].removeprefix("/var/lib/")
    assert f"StateDirectory={folder}" in read("herdguard.service").splitlines()


def test_compose_rejects_a_misspelt_key(compose_config):
    misspelt = read("compose.yaml").replace("cap_drop", "cap_dorp")
    done = compose_config(misspelt, HERDGUARD_TOKEN=TOKEN)
    assert done.returncode != 0
    assert "cap_dorp" in done.stderr


@pytest.mark.parametrize("env", [{}, {"HERDGUARD_TOKEN": ""}], ids=["unset", "empty"])
def test_compose_asks_for_a_token(compose_config, env):
    done = compose_config(read("compose.yaml"), **env)
    assert done.returncode != 0
    assert "set it to a long random string" in done.stderr


def test_the_compose_services_meet_on_a_network_and_publish_no_port(compose):
    guard, app = compose["services"]["herdguard"], compose["services"]["app"]
    assert guard["networks"].keys() & app["networks"].keys()
    assert not {"network_mode", "ports"} & (guard.keys() | app.keys())


def test_the_compose_configuration_is_valid_and_keeps_its_store_in_a_volume(compose, check):
    service, config = compose["services"]["herdguard"], compose["configs"]["herdguard"]["content"]
    report = check(config, **service["environment"])
    assert TOKEN not in config
    assert report["listen"] == "0.0.0.0:7480"
    assert [(it["type"], it["target"]) for it in service["volumes"]] == [
        ("volume", report["store"])
    ]


def test_the_compose_app_is_served_with_its_token_across_a_restart_of_the_guard(
    compose, start_api, start_guard
):
    api = start_api(tls=None)
    env = compose["services"]["herdguard"]["environment"]
    config = yaml.safe_load(compose["configs"]["herdguard"]["content"])
    config["store"] = "data"
    config["upstreams"]["github"]["url"] = api.url
    guard = start_guard(config, env=env)

    def run_app():
        # This stands in for the network's DNS, and leaves the request as it is.
        route = f"herdguard:7480:{guard.url.removeprefix('http://')}"
        command = ["curl", "--connect-to", route, *compose["services"]["app"]["command"]]
        done = subprocess.run(command, capture_output=True, text=True, timeout=30)
        return done.returncode, done.stdout

    assert run_app() == (0, "ok")
    guard.restart()
    assert run_app() == (0, "ok")
    assert guard.call("/github/zen").status == 401
    assert [call.path for call in api.ledger] == ["/zen", "/zen"]
    assert not any(TOKEN.encode() in call.head for call in api.ledger)

    # The image's health check, which the app waits for, must find the token by itself.
    status = [binary(), "status"]
    guard.write_config(config | {"admin": guard.admin_url.removeprefix("http://")})
    done = subprocess.run(status, cwd=guard.folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("version", ["1.29", "1.37"])
def test_the_kubernetes_objects_match_the_published_schema(version):
    for each in yaml.safe_load_all(read("kubernetes.yaml")):
        assert kubernetes_validate.validate(each, version, strict=True) == version


def test_the_kubernetes_schema_rejects_a_misspelt_key():
    _, deployment = yaml.safe_load_all(read("kubernetes.yaml").replace("subPath", "subpath"))
    with pytest.raises(kubernetes_validate.ValidationError, match="subpath"):
        kubernetes_validate.validate(deployment, "1.29", strict=True)


def test_the_kubernetes_configuration_is_valid_with_the_sidecars_variable(check):
    config, deployment = yaml.safe_load_all(read("kubernetes.yaml"))
    pod = deployment["spec"]["template"]["spec"]
    [variable] = pod["initContainers"][0]["env"]
    report = check(config["data"]["herdguard.yaml"], **{variable["name"]: "redis://127.0.0.1/0"})
    assert report["fleet_size"] == deployment["spec"]["replicas"]
    assert pod["containers"][0]["env"][0]["value"] == f"http://{report['listen']}/github"


def test_maturin_alone_refuses_to_make_a_wheel_without_the_notices(tmp_path):
    # This is pip's first step, which reads the same settings as a build and compiles nothing.
    maturin = os.path.join(os.path.dirname(sys.executable), "maturin")
    command = [maturin, "pep517", "write-dist-info", "--metadata-directory", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode != 0
    assert "No such data directory" in done.stderr
