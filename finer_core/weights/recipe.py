"""How sites train. The aggregator's settings choose it, and it travels in each round's plan."""

from pydantic import Field

from finer_core.records import Record


class Recipe(Record):
    epochs: int = Field(2, ge=1, le=50, description="Passes over a site's examples in one round.")
    batch_size: int = Field(16, ge=1, le=1024, description="Sentences in one step.")
    learning_rate: float = Field(2e-4, gt=0, le=1, description="AdamW's peak rate for the encoder.")
    head_learning_rate: float = Field(2e-3, gt=0, le=1, description="AdamW's peak rate for the head.")
