import re
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from tests.ops import hosts
from tests.ops.rendering import OPS, ROOT, compose, image, needs, output

UNITS = sorted(path.name for path in (OPS / "systemd").glob("*.service"))


@pytest.mark.parametrize("target", ["aggregator", "node-cpu", "node-gpu"])
def test_an_image_is_not_root_and_checks_the_ports_that_it_serves_metrics_on(target):
    built = image(target)

    serving = [value.rpartition(":")[2] for name, value in built["ENV"].items() if "METRICS_LISTEN" in name]

    assert built["USER"] == "10001:10001"
    assert "healthcheck.py" in built["HEALTHCHECK"]
    assert built["ENV"]["HEALTH_PORTS"].split() == serving


def test_the_images_lists_keep_torch_from_the_aggregator_and_the_two_runtimes_apart(tmp_path):
    shutil.copy(ROOT / "pyproject.toml", tmp_path)

    output(sys.executable, OPS / "docker/requirements.py", tmp_path)

    base, cpu, gpu = (
        set(re.findall(r"^[\w-]+", (tmp_path / f"{name}.txt").read_text(), re.MULTILINE))
        for name in ("base", "cpu", "gpu")
    )
    assert "grpcio" in base and "torch" not in base
    assert (cpu - gpu, gpu - cpu) == ({"onnxruntime"}, {"onnxruntime-gpu"})


@needs("docker-compose")
@pytest.mark.parametrize(
    ("profile", "overrides"), [("aggregator", ()), ("node", ()), ("node", ("gpu.yaml", "clinical.yaml"))]
)
def test_compose_confines_each_service_and_prometheus_scrapes_each_part(profile, overrides):
    services = compose(profile, *overrides)

    for name, service in services.items():
        assert (service["read_only"], service["cap_drop"]) == (True, ["ALL"])
        public = [port["target"] for port in service.get("ports", ()) if port.get("host_ip") != "127.0.0.1"]
        assert public == {"aggregator": [50050], "tagger": [50051, 8080][: 1 + bool(overrides)]}.get(name, [])
    mounted = [volume for name in ("prometheus", "grafana") for volume in services.pop(name)["volumes"]]
    files = {Path(v["target"]).name: Path(v["source"]) for v in mounted if v["type"] == "bind"}
    assert all(Path(volume["source"]).is_file() for volume in mounted if volume["type"] == "bind")
    scraped = {
        group["labels"]["job"]: group["targets"] for group in yaml.safe_load(files["targets.yml"].read_text())
    }
    ports = {name: hosts.service(services, name).env["HEALTH_PORTS"] for name in services}
    assert scraped == {f"finer-{name}": [f"{name}:{port}"] for name, port in ports.items()}


@needs("systemd-analyze")
def test_systemd_finds_no_fault_in_the_units(tmp_path):
    for name in (*UNITS, "finer-backup@.timer"):
        text = (
            (OPS / "systemd" / name).read_text().replace("/opt/finer/bin", str(Path(sys.executable).parent))
        )
        (tmp_path / name).write_text(text)
    (tmp_path / "finer-tagger.service.d").mkdir()
    shutil.copy(OPS / "systemd/gpu.conf", tmp_path / "finer-tagger.service.d")

    # An unknown key is only a line on standard error.
    assert output("sh", "-c", "systemd-analyze verify ./*.service ./*.timer 2>&1", cwd=tmp_path) == ""


@needs("systemd-analyze")
@pytest.mark.parametrize("name", UNITS)
def test_each_unit_has_an_exposure_under_2_of_10(name):
    assert "OK" in output(
        "systemd-analyze", "security", "--offline=true", "--threshold=19", OPS / "systemd" / name
    )
