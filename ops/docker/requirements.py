"""Write base.txt, and a list for each extra, beside the pyproject.toml in the given folder."""

import sys
import tomllib
from pathlib import Path

folder = Path(sys.argv[1])
project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
for name, requirements in {"base": project["dependencies"], **project["optional-dependencies"]}.items():
    (folder / f"{name}.txt").write_text("\n".join(requirements))
