import pytest

from nighttrain.common.native import NativeUnavailable
from nighttrain.ingest.decode import compiled


@pytest.fixture
def c_decoder():
    if isinstance(reason := compiled.library(), NativeUnavailable):
        if "error:" in str(reason):
            pytest.fail(str(reason))
        pytest.skip(str(reason))


@pytest.fixture(params=["c", "pillow"])
def decoder(request, monkeypatch):
    """Runs a test with the C decoder, and again as on a machine without a compiler."""
    if request.param == "c":
        request.getfixturevalue("c_decoder")
    else:
        monkeypatch.setattr(compiled, "library", lambda: NativeUnavailable("no compiler"))
    return request.param
