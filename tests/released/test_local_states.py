"""Today's code goes on from the states and output folders of the release."""

import pyarrow as pa
import pytest

import ewabeam
from released.scenes import AVERAGES, check_output, grow_input, restored, stream_to_the_end
from resuming.jobs import bits, etl, rejects, rows_in


def test_a_stream_folds_the_rows_that_waited():
    with restored("waiting_rows") as facts:
        grow_input()
        stream_to_the_end(facts, "in")


@pytest.mark.parametrize("idle_run", [False, True], ids=["at once", "after an idle run"])
@pytest.mark.parametrize(
    ("scene", "rejected"),
    [("backfill", []), ("history", ["broken"]), ("cp1252", []), ("utf16", [])],
)
def test_etl_takes_only_what_is_new(scene, rejected, idle_run):
    with restored(scene) as facts:
        flags = AVERAGES + facts.get("flags", [])
        if idle_run:
            before = bits(rows_in())
            assert etl(*flags) == 0
            assert bits(rows_in()) == before
        grow_input()
        assert etl(*flags) == 0
        assert [reject["raw"] for reject in rejects()] == rejected
        check_output(facts)


def test_a_smoother_goes_on_and_is_saved_again():
    with restored("smoother") as facts:
        rows = pa.Table.from_pylist(facts["later"])
        smoother = ewabeam.Smoother.load("state")
        found = smoother.update(rows[:3]).to_pylist()
        smoother.save("state")
        found += ewabeam.Smoother.load("state").update(rows[3:]).to_pylist()
        assert bits(found) == facts["expected"]
