import pkgutil
import shlex

import pytest

from nvlibs_test import cli
from nvlibs_test.cli.main import parse

MODULES = {module.name for module in pkgutil.iter_modules(cli.__path__)}


@pytest.mark.parametrize("module", sorted(MODULES - {"main", "conformance"}))
def test_the_help_shows_examples_that_parse(module, capsys):
    command = module.rstrip("_")
    with pytest.raises(SystemExit):
        parse(["nvlibs-test", command, "--help"])
    examples = capsys.readouterr().out.partition("\nexamples:\n")[2].splitlines()
    assert examples
    for example in examples:
        words = shlex.split(example)
        assert (words[0], parse(words).command) == ("nvlibs-test", command)
