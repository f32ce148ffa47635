"""The files in deploy/, as far as they can be checked without running them."""

import json
import os
import subprocess

import pytest
import yaml

from harness.guard import ROOT, binary

DEPLOY = ROOT / "deploy"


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


def test_the_compose_configuration_is_valid_and_keeps_its_store_in_a_volume(check):
    compose = yaml.safe_load(read("compose.yaml"))
    report = check(compose["configs"]["herdguard"]["content"])
    assert f"state:{report['store']}" in compose["services"]["herdguard"]["volumes"]
    assert f"http://{report['listen']}/github/zen" in compose["services"]["app"]["command"]


def test_the_kubernetes_configuration_is_valid_with_the_sidecars_variable(check):
    config, deployment = yaml.safe_load_all(read("kubernetes.yaml"))
    pod = deployment["spec"]["template"]["spec"]
    [variable] = pod["initContainers"][0]["env"]
    report = check(config["data"]["herdguard.yaml"], **{variable["name"]: "redis://127.0.0.1/0"})
    assert report["fleet_size"] == deployment["spec"]["replicas"]
    assert pod["containers"][0]["env"][0]["value"] == f"http://{report['listen']}/github"
