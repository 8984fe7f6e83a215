import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from finer_core.federation.recipe_limits import DEFAULT_LIMITS, RecipeLimits, with_steps
from finer_core.weights.recipe import Recipe


def test_a_new_node_limits_every_number_that_is_no_part_of_the_layout():
    numbers = {name for name, field in Recipe.model_fields.items() if field.annotation in (int, float)}

    assert numbers - {"frozen_layers", "lora_rank"} == set(RecipeLimits.model_fields) == set(DEFAULT_LIMITS)


def test_limits_move_only_what_is_outside_them():
    limits, odd = RecipeLimits(**DEFAULT_LIMITS), Recipe(epochs=50, learning_rate=1e-9, kd_weight=3)

    assert limits.hold(Recipe()) == Recipe()
    assert limits.hold(odd) == Recipe(epochs=10, learning_rate=1e-5, kd_weight=3)
    assert RecipeLimits().hold(odd) == odd


@pytest.mark.parametrize("ends", [[3], [1, 2, 3], [5, 2], [0, 5], [1, 2.5], [1, 99]])
def test_a_range_must_have_two_ends_that_the_recipe_takes(ends):
    with pytest.raises(ValidationError, match=r"epochs must be \[\] or \[least, most\]"):
        RecipeLimits(epochs=ends)


@given(st.integers(1, 50), st.integers(1, 1024), st.integers(0, 50), st.integers(1, 2000))
def test_training_takes_the_least_number_of_steps(epochs, size, least, windows):
    def steps(recipe):
        return recipe.epochs * math.ceil(windows / recipe.batch_size)

    asked = Recipe(epochs=epochs, batch_size=size)
    used = Recipe.model_validate(dict(with_steps(asked, least=least, windows=windows)))

    assert steps(used) >= least and used.batch_size <= size
    assert used == asked or steps(asked) < least
