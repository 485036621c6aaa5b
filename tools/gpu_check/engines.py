"""A part of gpu-check: the engines that plan on the GPU, against those that plan without one.

A difference is recorded and is no failure, since planning without a device is known to miss some.
"""

import contextlib
import json
import sys
from pathlib import Path

from nvlibs_test.backends.cudnn.device import Device
from nvlibs_test.backends.cudnn.graph import CudnnGraphBackend
from nvlibs_test.backends.cudnn.library import Library
from nvlibs_test.backends.cudnn.planning import Planner
from nvlibs_test.backends.cudnn.targets import TARGETS
from nvlibs_test.cases.loader import load_file
from nvlibs_test.core.backend import Unsupported

TARGET = "h100"


def describe(library):
    """The device as cuDNN describes it, in the form that a target takes."""
    device = Device(library, 0)
    description = Planner(library).finalize("DEVICEPROP", HANDLE=device.handle)
    return json.loads(description.values("DEVICEPROP_JSON_REPRESENTATION").rstrip(b"\0"))


def engines(backend, problem):
    with contextlib.suppress(Unsupported):
        return {
            a.name: a.contradiction or {"workspace_bytes": a.workspace_bytes, "notes": a.notes}
            for a in backend.algorithms(problem)
        }
    return {}


def compare(live, planned):
    return {
        "only_live": [name for name in live if name not in planned],
        "only_deviceless": [name for name in planned if name not in live],
        "different": {
            name: planned[name] for name in live if planned.get(name, live[name]) != live[name]
        },
        "live": live,
    }


def main(output, *options):
    options = dict(option.split("=", 1) for option in options)
    description = describe(Library(options.get("library", "")))
    record = {
        "description": description,
        "target": TARGET,
        "target_differs": {k: v for k, v in TARGETS[TARGET].items() if description.get(k) != v},
        "problems": {},
    }
    backends = [CudnnGraphBackend(**options, heuristics=False, target=t) for t in ("", TARGET)]
    try:
        for item in load_file(Path(__file__).with_name("layers.textproto")).items:
            found = compare(*(engines(backend, item.problem) for backend in backends))
            record["problems"][item.id] = found
            print(item.id, *(f"{key} {len(value)}" for key, value in found.items()))
    finally:  # Out of time, too.
        Path(output).write_text(json.dumps(record, indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
