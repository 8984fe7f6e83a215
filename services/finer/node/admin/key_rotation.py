"""Seals all that a node stores under a new key."""

from finer.node.storage.directory import NodeDirectory, scratch
from finer.node.storage.journal import Journal
from finer.node.storage.replay_models import GENERATOR_CONTEXT
from finer_core.trust.sealing import Sealer


def rotate_key(home: NodeDirectory, *, retire_old: bool) -> tuple[int, int]:
    """Count the notes and generators sealed again. Until the last step, every key still opens its data."""
    with scratch(home.folder):
        examples, journal, sealer = home.examples, home.journal, home.sealer
        sealer.rotate()
        notes = examples.reseal()
        generators = reseal_generators(journal, sealer)
        if retire_old:
            sealer.retire_old_keys()
        home.audit().append("key_rotated", notes=notes, generators=generators, old_keys_retired=retire_old)
    return notes, generators


def reseal_generators(journal: Journal, sealer: Sealer) -> int:
    return journal.replay.reseal_generators(
        lambda data: sealer.seal(sealer.open(data, context=GENERATOR_CONTEXT), context=GENERATOR_CONTEXT)
    )
