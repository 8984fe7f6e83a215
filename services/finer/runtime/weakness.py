"""A way in which a member's charter, settings or records protect less than new ones would."""

from typing import NamedTuple


class Weakness(NamedTuple):
    """What is weaker, as a clause, and the remedy, as a sentence. The report and the doctor show both."""

    found: str
    remedy: str
