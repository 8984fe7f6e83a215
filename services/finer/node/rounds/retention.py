"""Which examples a task trains on, and what becomes of them when it closes."""

from finer.node.privacy.budget import dp_config
from finer.node.rounds.replay import Replay
from finer.node.storage.directory import NodeDirectory
from finer.node.storage.examples import NoteKeys
from finer_core.text.spans import Document


class Retention:
    """An example is retired in `task` if an earlier task published a model from it, and both that model and
    the teacher have every type that it covers. The hold-out stays, so the gate goes on checking old types.
    """

    def __init__(self, home: NodeDirectory, replay: Replay) -> None:
        self._home = home
        self._replay = replay
        self._policy = home.settings.policy
        self._examples = home.examples
        self._journal = home.journal

    def documents(self, task: int, *, taught: frozenset[str], upto: int) -> list[Document]:
        """Retired examples are left out from a task's first round, though deleted only once it publishes."""
        if self._policy.keep_examples == "always":
            return self._examples.training(upto=upto)
        learned = self._journal.updates.learned_revision(before_task=task)
        taught, spared = taught & self._journal.updates.learned_types(before_task=task), self._never_trained()
        kept = [
            document
            for document in self._examples.training(upto=learned)
            if not document.types <= taught or (spared and self._examples.keys(document) in spared)
        ]
        return kept + self._examples.training(after=learned, upto=upto)

    def retire(self, task: int, *, taught: frozenset[str]) -> None:
        """Call when a model of `task` has been published, which closes the tasks before it."""
        if self._policy.keep_examples == "always":
            return
        if self._policy.review and not dp_config(self._home):
            self._replay.fit(task)
        learned = self._journal.updates.learned_revision(before_task=task)
        taught &= self._journal.updates.learned_types(before_task=task)
        if deleted := self._examples.drop_training(
            upto=learned, within=taught, sparing=self._never_trained()
        ):
            self._home.audit().append("examples_retired", before_task=task, documents=deleted)

    def _never_trained(self) -> set[NoteKeys]:
        """The notes that private rounds left out."""
        if not (paid := self._home.ledger.groups()):
            return set()
        earlier = self._examples.training_keys(upto=self._journal.updates.learned_without_dp())
        return {
            keys
            for keys, declared in self._examples.training_keys().items()
            if keys not in earlier and not (declared and any(key in paid for key in keys))
        }
