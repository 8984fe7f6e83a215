from tests.services.conftest import tiny_base  # noqa: F401
