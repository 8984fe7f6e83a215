"""How to run a release. The gate and the tagger are given the same options, so they run the same graph."""

from typing import Literal

from pydantic import Field

from finer_core.records import Record

Device = Literal["cpu", "cuda"]
DeviceChoice = Literal["auto", "cuda", "cpu"]
PrecisionChoice = Literal["auto", "fp32", "fp16", "int8"]


class EngineOptions(Record):
    """The device, precision and resource limits with which a release is loaded."""

    device: DeviceChoice = Field("auto", description="auto, cuda or cpu. cuda never falls back to the CPU.")
    precision: PrecisionChoice = Field(
        "auto", description="auto, fp32, fp16 (GPU) or int8 (CPU). auto checks the lower one against fp32."
    )
    threads: int = Field(0, ge=0, le=1024, description="CPU threads. 0 means every core that may be used.")
    batch_tokens: int = Field(
        0, ge=0, le=65_536, description="Tokens in one run of the model. 0 means a default for the device."
    )
    gpu_memory_mb: int = Field(
        4096, ge=1, description="The most GPU memory, in MiB, for one loaded model. A swap holds two."
    )
