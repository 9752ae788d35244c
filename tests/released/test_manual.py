"""Whoever follows the release's manual today gets the same numbers. More columns are no harm."""

import sys
from concurrent.futures import ThreadPoolExecutor

from released.manual import follow
from released.scenes import restored


def test_the_examples_give_the_same_numbers():
    with restored("manual") as pages, ThreadPoolExecutor(2) as pool:
        runs = {
            name: pool.submit(follow, page["examples"], sys.executable, ".")
            for name, page in pages.items()
        }
        for name, page in pages.items():
            found = runs[name].result()
            assert {what: found.get(what) for what in page["expected"]} == page["expected"], name
