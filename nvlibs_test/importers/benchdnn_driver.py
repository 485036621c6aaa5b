"""Tells which driver a benchdnn file is for. benchdnn takes that from its command line."""

from collections.abc import Iterable

from nvlibs_test.importers.benchdnn_descriptor import Descriptor, Malformed


def driver_by_geometry(descriptors: Iterable[Descriptor]) -> str | None:
    """The driver that the descriptors of one file point to, or None if they leave it open."""
    suggested = set()
    for number, descriptor in enumerate(descriptors):
        if number == 0 and "oc" not in descriptor.values:
            return "pool"
        # Without an output size, a descriptor is a problem for either driver.
        if any(descriptor.values.get(key) for key in ("od", "oh", "ow")):
            fitting = [driver for driver in ("conv", "deconv") if _is_ordinary(descriptor, driver)]
            if len(fitting) == 1:
                suggested.add(fitting[0])
    return suggested.pop() if len(suggested) == 1 else None


def _is_ordinary(descriptor: Descriptor, driver: str) -> bool:
    """Whether each pad is smaller than the filter, and less than a stride of input goes unused."""
    try:
        axes, outputs = descriptor.geometry(driver)
    except Malformed:
        return False
    for axis, count in zip(axes, outputs):
        windows, size = (axis.size, count) if driver == "deconv" else (count, axis.size)
        after = (windows - 1) * axis.stride + axis.reach - size - axis.before
        if not (0 <= axis.before < axis.reach and -axis.stride < after < axis.reach):
            return False
    return True
