"""The HTML file. The user's text is only in its packed data, which the script shows as text."""

import base64
import gzip
import hashlib
from importlib.resources import files
from string import Template
from typing import Any

import orjson
from plotly.offline import get_plotlyjs

from ewabeam_jobs.report.pictures import Pictures

MAX_BYTES = 9_500_000
_CELLS = 200_000  # about what fits; their cost depends on how many digits the readings need
_SCRIPTS = ("text", "charts", "rules", "layers", "readout", "timeline", "decays", "lists", "page")


def page(facts: dict[str, Any], pictures: Pictures) -> bytes:
    def part(name: str) -> str:
        return files(__package__).joinpath(name).read_text(encoding="utf-8")

    plotly, script = get_plotlyjs(), "\n".join(part(f"{name}.js") for name in _SCRIPTS)
    parts = {
        "style": part("page.css"),
        "script": script,
        "plotly": _packed(plotly.encode()),
        "allowed_scripts": f"{_hash(script)} {_hash(plotly)}",
    }
    template = Template(part("page.html"))
    room = MAX_BYTES - len(template.substitute(parts, data="").encode())
    cells = _CELLS
    while True:
        content = facts | pictures.overall() | {"series": pictures.within(cells)}
        data = _packed(orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY))
        if len(data) <= room:
            return template.substitute(parts, data=data).encode()
        cells = int(cells * 0.9 * room / len(data))


def _packed(content: bytes) -> str:
    return base64.b64encode(gzip.compress(content, 5, mtime=0)).decode()


def _hash(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
