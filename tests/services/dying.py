"""`finer ARGUMENTS...`, but SIGKILL strikes at the step of an update that the first argument names."""

import os
import signal
import sys

from finer.cli.main import main

STEP = sys.argv.pop(1)

if sys.argv[1] == "aggregator":
    from finer.aggregator.step_runner import StepRunner

    show = StepRunner._show

    def show_and_die(self, step, waiting):
        show(self, step, waiting)
        if step.name == f"update.{STEP}":
            os.kill(os.getpid(), signal.SIGKILL)

    StepRunner._show = show_and_die
else:
    from finer.node.rounds.participant import Participant

    answer = Participant.answer

    def die_or_answer(self, instruction):
        if instruction.HasField(STEP) and self._contribution.plan.purpose == "update":
            os.kill(os.getpid(), signal.SIGKILL)
        return answer(self, instruction)

    Participant.answer = die_or_answer

main()
