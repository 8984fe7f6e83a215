"""All the ways in which a node protects less than a new one would, for the report and the doctor."""

from finer.node.admin import record_weaknesses
from finer.node.rounds import weaknesses as round_weaknesses
from finer.node.storage.directory import NodeDirectory
from finer.runtime.weakness import Weakness


def weaknesses(home: NodeDirectory) -> list[Weakness]:
    """List the weaknesses of the charter, the settings, the last backup and the privacy ledger."""
    return [*round_weaknesses.weaknesses(home), *record_weaknesses.weaknesses(home)]
