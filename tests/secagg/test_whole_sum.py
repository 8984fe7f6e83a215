import functools
import importlib
import itertools
import random

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from finer_core.keystream import MOST_BYTES, Keystream, read_buffer
from finer_core.secagg import shamir
from finer_core.secagg.derivation import own_mask
from finer_core.secagg.errors import Reason, SumFailed
from finer_core.secagg.masks import Mask, add_masks
from finer_core.secagg.parameters import Roster
from tests.secagg.rig import STEPS, Rig, refused


@pytest.fixture
def remembered_inverses(monkeypatch):
    """The library works out the same few modular inverses over and over, which is slow at 100 sites."""
    module = importlib.import_module("lagrange.lagrange")
    monkeypatch.setattr(module, "pow", functools.cache(pow), raising=False)


def counted(rig):
    return [name for name in rig.names if rig.leaves_at.get(name) not in ("advertise", "deal", "mask")]


@pytest.mark.parametrize("sites", [*range(3, 17), 23, 37, 100])
def test_the_total_is_the_plain_sum_with_the_most_drop_outs_allowed(sites, remembered_inverses):
    chance = random.Random(sites)
    rig = Rig(sites, length=chance.randint(1, 300), seed=sites)
    leavers = chance.sample(rig.names, sites - rig.parameters.threshold)
    rig.leaves_at = dict(zip(leavers, itertools.cycle(chance.sample(STEPS, len(STEPS)))))
    rig.assert_sums(counted(rig))
    assert rig.aggregator.dropped == dict.fromkeys(leavers, Reason.ABSENT)


@pytest.mark.parametrize("steps", list(itertools.combinations_with_replacement(STEPS, 2)), ids="+".join)
def test_seven_sites_outlive_two_drop_outs_at_any_steps(steps):
    rig = Rig(7)
    rig.leaves_at = dict(zip(("s0", "s4"), steps, strict=True))
    rig.assert_sums(counted(rig))


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(("sites", "leaving"), [(3, 1), (4, 2)])
def test_one_drop_out_too_many_gives_no_total(sites, leaving, step):
    rig = Rig(sites)
    rig.leaves_at = dict.fromkeys(rig.names[:leaving], step)
    with refused(Reason.TOO_FEW_SITES, kind=SumFailed):
        rig.finish()


def test_an_upload_is_uniform_and_uncorrelated_with_its_input_even_without_its_own_mask():
    length = 300_001
    rig = Rig(length=length)
    rig.inputs = {
        name: vector % 1000 + np.arange(length, dtype=np.uint32) for name, vector in rig.inputs.items()
    }
    rig.assert_sums(rig.names)
    roster = Roster(rig.parameters, rig.key_list)
    for n, name in enumerate(rig.names):
        seen = np.frombuffer(b"".join(rig.reply(name, "mask")), "<u4")
        # Once the sum is over the aggregator knows the seed, and only the pairwise masks are left.
        seed = shamir.combine((roster.places[h], rig.reply(h, "unmask").seeds[n].value) for h in rig.names)
        assert rig.parameters.seed_commitment(name, seed) == roster.keys[name].seed_commitment
        peeled = np.empty_like(seen)
        add_masks(seen, [-own_mask(roster, name, seed)], out=peeled)
        for view in (seen, peeled):
            # Each bound is over seven standard deviations out.
            assert abs(np.corrcoef(view, rig.inputs[name])[0, 1]) < 7.5 / length**0.5
            counts = np.bincount(view.view(np.uint8), minlength=256)
            assert ((counts - counts.mean()) ** 2 / counts.mean()).sum() < 480


@pytest.mark.parametrize("length", [1, 5, 32_768, 70_001])
def test_a_mask_is_one_unbroken_aes_256_ctr_stream(length):
    key, out = bytes(range(32)), np.zeros(length, np.uint32)
    add_masks(out, [Mask(key, negative=False)], out=out)
    counters = b"".join(n.to_bytes(16) for n in range(length // 4 + 1))
    assert (
        out.tobytes() == Cipher(algorithms.AES(key), modes.ECB()).encryptor().update(counters)[: 4 * length]
    )


@pytest.mark.parametrize("through_gcm", [False, True])
@pytest.mark.parametrize("sizes", [(MOST_BYTES, 7, MOST_BYTES), (3, 20, 9, 1), (10, 100)])
def test_either_routine_gives_that_stream_however_it_is_read(through_gcm, sizes):
    key, buffer, found = bytes(range(32)), read_buffer(), b""
    stream = Keystream(key, through_gcm=through_gcm)
    for size in sizes:
        stream.read(size, buffer.data)
        found += buffer[:size].tobytes()
    assert found == Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor().update(bytes(sum(sizes)))


@pytest.mark.parametrize("secret", [bytes(32), b"\xff" * 32])
def test_a_secret_takes_a_threshold_of_shares(secret):
    shares = list(enumerate(shamir.split(secret, holders=5, threshold=3), start=1))
    assert {shamir.combine(group) for group in itertools.combinations(shares, 3)} == {secret}
    assert secret not in {shamir.combine(group) for group in itertools.combinations(shares, 2)}
