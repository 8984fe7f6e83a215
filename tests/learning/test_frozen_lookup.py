"""The benchmarks' shortcut past frozen layers computes what the product's network does."""

import torch

from benchmarks.frozen import with_frozen_layers
from finer_core.learning.batches import make_examples
from finer_core.learning.network import Network
from finer_core.learning.private import PrivateTrainer
from finer_core.learning.trainer import LocalTrainer
from finer_core.privacy.config import PrivateRecipe
from finer_core.weights.model import grow, initial_model
from tests.learning.tiny import NAMES, RECIPE, notes, save_encoder


def test_looked_up_layers_give_the_same_outputs_and_gradients(tmp_path):
    base = save_encoder(tmp_path)
    model = grow(initial_model(base, RECIPE.model_copy(update={"frozen_layers": 1})), tuple(NAMES))
    trainer = LocalTrainer(base, device="cpu")
    examples = make_examples(notes(12), trainer.windower("sentences"), model.labels)
    plain = trainer.network(model).eval()
    upper = with_frozen_layers(Network, 1)(base, model, trainer.hardware).eval()
    upper.predict(examples[::2])  # so that the batch mixes known windows with new ones

    whole, short = (n.forward(n.collate(examples), levels=True, attentions=True) for n in (plain, upper))
    for output in (whole, short):
        output.features[:, 0].mean().backward()

    close = {"atol": 5e-3, "rtol": 0}
    torch.testing.assert_close(short.levels[1:], whole.levels[1:], **close)
    assert len(short.attentions) == len(whole.attentions)
    present = plain.collate(examples).present[:, None, :, None]
    torch.testing.assert_close(short.attentions[1] * present, whole.attentions[1] * present, **close)
    for name, parameter in plain.body.items():
        torch.testing.assert_close(upper.body[name].grad, parameter.grad, **close)


def test_looked_up_layers_give_the_same_private_gradients(tmp_path):
    base = save_encoder(tmp_path)
    model = grow(initial_model(base, RECIPE.model_copy(update={"frozen_layers": 1})), tuple(NAMES))

    def clipped_sum(network):
        trainer = PrivateTrainer(base, device="cpu", network=network)
        units = [make_examples([note], trainer.windower("sentences"), model.labels) for note in notes(4)]
        gradients = trainer.gradients(model, teacher=None, recipe=RECIPE, private=PrivateRecipe())
        return gradients.clipped_sum(units, clip=1.0)

    short, whole = clipped_sum(with_frozen_layers(Network, 1)), clipped_sum(Network)
    assert (short - whole).norm() < 0.01 * whole.norm()
