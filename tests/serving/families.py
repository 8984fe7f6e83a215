"""A small random classifier of each family, with its kind of tokenizer, and transformers' answers."""

import numpy as np
import torch
import transformers
from tokenizers import BertWordPieceTokenizer, ByteLevelBPETokenizer, SentencePieceUnigramTokenizer
from tokenizers.processors import TemplateProcessing

from finer_core.text.labels import Labels
from finer_core.weights.checkpoint import open_checkpoint

TEXT = (
    "Oriel Vask has gout. She took 2.5 mg of Co-Zelvamol, twice daily, for three weeks! No. "
    + "and so on " * 60
)
LABELS = Labels(("DRUG", "NAME"))
_UNIGRAM = ("xlm-roberta", "camembert", "deberta-v2")
_AS_PUBLISHED = {
    "electra": {"embedding_size": 64},
    "modernbert": {"local_attention": 16, **{f"{name}_token_id": 0 for name in ("bos", "eos", "cls", "sep")}},
    "deberta-v2": {  # as in DeBERTa-v3
        "relative_attention": True,
        "position_buckets": 32,
        "position_biased_input": False,
        "share_att_key": True,
        "norm_rel_ebd": "layer_norm",
        "pos_att_type": ["p2c", "c2p"],
        "type_vocab_size": 0,
    },
}


def save_family(folder, family, *, hidden=64, heads=2, layers=2, **changes):
    if family in ("roberta", "xlm-roberta", "camembert", "modernbert", "deberta-v2"):
        special, tokenizer = ["<s>", "<pad>", "</s>", "<unk>"], ByteLevelBPETokenizer()
        if family in _UNIGRAM:
            tokenizer = SentencePieceUnigramTokenizer()
    else:
        special, tokenizer = ["[CLS]", "[PAD]", "[SEP]", "[UNK]"], BertWordPieceTokenizer()
    unknown = {"unk_token": "<unk>"} if family in _UNIGRAM else {}
    tokenizer.train_from_iterator(
        [TEXT], vocab_size=300, special_tokens=special, show_progress=False, **unknown
    )
    tokenizer.post_processor = TemplateProcessing(
        f"{special[0]} $A {special[2]}", special_tokens=[(special[0], 0), (special[2], 2)]
    )
    sizes = {"hidden_size": hidden, "num_attention_heads": heads, "num_hidden_layers": layers}
    sizes["hidden_dim" if family == "distilbert" else "intermediate_size"] = 2 * hidden
    changes = _AS_PUBLISHED.get(family, {}) | changes
    config = transformers.AutoConfig.for_model(
        family, vocab_size=400, pad_token_id=1, id2label=dict(enumerate(LABELS.names)), **sizes, **changes
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForTokenClassification.from_config(config).eval()
    for parameter in model.parameters():  # biases start at 0 and gains at 1, which would hide a mistake
        parameter.data += torch.randn_like(parameter) * 0.8 / hidden**0.5
    model.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    return open_checkpoint(folder), model


def reference_logits(model, windows):
    with torch.no_grad():
        rows = [model(torch.from_numpy(w.input_ids)[None]).logits[0, w.first_pieces] for w in windows]
    return np.concatenate(rows)
