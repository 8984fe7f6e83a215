"""Which examples a task trains on, and what becomes of them when it closes."""

from finer.learner.examples import NoteKeys
from finer.learner.home import NodeHome
from finer.learner.journal import GENERATOR_CONTEXT
from finer_core.learning.trainer import LocalTrainer
from finer_core.text.spans import Document


class Retention:
    """An example is retired in `task` if an earlier task published a model from it, and both that model and
    the teacher have every type that it covers. The hold-out stays, so the gate goes on checking old types.
    """

    def __init__(self, home: NodeHome, trainer: LocalTrainer) -> None:
        self._home = home
        self._trainer = trainer
        self._policy = home.settings.policy
        self._examples = home.examples()
        self._journal = home.journal()

    def documents(self, task: int, *, taught: frozenset[str], upto: int) -> list[Document]:
        """Retired examples are left out from a task's first round, though deleted only once it publishes."""
        if self._policy.keep_examples == "always":
            return self._examples.training(upto=upto)
        learned = self._journal.learned_revision(before_task=task)
        taught, spared = taught & self._journal.learned_types(before_task=task), self._never_trained()
        kept = [
            document
            for document in self._examples.training(upto=learned)
            if not document.types <= taught or (spared and self._examples.keys(document) in spared)
        ]
        return kept + self._examples.training(after=learned, upto=upto)

    def generators(self, task: int) -> list[bytes]:
        """Language models of the tasks before `task`, if the site has opted in to review."""
        if not self._policy.review:
            return []
        self._remember(task)
        return [
            self._home.sealer.open(sealed, context=GENERATOR_CONTEXT)
            for sealed in self._journal.generators().values()
        ]

    def retire(self, task: int, *, taught: frozenset[str]) -> None:
        """Call when a model of `task` has been published, which closes the tasks before it."""
        if self._policy.keep_examples == "always":
            return
        if self._policy.review and not self._home.privacy_terms():
            self._remember(task)
        learned = self._journal.learned_revision(before_task=task)
        taught &= self._journal.learned_types(before_task=task)
        if deleted := self._examples.drop_training(
            upto=learned, within=taught, sparing=self._never_trained()
        ):
            self._home.audit().append("examples_retired", before_task=task, documents=deleted)

    def _never_trained(self) -> set[NoteKeys]:
        """The notes that private rounds left out."""
        if not (paid := self._home.ledger().groups()):
            return set()
        earlier = self._examples.training_keys(upto=self._journal.learned_without_dp())
        return {
            keys
            for keys, declared in self._examples.training_keys().items()
            if keys not in earlier and not (declared and any(key in paid for key in keys))
        }

    def _remember(self, task: int) -> None:
        withdrawals = self._examples.withdrawals()
        done = max(self._journal.generators(), default=0)
        learned = self._journal.learned_revision(before_task=task)
        if documents := self._examples.training(after=done, upto=learned):
            generator = self._trainer.make_generator(documents, seed=learned)
            sealed = self._home.sealer.seal(generator, context=GENERATOR_CONTEXT)
            self._journal.record_generator(learned, sealed)
            # Checked afterwards: a command that forgets or rotates either sees this row, or is seen here.
            if self._examples.withdrawals() != withdrawals or not self._home.sealer.is_current(sealed):
                self._journal.drop_generators([(learned, learned)])
                self._journal.scrub()
                return self._remember(task)
            self._home.audit().append("generator_made", before_task=task, documents=len(documents))
        return None
