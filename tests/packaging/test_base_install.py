"""The wheel without extras: by links to installed packages, and in the slow tests by pip."""

import json
import subprocess
import zipfile

import pytest

from benchmarks.tagbench.process import running_tagger
from finer.cli.main import _explained
from finer_core.corpus.formats.jsonl import write_jsonl
from finer_core.text.spans import Document, Span
from tests.packaging.installs import ROOT, by_links, with_pip
from tests.serving.models import lexicon_release

pytestmark = pytest.mark.xdist_group("packaging")


@pytest.fixture(scope="module", params=["links", pytest.param("pip", marks=pytest.mark.slow)])
def base(request, wheel, tmp_path_factory):
    return (by_links if request.param == "links" else with_pip)(tmp_path_factory.mktemp("base"), wheel)


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return lexicon_release(tmp_path_factory.mktemp("model"))


def test_the_wheel_holds_both_packages_whole_and_nothing_else(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}

    sources = {
        path.relative_to(package.parent).as_posix()
        for package in (ROOT / "finer_core", ROOT / "services/finer")
        for path in package.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert names == sources


def test_the_base_install_has_no_torch_and_its_doctor_says_so(base):
    probe = "import finer, importlib.util as u; print(finer.__file__, u.find_spec('torch'))"
    path, torch = base.python("-c", probe).split()

    assert (path.startswith(str(base.folder)), torch) == (True, "None")
    assert (
        "would also need the `cpu` or `gpu` extra"
        in json.loads(base.finer("doctor", "--json"))["findings"][0]["found"]
    )


def test_the_base_install_runs_the_steward_and_the_aggregator(base, release):
    encoder = release.folder.parents[1] / "model-1"
    base.finer(
        "steward", "init", "--dir", "steward", "--name", "Test", "--type", "NAME", "--encoder", encoder
    )
    ports = ("--listen", "127.0.0.1:0", "--set", "metrics_listen=127.0.0.1:0")
    base.finer("aggregator", "init", "--dir", "hub", "--host", "127.0.0.1", *ports)
    base.finer("steward", "admit", "--dir", "steward", "hub/identity/request.txt")
    base.finer("aggregator", "join", "--dir", "hub", "steward/welcome/aggregator.txt")

    with base.start("aggregator", "run", "--dir", "hub", stdin=subprocess.DEVNULL) as aggregator:
        try:
            assert any('"listening"' in line for line in aggregator.stdout)
            assert (
                json.loads(base.finer("aggregator", "status", "--dir", "hub", "--json"))["model"]["version"]
                == 0
            )
        finally:
            aggregator.terminate()


def test_the_base_install_calls_a_tagger(base, release):
    with running_tagger(release.folder, "--insecure", "--threads", 1) as tagger:
        printed = base.finer(
            "tag", "--server", tagger.address, "--insecure", "--redact", note="Seen: Oriel Vask"
        )

    assert printed == "Seen: [NAME]"


def test_the_base_install_names_the_extra_for_the_rest(base, release):
    notes = [
        Document(str(n), f"Oriel {n}", (Span(0, 5, kind),), frozenset("AB"))
        for n, kind in enumerate("AB" * 20)
    ]
    write_jsonl(corpus := base.folder / "notes.jsonl", notes)
    base.finer("node", "init", "--dir", "north", "--name", "north", "--aggregator", "127.0.0.1:1")
    model = ("--model", release.folder)

    for command in [
        ("demo",),
        ("serve", *model, "--insecure"),
        ("backfill", corpus, *model, "--out", "tagged"),
        ("evaluate", corpus, *model),
        (
            "simulate",
            "--train",
            corpus,
            "--test",
            corpus,
            "--first",
            1,
            "--step",
            1,
            "--method",
            "fsl",
            "--out",
            "run",
        ),
        ("node", "run", "--dir", "north"),
        ("node", "run", "--dir", "north", "--only", "learner"),
        ("doctor", "--dir", "north"),
    ]:
        assert "its `cpu` extra" in base.finer(*command, status=1), command


def test_ray_is_named_as_its_own_extra():
    assert "`ray` extra" in str(_explained(ModuleNotFoundError(name="ray")))
