import re
from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent
PACKAGE = (ROOT / "transforms/ewabeam/__init__.py").read_text(encoding="utf-8")

EXTRAS = {
    "delta": ["deltalake>=1.8"],
    "kafka": ["confluent-kafka>=2.6"],
    "metrics": ["prometheus-client>=0.20"],
    "mqtt": ["paho-mqtt>=2.2"],
    "xlsx": ["python-calamine>=0.12"],
    # What Beam YAML needs to start. Beam's own extra would also hold pandas below version 3.
    "yaml": ["docstring-parser>=0.15", "jinja2>=3", "jsonschema>=4.0.1", "pandas>=2.2.2"],
}
DEV = ["build", "mypy", "pytest", "pytest-xdist", "ruff", "selenium", "types-PyYAML"]
DEV += ["duckdb", "pandas", "polars"]  # the references and peers

setup(
    name="ewabeam",
    version=re.search(r'__version__ = "(.+)"', PACKAGE)[1],
    description="Per-key exponentially weighted averages on Apache Beam: batch, ETL and stream",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.11",
    package_dir={"ewabeam": "transforms/ewabeam", "ewabeam_jobs": "pipelines/ewabeam_jobs"},
    packages=find_packages("transforms") + find_packages("pipelines"),
    package_data={"": ["py.typed", "*.java", "*.xml", "*.html", "*.css", "*.js"]},
    install_requires=[
        "apache-beam>=2.79,<2.80",
        "numba>=0.61",
        "numpy>=2",
        "orjson>=3.10",
        "plotly>=6",
        "pyarrow>=23",
        "pyyaml>=6",
        "tqdm>=4.66",
    ],
    extras_require={**EXTRAS, "dev": DEV + [need for needs in EXTRAS.values() for need in needs]},
    entry_points={
        "console_scripts": [
            "ewabeam = ewabeam_jobs.cli:entry",
            "ewabeam-worker = ewabeam_jobs.flink.worker:main",
        ]
    },
)
