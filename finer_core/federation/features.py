"""Features: the fields that plans have gained since the first release, each named by its path.

A site refuses a plan with a field that it does not know, since it must not ignore part of one. So sites list
their features at check-in, and a plan keeps only those that its whole cohort has.
"""

from collections.abc import Collection, Iterator
from typing import TypeVar, get_args

from finer_core.federation.plan import Plan
from finer_core.federation.published import ModelCard
from finer_core.records import Record

R = TypeVar("R", bound=Record)


def features_of(annotation: object, prefix: str = "") -> Iterator[str]:
    """Yield the path of every added field in a record type, or in the records that a type holds."""
    if isinstance(annotation, type) and issubclass(annotation, Record):
        for name, field in annotation.model_fields.items():
            if field.exclude_if:
                yield prefix + name
            yield from features_of(field.annotation, f"{prefix}{name}.")
    for inner in get_args(annotation):
        yield from features_of(inner, prefix)


def limited_to(record: R, features: Collection[str], prefix: str = "") -> R:
    """Return `record` with each added field that is not among `features` back at its default."""

    def limited(value: object, path: str) -> object:
        if isinstance(value, tuple):
            return tuple(limited(item, path) for item in value)
        return limited_to(value, features, f"{path}.") if isinstance(value, Record) else value

    return record.model_copy(
        update={
            name: field.default
            if field.exclude_if and prefix + name not in features
            else limited(getattr(record, name), prefix + name)
            for name, field in type(record).model_fields.items()
        }
    )


FEATURES = frozenset(features_of(Plan))
CARD_FEATURES = frozenset(features_of(ModelCard))
"""A site lists these when it asks for a card, and the aggregator signs one without the others."""
