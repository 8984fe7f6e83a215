"""Seals all that a node stores under a new key."""

from finer.learner.home import NodeHome
from finer.learner.journal import GENERATOR_CONTEXT
from finer_core.files import locked


def rotate_key(home: NodeHome, *, retire_old: bool) -> tuple[int, int]:
    """Count the notes and generators sealed again. Until the last step, every key still opens its data."""
    with locked(home.folder / ".rotation.lock", busy=f"{home.folder}: its key is already being rotated."):
        examples, journal, sealer = home.examples(), home.journal(), home.sealer
        sealer.rotate()
        notes = examples.reseal()
        generators = journal.reseal_generators(
            lambda data: sealer.seal(sealer.open(data, context=GENERATOR_CONTEXT), context=GENERATOR_CONTEXT)
        )
        if retire_old:
            sealer.retire_old_keys()
        home.audit().append("key_rotated", notes=notes, generators=generators, old_keys_retired=retire_old)
    return notes, generators
