"""The text of each shipped suite that is generated."""

from nvlibs_test.cases.generation import comment, families, generate

_STANDARD_PURPOSE = (
    "The default gate: many small cases, aimed at the corners where kernels go wrong."
)


def generated_suites() -> list[str]:
    return ["standard", *(family.suite.name for family in families().values() if family.suite)]


def suite_text(name: str) -> str:
    if name == "standard":
        purpose = _STANDARD_PURPOSE
        generated = [generate(f.name, f.standard) for f in families().values() if f.standard]
    else:
        purpose, family = next(
            (f.suite.purpose, f) for f in families().values() if f.suite and f.suite.name == name
        )
        generated = [generate(family.name)]
    if left_out := sum(share.over_budget for share in generated):
        raise ValueError(f"{left_out} cases of {name} are over their budget")
    heading = comment(purpose) + comment("Written by `make suites`; see docs/suites.md.")
    return "\n".join([heading, *(share.text for share in generated)])
