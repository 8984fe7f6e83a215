"""Decodes the records in a file that `released_records.py` printed, and prints them encoded again."""

import json
import pkgutil
import sys
from importlib import import_module
from pathlib import Path

import finer
import finer_core
from finer_core.records import Record

# The names that a kind has had before, with a field that tells it from its namesakes.
FORMERLY = {
    "ReleaseManifest": ("Manifest", "layers"),
    "BackupManifest": ("Manifest", "role"),
    "PrivacyAttestation": ("SiteCheckpoint", "charges"),
}


def subclasses(kind):
    return [found for child in kind.__subclasses__() for found in (child, *subclasses(child))]


def reencode(name, text):
    old_name, field = FORMERLY.get(name, (None, None))
    try:
        (kind,) = (
            kind
            for kind in subclasses(Record)
            if kind.__name__ == name or (kind.__name__ == old_name and field in kind.model_fields)
        )
        return kind.decode(text.encode(), place=name).encode().decode()
    except Exception as error:
        return repr(error)


for package in (finer_core, finer):
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        source = Path(module.module_finder.find_spec(module.name).origin).read_text()
        if "(Record" in source:
            import_module(module.name)

records = json.loads(Path(sys.argv[1]).read_text())
print(json.dumps({name: [reencode(name, text) for text in texts] for name, texts in records.items()}))
