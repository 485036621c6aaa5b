"""The start of gpu-check: starts cuDNN on the GPU and records what it found there."""

import json
import sys
from pathlib import Path

from nvlibs_test.backends.registry import start_backend
from nvlibs_test.core.errors import BadInput


def main(output, *options):
    try:
        backend = start_backend("cudnn", dict(option.split("=", 1) for option in options))
    except BadInput as error:
        sys.exit(str(error))
    Path(output).write_text(json.dumps(backend.environment(), indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
