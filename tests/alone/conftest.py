from tests.learning.conftest import base  # noqa: F401
