"""Writes, with the released code, a sealing key that depends only on its file's name.

The key decides the hold-out, and a random one would now and then leave a small site with none.
"""

import hashlib
import sys
from pathlib import Path

from finer_core.files import write_atomic
from finer_core.trust.sealing import SealingKeys

path = Path(sys.argv[1])
key = hashlib.sha256(path.name.encode()).digest()
write_atomic(path, SealingKeys(fingerprint_key=key, keys=(key[::-1],)).encode(), private=True)
