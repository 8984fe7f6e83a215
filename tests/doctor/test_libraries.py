import pytest

from finer.doctor import libraries
from finer.doctor.probe import ProbeResult

CPU = ProbeResult(version="1", cuda_problem="not built for it")
WORKING = ProbeResult(version="1", cuda_version="13.0")
OLD_DRIVER = ProbeResult(version="1", cuda_version="13.0", cuda_problem="the driver is too old")


@pytest.mark.parametrize(
    ("trial", "wanted", "no_gpu", "status", "words"),
    [
        (CPU, "auto", "no driver", "ok", "runs on the CPU"),
        (CPU, "cuda", "no driver", "fail", "nvidia-smi"),
        (CPU, "auto", None, "warn", "`gpu` extra"),
        (CPU, "cpu", None, "ok", "as the settings ask"),
        (WORKING, "auto", None, "ok", "runs on the GPU"),
        (OLD_DRIVER, "auto", None, "warn", "CUDA 13.0 or later"),
        (OLD_DRIVER, "cuda", None, "fail", "too old"),
        (OLD_DRIVER, "auto", "no driver", "warn", "start a container with the GPU"),
    ],
)
def test_a_device_is_judged_by_the_build_the_driver_and_the_settings(trial, wanted, no_gpu, status, words):
    (finding,) = libraries.judge({"onnxruntime": trial}, {"onnxruntime": wanted}, no_gpu=no_gpu)

    assert finding.status == status
    assert words in f"{finding.found} {finding.remedy}"


def test_builds_for_two_major_versions_of_cuda_are_a_warning():
    def statuses(torch):
        trials = {"onnxruntime": WORKING, "torch": ProbeResult(version="2", cuda_version=torch)}
        return [finding.status for finding in libraries.judge(trials, {}, no_gpu=None)]

    assert (statuses("13.2"), statuses("12.8")) == (["ok", "ok"], ["ok", "ok", "warn"])


def test_two_runtimes_and_a_library_that_crashes_are_found_in_a_real_trial(tmp_path, monkeypatch):
    for name in ("onnxruntime", "onnxruntime_gpu"):
        (tmp_path / f"{name}-1.0.dist-info").mkdir()
        (tmp_path / f"{name}-1.0.dist-info/METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
    (tmp_path / "torch.py").write_text("import os; os._exit(9)")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    clash, tagging, training = libraries.runtimes({"onnxruntime": "cpu"})

    assert (clash.status, tagging.status, training.status) == ("fail", "ok", "fail")
    assert "pip uninstall onnxruntime onnxruntime-gpu" in clash.remedy
    assert "crashed, with status 9" in training.found
