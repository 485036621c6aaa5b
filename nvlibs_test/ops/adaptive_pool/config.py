"""Between a PoolingConfig with an output_size and its problems."""

from typing import cast

from nvlibs_test.core.errors import InvalidProblem
from nvlibs_test.ops.adaptive_pool.problem import AdaptivePoolProblem, AdaptiveRule
from nvlibs_test.ops.operation import Config, Fields
from nvlibs_test.ops.pool import config as pool
from nvlibs_test.schema import nvlibs_test_pb2 as pb


def matches(config: Config) -> bool:
    return len(config.pooling.output_size) > 0


def read(config: Config) -> list[AdaptivePoolProblem]:
    shared = pool.read_shared(config)
    for field, _ in config.pooling.ListFields():
        if field.name in pool.SLIDING_FIELDS:
            raise InvalidProblem(
                f"{field.name} is stated together with output_size, which sets the windows",
                f"pooling.{field.name}",
            )
    rule = cast(AdaptiveRule, pb.AdaptiveRule.Name(config.pooling.adaptive_rule))
    forward = AdaptivePoolProblem.build(output_size=config.pooling.output_size, rule=rule, **shared)
    return pool.in_each_direction(forward, config)


def write(p: AdaptivePoolProblem) -> Fields:
    rule = None if p.rule == "PER_BIN" else p.rule
    return pool.write_around(p, {"output_size": p.output_size, "adaptive_rule": rule})
