from pathlib import Path

from setuptools import find_packages, setup

EXTRAS = {
    "kafka": ["confluent-kafka>=2.6"],
    "mqtt": ["paho-mqtt>=2.1"],
    "xlsx": ["python-calamine>=0.12"],
}
DEV = ["build", "mypy", "pandas", "polars", "pytest", "ruff", "types-PyYAML"]

setup(
    name="ewabeam",
    version="0.1.0",
    description="Per-key exponentially weighted averages on Apache Beam: batch, ETL and stream",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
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
        "pyarrow>=23",
        "pyyaml>=6",
        "tqdm>=4.66",
    ],
    extras_require={**EXTRAS, "dev": DEV + [need for needs in EXTRAS.values() for need in needs]},
    entry_points={
        "console_scripts": [
            "ewabeam = ewabeam_jobs.cli:entry",
            "ewabeam-worker = ewabeam_jobs.cluster.worker:main",
        ]
    },
)
