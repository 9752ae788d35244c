"""Every benchmark beside its peer, with a check that their results agree."""

import argparse
import compileall
import subprocess
import sys
from pathlib import Path

import cores
import ewabeam
import ewabeam_jobs
import file_jobs
import library_calls
import rebuild
import sensor_stats
from measure import print_header

CASES = file_jobs.CASES | cores.CASES | library_calls.CASES | sensor_stats.CASES | rebuild.CASES
# These print their own tables.
SCRIPTS = ("stream", "stream_costs", "alerts", "scrape", "flink", "delta")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    known = [*CASES, *SCRIPTS]
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(known)} (default: all)")
    parser.add_argument("--scale", type=float, default=1, help="a factor on the number of rows")
    parser.add_argument("--repeats", type=int, default=3, help="turns to take the median of")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(known):
        parser.error(f"no such case: {', '.join(unknown)}")
    for package in (ewabeam, ewabeam_jobs):  # as pip does for the peers
        compileall.compile_dir(package.__path__[0], quiet=1)
    chosen = args.cases or known
    if set(chosen) & set(CASES):
        print_header()
    for name in sorted(chosen, key=SCRIPTS.__contains__):
        if name in CASES:
            CASES[name](args.scale, args.repeats)
        else:
            print(flush=True)
            script = Path(__file__).with_name(f"{name}.py")
            subprocess.run([sys.executable, script, f"--scale={args.scale}"], check=True)


if __name__ == "__main__":
    main()
