"""Which examples a task trains on, and what becomes of them when it closes."""

import secrets

from finer.node.privacy.budget import dp_config
from finer.node.rounds.replay import Replay
from finer.node.storage.directory import NodeDirectory
from finer.node.storage.example_codec import NoteKeys
from finer_core.federation.sampling import round_notes
from finer_core.text.spans import Document


class Retention:
    """Applies `policy.keep_examples`, which may retire the examples of closed tasks.

    An example is retired in `task` if an earlier task published a model from it, and both that model and the
    teacher have every type that it covers. The hold-out stays, so the gate goes on checking old types.
    """

    def __init__(self, home: NodeDirectory, replay: Replay) -> None:
        self._home = home
        self._replay = replay
        self._policy = home.settings.policy

    def documents(self, task: int, *, taught: frozenset[str], upto: int) -> list[Document]:
        """Return the examples that `task` trains on. `taught` is the teacher's types.

        Retired examples are left out from a task's first round, though deleted only once it publishes.
        """
        if self._policy.keep_examples == "always":
            return self._home.examples.training(upto=upto)
        learned = self._home.journal.updates.learned_revision(before_task=task)
        taught &= self._home.journal.updates.learned_types(before_task=task)
        spared = self._never_trained()
        kept = [
            document
            for document in self._home.examples.training(upto=learned)
            if not document.types <= taught or (spared and self._home.examples.keys(document) in spared)
        ]
        return kept + self._home.examples.training(after=learned, upto=upto)

    def sample(self, documents: list[Document], *, taught: frozenset[str], upto: int) -> list[Document]:
        """Return what a round without a budget reads of `documents`, with any unannotated notes.

        Examples that will be retired are all read, or some might go unlearned.
        """
        bound = self._policy.max_round_words if self._policy.keep_examples == "always" else 0
        seed = secrets.randbits(64)  # so that the aggregator cannot steer which notes an update is of
        unannotated = self._home.examples.unannotated(upto=upto, seed=seed)
        return round_notes(documents, unannotated, taught=taught, max_words=bound, seed=seed)

    def retire(self, task: int, *, taught: frozenset[str]) -> None:
        """Delete the examples that are retired in `task`, after fitting a generator if review is on.

        Call it when a model of `task` has been published, which closes the tasks before it.
        """
        if self._policy.keep_examples == "always":
            return
        if self._policy.review and not dp_config(self._home):
            self._replay.fit(task)
        learned = self._home.journal.updates.learned_revision(before_task=task)
        taught &= self._home.journal.updates.learned_types(before_task=task)
        if deleted := self._home.examples.drop_training(
            upto=learned, within=taught, sparing=self._never_trained()
        ):
            self._home.audit().append("examples_retired", before_task=task, documents=deleted)

    def _never_trained(self) -> set[NoteKeys]:
        """Return the notes that private rounds left out."""
        if not (paid := self._home.ledger.groups()):
            return set()
        earlier = self._home.examples.training_keys(upto=self._home.journal.updates.learned_without_dp())
        return {
            keys
            for keys, declared in self._home.examples.training_keys().items()
            if keys not in earlier and not (declared and any(key in paid for key in keys))
        }
