"""docs/setup.md, read as a script."""

import re
from dataclasses import dataclass
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
TEXT = (DOCS / "setup.md").read_text()
EACH = "each hospital"


@dataclass(frozen=True)
class Step:
    section: str  # its number, or else its heading
    who: str
    command: str


@dataclass(frozen=True)
class Letter:
    file: str
    sender: str
    receiver: str
    saved_as: str


def steps():
    found = []
    for section in TEXT.split("\n## ")[1:]:
        heading = section.partition("\n")[0].partition(".")[0]
        for block in re.findall(r"```sh\n(.*?)```", section, re.DOTALL):
            who = None
            for line in block.replace("\\\n", "").splitlines():
                if line.startswith("# "):
                    who = line[2:]
                else:
                    assert who, f"the page does not say who runs {line}"
                    found.append(Step(heading, who, line))
    return found


def letters():
    rows = re.findall(r"^\| `(\S+)` \| ([a-z ]+) \| ([a-z ]+) \| `(\S+)` \|$", TEXT, re.MULTILINE)
    return [Letter(*row) for row in rows]
