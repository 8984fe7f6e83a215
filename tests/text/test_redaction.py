from hypothesis import given
from hypothesis import strategies as st

from finer_core.text.redaction import redact
from finer_core.text.spans import Span


def test_overlapping_spans_are_covered_once():
    spans = [Span(9, 16, "PHONE"), Span(4, 12, "ID")]
    assert redact("Ref 4471-220-918 ok", spans, "mask") == "Ref ************ ok"
    assert redact("Ref 4471-220-918 ok", spans, "placeholder") == "Ref [ID] ok"


def test_spans_that_touch_keep_a_placeholder_each():
    assert redact("王伟李娜", [Span(0, 2, "NAME"), Span(2, 4, "NAME")], "placeholder") == "[NAME][NAME]"


@given(st.text(min_size=1), st.data())
def test_a_mask_hides_exactly_the_characters_of_any_spans(text, data):
    place = st.integers(0, len(text))
    spans = [Span(*sorted(pair), "X") for pair in data.draw(st.lists(st.tuples(place, place)))]
    hidden = {n for span in spans for n in range(span.start, span.end)}
    assert redact(text, spans, "mask") == "".join("*" if n in hidden else c for n, c in enumerate(text))
