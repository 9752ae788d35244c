"""Every benchmark beside its peer, with a check that their results agree."""

import argparse

import file_jobs
import library_calls
from measure import print_header

CASES = file_jobs.CASES | library_calls.CASES

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)} (default: all)")
    parser.add_argument("--scale", type=float, default=1, help="a factor on the number of rows")
    parser.add_argument("--repeats", type=int, default=3, help="turns to take the median of")
    args = parser.parse_args()
    print_header()
    for name in args.cases or CASES:
        CASES[name](args.scale, args.repeats)
