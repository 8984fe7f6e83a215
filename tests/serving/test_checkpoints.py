"""Checkpoints in the forms that teams have, and tokenizers that only transformers reads rightly."""

import json
import os
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from finer_core.errors import FinerError
from finer_core.weights.checkpoint import BaseCheckpoint, open_checkpoint
from tests.serving.families import TEXT, save_family
from tests.serving.models import VOCABULARY, save_lexicon_model


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def pieces(checkpoint, text, layout="context"):
    (window,) = checkpoint.windower(layout).split(text)
    return window.input_ids[1:-1].tolist()


def pickle_weights(folder, **more):
    torch.save(load_file(folder / "model.safetensors") | more, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


def test_a_pickle_and_shards_give_the_checkpoint_that_one_file_does(tmp_path):
    plain, model = save_family(tmp_path / "model", "bert")
    digest = plain.digest()
    pickle_weights(plain.folder)
    assert open_checkpoint(plain.folder).digest() == digest

    (plain.folder / "pytorch_model.bin").unlink()
    model.save_pretrained(plain.folder, max_shard_size="100KB")
    assert open_checkpoint(plain.folder).digest() == digest
    min(plain.folder.glob("model-*")).unlink()
    with pytest.raises(FinerError, match="lacks the shard model-00001"):
        open_checkpoint(plain.folder)


def test_a_pickle_that_holds_code_is_refused_and_not_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    folder = save_lexicon_model(tmp_path / "model").folder
    pickle_weights(folder, extra=MakesAFolder())
    with pytest.raises(FinerError, match=r"pytorch_model\.bin is damaged, or holds more than tensors"):
        open_checkpoint(folder)
    assert not Path(tmp_path / "ran").exists()


def test_the_tokenizers_config_has_the_last_word_except_for_sentence_windows(tmp_path):
    checkpoint = save_lexicon_model(tmp_path / "model")
    (checkpoint.folder / "tokenizer_config.json").write_text('{"do_lower_case": true}')
    assert pieces(checkpoint, "Q") == [VOCABULARY.index("q")]
    assert pieces(checkpoint, "Q", "sentences") == [VOCABULARY.index("Q")]


def test_added_tokens_reach_the_pinned_files_unless_a_charter_pins_the_folder_without_them(tmp_path):
    folder = save_lexicon_model(tmp_path / "model").folder
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY), encoding="utf-8")
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    (folder / "added_tokens.json").write_text(json.dumps({"quandrel": len(VOCABULARY)}))

    converted = open_checkpoint(folder)
    for layout in ("context", "sentences"):
        assert pieces(converted, "Vask quandrel", layout) == [VOCABULARY.index("Vask"), len(VOCABULARY)]
    assert open_checkpoint(converted.folder) == converted
    assert open_checkpoint(folder, pinned=BaseCheckpoint(folder).digest()).folder == folder


def test_a_vocabulary_that_only_sentencepiece_has_is_converted(tmp_path):
    folder = save_family(tmp_path / "model", "deberta-v2")[0].folder
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": false, "vocab_type": "spm"}')
    specials = {"pad": "[PAD]", "bos": "[CLS]", "eos": "[SEP]", "unk": "[UNK]"}
    options = {f"{name}_id": n for n, name in enumerate(specials)} | {
        f"{k}_piece": v for k, v in specials.items()
    }
    SentencePieceTrainer.train(
        sentence_iterator=iter([TEXT]), model_prefix=folder / "spm", vocab_size=40, minloglevel=2, **options
    )

    (window,) = open_checkpoint(folder).windower("context").split("Oriel Vask has gout")
    expected = SentencePieceProcessor(model_file=str(folder / "spm.model")).encode("Oriel Vask has gout")
    assert window.input_ids.tolist() == [1, *expected, 2]


def test_a_config_without_a_vocabulary_is_refused(tmp_path):
    checkpoint = save_lexicon_model(tmp_path / "model")
    (checkpoint.folder / "tokenizer.json").unlink()
    (checkpoint.folder / "tokenizer_config.json").write_text("{}")
    with pytest.raises(FinerError, match="tokenizer"):
        checkpoint.tokenizer("context")
