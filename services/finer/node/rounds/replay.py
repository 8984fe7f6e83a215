"""The review generators from which `fsl-review` replays the tasks whose notes were retired."""

from finer.node.storage.directory import NodeDirectory
from finer.node.storage.replay_models import GENERATOR_CONTEXT
from finer_core.learning.trainer import LocalTrainer


class Replay:
    """Fits a sealed language model to each closed task's notes, and opens those models for training."""

    def __init__(self, home: NodeDirectory, trainer: LocalTrainer) -> None:
        self._home = home
        self._trainer = trainer

    def generators(self, task: int) -> list[bytes]:
        """Return language models of the tasks before `task`, or none unless the site opted in to review."""
        if not self._home.settings.policy.review:
            return []
        self.fit(task)
        return [
            self._home.sealer.open(sealed, context=GENERATOR_CONTEXT)
            for sealed in self._home.journal.replay.generators().values()
        ]

    def fit(self, task: int) -> None:
        """Make a generator from the notes learned before `task` that no generator covers yet."""
        examples, journal, sealer = self._home.examples, self._home.journal, self._home.sealer
        withdrawals = examples.withdrawals()
        done = max(journal.replay.generators(), default=0)
        learned = journal.updates.learned_revision(before_task=task)
        if documents := examples.training(after=done, upto=learned):
            generator = self._trainer.make_generator(documents, seed=learned)
            sealed = sealer.seal(generator, context=GENERATOR_CONTEXT)
            journal.replay.record_generator(learned, sealed)
            # Checked afterwards: a command that forgets or rotates either sees this row, or is seen here.
            if examples.withdrawals() != withdrawals or not sealer.is_current(sealed):
                journal.replay.drop_generators([(learned, learned)])
                journal.scrub()
                self.fit(task)
            else:
                self._home.audit().append("generator_made", before_task=task, documents=len(documents))
