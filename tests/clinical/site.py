"""A site with a model whose answers are known, rules, a vocabulary and a key, and a note to try them on."""

import json
from contextlib import closing
from http.client import HTTPConnection

from tests.serving.models import lexicon_release

# The model knows a word by its first piece, which is its first letter unless the whole word is listed.
TAGS = ["O", "B-NAME", "I-NAME", "B-DRUG", "I-DRUG"]
WORDS = {"Oriel": "B-NAME", "Vask": "I-NAME", "torvexin": "B-DRUG", "Zelvamol": "B-DRUG"}
RULES = """\
[types.DRUG]
redact = "keep"

[types.DISEASE]
redact = "keep"
terms = ["gout", "asthma", "pulmonary embolism", "PE", "breast cancer"]

[types.SYMPTOM]
redact = "keep"
terms = ["chest pain", "headache"]

[types.PROCEDURE]
redact = "keep"
terms = ["appendectomy"]

[types.BED]
patterns = ['bed (?P<entity>[A-Z]\\d+)']

[[vocabularies]]
types = ["DISEASE"]
system = "http://example.org/codes"
files = ["codes.csv"]
"""
CODES = "code,name,synonyms,omop_id\nG1,Gout,podagra,440674\nP2,Pulmonary embolism,lung embolus,440417\n"
NOTE = """\
😀 Oriel Vask, MRN 4471902, bed B12. Seen 03/14/2024, again 03/21/2024. Call 617-555-0142.
Denies chest pain. Has gout, on torvexin. Possible pulmonary embolism (PE).
Allergies: Zelvamol
Past history: appendectomy
Family history: breast cancer
Instructions: return if you develop headache."""


def clinical_release(folder):
    return lexicon_release(folder, "1", WORDS, tags=TAGS)


def write_site(folder, key=bytes(range(32))):
    """Return the flags that name the files."""
    folder.mkdir(exist_ok=True)
    (folder / "rules.toml").write_text(RULES)
    (folder / "codes.csv").write_text(CODES)
    (folder / "key").write_bytes(key)
    return "--rules", folder / "rules.toml", "--surrogate-key", folder / "key"


def call(tagger, path, body=None, *, connection=None):
    """Return the status and the parsed answer. A body that is not bytes is sent as JSON."""
    with closing(connection or HTTPConnection(tagger.http_address, timeout=120)) as http:
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        http.request("GET" if body is None else "POST", path, data)
        response = http.getresponse()
        return response.status, json.loads(response.read())
