from datetime import UTC, datetime, timedelta

import pyarrow as pa

from ewabeam.core.columns import TIME
from ewabeam_jobs.formats.files import find_files
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.inference.checks import Checks
from ewabeam_jobs.inference.roles import survey
from ewabeam_jobs.reading.reader import read_files


def nanos(time):
    time = datetime.fromisoformat(time) if isinstance(time, str) else time
    since = time.replace(tzinfo=time.tzinfo or UTC) - datetime(1970, 1, 1, tzinfo=UTC)
    return since // timedelta(microseconds=1) * 1000


class Result:
    def __init__(self, layout, parts):
        self.layout, self.parts = layout, [rows for rows in parts if rows]
        self.table = pa.Table.from_batches([rows.batch for rows in self.parts], layout.schema)
        self.rejects = [reject for rows in self.parts for reject in rows.rejects]
        self.rejected = [reject.number for reject in self.rejects]
        self.lines = [int(number) for rows in self.parts for number in rows.numbers]
        self.read = sum(rows.read for rows in self.parts)

    def __getitem__(self, name):
        return self.table[name].to_pylist()

    @property
    def times(self):
        return self[TIME]

    @property
    def values(self):
        return self[self.layout.value[0]]

    def notes(self):
        checks = Checks(self.layout)
        for rows in self.parts:
            checks.see(rows)
        return checks.finish()


def read(*inputs, **options):
    files = find_files(inputs)
    layout = survey(files, ReadOptions(**options))
    result = Result(layout, read_files(files, layout))
    result.notes()
    return result
