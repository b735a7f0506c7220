from data.conftest import flags  # noqa: F401
