import shutil

import pytest

#: The most that one test needs, with room to spare.
NEEDED_BYTES = 25 * 10**9


@pytest.fixture(autouse=True)
def room(tmp_path_factory):
    """Empty the caches that these tests share, before they fill the disk."""
    shared = tmp_path_factory.getbasetemp()
    if shutil.disk_usage(shared).free < NEEDED_BYTES:
        for name in ("downloads", "uv"):
            shutil.rmtree(shared / name, ignore_errors=True)
