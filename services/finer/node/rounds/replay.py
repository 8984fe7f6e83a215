"""The review generators from which `fsl-review` replays the tasks whose notes were retired."""

from finer.node.storage.directory import NodeDirectory
from finer.node.storage.replay_models import GENERATOR_CONTEXT
from finer_core.learning.trainer import LocalTrainer


class Replay:
    """Fits a sealed language model to each closed task's notes, and opens those models for training."""

    def __init__(self, home: NodeDirectory, trainer: LocalTrainer) -> None:
        self._home = home
        self._trainer = trainer
        self._examples = home.examples
        self._journal = home.journal

    def generators(self, task: int) -> list[bytes]:
        """Language models of the tasks before `task`, if the site has opted in to review."""
        if not self._home.settings.policy.review:
            return []
        self.fit(task)
        return [
            self._home.sealer.open(sealed, context=GENERATOR_CONTEXT)
            for sealed in self._journal.replay.generators().values()
        ]

    def fit(self, task: int) -> None:
        """Make a generator from the notes learned before `task` that no generator covers yet."""
        withdrawals = self._examples.withdrawals()
        done = max(self._journal.replay.generators(), default=0)
        learned = self._journal.updates.learned_revision(before_task=task)
        if documents := self._examples.training(after=done, upto=learned):
            generator = self._trainer.make_generator(documents, seed=learned)
            sealed = self._home.sealer.seal(generator, context=GENERATOR_CONTEXT)
            self._journal.replay.record_generator(learned, sealed)
            # Checked afterwards: a command that forgets or rotates either sees this row, or is seen here.
            if self._examples.withdrawals() != withdrawals or not self._home.sealer.is_current(sealed):
                self._journal.replay.drop_generators([(learned, learned)])
                self._journal.scrub()
                return self.fit(task)
            self._home.audit().append("generator_made", before_task=task, documents=len(documents))
        return None
