import json
from pathlib import Path

import pytest


@pytest.fixture
def keeps(request):
    """keeps(name, surface) fails if `surface` lacks or changes an entry of NAME.json.

    With --record-release, the new entries are then added to that file.
    """

    def compare(name, surface):
        record = Path(__file__).with_name(f"{name}.json")
        released = json.loads(record.read_text())
        assert {key: surface.get(key, "gone") for key in released} == released
        if request.config.getoption("--record-release"):
            record.write_text(json.dumps(surface, indent=0, sort_keys=True) + "\n")

    return compare
