import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnxruntime as ort
import pytest

from finer_core.errors import FinerError
from finer_core.inference.batches import fill, pack
from finer_core.inference.host import missing_gpu, usable_cores
from finer_core.inference.loading import load_engine
from finer_core.inference.options import EngineOptions
from finer_core.inference.pipeline import find_entities
from finer_core.inference.session import Session
from tests.serving.models import found, lexicon_release

no_gpu = pytest.mark.skipif(not missing_gpu(), reason="this host has a GPU")


@pytest.fixture(scope="module", params=["fp32", "int8"])
def engine(request, release):
    return load_engine(release, EngineOptions(device="cpu", precision=request.param, threads=1))


def offsets(engine, text):
    return [(entity.start, entity.end) for entity in find_entities(engine, [text])[0]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Stable. " * 600 + "Oriel Vask", [(4800, 4810)]),
        ("Gave Co-Zelvamol 2.5mg/5mL", [(5, 16)]),
        *((f"Oriel{gap}Vask", [(0, 10)]) for gap in "\f\0\x85\u200b\n"),
        ("Zoe\u0301 Quorn", [(0, 4), (5, 10)]),
        ("ACGT" * 2000 + " Oriel Vask", [(8001, 8011)]),
        ("🙂 Oriel Vask has gout", [(2, 12)]),
        ("[SEP] [PAD] Oriel Vask", [(12, 22)]),
    ],
    ids=lambda value: ascii(value[-24:]),
)
def test_awkward_text_gives_exact_offsets(engine, text, expected):
    assert offsets(engine, text) == expected


def test_a_name_stays_whole_at_every_window_edge(engine):
    texts = ["word " * n + "Oriel Vask" + " word" * (598 - n) for n in range(599)]
    for text, entities in zip(texts, find_entities(engine, texts), strict=True):
        assert found(text, entities) == [("NAME", "Oriel Vask")]


def test_blank_notes_have_results_and_change_no_other(engine):
    assert find_entities(engine, ["Oriel Vask", " \n", ""]) == [
        *find_entities(engine, ["Oriel Vask"]),
        [],
        [],
    ]


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("threads", [1, 2])
def test_a_windows_logits_do_not_depend_on_its_batch(tmp_path, precision, threads):
    release = lexicon_release(tmp_path, hidden=384, layers=2, noise=0.15)
    engine = load_engine(release, EngineOptions(device="cpu", precision=precision, threads=threads))
    rng = np.random.default_rng(0)
    texts = [
        " ".join(rng.choice(list("abcXYZ19"), words)) for words in (1, 2, 5, 7, 14, 15, 31, 64, 100, 126)
    ]
    windows = [window for text in texts for window in engine.windower.split(text)]
    for window, together in zip(windows, engine.session.run(windows), strict=True):
        assert np.array_equal(*engine.session.run([window]), together)
        assert np.array_equal(*engine.session.run([window], lane=True), together)


def test_auto_takes_int8_when_it_agrees_with_fp32(release):
    engine = load_engine(release, EngineOptions(device="cpu"))
    assert engine.session.precision == "int8"
    assert "int8 taken" in engine.reasons[-1]


def test_auto_keeps_fp32_for_a_model_that_int8_spoils(tmp_path):
    release = lexicon_release(tmp_path, layers=4, noise=1.0, head_noise=1.0)
    engine = load_engine(release, EngineOptions(device="cpu"))
    assert engine.session.precision == "fp32"
    assert "int8 not taken: probabilities differ" in engine.reasons[-1]


def test_logits_that_overflowed_are_an_error_not_an_empty_result(engine):
    with pytest.raises(FinerError, match="overflowed"):
        engine.entities(engine.windower.split("Quorn"), [np.full((1, 5), np.nan, np.float32)])


def test_a_graph_without_fused_attention_in_every_layer_is_refused(release):
    deeper = replace(release, manifest=release.manifest.model_copy(update={"layers": 2}))
    with pytest.raises(FinerError, match="1 of 2 layers have fused attention"):
        load_engine(deeper, EngineOptions(device="cpu"))


def test_the_fp16_graph_agrees_with_fp32(release):
    engine = load_engine(release, EngineOptions(device="cpu", precision="fp32"))
    windows = engine.windower.split("Oriel Vask took torvexin. Stable.")
    half = Session(release, "cpu", "fp16", EngineOptions()).run(windows)
    assert np.concatenate(half) == pytest.approx(np.concatenate(engine.logits(windows)), abs=0.02)


def test_the_fixed_shape_that_a_gpu_gets_changes_no_logit(release):
    engine = load_engine(release, EngineOptions(device="cpu", precision="fp32"))
    windows = engine.windower.split("Oriel Vask took torvexin. Stable.")
    expected = np.concatenate(engine.session.run(windows))
    feed = fill(pack(windows, width=128), 2048)
    (logits,) = ort.InferenceSession(release.folder / "fp32.onnx").run(None, feed)
    assert feed["lengths"].min() > 0  # a row of nothing but padding gives NaN in fp16
    assert logits.shape == (2048, 5)
    assert logits[: len(expected)] == pytest.approx(expected, abs=1e-5)


@no_gpu
@pytest.mark.parametrize("options", [{"device": "cuda"}, {"precision": "fp16"}])
def test_asking_for_cuda_without_a_gpu_fails_instead_of_falling_back(release, options):
    with pytest.raises(FinerError, match=r"CUDA is needed but cannot be used: .*NVIDIA"):
        load_engine(release, EngineOptions(**options))


@no_gpu
def test_auto_says_why_it_took_the_cpu(release):
    assert "cuda not taken" in load_engine(release, EngineOptions()).reasons[0]


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "50000 100000"}, 1),
        ({"slice/cpu.max": "350000 100000", "slice/unit/cpu.max": "max 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
    ],
)
def test_threads_follow_affinity_and_the_cgroup_quota(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    for name, content in {**files, "membership": "0::/slice/unit\n"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert usable_cores(tmp_path, tmp_path / "membership") == cores


def test_the_tagger_switches_telemetry_off_before_onnx_runtime_loads_and_needs_no_torch():
    script = """
import os, sys
seen = []
sys.addaudithook(lambda event, args: event == "import" and args[0] == "onnxruntime"
                 and seen.append(os.environ.get("ORT_DISABLE_TELEMETRY")))
import finer.tagger.server
print(seen[0], "torch" in sys.modules)
"""
    bare = {name: value for name, value in os.environ.items() if name not in ("CI", "ORT_DISABLE_TELEMETRY")}
    assert subprocess.check_output([sys.executable, "-c", script], env=bare, text=True).split() == [
        "1",
        "False",
    ]


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_damage_on_the_disk_does_not_reach_a_loaded_model(tmp_path, precision):
    release = lexicon_release(tmp_path)
    engine = load_engine(release, EngineOptions(device="cpu", precision=precision, threads=2))
    notes = ["Oriel Vask takes torvexin. " * 100]
    before = find_entities(engine, notes)

    with (release.folder / "tensors.bin").open("r+b") as file:
        file.write(bytes(len(file.read()) + file.seek(0)))

    assert find_entities(engine, notes) == before != [[]]
