"""Seals all that a node stores under a new key."""

from finer.node.storage.directory import NodeDirectory, scratch


def rotate_key(home: NodeDirectory, *, retire_old: bool) -> tuple[int, int]:
    """Seal the notes and generators under a new key, and count each.

    Until the last step, every key still opens its data.
    """
    with scratch(home.folder):
        examples, journal, sealer = home.examples, home.journal, home.sealer
        sealer.rotate()
        notes = examples.reseal()
        generators = journal.replay.reseal_generators(sealer)
        if retire_old:
            sealer.retire_old_keys()
        home.audit().append("key_rotated", notes=notes, generators=generators, old_keys_retired=retire_old)
    return notes, generators
