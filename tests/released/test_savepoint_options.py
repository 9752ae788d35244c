"""The transforms go on from a Flink savepoint under other options."""

import json
import sys
from pathlib import Path

import pandas as pd

from ewabeam import Smoother
from released import user_job, user_pipeline
from released.scenes import restored


def test_the_transforms_continue_under_other_options(flink):
    changes = {"halflife": "5min", "window": 2, "on_change": "continue"}
    with restored("flink_transforms"):
        Path("changes.json").write_text(json.dumps(changes))
        Path("later/2.json").rename("steps/2.json")
        steps = [json.loads(file.read_bytes())["rows"] for file in sorted(Path("steps").iterdir())]
        columns = user_pipeline.Reading._fields
        rows = pd.DataFrame([row for step in steps for row in step], columns=columns)
        old = {name: x for name, x in user_pipeline.AVERAGES.items() if name != "buckets"}
        smoother = Smoother(**user_pipeline.COLUMNS, **old, late="mark")
        folded = [smoother.update(rows[: len(steps[0])])]
        smoother.save("state")
        folded.append(Smoother.load("state", late="mark", **changes).update(rows[len(steps[0]) :]))
        fields = ["sensor", "seconds", "late", *(f"temp_{stat}" for stat in user_pipeline.STATS)]
        table = pd.concat(folded)[fields].astype(object)
        expected = sorted(map(json.dumps, table.where(table.notna(), None).to_numpy().tolist()))

        user_job.run_until(flink, sys.executable, len(rows), user_job.from_savepoint())
        flink.cancel_all()
        assert user_job.results() == dict.fromkeys(user_job.TRANSFORMS, expected)
