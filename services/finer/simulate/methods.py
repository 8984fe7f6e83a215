"""Every method that can be simulated, by name."""

from dataclasses import dataclass

from finer.simulate.baselines import logits
from finer.simulate.baselines.cfner import CfNer
from finer.simulate.baselines.cosine import Lucir, PodNet
from finer.simulate.baselines.cpfd import Cpfd
from finer.simulate.baselines.paper import FslNoPap, FslNoPl, FslNoPrd, FslPaper
from finer_core.errors import FinerError
from finer_core.learning.fsl import Fsl
from finer_core.learning.objective import Objective, TrainingContext


@dataclass(frozen=True)
class Method:
    """What a simulated method trains with: its objective, its head and the sites that take part."""

    later: type[logits.TeacherObjective] | None = None  # the objective with a teacher, if it is another
    coverage: bool = False  # whether it is FSL with coverage, or else starts from plain cross-entropy
    reviews: bool = False
    cosine: bool = False
    pooled: bool = False  # one site holds everything, and starts afresh at each step
    as_dealt: bool = False  # that site has only the annotations that the sites have made so far
    alone: bool = False  # only the first site ever trains

    def objective(self, context: TrainingContext, strength: float) -> Objective:
        """Build the objective for one site's round. `strength` scales a baseline's distillation terms."""
        if self.later and context.teacher:
            return self.later(context, strength)
        return Fsl(context) if self.coverage else logits.Finetune(context)


METHODS = {
    "fsl": Method(coverage=True),
    "fsl-review": Method(coverage=True, reviews=True),
    "fsl-paper": Method(FslPaper),
    "fsl-no-pl": Method(FslNoPl),
    "fsl-no-pap": Method(FslNoPap),
    "fsl-no-prd": Method(FslNoPrd),
    "learn-review": Method(logits.LearnStage, reviews=True),
    "finetune": Method(),
    "self-training": Method(logits.SelfTraining),
    "extendner": Method(logits.ExtendNer),
    "dld": Method(logits.Dld),
    "lucir": Method(Lucir, cosine=True),
    "podnet": Method(PodNet, cosine=True),
    "cfner": Method(CfNer),
    "cpfd": Method(Cpfd),
    "joint": Method(coverage=True, pooled=True),
    "pooled": Method(coverage=True, pooled=True, as_dealt=True),
    "local": Method(coverage=True, alone=True),
}


def method_named(name: str) -> Method:
    """Return the method of this name, or raise a FinerError that lists them all."""
    if name not in METHODS:
        raise FinerError(f"--method: there is no method {name!r}. Choose from {', '.join(METHODS)}.")
    return METHODS[name]
