import numpy as np
import pytest

from finer_core.errors import FinerError
from finer_core.export.huggingface import import_classifier
from finer_core.inference.cuda import cuda_problem
from finer_core.inference.loading import load_engine
from finer_core.inference.options import EngineOptions
from finer_core.inference.pipeline import find_entities
from finer_core.release.store import ReleaseStore
from finer_core.weights.families import FAMILIES
from tests.serving.families import TEXT, reference_logits, save_family
from tests.serving.models import lexicon_release

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(bool(cuda_problem()), reason=f"{cuda_problem()}")]


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return lexicon_release(tmp_path_factory.mktemp("gpu"), hidden=768, layers=2, noise=0.1)


@pytest.mark.parametrize("family", [name for name, family in FAMILIES.items() if family.post_norm])
def test_each_family_gives_transformers_logits_on_the_gpu(tmp_path, family):
    checkpoint, model = save_family(tmp_path / "model", family)
    release = import_classifier(checkpoint, ReleaseStore(tmp_path / "store"), "1")
    for precision, tolerance in (("fp32", 1e-4), ("fp16", 0.03)):
        engine = load_engine(release, EngineOptions(device="cuda", precision=precision))
        windows = engine.windower.split(TEXT)
        assert np.concatenate(engine.logits(windows)) == pytest.approx(
            reference_logits(model, windows), abs=tolerance
        )


@pytest.mark.parametrize("precision", ["fp32", "fp16", "auto"])
def test_a_windows_logits_do_not_depend_on_its_batch_on_the_gpu(wide, precision):
    engine = load_engine(wide, EngineOptions(device="cuda", precision=precision))
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(list("abcXYZ19"), words)) for words in rng.integers(1, 127, 80)]
    windows = [window for text in texts for window in engine.windower.split(text)]
    for window, together in zip(windows, engine.logits(windows), strict=True):
        assert np.array_equal(*engine.session.run([window]), together)


def test_auto_takes_the_gpu_in_fp16_and_keeps_logits_in_fp32(wide):
    engine = load_engine(wide, EngineOptions())
    assert (engine.session.device, engine.session.precision) == ("cuda", "fp16"), engine.reasons
    assert engine.session.packed, engine.reasons
    assert engine.logits(engine.windower.split("Quorn"))[0].dtype == np.float32


def test_a_model_over_the_memory_cap_is_refused_and_the_gpu_stays_usable(wide):
    with pytest.raises(FinerError, match="memory"):
        load_engine(wide, EngineOptions(device="cuda", gpu_memory_mb=8))
    assert find_entities(load_engine(wide, EngineOptions(device="cuda")), ["Quorn"])[0]
