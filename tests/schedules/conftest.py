import pytest

from tvm_qcom.schedules.hexagon.narrow import Narrow


@pytest.fixture
def without_the_narrow_family(monkeypatch):
    """It would take small layers that are there to test the other forms."""
    monkeypatch.setattr(Narrow, "applies", lambda self, node: False)
