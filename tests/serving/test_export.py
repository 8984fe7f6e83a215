import json

import numpy as np
import onnx
import pytest
from tokenizers import Tokenizer

from finer_core.errors import FinerError
from finer_core.export.exporter import export_release
from finer_core.export.huggingface import import_classifier
from finer_core.export.resolve import resolve_release
from finer_core.inference.loading import load_engine
from finer_core.inference.options import EngineOptions
from finer_core.inference.pipeline import find_entities
from finer_core.release.store import ReleaseStore
from finer_core.text.labels import Labels
from finer_core.text.windows import Windower
from finer_core.weights.checkpoint import open_checkpoint
from finer_core.weights.families import FAMILIES
from tests.serving.families import TEXT, reference_logits, save_family
from tests.serving.models import found, lexicon_release, save_lexicon_model

FP32 = EngineOptions(device="cpu", precision="fp32", threads=1)


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        *((family, {}) for family in FAMILIES),
        ("bert", {"hidden_act": "gelu_new"}),
        ("electra", {"embedding_size": 32}),
    ],
)
def test_each_family_gives_transformers_logits(tmp_path, family, changes):
    checkpoint, model = save_family(tmp_path / "model", family, **changes)
    release = import_classifier(checkpoint, ReleaseStore(tmp_path / "store"), "1")
    tuned = FAMILIES[family].post_norm and "embedding_size" not in changes
    assert release.manifest.graph == ("tuned" if tuned else "stock")
    for precision, tolerance in (("fp32", 2e-5), ("int8", 0.15)):
        engine = load_engine(release, EngineOptions(device="cpu", precision=precision, threads=1))
        windows = [*engine.windower.split(TEXT), *engine.windower.split("Vask")]
        assert np.concatenate(engine.logits(windows)) == pytest.approx(
            reference_logits(model, windows), abs=tolerance
        )


@pytest.mark.parametrize("family", FAMILIES)
def test_words_get_the_pieces_that_they_have_in_running_text(tmp_path, family):
    checkpoint, _ = save_family(tmp_path, family)
    (window,) = Windower(checkpoint.tokenizer_json).split("Oriel Vask has gout")
    assert (
        window.input_ids.tolist()
        == Tokenizer.from_str(checkpoint.tokenizer_json).encode(" Oriel Vask has gout").ids
    )


def test_a_roberta_with_only_its_older_tokenizer_files_is_read(tmp_path):
    checkpoint, _ = save_family(tmp_path, "roberta")
    (expected,) = Windower(checkpoint.tokenizer_json).split("Oriel Vask has gout")
    Tokenizer.from_str(checkpoint.tokenizer_json).model.save(str(tmp_path))
    (tmp_path / "tokenizer.json").unlink()
    (window,) = Windower(open_checkpoint(tmp_path).tokenizer_json).split("Oriel Vask has gout")
    assert window.input_ids.tolist() == expected.input_ids.tolist()


@pytest.mark.parametrize(
    "scheme",
    [
        ("B-NAME", "I-NAME", "B-NAME"),
        ("B-NAME", "E-NAME", "S-NAME"),
        ("B-NAME", "L-NAME", "U-NAME"),
        ("I-NAME", "I-NAME", "I-NAME"),
        ("NAME", "NAME", "NAME"),
        ("NAME-B", "NAME-I", "NAME-B"),
        ("NAME_B", "NAME_I", "NAME_S"),
        ("B-NAME", "M-NAME", "S-NAME"),
        ("b-NAME", "i-NAME", "b-NAME"),
    ],
)
def test_a_foreign_classifiers_tag_scheme_is_understood(tmp_path, scheme):
    known = dict(zip(("Oriel", "Vask", "Quorn"), scheme, strict=True))
    release = lexicon_release(tmp_path, "1", known, tags=[*sorted(set(scheme), reverse=True), "O"])
    text = "Oriel Vask saw Quorn"
    assert found(text, *find_entities(load_engine(release, FP32), [text])) == [
        ("NAME", "Oriel Vask"),
        ("NAME", "Quorn"),
    ]


@pytest.mark.parametrize(
    ("tags", "types"),
    [(["B", "I"], ("ENTITY",)), (["HEPATITIS_B", "HEPATITIS_E"], ("HEPATITIS_B", "HEPATITIS_E"))],
)
def test_a_letter_is_a_mark_only_where_it_makes_a_scheme(tmp_path, tags, types):
    assert lexicon_release(tmp_path, "1", {}, tags=["O", *tags]).types == types


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"architectures": ["BertForSequenceClassification"]}, "not a token classifier"),
        ({"id2label": {str(n): f"LABEL_{n}" for n in range(5)}}, "one of them O"),
        ({"position_embedding_type": "relative_key"}, "positions that transformers no longer"),
        ({"num_hidden_layers": 2}, "has no 'encoder.layer.1"),
    ],
)
def test_a_model_that_cannot_be_served_is_refused_with_the_cause(tmp_path, change, message):
    config = save_lexicon_model(tmp_path / "model").config | change
    (tmp_path / "model/config.json").write_text(json.dumps(config))
    with pytest.raises(FinerError, match=message):
        import_classifier(open_checkpoint(tmp_path / "model"), ReleaseStore(tmp_path / "store"), "1")


def test_weights_that_are_not_finite_are_refused(tmp_path):
    checkpoint, store = save_lexicon_model(tmp_path / "model"), ReleaseStore(tmp_path / "store")
    weights = checkpoint.tensors() | {"classifier.bias": np.full(5, np.nan, np.float32)}
    with pytest.raises(FinerError, match="NaN"):
        export_release(
            store,
            checkpoint=checkpoint,
            weights=weights,
            labels=Labels(("A", "B")),
            windows="context",
            version="1",
        )
    assert store.releases() == []


def test_a_folded_type_is_neither_listed_nor_found(tmp_path):
    labels = Labels(("DRUG", "NAME"))
    checkpoint = save_lexicon_model(tmp_path / "model", tags=list(labels.names))
    release = export_release(
        ReleaseStore(tmp_path / "store"),
        checkpoint=checkpoint,
        weights=checkpoint.tensors(),
        labels=labels,
        windows="context",
        folded=frozenset({"DRUG"}),
        version="1",
    )
    assert release.types == ("NAME",)
    assert found("Quorn torvexin", *find_entities(load_engine(release, FP32), ["Quorn torvexin"])) == [
        ("NAME", "Quorn")
    ]


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_every_graph_is_valid_onnx_with_fp32_logits(release, precision):
    path = release.folder / f"{precision}.onnx"
    onnx.checker.check_model(path)
    assert onnx.load(path).graph.output[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT


def test_int8_weights_cannot_saturate_a_cpu_without_vnni(release):
    tensors = [
        onnx.numpy_helper.to_array(t) for t in onnx.load(release.folder / "int8.onnx").graph.initializer
    ]
    assert 2 * 255 * max(np.abs(t.astype(int)).max() for t in tensors if t.dtype == np.int8) < 2**15


def test_a_checkpoint_in_bfloat16_is_exported(tmp_path):
    _, model = save_family(tmp_path, "bert")
    model.bfloat16().save_pretrained(tmp_path)
    assert resolve_release(tmp_path).types == ("DRUG", "NAME")
