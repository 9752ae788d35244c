"""A stream on Flink goes on from the release's savepoint under other options."""

import shutil
from pathlib import Path

from released.scenes import AVERAGES, grow_input, restored
from released.test_savepoints import on
from resuming.jobs import bits, etl, rows_in, streaming


def test_a_stream_continues_as_a_local_job_does(flink):
    changed = [word.replace("30min", "5min") for word in AVERAGES]
    with restored("flink_folder") as facts:
        grow_input()
        before = len(rows_in())
        flags = [*changed, "--on-change", "continue", "--wait", "1s", *on(flink)]
        with streaming("in", *flags, output="new") as stream:
            stream.until(lambda: before + len(rows_in("new")) >= len(facts["expected"]), 300)
            stream.stop()
        earlier = {row["id"] for row in rows_in()}
        header, *lines = Path("in/a.csv").read_text().splitlines(keepends=True)
        shutil.rmtree("state")
        shutil.rmtree("in")
        Path("in").mkdir()
        for is_earlier, options in (True, AVERAGES), (False, changed):
            some = [line for line in lines if (line.split(",")[0] in earlier) == is_earlier]
            Path(f"in/{is_earlier}.csv").write_text("".join([header, *some]))
            assert etl(*options, "--on-change", "continue", output=f"local-{is_earlier}") == 0
        assert bits(rows_in("new")) == bits(rows_in("local-False"))
