from pathlib import Path

import pytest

pytest_plugins = ["servers.fixtures"]

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def shared():
    """The folder of real files and right answers that may stand beside the checkout."""
    folder = ROOT.parent / "shared"
    if not (folder / "cases.json").exists():
        pytest.skip("the folder of real files is not beside the checkout")
    return folder
