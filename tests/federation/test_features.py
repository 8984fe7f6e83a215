import pytest

from finer_core.errors import FinerError
from finer_core.federation.features import features_of, limited_to
from finer_core.records import Record, added_field


class ReleasedPart(Record):
    size: int = 1


class Released(Record):
    part: ReleasedPart | None = None
    parts: tuple[ReleasedPart, ...] = ()


class Part(ReleasedPart):
    bits: int = added_field(32, ge=8)


class Later(Record):
    part: Part | None = None
    parts: tuple[Part, ...] = ()
    names: tuple[str, ...] = added_field(())


USING_ALL = Later(part=Part(size=2, bits=16), parts=(Part(bits=16),), names=("a",))


def test_an_added_field_at_its_default_leaves_the_released_bytes():
    later, released = Later(part=Part(bits=32), names=()), Released(part=ReleasedPart())
    assert later.encode() == released.encode() == b'{"part":{"size":1},"parts":[]}'
    assert Later.decode(released.encode(), place="here") == later


def test_an_added_field_in_use_is_kept_and_tells_an_earlier_release_to_upgrade():
    assert Later.decode(USING_ALL.encode(), place="here") == USING_ALL
    with pytest.raises(FinerError, match=r"^here: .* Upgrade FINER"):
        Released.decode(USING_ALL.encode(), place="here")


def test_features_are_the_paths_of_added_fields():
    assert set(features_of(Released)) == set()
    assert set(features_of(Later | Released)) == {"part.bits", "parts.bits", "names"}


def test_a_record_keeps_only_the_given_features():
    assert limited_to(USING_ALL, set(features_of(Later))) == USING_ALL
    assert limited_to(USING_ALL, {"parts.bits"}) == Later(part=Part(size=2), parts=(Part(bits=16),))
    released = Released(part=ReleasedPart(size=2), parts=(ReleasedPart(),))
    assert limited_to(USING_ALL, ()).encode() == released.encode()
