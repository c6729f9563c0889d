import pytest
from helpers import rounded_products


@pytest.fixture(autouse=True)
def full_precision():
    """Whatever a test here runs, each of its products must ask for full precision."""
    with rounded_products() as places:
        yield
    assert not places, "A GPU would round these to TF32: put them in a kernel."
