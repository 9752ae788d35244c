"""The job as the peers do it: the plain formulas, with none of ewabeam's checks or ordering."""

import sys

import orjson

BETA = 0.9


def step(state, row):
    ewa, weight, mean, count = state or (0.0, 0.0, 0.0, 0)
    weight = BETA * weight + 1
    count += 1
    ewa += (row["temp"] - ewa) / weight
    mean += (row["temp"] - mean) / count
    row["temp_ewa"], row["temp_mean"], row["temp_count"] = ewa, mean, count
    return (ewa, weight, mean, count), row


def write(rows):
    sys.stdout.buffer.write(b"".join([orjson.dumps(row) + b"\n" for row in rows]))
    sys.stdout.buffer.flush()
