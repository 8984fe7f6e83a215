"""What onnxruntime-gpu does with FINER's graphs on the stand-in for CUDA. test_dry_run.py runs this file."""

import ctypes
import gc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import onnxruntime as ort
import pytest

from benchmarks.tagbench.process import running_tagger
from finer.client import Client
from finer_core.errors import FinerError, MemoryShortage
from finer_core.inference.cuda import PROVIDER, cuda_problem
from finer_core.inference.loading import load_engine
from finer_core.inference.options import EngineOptions
from finer_core.inference.session import Session
from finer_core.release.manifest import PACKED
from tests.backfill.archives import backfill, make_notes, shard_files, write_jsonl
from tests.serving.models import TAGS, lexicon_release

CUDA = ctypes.CDLL("libdry.so")
CUDA.dry_take_events.restype = ctypes.c_char_p
AUTO, LAYERS = EngineOptions(), 12


def variable(name):
    kind = ctypes.c_size_t if name in ("capacity", "held", "peak") else ctypes.c_int
    return kind.in_dll(CUDA, f"dry_{name}")


def events():
    """The (thread, kind, detail) of all that happened since the last call."""
    return [line.split(" ", 2) for line in CUDA.dry_take_events().decode().splitlines()]


def launches(happened):
    return [detail for _, kind, detail in happened if kind == "launch"]


@pytest.fixture(autouse=True)
def card(monkeypatch):
    """Sets the card's variables for one test."""
    gc.collect()
    cuda_problem.cache_clear()
    return lambda name, value: monkeypatch.setattr(variable(name), "value", value)


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return lexicon_release(tmp_path_factory.mktemp("dry"), hidden=256, layers=LAYERS)


@pytest.fixture(scope="module")
def bioes(tmp_path_factory):
    return lexicon_release(tmp_path_factory.mktemp("bioes"), tags=[*TAGS, "S-NAME", "E-NAME"], hidden=128)


@pytest.mark.parametrize("graph", ["fp32.onnx", "fp16.onnx", PACKED])
def test_every_node_is_on_the_gpu_and_a_bioes_head_needs_no_cudnn(bioes, graph):
    settings = ort.SessionOptions()
    settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    parts = ort.InferenceSession(
        bioes.folder / graph, settings, [PROVIDER]
    ).get_provider_graph_assignment_info()
    assert {part.ep_name for part in parts} == {PROVIDER}
    session = Session(bioes, "cuda", "fp32" if "32" in graph else "fp16", AUTO, packed=graph == PACKED)
    assert session.run(load_engine(bioes, AUTO).windower.split("Quorn Vask"))[0].shape == (2, 5)


@pytest.mark.parametrize(
    ("capability", "kernel"), [(90, "flash_fwd"), (89, "flash_fwd"), (75, "attention_kernel")]
)
def test_auto_captures_the_packed_graph_with_fused_attention_in_few_launches(
    release, card, capability, kernel
):
    card("capability", capability)
    events()
    engine = load_engine(release, AUTO)
    happened = events()

    assert engine.reasons[-1].startswith("packed fp16 taken"), engine.reasons[0]
    kinds = [kind for _, kind, _ in happened]
    captured = happened[kinds.index("capture") : kinds.index("captured")]
    assert kinds.count("capture") == 1
    assert {kind for _, kind, _ in captured} == {"capture", "launch"}
    assert sum(kernel in name for name in launches(captured)) == LAYERS
    assert len(launches(captured)) <= 150
    print(f"{len(launches(captured))} launches for {LAYERS} layers at compute capability {capability / 10}")


def test_any_batch_from_any_thread_is_one_launch_on_the_capturing_thread(release):
    events()
    engine = load_engine(release, AUTO)
    (thread,) = {thread for thread, kind, _ in events() if kind == "capture"}
    batches = [
        engine.windower.split("a") * 128,
        engine.windower.split("word " * 900),
        engine.windower.split("a"),
    ]

    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(engine.session.run, batches))

    happened = events()
    assert [[len(rows) for rows in found] for found in answers] == [
        [len(w.words) for w in b] for b in batches
    ]
    assert [detail for _, _, detail in happened] == (["in"] * 4 + ["graph", "out"]) * 3
    assert {(by, kind) for by, kind, _ in happened} == {(thread, "launch"), (thread, "transfer")}


@pytest.mark.parametrize(
    ("fault", "words"), [("capture_fails", "capturing"), ("replay_gives_nan", "overflowed")]
)
def test_auto_keeps_the_padded_graph_if_the_packed_one_fails_and_says_why(release, card, fault, words):
    card(fault, 1)
    engine = load_engine(release, AUTO)
    refused, taken = engine.reasons
    assert refused.startswith("packed fp16 not taken") and words in refused
    assert taken.startswith("fp16 taken")
    events()
    engine.session.run(engine.windower.split("a"))
    assert sum("flash_fwd" in name for name in launches(events())) == LAYERS


def test_a_release_from_before_the_packed_graph_runs_in_fp16(release):
    files = {name: digest for name, digest in release.manifest.files.items() if name != PACKED}
    engine = load_engine(
        replace(release, manifest=release.manifest.model_copy(update={"files": files})), AUTO
    )
    assert (engine.session.precision, engine.session.packed) == ("fp16", False)


def test_a_batch_size_that_short_windows_would_overrun_is_refused_at_load(release):
    options = EngineOptions(precision="fp16", batch_tokens=65_536, gpu_memory_mb=800)
    session = Session(release, "cuda", "fp16", options)
    assert session.run(load_engine(release, AUTO).windower.split("word " * 900))
    with pytest.raises(
        MemoryShortage, match="raise gpu_memory_mb from 800, or lower batch_tokens from 65,536"
    ):
        load_engine(release, options)


@pytest.mark.parametrize("limit", ["the cap", "the card"])
def test_a_shortage_in_fp16_is_an_error_and_never_another_graph(release, card, limit):
    if limit == "the card":
        card("capacity", variable("held").value + (256 << 20))
    options = EngineOptions(gpu_memory_mb=256 if limit == "the cap" else 4096)
    assert load_engine(release, options.model_copy(update={"precision": "fp32"}))
    with pytest.raises(MemoryShortage, match=f"{PACKED}: out of memory on cuda"):
        load_engine(release, options.model_copy(update={"batch_tokens": 65_536}))
    assert load_engine(release, options).session.packed


def test_a_gpu_that_is_full_for_now_is_not_passed_over(release, card):
    card("capacity", 0)
    with pytest.raises(MemoryShortage):
        load_engine(release, AUTO)
    card("capacity", 8 << 30)
    assert load_engine(release, AUTO).session.packed


@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_a_resumed_backfill_keeps_its_graph(release, tmp_path, precision):
    source, out = write_jsonl(tmp_path / "notes.jsonl", make_notes(4)), tmp_path / "out"
    backfill(source, release.folder, out, "--precision", precision)
    shard_files(out)[-1].unlink()
    events()
    backfill(source, release.folder, out)
    assert ("graph" in launches(events())) == (precision == "auto")


def test_loading_holds_one_graph_at_a_time_and_unloading_frees_it(release):
    def peak(options):
        variable("peak").value = idle = variable("held").value
        load_engine(release, options)
        assert variable("held").value == idle
        return variable("peak").value - idle

    load_engine(release, AUTO)  # the allocator of bound buffers stays
    assert peak(AUTO) <= peak(EngineOptions(precision="fp32"))


@pytest.mark.parametrize(
    ("faults", "words"),
    [
        ({"capability": 70, "no_kernel_image": 1}, r"no code for the Dry GPU \(compute capability 7.0\)"),
        ({"capability": 100, "no_kernel_image": 1}, r"no code for the Dry GPU \(compute capability 10.0\)"),
        ({"driver": 12040}, "driver supports CUDA 12.4, and ONNX Runtime is built for CUDA 13"),
    ],
)
def test_a_gpu_or_driver_that_cannot_serve_is_named(release, card, faults, words):
    for name, value in faults.items():
        card(name, value)
    with pytest.raises(FinerError, match=words):
        load_engine(release, EngineOptions(device="cuda"))
    assert load_engine(release, AUTO).session.device == "cpu"


def test_the_tagger_serves_the_packed_graph(release):
    with (
        running_tagger(release.folder, "--insecure") as tagger,
        Client(tagger.address, insecure=True) as client,
    ):
        model = client.get_model()
        assert (model.device, model.precision) == ("cuda", "fp16")
        assert model.reasons[-1].startswith("packed fp16 taken")
        assert not any(result.error for result in client.tag_batch(["a", "word " * 5000]))
