"""The released `finer`, whose first training ends in a model that finds nothing."""

import numpy as np

from finer.cli.main import main
from finer_core.learning.trainer import LocalTrainer

train = LocalTrainer.train


def ruinous(self, documents, *, model, **options):
    LocalTrainer.train = train
    tensors = {name: 0.1 * tensor for name, tensor in model.tensors.items()}
    bias = model.tensors["classifier.bias"]
    return tensors | {"classifier.bias": bias + np.where(np.arange(len(bias)), -4, 4).astype(np.float32)}


LocalTrainer.train = ruinous
main()
