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


def save_family(folder, family, *, hidden=64, heads=2, layers=2, **changes):
    if family.endswith("roberta"):
        special, tokenizer = ["<s>", "<pad>", "</s>", "<unk>"], ByteLevelBPETokenizer()
        if family == "xlm-roberta":
            tokenizer = SentencePieceUnigramTokenizer()
    else:
        special, tokenizer = ["[CLS]", "[PAD]", "[SEP]", "[UNK]"], BertWordPieceTokenizer()
    unknown = {"unk_token": "<unk>"} if family == "xlm-roberta" else {}
    tokenizer.train_from_iterator(
        [TEXT], vocab_size=300, special_tokens=special, show_progress=False, **unknown
    )
    tokenizer.post_processor = TemplateProcessing(
        f"{special[0]} $A {special[2]}", special_tokens=[(special[0], 0), (special[2], 2)]
    )
    sizes = {"hidden_size": hidden, "num_attention_heads": heads, "num_hidden_layers": layers}
    sizes["hidden_dim" if family == "distilbert" else "intermediate_size"] = 2 * hidden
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
