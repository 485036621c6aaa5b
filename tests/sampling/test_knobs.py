from nvlibs_test.sampling.knobs import SIZE, Knob, Knobs, effort, simpler_values

OWN = {"bins": SIZE, "order": Knob("first", halfway={"third": "second"})}


def test_an_operations_own_knobs_are_held_only_away_from_their_simplest():
    knobs = Knobs().declaring(OWN).named({"bins": 1, "order": "third", "batch": 2, "alpha": 1.0})
    assert knobs == {("order", None): "third", ("batch", None): 2}
    assert (knobs.of("bins"), knobs.named({"order": None}).of("order")) == (1, "first")
    assert Knobs().of("order") is None  # Other operations are not affected.


def test_a_named_value_steps_down_through_its_halfway_value():
    knob = OWN["order"]
    assert list(simpler_values(knob, "third")) == ["first", "second"]
    assert effort(knob, "second") < effort(knob, "third")
