"""One schema, and Delta tables, on a Flink cluster."""

from lakes.tables import DELTA, batch, table_rows, write
from lakes.test_one_schema import ROWS, backfill, check_one_table, later_rows
from resuming.jobs import COLUMNS, batch_of, bits, rows_in, streaming


def test_a_stream_on_flink_goes_on_in_a_backfill_s_folder_from_a_table(flink):
    backfill()
    rows = later_rows()
    write("t", rows[:30])
    flags = ["--wait", "1s", "--summary", "summary.json", "--runner", "flink", "--"]
    with streaming("t", columns=[*COLUMNS, *flags, *flink.beam_args]) as stream:
        stream.until(lambda: len(rows_in()) == 90, 300)
        write("t", rows[30:], schema_mode="merge")
        stream.until_rows(120)
        stream.until_said("no column for 'rssi'")
        stream.stop()
    check_one_table()


def test_a_batch_job_on_flink_goes_from_table_to_table(flink):
    write("t", ROWS)
    flags = [*DELTA, "--partition-by", "day", "--runner", "flink", "--", *flink.beam_args]
    assert batch("t", "out", *flags) == 0
    assert bits(table_rows()) == batch_of(ROWS)
