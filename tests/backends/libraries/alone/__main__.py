"""Shows faults in a library alone: python -m tests.backends.libraries.alone BACKEND FAULT...

Prints one line for each, as soon as it is known. A crash ends the process.
"""

import importlib
import sys

import numpy as np

engine, *faults = sys.argv[1:]
family = "onnx" if engine in ("onnxruntime", "openvino") else engine
module = importlib.import_module(f"{__package__}.with_{family}")
for fault in faults:
    show = getattr(module, fault)
    try:
        found, right = (np.asarray(value).tolist() for value in show(engine))
    except Exception as error:
        found, right = f"{type(error).__name__}: {error}", "a result"
    print(f"{fault} is {'right' if found == right else 'wrong'}: {found} for {right}", flush=True)
