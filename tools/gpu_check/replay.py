"""Judges what tools.gpu_check.recording kept, with today's reference and bounds."""

import json
from typing import NamedTuple

import numpy as np

from nvlibs_test.cases.loader import load_text
from nvlibs_test.core.arrays import convert
from nvlibs_test.core.backend import Algorithm, Numerics
from nvlibs_test.core.element_types import DOUBLE
from nvlibs_test.numerics.passes import Criteria
from nvlibs_test.ops.conv.passes import passes as conv_passes


class Recording(NamedTuple):
    facts: dict
    arrays: dict


def load_recordings(file):
    with np.load(file) as stored:
        return [
            Recording(
                facts,
                {key.split(".")[1]: stored[key] for key in stored if key.startswith(f"{number}.")},
            )
            for number, facts in enumerate(json.loads(str(stored["index"])))
        ]


def error_over_allowed(recording):
    facts = recording.facts
    (item,) = load_text(facts["case"]).items
    problem = item.problem
    numerics = Numerics(**facts["numerics"])
    algorithm = Algorithm(facts["algo"], numerics, emulated=facts["emulated"])
    first = conv_passes(problem, Criteria.of(item, algorithm))[0]
    bound = first.bound

    arrays = {name: recording.arrays[name].view(getattr(problem, name).dtype) for name in "xwy"}
    found = convert(arrays[problem.result_name], DOUBLE)
    if problem.beta:
        arrays[problem.result_name] = recording.arrays["old"].view(problem.result.dtype)
    blocks = first.expected(problem, arrays)
    return np.max([bound.distances(found[b.box].copy(), b).max() for b in blocks]) / bound.tolerance


def failures_in(recordings):
    return [recording.facts for recording in recordings if not error_over_allowed(recording) <= 1]
