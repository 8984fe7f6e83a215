"""`exposures.py NAME FOLDER`: plays one of today's privacy scenarios on this tree, and prints what it saw."""

import json
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[3]))  # after the tree, whose own helpers come first

from tests.learning.tiny import save_encoder
from tests.privacy import exposures, twins

name, folder = sys.argv[1], Path(sys.argv[2])
base = save_encoder(folder / "base")
if name == "twins":
    founded = twins.found(folder / "federation", base)
    pair = [twins.transcript(founded, folder / str(n), [twins.odd_patient("holdout")] * n) for n in (0, 1)]
    print(json.dumps({"differences": twins.differences(*pair), "charged": pair[0]["charged"]}))
else:
    print(json.dumps(getattr(exposures, name)(folder / "federation", base)))
