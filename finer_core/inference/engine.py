"""A loaded release: windows in, logits and entities out."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from finer_core.inference.batches import by_length, cost
from finer_core.inference.processor import Processor
from finer_core.inference.session import Session
from finer_core.release.manifest import Release
from finer_core.text.decode import Logits
from finer_core.text.spans import Entity
from finer_core.text.windows import ModelInput, Window, Windower


@dataclass(frozen=True, eq=False)
class Engine:
    """A loaded release, as `finer_core.inference.loading.load_engine` makes it. Threads may share it."""

    release: Release
    windower: Windower = field(repr=False)
    session: Session = field(repr=False)
    reasons: tuple[str, ...] = ()  # why `auto` took this device and precision

    @cached_property
    def processor(self) -> Processor:
        """All of it but the graph."""
        return Processor(self.release, self.windower, self.session.precision)

    def logits(self, windows: Sequence[ModelInput]) -> list[Logits]:
        """Run the model on any number of windows, and return each one's (words, labels) logits in order."""
        batches = list(by_length(windows, self.session.batch_tokens))
        lane = self.session.fills_lanes(sum(cost(window.size) for window in windows))
        with ThreadPoolExecutor(self.session.lanes if lane else 1) as pool:
            answers = pool.map(
                lambda batch: self.session.run([windows[n] for n in batch], lane=lane), batches
            )
            found = dict(zip(chain.from_iterable(batches), chain.from_iterable(answers), strict=True))
        return [found[n] for n in range(len(windows))]

    def entities(self, windows: Sequence[Window], logits: Sequence[Logits]) -> list[Entity]:
        """Decode one note's entities. Raises FinerError if the logits are not finite."""
        self.processor.check(logits)
        return self.processor.decoder().feed(windows, logits, last=True)
