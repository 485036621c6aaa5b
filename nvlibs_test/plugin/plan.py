"""What a run will do. The controlling pytest validates it once and hands it to every worker."""

import dataclasses
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pytest

from nvlibs_test.cases.loader import CaseFile
from nvlibs_test.core.errors import BadInput
from nvlibs_test.core.flags import settings_from
from nvlibs_test.core.item import Item
from nvlibs_test.core.settings import Settings
from nvlibs_test.fitted.sources import load_cases
from nvlibs_test.plugin.commands import pytest_command, repair_command
from nvlibs_test.plugin.outputs import require_separate_outputs
from nvlibs_test.plugin.shards import Shard
from nvlibs_test.reporting.files import require_writable
from nvlibs_test.reporting.known_file import KnownFile
from nvlibs_test.worker.client import WorkerClient


@dataclass(frozen=True)
class Plan:
    files: list[CaseFile]
    selected: frozenset[str]  # The ids that --gtest_filter and the shard leave.
    shard: Shard | None
    settings: Settings
    run_disabled: bool
    known: KnownFile
    updating: bool
    launcher: str  # The shell command that starts this pytest.
    repair: str | None  # The command that updates the known failures, if there is a file.

    @classmethod
    def of(cls, config: pytest.Config, client: Callable[[], WorkerClient]) -> "Plan":
        """Raises BadInput for a bad file or flag. Only the `fitted` suite calls `client`."""
        option = config.option
        for flag in ("proto_path", "nv_known", "nv_report"):
            if (value := getattr(option, flag)) == "" or (isinstance(value, list) and "" in value):
                raise BadInput(f"--{flag} is empty")
        if option.nv_update_known and not option.nv_known:
            raise BadInput("--nv_update_known needs --nv_known=FILE")
        files = load_cases(option.proto_path, option.nv_suite, client)
        settings, known = settings_from(option), KnownFile()
        if option.nv_known:
            path, updating = Path(option.nv_known), option.nv_update_known
            known = KnownFile.for_run(path, settings.backend, files, updating=updating)
        require_separate_outputs(config, option)
        if option.nv_update_known:
            require_writable(Path(option.nv_known))
        if option.nv_report:
            require_writable(Path(option.nv_report).absolute())

        items = filtered(files, option.gtest_filter or "")
        plan = cls(
            files,
            frozenset(item.id for item in items),
            Shard.from_variables(os.environ, items),
            settings,
            option.gtest_also_run_disabled_tests,
            known,
            option.nv_update_known,
            pytest_command(),
            repair_command(config.invocation_params.args) if option.nv_known else None,
        )
        if not plan.shard:
            return plan
        return dataclasses.replace(plan, selected=plan.shard.share(items, plan.runs))

    @property
    def items(self) -> list[Item]:
        return [item for file in self.files for item in file.items]

    def runs(self, item: Item) -> bool:
        return self.run_disabled or not item.disabled


def filtered(files: Sequence[CaseFile], patterns: str) -> list[Item]:
    """The items that a --gtest_filter leaves.

    Raises BadInput for a positive pattern that matches nothing, if another would hide that.
    """
    items = [item for file in files for item in file.items]
    matches = gtest_filter(patterns)
    kept = [item for item in items if matches(item.id)]
    for pattern in patterns.partition("-")[0].split(":") if kept else ():
        if not any(map(gtest_filter(pattern), (item.id for item in items))):
            raise BadInput(
                f"the --gtest_filter pattern {pattern} matches no id; one is {kept[0].id}"
            )
    return kept


def gtest_filter(patterns: str) -> Callable[[str], bool]:
    """gtest's `A:B-C:D`: ids that match A or B, but neither C nor D. Wildcards are * and ?."""

    def compiled(group: str) -> re.Pattern[str]:
        wildcards = {"*": ".*", "?": ".", ":": "|"}
        return re.compile("".join(wildcards.get(c) or re.escape(c) for c in group), re.DOTALL)

    positive, _, negative = patterns.partition("-")
    wanted, unwanted = compiled(positive or "*"), compiled(negative)
    return lambda item_id: bool(wanted.fullmatch(item_id) and not unwanted.fullmatch(item_id))
