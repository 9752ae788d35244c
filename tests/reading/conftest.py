import pytest

from ewabeam_jobs.formats import limits


@pytest.fixture
def save(tmp_path):
    """Write text or bytes to a file, exactly as given."""

    def write(content, name="data.csv", encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return write


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a few hundred rows as much as a large file: many blocks, most of them unsampled."""
    monkeypatch.setattr(limits, "SAMPLE_BYTES", 1024)
    monkeypatch.setattr(limits, "PROBE_BYTES", 64)
    monkeypatch.setattr(limits, "BLOCK_BYTES", 1500)
    monkeypatch.setattr(limits, "CAREFUL_BYTES", 300)
