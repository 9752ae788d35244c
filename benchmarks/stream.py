"""Benchmarks of `stream` and `etl`. Each prints its figures as Markdown.

python benchmarks/stream.py [rate kafka_rate latency idle files backlog memory] [--scale 0.1]

The first three and `memory` need the Kafka broker of .ci/install-servers. `rate` installs Bytewax
and Quix Streams into .cache/stream-peers.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import chdir, closing
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl
from confluent_kafka import Consumer, Producer, TopicPartition

from stream_tools import ROOT, START_MILLIS, Kafka, as_messages, ewabeam, readings, running

PEERS = Path(__file__).resolve().with_name("stream_peers")
KEYS = 10_000
PIPE = subprocess.PIPE
PRINTED = ["-o", "-", "--format", "jsonl"]


def peers_python():
    folder = ROOT.resolve() / ".cache" / "stream-peers"
    if not folder.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    python = folder / "bin" / "python"
    install = [python, "-m", "pip", "install", "-q", "--disable-pip-version-check"]
    subprocess.run([*install, "-r", PEERS / "requirements.txt"], check=True)
    return python


def drain(command, frame, stdin=None):
    """Seconds from the start of the process to its last row, which must be right."""
    shutil.rmtree("state", ignore_errors=True)
    started, rows, recent = time.monotonic(), 0, [b""]
    with running(command, stdin=stdin, stdout=PIPE) as process:
        while rows < len(frame):
            recent = [*recent[-1000:], os.read(process.stdout.fileno(), 1 << 20)]
            assert recent[-1], f"{command} ended after {rows} rows"
            rows += recent[-1].count(b"\n")
        seconds = time.monotonic() - started
    last = json.loads(b"".join(recent).splitlines()[-1])
    series = frame.filter(pl.col("sensor") == last["sensor"], pl.col("id") <= last["id"])["temp"]
    assert last["temp_count"] == len(series)
    assert abs(last["temp_ewa"] - series.ewm_mean(alpha=0.1)[-1]) < 1e-9
    return seconds


def with_cpu(run):
    """What `run` returns, and the CPU seconds of the processes that it has waited for."""
    before = sum(os.times()[2:4])
    return run(), sum(os.times()[2:4]) - before


def rate(args):
    python, frame = peers_python(), readings(round(4_000_000 * args.scale), KEYS)
    frame.write_ndjson("in.jsonl")
    bytewax = [python, PEERS / "with_bytewax.py", "state"]
    quix = [python, PEERS / "with_quix.py", "state"]

    def piped(command):
        with running(["cat", "in.jsonl"], stdout=PIPE) as cat:
            return drain(command, frame, cat.stdout)

    def show(source, runs):
        """The first two take turns. Any other is far behind, and runs once."""
        turns = np.array([[with_cpu(run) for _, run in runs[:2]] for _ in range(args.repeats)])
        costs = [*np.median(turns, axis=0), *(with_cpu(run) for _, run in runs[2:])]
        rates = [
            f"{name} {len(frame) / seconds:,.0f} ({cpu:.1f} CPU s)"
            for (name, _), (seconds, cpu) in zip(runs, costs, strict=True)
        ]
        lead = "{:.1f}×, by CPU time {:.1f}×".format(*np.median(turns[:, 1] / turns[:, 0], axis=0))
        print(f"- {len(frame):,} JSON messages from {source}, a second: {', '.join(rates)}; {lead}")

    ours = ewabeam("stream", "-", *PRINTED, "--state", "state")
    show("a pipe", [("ewabeam", lambda: piped(ours)), ("Bytewax", lambda: piped([*bytewax, "-"]))])
    with Kafka(Path.cwd() / "kafka") as kafka:
        topic = kafka.topic()
        kafka.send(topic, as_messages(frame), frame["sensor"].to_list())
        # The peers fold in order of arrival, which is what --wait 0 does.
        ours = ewabeam("stream", kafka.url(topic), *PRINTED, "--state", "state", "--wait", 0)
        commands = {"ewabeam": ours, "Bytewax": [*bytewax, kafka.address, topic]}
        commands |= {} if args.no_quix else {"Quix Streams": [*quix, kafka.address, topic]}
        show("Kafka", [(name, lambda c=c: drain(c, frame)) for name, c in commands.items()])


def produce(kafka, topic, per_second, seconds, first=0):
    """Sends at a steady rate. Each message's id is the clock when it was sent."""
    producer = Producer({"bootstrap.servers": kafka.address, "linger.ms": 2})
    started, sent, total = time.monotonic(), 0, round(per_second * seconds)
    while sent < total:
        due = min(total, round((time.monotonic() - started) * per_second))
        for number in range(first + sent, first + due):
            fields = time.monotonic_ns(), START_MILLIS + number, number * 7919 % KEYS, number % 97
            message = b'{"id":%d,"ts":%d,"sensor":"s%d","temp":%d.5}' % fields
            producer.produce(topic, message, b"%d" % fields[2])
        sent = due
        producer.poll(0)
        time.sleep(0.002)
    assert producer.flush(60) == 0


def versions(args):
    """This ewabeam's Python, and that of --against."""
    return {"": sys.executable} | ({" (the other)": args.against} if args.against else {})


def kafka_rate(args):
    """With the job's own CPU seconds, which a busy machine changes less than its rate."""
    frame = readings(round(2_000_000 * args.scale), KEYS)
    with Kafka(Path.cwd() / "kafka") as kafka:
        for partitions, sink in ((1, "standard output"), (4, "standard output"), (1, "Kafka")):
            source, runs = kafka.topic(partitions), {name: [] for name in versions(args)}
            kafka.send(source, as_messages(frame), frame["sensor"].to_list())
            for name, python in list(versions(args).items()) * args.repeats:
                target, before = kafka.topic(), os.times()
                output = ["-o", kafka.url(target)] if sink == "Kafka" else PRINTED
                words = ewabeam(
                    "stream", kafka.url(source), *output, "--wait", 0, "--state", "state"
                )
                command = [python, *words[1:]]
                if sink == "Kafka":
                    seconds = drain_to_kafka(command, len(frame), results_of(kafka, target))
                else:
                    seconds = drain(command, frame)
                runs[name].append((seconds, sum(os.times()[2:4]) - sum(before[2:4])))
            for name, times in runs.items():
                seconds, cpu = np.min(times, axis=0)
                figures = f"{len(frame) / seconds:,.0f} a second, {cpu:.1f} CPU s"
                print(f"- {len(frame):,} from {partitions} partitions to {sink}{name}: {figures}")


def drain_to_kafka(command, count, results):
    shutil.rmtree("state", ignore_errors=True)
    started = time.monotonic()
    with running(command), closing(results):
        assert sum(1 for _ in islice(results, count)) == count
        return time.monotonic() - started


def latency(args):
    seconds = max(5, 30 * args.scale)
    with Kafka(Path.cwd() / "kafka") as kafka:
        for partitions, sink in ((1, "standard output"), (4, "standard output"), (1, "Kafka")):
            for name, python in versions(args).items():
                found = delays(kafka, python, kafka.topic(partitions), sink, seconds)
                figures = "median {:.0f} ms, p99 {:.0f} ms".format(*np.percentile(found, [50, 99]))
                print(f"- {partitions} partitions to {sink} at 10,000 a second{name}: {figures}")


def delays(kafka, python, source, sink, seconds, per_second=10_000):
    """In milliseconds."""
    target = kafka.topic()
    output = ["-o", kafka.url(target)] if sink == "Kafka" else PRINTED
    command = ewabeam("stream", kafka.url(source), *output, "--wait", 0, "--state", target)
    with running([python, *command[1:]], stdout=PIPE) as process:
        results = results_of(kafka, target) if sink == "Kafka" else process.stdout
        # The first round waits for the job to start and the broker to warm up.
        for first, length in ((0, 5), (5 * per_second, seconds)):
            sending = (kafka, source, per_second, length, first)
            (sender := threading.Thread(target=produce, args=sending)).start()
            found = [
                (time.monotonic_ns() - int(line[6 : line.index(b",")])) / 1e6
                for line in islice(results, round(per_second * length))
            ]
            sender.join()
        results.close()
    assert len(found) == round(per_second * seconds)
    return found


def results_of(kafka, topic):
    settings = {"bootstrap.servers": kafka.address, "group.id": "x", "fetch.wait.max.ms": 10}
    consumer = Consumer(settings)
    consumer.assign([TopicPartition(topic, 0, 0)])
    with closing(consumer):
        while message := consumer.poll(60):
            yield message.value()


def idle(args):
    """The time from writing 100 rows into a running stream to reading their results."""
    medians = {}
    for keys in (1000, round(1_000_000 * args.scale)):
        names = pl.format("sensor-{}", "id").alias("sensor")
        readings(keys, 1).with_columns(names).write_csv("in.csv")
        subprocess.run(ewabeam("batch", "in.csv", "-o", "o.csv", "--state", keys), check=True)
        command = ewabeam("stream", "-", "--wait", 0, "--state", keys)
        with running(command, stdin=PIPE, stdout=PIPE, bufsize=-1) as process:
            times = []
            for step in range(60):
                text = readings(100, keys, keys + 100 * step).write_csv(include_header=not step)
                started = time.monotonic()
                process.stdin.write(text.encode())
                process.stdin.flush()
                assert all(process.stdout.readline() for _ in range(100 + (not step)))
                times.append(time.monotonic() - started)
        medians[keys] = statistics.median(times[10:])
    compare("A commit of 100 rows", "keys", medians)


def files(args):
    medians = {}
    for count in (10, round(10_000 * args.scale)):
        (folder := Path(f"in-{count}")).mkdir()
        command = ewabeam("etl", folder, "-o", f"out-{count}", "--state", f"state-{count}")
        times = []
        for number, frame in enumerate(readings(100 * (count + 5), 100).iter_slices(100), 1):
            frame.write_csv(folder / f"{number:06}.csv")
            if number >= count:
                times.append(timed(command)[0])
        assert len(pl.read_parquet(f"out-{count}")) == 100 * (count + 5)
        medians[count] = statistics.median(times[1:])
    compare("An etl run with one new file", "earlier files", medians)


def compare(what, unit, medians):
    figures = ", ".join(f"{x * 1000:,.0f} ms with {count:,} {unit}" for count, x in medians.items())
    few, many = medians.values()
    print(f"- {what}: {figures} ({many / few:.2f}×)")


def timed(command):
    """Seconds and peak memory in MB. A small parent, since a child inherits its parent's peak."""
    script = (
        "import resource, subprocess, sys, time; started = time.monotonic();"
        "subprocess.run(sys.argv[1:], check=True);"
        "print(time.monotonic() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    seconds, peak = subprocess.check_output([sys.executable, "-c", script, *command]).split()
    return float(seconds), int(peak) / 1024


def backlog(args):
    from inputs import Readings

    rows = round(50_000_000 * args.scale)
    path, figures = Readings(rows).path(), []
    for job, state in (("batch", []), ("etl", ["--state", "state"])):
        runs = []
        for _ in range(args.repeats):
            runs.append(timed(ewabeam(job, path, "-o", "out", *state)))
            assert pl.scan_parquet("out").select(pl.len()).collect().item() == rows
            for folder in ("out", "state"):
                shutil.rmtree(folder, ignore_errors=True)
        figures.append("{} {:.1f} s and {:,.0f} MB".format(job, *min(runs)))
    print(f"- A first run over {rows:,} rows of Parquet: {', '.join(figures)}")


def memory(args):
    per_second, seconds = 1000, args.minutes * 60
    with Kafka(Path.cwd() / "kafka") as kafka:
        topic = kafka.topic()
        sender = threading.Thread(target=produce, args=(kafka, topic, per_second, seconds))
        with running(ewabeam("stream", kafka.url(topic), "-o", "out", "--state", "s")) as process:
            sender.start()
            samples = []
            while sender.is_alive():
                pages = Path(f"/proc/{process.pid}/statm").read_text().split()[1]
                samples.append(int(pages) * os.sysconf("SC_PAGE_SIZE") / 2**20)
                sender.join(1)
            time.sleep(10)
            assert process.poll() is None
    assert len(pl.read_parquet("out")) == round(per_second * seconds)
    fifths = ", ".join(f"{np.median(part):.0f}" for part in np.array_split(samples, 5))
    print(f"- Memory in each fifth of {args.minutes:g} minutes at 1,000 a second: {fifths} MB")


def main():
    known = {run.__name__: run for run in (rate, kafka_rate, latency, idle, files, backlog, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(known))
    parser.add_argument("--scale", type=float, default=1.0, help="the share of the full sizes")
    parser.add_argument("--repeats", type=int, default=3, help="how often rivals take turns")
    parser.add_argument("--no-quix", action="store_true", help="leave out the slowest peer")
    parser.add_argument("--minutes", type=float, default=20.0, help="the length of the memory run")
    parser.add_argument("--against", help="another ewabeam's Python, for kafka_rate and latency")
    args = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    for name in args.names:
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            known[name](args)


if __name__ == "__main__":
    main()
