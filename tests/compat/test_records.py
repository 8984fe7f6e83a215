"""Records are signed, hashed, and refused for an unknown field, so their bytes must not move."""

import json

import pytest

pytestmark = pytest.mark.xdist_group("compat")

KINDS = (
    "TrainPlan",
    "PollPlan",
    "ModelCard",
    "Charter",
    "ReleaseManifest",
    "BackupManifest",
    "PrivacyAttestation",
)


@pytest.fixture(scope="module")
def encodings(released, today, original, tmp_path_factory):
    folder = tmp_path_factory.mktemp("records")
    written = released.program("released_records", original.copy(folder / "federation").folder)
    (path := folder / "records.json").write_text(json.dumps(written))
    return written, today.program("reencode", path)


@pytest.mark.parametrize("kind", KINDS)
def test_released_bytes_decode_and_encode_to_the_same_bytes(encodings, kind):
    written, again = encodings

    assert written[kind]
    assert again[kind] == written[kind]
