"""Runs one peer, in an environment without FINER: JSON on standard input, and JSON on the last line out."""

import json
import sys
import time
from collections.abc import Callable
from typing import Any


def _assess(nlp: Any, component: str, notes: list[Any], read: Callable[[Any], str]) -> dict[str, Any]:
    """Give each gold span its certainty. A span that shares a token with a longer one stays present."""
    from spacy.util import filter_spans

    assess, said, started = nlp.get_pipe(component), [], time.process_time()
    for text, spans in notes:
        with nlp.select_pipes(disable=component):
            doc = nlp(text)
        made = [doc.char_span(start, end, label="FINDING", alignment_mode="expand") for start, end in spans]
        doc.ents = filter_spans(made)
        values = {(entity.start, entity.end): read(entity._) for entity in assess(doc).ents}
        said.append([values.get((span.start, span.end), "present") for span in made])
    return {"said": said, "cpu_seconds": time.process_time() - started}


def negspacy(notes: list[Any]) -> dict[str, Any]:
    import negspacy.negation  # noqa: F401  (registers the component)
    import spacy

    nlp = spacy.blank("en")
    nlp.add_pipe("sentencizer")
    nlp.add_pipe("negex")
    return _assess(nlp, "negex", notes, lambda said: "absent" if said.negex else "present")


def medspacy(notes: list[Any]) -> dict[str, Any]:
    import medspacy.context  # noqa: F401  (registers the component)
    import spacy

    nlp = spacy.blank("en")
    nlp.add_pipe("sentencizer")
    nlp.add_pipe("medspacy_context")
    return _assess(
        nlp,
        "medspacy_context",
        notes,
        lambda said: "absent" if said.is_negated else "possible" if said.is_uncertain else "present",
    )


def presidio(texts: list[str]) -> dict[str, list[list[tuple[int, int]]]]:
    import tldextract
    from presidio_analyzer import AnalyzerEngine
    from presidio_analyzer.nlp_engine import SpacyNlpEngine

    # Its e-mail recogniser would otherwise download a list of domains.
    tldextract.extract = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)
    engine = AnalyzerEngine(nlp_engine=SpacyNlpEngine([{"lang_code": "en", "model_name": "en_core_web_sm"}]))
    found = {}
    for name in ("with spaCy's small model", "patterns"):
        found[name] = [[(r.start, r.end) for r in engine.analyze(text, "en")] for text in texts]
        engine.registry.remove_recognizer("SpacyRecognizer")
    return found


def tfidf(work: dict[str, list[str]]) -> list[int]:
    """The index of the name that is nearest to each mention."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectoriser = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3))
    names, mentions = (
        vectoriser.fit_transform(work["names"]).T.tocsr(),
        vectoriser.transform(work["mentions"]),
    )
    return [int((mention @ names).toarray().argmax()) for mention in mentions]


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](json.load(sys.stdin))))
