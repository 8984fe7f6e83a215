"""What every step shares."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from finer_core.text.spans import Document, Entity

Figures = dict[str, Any]


@dataclass(frozen=True)
class Setting:
    corpora: Path
    tune: bool
    model: str
    peer_python: str | None
    medspacy_python: str | None

    def peer(self, name: str, work: object) -> Any:
        """Return what a function of peers.py makes of `work` in its own environment, or None without that."""
        if not (python := self.medspacy_python if name == "medspacy" else self.peer_python):
            return None
        command = [python, "-I", str(Path(__file__).with_name("peers.py")), name]
        done = subprocess.run(command, input=json.dumps(work).encode(), stdout=subprocess.PIPE, check=True)
        return json.loads(done.stdout.splitlines()[-1])


def given(note: Document) -> list[Entity]:
    return [Entity(span.start, span.end, span.type, 1.0) for span in note.spans]
