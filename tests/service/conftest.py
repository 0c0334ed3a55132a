import pytest

from tests.support.training import Training


@pytest.fixture
def training(store, tmp_path):
    """Ask for `database`, and any fixture that sets the environment, before this."""
    return Training(store, tmp_path)
