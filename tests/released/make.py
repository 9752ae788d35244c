"""Makes the archives in saved/ with a release's own program.

cd tests && ../.venv/bin/python -m released.make RELEASE/.venv/bin/ewabeam SCENE...
"""

import argparse

from released import make_brokers, make_flink, make_local, manual
from released.making import Release, pack
from released.scenes import place

GROUPS = (make_local, make_brokers, make_flink, manual)
SCENES = {scene.__name__: scene for group in GROUPS for scene in group.SCENES}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Saves what a release leaves on disk.")
    parser.add_argument("release", type=Release, help="the path of its ewabeam program")
    parser.add_argument("scenes", nargs="+", choices=SCENES)
    args = parser.parse_args()
    for name in args.scenes:
        with place(name):
            pack(name, SCENES[name](args.release))
        print("made", name, flush=True)
