"""Tag with the training network, through the windows and the decoder that serving uses."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from finer_core.learning.batches import Example
from finer_core.learning.network import Network
from finer_core.text.decode import decode
from finer_core.text.spans import Document, Entity
from finer_core.text.windows import Windower


def tag(network: Network, windower: Windower, documents: Sequence[Document]) -> list[list[Entity]]:
    """Return each document's entities, as `network` finds them with the model that it has loaded."""
    windows = [windower.split(document.text) for document in documents]
    examples = [
        Example(window.input_ids, window.first_pieces, np.zeros_like(window.first_pieces), frozenset())
        for group in windows
        for window in group
    ]
    scores = iter(network.predict(examples))
    return [decode(group, list(islice(scores, len(group))), network.labels) for group in windows]
