"""How sites train. The aggregator's settings choose it, and it travels in each round's plan."""

import math
from typing import Any, Literal

from pydantic import Field

from finer_core.records import Record, added_field
from finer_core.text.windows import WindowLayout

MAX_LORA_RANK = 256
_PRIVATE_LORA_RANK = 8
_RATES = {256: 6e-4, 512: 3e-4, 768: 1.5e-4, math.inf: 5e-5}  # up to each hidden size

HeadAverage = Literal["sites", "annotators"]
"""Whether a type's head rows are averaged over all sites, as the encoder is, or over its annotators."""

NEW_FEDERATION: dict[str, Any] = {"windows": "context", "later_rate_scale": 1.0, "head_average": "annotators"}
"""What `finer aggregator init` writes, where it differs from a settings file without the lines."""


class Recipe(Record):
    """The training settings for every site: the method, the optimiser, loss weights and what is trained."""

    method: Literal["fsl", "fsl-review"] = Field("fsl", description="What sites minimise.")
    epochs: int = Field(2, ge=1, le=50, description="Passes over a site's examples in one round.")
    batch_size: int = Field(
        16, ge=1, le=1024, description="Sentences in one step, or about 20 words for each."
    )
    learning_rate: float = Field(3e-4, gt=0, le=1, description="AdamW's peak rate for the encoder.")
    head_learning_rate: float = Field(1e-2, gt=0, le=1, description="AdamW's peak rate for the head.")
    later_rate_scale: float = Field(
        0.15, gt=0, le=1, description="Multiplies the encoder's rate once there is a teacher."
    )
    dropout: float = Field(0.1, ge=0, lt=1, description="Dropout on hidden states.")
    windows: WindowLayout = added_field(
        "sentences", description="What the model reads at once: a sentence, or context across sentences."
    )

    pseudo_label_weight: float = Field(0.0, ge=0, description="Weight of PAP's labels on unmarked tokens.")
    prd_weight: float = Field(0.1, ge=0, description="Weight of prototype-level distillation.")
    kd_weight: float = Field(1.0, ge=0, description="Weight of token-level distillation.")
    freeze_uncovered: bool = Field(
        True, description="A site trains only the head rows of types it annotates."
    )
    head_average: HeadAverage = added_field(
        "sites", description="Average a type's head rows over all sites, or over those that annotate it."
    )
    head_warm_up_steps: int = Field(
        60, ge=0, le=1000, description="Steps for a new type's head rows alone, in its first round."
    )
    review_sentences: int = Field(3000, ge=1, le=100_000, description="Sentences drawn from each generator.")

    # These three shape the initial model, so they are fixed for the life of a federation.
    frozen_layers: int = Field(0, ge=0, description="Lowest encoder layers that are not trained.")
    lora_rank: int = Field(0, ge=0, le=MAX_LORA_RANK, description="Rank of LoRA adapters; 0 for none.")
    keep_head: bool = Field(False, description="Start from the types and head of a token classifier.")


def for_a_new_model(recipe: Recipe, *, width: int) -> Recipe:
    """Return `recipe` with context windows and the rate for its encoder, unless it says otherwise."""
    windows = recipe.windows if "windows" in recipe.model_fields_set else "context"
    return for_an_encoder(recipe.model_copy(update={"windows": windows}), width=width)


def for_an_encoder(recipe: Recipe, *, width: int) -> Recipe:
    """Return `recipe` with the rate for an encoder of hidden size `width`, unless it has a rate or LoRA."""
    if "learning_rate" in recipe.model_fields_set or recipe.lora_rank:
        return recipe
    rate = next(rate for widest, rate in _RATES.items() if width <= widest)
    return recipe.model_copy(update={"learning_rate": rate})


def for_a_budget(recipe: Recipe) -> Recipe:
    """Return `recipe` with LoRA adapters, unless it says otherwise. Noise falls on every trainable number."""
    if "lora_rank" in recipe.model_fields_set:
        return recipe
    return recipe.model_copy(update={"lora_rank": _PRIVATE_LORA_RANK})
