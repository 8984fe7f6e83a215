"""Checks for the packages that the base install leaves out."""

from importlib.util import find_spec

from finer_core.errors import FinerError

NODE_PACKAGES = ("torch", "transformers", "opacus", "onnx", "onnxruntime")


def missing_extra(package: str) -> FinerError:
    """Return the error that says which extra to install to get `package`."""
    return FinerError(
        f"this command needs {package}, which the base install leaves out. Install FINER with its `cpu` "
        "extra (pip install '.[cpu]' in a clone), or with `gpu` on a host that has an NVIDIA GPU."
    )


def require_scoring_packages(*more: str) -> None:
    """Raise FinerError unless an aggregator can export and run a model that also needs `more`.

    Nothing is imported.
    """
    for package in ("onnx", "onnxruntime", *more):
        if find_spec(package) is None:
            if package == "torch":
                raise missing_extra(package)
            raise FinerError(
                f"a check set needs {package}, which the base install leaves out. Install FINER with its "
                "`check` extra (pip install '.[check]' in a clone)."
            )


def require_node_packages() -> None:
    """Raise FinerError unless every package that a node needs is installed. None is imported."""
    for package in NODE_PACKAGES:
        if find_spec(package) is None:
            raise missing_extra(package)
