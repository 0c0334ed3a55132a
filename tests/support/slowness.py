"""Which tests `make check` leaves out, and the order in which `make test` starts the files.

A test is slow if it has the `slow` mark, or asks for one of these fixtures.
"""

import pytest

SLOW_FIXTURES = {
    *("checkpoint", "hint_follower", "data"),
    *("postgres", "redis", "processes", "real_server", "s3"),
}
LONGEST = "test_demo_and_faults.py"


def pytest_configure(config):
    config.option.loadscopereorder = False  # Or xdist starts the files with the fewest tests last.


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items):
    for item in filter(_needs_something_slow, items):
        item.add_marker("slow")
    # The quick files go last, so that no process is left with a long one after the other has ended.
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: (item.path.name != LONGEST, item.path not in slow))


def _needs_something_slow(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return SLOW_FIXTURES & {*item.fixturenames} or parameters.get("database") == "postgresql"
