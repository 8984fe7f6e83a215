"""What a release does on either side of its graph."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from finer_core.errors import FinerError
from finer_core.release.manifest import Precision, Release
from finer_core.text.decode import Decoder, Logits
from finer_core.text.windows import Windower


@dataclass(frozen=True, eq=False)
class Processor:
    """Cuts notes into a release's windows, and decodes its logits. It holds no graph, and can be pickled."""

    release: Release
    windower: Windower = field(repr=False)
    precision: Precision

    def check(self, logits: Sequence[Logits]) -> None:
        """Raise FinerError on NaN, which would decode as "nothing found"."""
        if logits and not np.isfinite(np.concatenate(logits)).all():
            raise FinerError(
                f"release {self.release.version} overflowed in {self.precision}. Serve it in fp32, "
                "or serve another release."
            )

    def decoder(self) -> Decoder:
        """Make a decoder for one note."""
        manifest = self.release.manifest
        return Decoder(
            self.release.labels, folded=frozenset(manifest.folded), inside_begins=manifest.inside_begins
        )
