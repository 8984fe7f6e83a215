"""The recipe that a new aggregator's folder gives, and the one that an older folder keeps."""

import pytest

from finer_core.weights.recipe import NEW_FEDERATION, Recipe, for_a_new_model, for_an_encoder
from tests.services.rig import Federation


@pytest.mark.parametrize(("width", "rate"), [(128, 6e-4), (384, 3e-4), (768, 1.5e-4), (1024, 5e-5)])
def test_an_encoder_gets_the_rate_for_its_size_unless_the_recipe_has_a_rate_or_adapters(width, rate):
    assert for_a_new_model(Recipe(), width=width) == Recipe(learning_rate=rate, windows="context")
    for recipe in (Recipe(learning_rate=3e-4), Recipe(lora_rank=8)):
        assert for_an_encoder(recipe, width=width).learning_rate == 3e-4


def test_a_folder_without_the_new_lines_keeps_the_released_recipe(tmp_path, tiny_base):
    with Federation(tmp_path, tiny_base, sites=("a",)) as federation:
        path = federation.aggregator.settings_file

        def without(*names):
            lines = path.read_text().splitlines()
            path.write_text("\n".join(line for line in lines if line.partition(" ")[0] not in names))
            return federation.aggregator.recipe.model_dump(include={"learning_rate", *NEW_FEDERATION})

        assert without("learning_rate") == NEW_FEDERATION | {"learning_rate": 6e-4}
        assert without("rate_by_encoder", *NEW_FEDERATION) == {
            "learning_rate": 3e-4,
            "later_rate_scale": 0.15,
        }
