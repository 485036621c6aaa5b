"""The distinct failures of a run, and the case file that holds them."""

import dataclasses
import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence

from nvlibs_test.cases.writer import case_text
from nvlibs_test.core.flags import flags_for
from nvlibs_test.core.item import Item
from nvlibs_test.core.row import NO_ALGORITHM
from nvlibs_test.reporting.environment import STEERING_VARIABLES, describe_backend, environment
from nvlibs_test.reporting.terminal import shown_check
from nvlibs_test.schema.textproto import printable
from nvlibs_test.search.candidates import complexity, features, traits
from nvlibs_test.search.causes import cause_of
from nvlibs_test.search.client import HANG, Failure, SearchClient, failures
from nvlibs_test.search.shrinking import Finding, Shrinker


class Findings:
    def __init__(self, client: SearchClient) -> None:
        self._client = client
        self.found: list[Finding] = []
        # The finding that each failure of the latest item was assigned to.
        self._latest: list[tuple[Item, Finding]] = []

    def add(
        self,
        failure: Failure,
        origin: str,
        seconds: float,
        report: Callable[[Failure], None] = lambda _: None,
        is_known: Callable[[Finding], bool] = lambda _: False,
    ) -> Finding | None:
        """Shrinks a failure for up to `seconds`. Returns its finding if that is a new one."""
        self._latest = [entry for entry in self._latest if entry[0] == failure.item]
        if any(self._shares(failure, finding) for _, finding in self._latest):
            return None
        if failure.item.twin:
            return self._add_with_twin(failure, origin, seconds, report)
        earlier = [other for other in self.found if not other.failure.item.twin]
        finding = Finding(failure, origin)
        # It is listed before shrinking, so that an interruption keeps it.
        self.found.append(finding)
        finding.cause = cause_of(failure, self._client)
        if alike := next((f for f in earlier if _has_same_cause(f, finding)), None):
            self.found.pop()
            alike.lookalikes += 1
            self._latest.append((failure.item, alike))
            return None
        shrinker = Shrinker(self._client, finding, report)
        shrinker.shrink(seconds)
        if is_known(finding):
            self.found.pop()
            return None
        twin = next((other for other in earlier if _are_twins(finding, other)), None)
        if twin and (twin.minimal or complexity(finding.failure.item) >= _size(twin)):
            twin.repeats += finding.minimal
            twin.lookalikes += not finding.minimal
            self.found.pop()
            self._latest.append((failure.item, twin))
            return None
        if not shrinker.confirm():
            self.found.pop()
            # The call was only slow. Given its time, it may fail in another way.
            rows = self._client.rows(failure.item, failure.row.algo, "proof")
            others = [f for f in failures(failure.item, rows) if f.kind != HANG]
            return self.add(others[0], origin, seconds, report, is_known) if others else None
        self._latest.append((failure.item, finding))
        if twin:  # This time the search got further.
            finding.repeats, finding.lookalikes = twin.repeats + 1, twin.lookalikes
            self.found[self.found.index(twin)] = self.found.pop()
            return None
        return finding

    def _add_with_twin(
        self, failure: Failure, origin: str, seconds: float, report: Callable[[Failure], None]
    ) -> Finding | None:
        """Shrinks the item or its twin if one fails alone, and otherwise keeps the pair whole.

        The state that spoils the pair would also spoil the smaller cases tried after it.
        """
        item, algo, client = failure.item, failure.row.algo, self._client
        finding = Finding(failure, origin)
        if not client.settings.in_process:  # Only a new worker is sure to have kept nothing.
            for single in filter(None, (dataclasses.replace(item, twin=None), item.twin_item)):
                client.start_afresh()
                if alone := client.failure(single, algo):
                    return self.add(alone, origin, seconds, report)
            client.start_afresh()
            finding.alone = client.failure(item, algo, "proof") is not None
        self.found.append(finding)
        self._latest.append((item, finding))
        return finding

    def lookalike(self, failure: Failure, cause: str | None) -> Finding | None:
        """A finding that may explain a failure which has not been shrunk."""
        has = traits(failure.item)
        alike = [f for f in self.found if _covers(f, failure) and f.cause == cause]
        return next((f for f in alike if cause or features(f.failure.item) <= has), None)

    def _shares(self, failure: Failure, finding: Finding) -> bool:
        """Whether a second algorithm that failed on an item fails on the first's minimal case."""
        algo, smallest = failure.row.algo, finding.failure
        if failure.way != smallest.way:
            return False
        if algo not in finding.also:
            there = self._client.failure(smallest.item, algo)
            if not there or there.way != smallest.way:
                return False
            finding.also.append(algo)
        return True

    def text(self, title: str, notes: Sequence[str] = ()) -> str:
        settings = self._client.settings
        variables = [
            f"{v}={shlex.quote(os.environ[v])}" for v in STEERING_VARIABLES if v in os.environ
        ]
        header = [
            title,
            describe_backend(environment(settings, self._client.environment)),
            " ".join(
                [
                    "rerun:",
                    *variables,
                    "pytest --proto_path=FILE",
                    *flags_for(settings, for_pytest=True),
                ]
            ),
        ]
        cases = (
            _comment(*_notes(finding)) + case_text(_labelled(finding.failure, number))
            for number, finding in enumerate(self.found, 1)
        )
        return "\n".join([_comment(*header, *notes), *cases])


def headline(failure: Failure) -> str:
    problem, algo = failure.item.problem, failure.row.algo
    subject = "" if algo == NO_ALGORITHM else f", algorithm {algo}"
    return printable(f"{failure.kind} in {problem.operation} {problem.direction}{subject}")


def _covers(finding: Finding, failure: Failure) -> bool:
    """Whether both fail in one way, in one operation, direction and algorithm."""
    ours, theirs = finding.failure.item.problem, failure.item.problem
    return (
        (ours.operation, ours.direction) == (theirs.operation, theirs.direction)
        and failure.row.algo in (finding.failure.row.algo, *finding.also)
        and failure.way == finding.failure.way
    )


def _size(finding: Finding) -> tuple[int, ...]:
    return complexity(finding.failure.item)


def _has_same_cause(old: Finding, new: Finding) -> bool:
    return new.cause is not None and new.cause == old.cause and _covers(old, new.failure)


def _are_twins(new: Finding, old: Finding) -> bool:
    """Whether both have the same traits, apart from any that unfinished shrinking left over."""
    if not _covers(old, new.failure) or old.cause != new.cause:
        return False
    ours, theirs = traits(new.failure.item), traits(old.failure.item)
    return (
        (ours <= theirs or not new.minimal)
        and (theirs <= ours or not old.minimal)
        and (ours <= theirs or theirs <= ours)
    )


def _labelled(failure: Failure, number: int) -> Item:
    problem = failure.item.problem
    words = f"{problem.operation} {problem.direction} {failure.kind} {number}"
    return dataclasses.replace(failure.item, label=re.sub(r"\W+", "_", words))


def _notes(finding: Finding) -> Iterator[str]:
    failure = finding.failure
    reason = failure.row.reason.partition("\n")[0]
    yield f"{headline(failure)}: [{shown_check(failure.row)}] {reason}"
    if finding.cause:
        yield f"Cause: {finding.cause}."
    if finding.also:
        yield f"Likewise in {', '.join(finding.also)}."
    if failure.item.twin and finding.alone:
        yield "It and its twin each pass alone, so the back end keeps something between calls."
    elif finding.minimal:
        yield f"Needs: {', '.join(sorted(traits(failure.item))) or 'nothing special'}."
    else:
        yield "Not fully shrunk."
    if finding.alone is False:
        yield "It passed in a new worker, so an earlier case or stale memory has a part in it."
    others = [
        f"{count} more {words}"
        for count, words in (
            (finding.repeats, "shrank to the same traits"),
            (finding.lookalikes, "looked like it and went unshrunk"),
        )
        if count
    ]
    yield f"From {'; '.join([finding.origin, *others])}."


def _comment(*lines: str) -> str:
    return "".join(f"# {printable(line)}\n" for line in lines)
