"""Run a transform in this process and get a list back."""

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

COLLECTED = {}


def collect(name, element):
    COLLECTED[name].append(element)


def run(build, streaming=False):
    """The elements of each collection that `build(pipeline)` gives, and ewabeam's counters."""
    runner = "BundleBasedDirectRunner" if streaming else "FnApiRunner"
    pipeline = beam.Pipeline(runner, PipelineOptions([], streaming=streaming))
    built = build(pipeline)
    COLLECTED.clear()
    for name, collection in enumerate(built if isinstance(built, tuple) else [built]):
        COLLECTED[name] = []
        _ = collection | f"Collect {name}" >> beam.Map(lambda x, name=name: collect(name, x))
    result = pipeline.run()
    result.wait_until_finish()
    counters = {}
    for counter in result.metrics().query()["counters"]:
        if counter.key.metric.namespace == "ewabeam":
            counters[counter.key.metric.name] = counter.committed
    return *COLLECTED.values(), counters


def stamped(pipeline, triples):
    """(key, seconds, value) triples as pairs with Beam timestamps."""
    return (
        pipeline
        | beam.Create(triples)
        | beam.MapTuple(lambda key, time, x: beam.window.TimestampedValue((key, x), time))
    )
