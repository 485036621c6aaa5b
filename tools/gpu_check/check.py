"""`make gpu-check`: everything that needs a GPU, on the host's own packages, in resumable stages.

Call it again with the same --logs until it no longer exits with status 3.
"""

# This module imports only the standard library, so that it can say what the host lacks.
import argparse
import hashlib
import importlib.metadata
import json
import os
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from tools.gpu_check import processes
from tools.gpu_check.logs import Logs
from tools.gpu_check.stages import ROOT, Part, stages
from tools.gpu_check.tally import rows_by_backend, tally

PASSED, FAILED, UNFINISHED, NOTHING_CHECKED = 0, 1, 3, 4
SECONDS = 540  # Leaves room under 10 minutes to stop the last parts and write the logs.
MAX_JOBS = 16  # Each job may take a workspace of 4 GiB.
# A module, and the package that has it.
REQUIRED = {
    "numpy": "numpy",
    "ml_dtypes": "ml_dtypes",
    "google.protobuf": "protobuf",
    "pytest": "pytest",
    "cupy": "cupy-cuda13x",
}
_FIXTURES = "fixtures"  # The part that follows a stage's others.


def run_parts(stage, parts, logs, deadline, jobs):
    """Runs those of `parts` that the host can run and that have not finished before."""
    done = logs.verdicts(stage.name)
    start = time.monotonic()
    spent_before = max((verdict["seconds"] for verdict in done.values()), default=0)
    with tempfile.TemporaryDirectory() as work, ThreadPoolExecutor(jobs) as pool:

        def run(part):
            (folder := Path(work, part.name)).mkdir()
            started = not processes.time_is_up(deadline)
            return part, folder, processes.run(part, folder, deadline) if started else None

        left = [part for part in parts if part.name not in done and not processes.lacking(part)]
        for future in as_completed([pool.submit(run, part) for part in left]):
            part, folder, status = future.result()
            verdict = {"status": status, "seconds": spent_before + time.monotonic() - start}
            logs.keep(stage.name, part.name, folder, None if status is None else verdict)


def record_fixtures(stage, logs, deadline):
    """Records results of real kernels, for the tests that have no GPU."""
    with tempfile.TemporaryDirectory() as folder:
        for number, text in enumerate(logs.read(stage.name, "report.json").values()):
            Path(folder, f"{number}.json").write_bytes(text)
        if any(Path(folder).iterdir()):
            command = (sys.executable, "-m", "tools.gpu_check.recording", folder, "fixture.npz")
            run_parts(stage, [Part(_FIXTURES, command)], logs, deadline, jobs=1)


def parts_left(stage, logs):
    done = logs.verdicts(stage.name)
    return [part for part in stage.parts if part.name not in done and not processes.lacking(part)]


def summarize(stage, logs, say):
    """Returns the stage's exit status."""
    verdicts, left = logs.verdicts(stage.name), parts_left(stage, logs)
    failed = sorted(name for name, verdict in verdicts.items() if verdict["status"])
    found = rows_by_backend(logs.read(stage.name, "report.json").values())
    unfinished = bool(left or (found and _FIXTURES not in verdicts))
    words = [f"failed in {', '.join(failed)}"] if failed else []
    if unfinished:
        words.append(f"unfinished, with {len(left)} of {len(stage.parts)} parts left")
    if verdicts:
        seconds = max(verdicts[name]["seconds"] for name in verdicts if name != _FIXTURES)
        goal = f" (the goal is {stage.goal_seconds} s)" if stage.goal_seconds else ""
        words = [*(words or ["passed"]), f"{seconds:.0f} s{goal}"]
    if absent := sorted({name for part in stage.parts for name in processes.lacking(part)}):
        words.append(f"left out what needs {', '.join(absent)}, which this host lacks")
    say(f"{stage.name}: {'; '.join(words)}")
    for backend, (environment, rows) in found.items():
        say(f"  {backend} {environment.get('version', '')} on {environment.get('device')}")
        for line in tally(rows):
            say(f"    {line}")
    return UNFINISHED if unfinished else FAILED if failed else PASSED


def check(chosen, logs, deadline, jobs, say):
    """Returns the exit status."""
    statuses = set()
    for stage in chosen:
        run_parts(stage, stage.parts, logs, deadline, jobs)
        if not parts_left(stage, logs) and _FIXTURES not in logs.verdicts(stage.name):
            record_fixtures(stage, logs, deadline)
        statuses.add(summarize(stage, logs, say))
    if UNFINISHED in statuses:
        say("The time is up. Run the same command again to go on.")
        return UNFINISHED
    if not any(logs.verdicts(stage.name) for stage in chosen):
        say("Nothing was checked.")
        return NOTHING_CHECKED
    say("Some stages failed." if FAILED in statuses else "Every stage that could run passed.")
    return max(statuses)


def describe_device(library, deadline, say):
    """Starts cuDNN on the GPU. Returns what it found there, or None after saying why not."""
    options = [f"library={library}"] if library else []
    part = Part("device", (sys.executable, "-m", "tools.gpu_check.device", "device.json", *options))
    with tempfile.TemporaryDirectory() as folder:
        status = processes.run(part, Path(folder), deadline)
        if status == 0:
            return json.loads(Path(folder, "device.json").read_text())
        last_line = Path(folder, "output.log").read_text().strip().splitlines()[-1]
        say("The time was up before cuDNN had started." if status is None else last_line)
    return None


def fingerprint(device):
    """Changes with the device, the packages, the product, the cases or the stages."""
    digest = hashlib.sha256(json.dumps(device, sort_keys=True).encode())
    packages = (f"{found.name} {found.version}" for found in importlib.metadata.distributions())
    digest.update(" ".join(sorted(set(packages))).encode())
    for folder in ("nvlibs_test", "tests_data", "tests", "tools"):
        for path in sorted((ROOT / folder).rglob("*")):
            if path.suffix in (".py", ".textproto", ".cu"):
                digest.update(path.read_bytes())
    return digest.hexdigest()


def parse_flags():
    parser = argparse.ArgumentParser(prog="python3 -m tools.gpu_check.check", description=__doc__)
    add = parser.add_argument
    add("--logs", type=Path, required=True, metavar="DIR")
    add("--seconds", type=float, default=SECONDS, help="for this call (default: %(default)s)")
    add("--stage", action="append", choices=[s.name for s in stages()], help="only this stage")
    jobs = min(MAX_JOBS, len(os.sched_getaffinity(0)))
    add("--jobs", type=int, default=jobs, help="processes at a time (default: %(default)s)")
    add("--library", type=lambda text: Path(text).resolve(), help="another libcudnn.so.9")
    flags = parser.parse_args()
    if flags.jobs < 1:
        parser.error("--jobs must be at least 1")
    try:
        flags.logs.mkdir(parents=True, exist_ok=True)
        (flags.logs / "summary.txt").write_text("")
    except OSError as error:
        parser.error(f"cannot write the logs: {error}")
    return flags


def main():
    flags = parse_flags()
    deadline = time.monotonic() + flags.seconds
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: processes.interrupted.set())

    def say(line):
        print(line, flush=True)
        with open(flags.logs / "summary.txt", "a") as summary:
            print(line, file=summary)

    if absent := processes.missing_modules(REQUIRED):
        packages = ", ".join(REQUIRED[name] for name in absent)
        say(f"{sys.executable} lacks {packages}. Install them, or put them on PYTHONPATH.")
    if absent or not (device := describe_device(flags.library, deadline, say)):
        say("Nothing was checked.")
        return NOTHING_CHECKED
    say(f"cuDNN {device['version']} on {device['device']}")
    logs = Logs(flags.logs, fingerprint(device))
    if logs.discarded:
        say("The earlier results were for other code or another device, so this starts again.")
    chosen = [s for s in stages(flags.library) if not flags.stage or s.name in flags.stage]
    return check(chosen, logs, deadline, flags.jobs, say)


if __name__ == "__main__":
    sys.exit(main())
