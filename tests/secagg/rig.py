"""One sum in one process, which a test can stop before any step to play a party that breaks a rule."""

import secrets
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

from finer_core.secagg.aggregator import AggregatorSum
from finer_core.secagg.errors import ProtocolViolation
from finer_core.secagg.parameters import ADVERTISEMENT, SumParameters
from finer_core.secagg.site import SiteSum
from finer_core.trust.signatures import SigningKey

STEPS = ("advertise", "deal", "mask", "confirm", "unmask")


class Rig:
    def __init__(self, sites=4, *, length=50, max_colluders=1, seed=0):
        self.names = [f"s{n}" if sites <= 10 else f"s{n:03}" for n in range(sites)]
        self.keys = {name: SigningKey() for name in self.names}
        self.parameters = SumParameters(
            attempt=secrets.token_hex(16),
            cohort={name: key.public for name, key in self.keys.items()},
            max_colluders=max_colluders,
            length=length,
            binding=b"round 1",
        )
        random = np.random.default_rng(seed)
        self.inputs = {name: random.integers(0, 2**32, length, dtype=np.uint32) for name in self.names}
        self.sites = {name: SiteSum(self.parameters, name, self.keys[name]) for name in self.names}
        self.aggregator = AggregatorSum(self.parameters)
        self.leaves_at = {}  # site to the first step that it misses
        self.key_list = self.deliveries = self.survivors = self.request = self.total = None

    def reply(self, name, step=None):
        """What an honest site answers to the honest request."""
        site = self.sites[name]
        return {
            "advertise": site.advertise,
            "deal": lambda: site.deal(self.key_list),
            "mask": lambda: site.mask(self.deliveries[name], self.inputs[name]),
            "confirm": lambda: site.confirm(self.survivors),
            "unmask": lambda: site.unmask(self.request),
        }[step or self.aggregator.step]()

    def send(self, name):
        reply = self.reply(name)
        if self.aggregator.step == "mask":
            self.aggregator.add_input(name, lambda: reply)
        else:
            self.aggregator.receive(name, reply)

    def until(self, stop):
        """Play honestly until the aggregator is about to collect the replies of step `stop`."""
        while self.total is None and (step := self.aggregator.step) != stop:
            for name in sorted(self.aggregator.waiting_for):
                if self.leaves_at.get(name) != step:
                    self.send(name)
            result, close = {
                "advertise": ("key_list", self.aggregator.close_keys),
                "deal": ("deliveries", self.aggregator.close_shares),
                "mask": ("survivors", self.aggregator.close_inputs),
                "confirm": ("request", self.aggregator.close_confirmations),
                "unmask": ("total", self.aggregator.finish),
            }[step]
            setattr(self, result, close())
        return self

    def finish(self):
        return self.until(None).total

    def assert_sums(self, names):
        total = self.finish()
        assert self.aggregator.survivors == tuple(names)
        plain = sum(self.inputs[name].astype(np.uint64) for name in names) % 2**32
        np.testing.assert_array_equal(total, plain)

    def signed(self, name, **changes):
        """An advertisement that site `name` changed and then signed properly."""
        message = replace(self.sites[name].advertise(), **changes)
        signature = self.keys[name].sign(ADVERTISEMENT, self.parameters.advertised(message))
        return replace(message, signature=signature)

    @contextmanager
    def site_refuses(self, name, reason, *, blaming=None):
        """The block ends in that refusal, after which the site gives nothing, even when asked honestly."""
        with refused(reason, blaming=blaming):
            yield self.sites[name]
        self.deliveries = self.deliveries or {name: None}
        for step in STEPS:
            with refused(reason, blaming=blaming):
                self.reply(name, step)


@contextmanager
def refused(reason, *, blaming=None, kind=ProtocolViolation):
    with pytest.raises(ProtocolViolation) as caught:
        yield
    assert (type(caught.value), caught.value.reason, caught.value.site) == (kind, reason, blaming)


def swapped(items, index, item):
    return (*items[:index], item, *items[index + 1 :])


def flipped(data):
    return data[:-1] + bytes([data[-1] ^ 1])
