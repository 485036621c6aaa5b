"""The graph API's descriptors: typed attributes that are set, finalized and then read."""

import ctypes
from collections.abc import Mapping, Sequence
from ctypes import byref, c_bool, c_char, c_double, c_float, c_int, c_int64, c_void_p
from typing import Any, NamedTuple

from nvlibs_test.backends.cudnn.library import Library

# Names are those of cudnn_graph.h, without CUDNN_BACKEND_, CUDNN_TYPE_ and CUDNN_ATTR_.
KINDS = {
    "POINTWISE": 0,
    "CONVOLUTION": 1,
    "ENGINE": 2,
    "ENGINECFG": 3,
    "ENGINEHEUR": 4,
    "EXECUTION_PLAN": 5,
    "KNOB_CHOICE": 7,
    "KNOB_INFO": 8,
    "OPERATION_CONVOLUTION_FORWARD": 10,
    "OPERATION_CONVOLUTION_BACKWARD_FILTER": 11,
    "OPERATION_CONVOLUTION_BACKWARD_DATA": 12,
    "OPERATION_POINTWISE": 13,
    "OPERATIONGRAPH": 15,
    "VARIANT_PACK": 16,
    "TENSOR": 17,
    "RESAMPLE": 24,
    "OPERATION_RESAMPLE_FWD": 25,
    "OPERATION_RESAMPLE_BWD": 26,
    "DEVICEPROP": 38,
}


class ValueType(NamedTuple):
    number: int
    element: Any


VALUE_TYPES = {
    "HANDLE": ValueType(0, c_void_p),
    "DATA_TYPE": ValueType(1, c_int),
    "BOOLEAN": ValueType(2, c_bool),
    "INT64": ValueType(3, c_int64),
    "FLOAT": ValueType(4, c_float),
    "DOUBLE": ValueType(5, c_double),
    "VOID_PTR": ValueType(6, c_void_p),
    "CONVOLUTION_MODE": ValueType(7, c_int),
    "HEUR_MODE": ValueType(8, c_int),
    "KNOB_TYPE": ValueType(9, c_int),
    "NAN_PROPOGATION": ValueType(10, c_int),  # The header's spelling.
    "NUMERICAL_NOTE": ValueType(11, c_int),
    "POINTWISE_MODE": ValueType(14, c_int),
    "BACKEND_DESCRIPTOR": ValueType(15, c_void_p),
    "BEHAVIOR_NOTE": ValueType(19, c_int),
    "RESAMPLE_MODE": ValueType(21, c_int),
    "PADDING_MODE": ValueType(22, c_int),
    "CHAR": ValueType(24, c_char),
}
_LINK = "BACKEND_DESCRIPTOR"
ATTRIBUTES = {
    "POINTWISE_MODE": (0, "POINTWISE_MODE"),
    "POINTWISE_MATH_PREC": (1, "DATA_TYPE"),
    "POINTWISE_RELU_UPPER_CLIP": (4, "DOUBLE"),
    "POINTWISE_RELU_LOWER_CLIP_SLOPE": (5, "DOUBLE"),
    "POINTWISE_SWISH_BETA": (8, "DOUBLE"),
    "CONVOLUTION_COMP_TYPE": (100, "DATA_TYPE"),
    "CONVOLUTION_CONV_MODE": (101, "CONVOLUTION_MODE"),
    "CONVOLUTION_DILATIONS": (102, "INT64"),
    "CONVOLUTION_FILTER_STRIDES": (103, "INT64"),
    "CONVOLUTION_POST_PADDINGS": (104, "INT64"),
    "CONVOLUTION_PRE_PADDINGS": (105, "INT64"),
    "CONVOLUTION_SPATIAL_DIMS": (106, "INT64"),
    "ENGINEHEUR_MODE": (200, "HEUR_MODE"),
    "ENGINEHEUR_OPERATION_GRAPH": (201, _LINK),
    "ENGINEHEUR_RESULTS": (202, _LINK),
    "ENGINEHEUR_DEVICEPROP": (204, _LINK),
    "ENGINECFG_ENGINE": (300, _LINK),
    "ENGINECFG_KNOB_CHOICES": (302, _LINK),
    "ENGINECFG_WORKSPACE_SIZE": (303, "INT64"),
    "EXECUTION_PLAN_HANDLE": (400, "HANDLE"),
    "EXECUTION_PLAN_ENGINE_CONFIG": (401, _LINK),
    "EXECUTION_PLAN_WORKSPACE_SIZE": (402, "INT64"),
    "EXECUTION_PLAN_DEVICEPROP": (407, _LINK),
    "KNOB_CHOICE_KNOB_TYPE": (600, "KNOB_TYPE"),
    "KNOB_CHOICE_KNOB_VALUE": (601, "INT64"),
    **{
        f"OPERATION_CONVOLUTION_{direction}_{field}": (number, "DOUBLE" if scalar else _LINK)
        for direction, first, tensors in (
            ("FORWARD", 700, ("W", "X", "Y")),
            ("BWD_DATA", 706, ("W", "DX", "DY")),
            ("BWD_FILTER", 712, ("DW", "X", "DY")),
        )
        for number, field in enumerate(("ALPHA", "BETA", "CONV_DESC", *tensors), first)
        for scalar in [field in ("ALPHA", "BETA")]
    },
    "OPERATION_POINTWISE_PW_DESCRIPTOR": (750, _LINK),
    "OPERATION_POINTWISE_XDESC": (751, _LINK),
    "OPERATION_POINTWISE_BDESC": (752, _LINK),
    "OPERATION_POINTWISE_YDESC": (753, _LINK),
    "OPERATION_POINTWISE_ALPHA1": (754, "DOUBLE"),
    "OPERATION_POINTWISE_ALPHA2": (755, "DOUBLE"),
    "OPERATIONGRAPH_HANDLE": (800, "HANDLE"),
    "OPERATIONGRAPH_OPS": (801, _LINK),
    "OPERATIONGRAPH_ENGINE_GLOBAL_COUNT": (802, "INT64"),
    "TENSOR_BYTE_ALIGNMENT": (900, "INT64"),
    "TENSOR_DATA_TYPE": (901, "DATA_TYPE"),
    "TENSOR_DIMENSIONS": (902, "INT64"),
    "TENSOR_STRIDES": (903, "INT64"),
    "TENSOR_VECTOR_COUNT": (904, "INT64"),
    "TENSOR_VECTORIZED_DIMENSION": (905, "INT64"),
    "TENSOR_UNIQUE_ID": (906, "INT64"),
    "TENSOR_IS_VIRTUAL": (907, "BOOLEAN"),
    "VARIANT_PACK_UNIQUE_IDS": (1000, "INT64"),
    "VARIANT_PACK_DATA_POINTERS": (1001, "VOID_PTR"),
    "VARIANT_PACK_WORKSPACE": (1003, "VOID_PTR"),
    "KNOB_INFO_TYPE": (1200, "KNOB_TYPE"),
    "KNOB_INFO_MAXIMUM_VALUE": (1201, "INT64"),
    "KNOB_INFO_MINIMUM_VALUE": (1202, "INT64"),
    "KNOB_INFO_STRIDE": (1203, "INT64"),
    "ENGINE_OPERATION_GRAPH": (1300, _LINK),
    "ENGINE_GLOBAL_INDEX": (1301, "INT64"),
    "ENGINE_KNOB_INFO": (1302, _LINK),
    "ENGINE_NUMERICAL_NOTE": (1303, "NUMERICAL_NOTE"),
    "ENGINE_BEHAVIOR_NOTE": (1305, "BEHAVIOR_NOTE"),
    "ENGINE_DEVICEPROP": (1307, _LINK),
    "RESAMPLE_MODE": (1700, "RESAMPLE_MODE"),
    "RESAMPLE_COMP_TYPE": (1701, "DATA_TYPE"),
    "RESAMPLE_SPATIAL_DIMS": (1702, "INT64"),
    "RESAMPLE_POST_PADDINGS": (1703, "INT64"),
    "RESAMPLE_PRE_PADDINGS": (1704, "INT64"),
    "RESAMPLE_STRIDES": (1705, "INT64"),
    "RESAMPLE_WINDOW_DIMS": (1706, "INT64"),
    "RESAMPLE_NAN_PROPAGATION": (1707, "NAN_PROPOGATION"),
    "RESAMPLE_PADDING_MODE": (1708, "PADDING_MODE"),
    "OPERATION_RESAMPLE_FWD_XDESC": (1710, _LINK),
    "OPERATION_RESAMPLE_FWD_YDESC": (1711, _LINK),
    "OPERATION_RESAMPLE_FWD_IDXDESC": (1712, _LINK),
    "OPERATION_RESAMPLE_FWD_DESC": (1716, _LINK),
    "OPERATION_RESAMPLE_BWD_DXDESC": (1720, _LINK),
    "OPERATION_RESAMPLE_BWD_DYDESC": (1721, _LINK),
    "OPERATION_RESAMPLE_BWD_IDXDESC": (1722, _LINK),
    "OPERATION_RESAMPLE_BWD_DESC": (1725, _LINK),
    "OPERATION_RESAMPLE_BWD_XDESC": (1726, _LINK),
    "OPERATION_RESAMPLE_BWD_YDESC": (1727, _LINK),
    "DEVICEPROP_HANDLE": (2701, "HANDLE"),
    "DEVICEPROP_JSON_REPRESENTATION": (2702, "CHAR"),
}


class Descriptor:
    """Finalized with `attributes`; without them, left empty for cuDNN to fill."""

    def __init__(
        self, library: Library, kind: str, attributes: Mapping[str, Any] | None = None
    ) -> None:
        self._library = library
        self.handle = library.create("cudnnBackendCreateDescriptor", KINDS[kind])
        self._attributes = attributes  # Keeps alive the descriptors that this one points to.
        if attributes is not None:
            for name, value in attributes.items():
                self._set(name, value if isinstance(value, Sequence) else [value])
            library.call("cudnnBackendFinalize", self.handle)

    def values(self, name: str) -> Any:
        """A list, or bytes for text."""
        array = (_value_type(name).element * self._get(name, None))()
        return array[: self._get(name, array)] if len(array) else array[:]

    def value(self, name: str) -> int:
        array = (_value_type(name).element * 1)()
        self._get(name, array)
        return array[0]

    def children(self, name: str, kind: str, limit: int | None = None) -> list["Descriptor"]:
        """cuDNN fills descriptors that the caller has made; by default, as many as it has."""
        count = self._get(name, None) if limit is None else limit
        made = [Descriptor(self._library, kind) for _ in range(count)]
        array = (c_void_p * count)(*(child.handle for child in made))
        return made[: self._get(name, array)] if made else []

    def _set(self, name: str, values: Sequence[Any]) -> None:
        kind = _value_type(name)
        if not values:
            return
        if isinstance(values[0], Descriptor):
            values = [value.handle for value in values]
        elif isinstance(values[0], c_float):
            kind = VALUE_TYPES["FLOAT"]
        array = (kind.element * len(values))(*values)
        self._library.call(
            "cudnnBackendSetAttribute",
            *(self.handle, ATTRIBUTES[name][0], kind.number, len(array), array),
        )

    def _get(self, name: str, array: "ctypes.Array[Any] | None") -> int:
        count = c_int64()
        self._library.call(
            "cudnnBackendGetAttribute",
            *(self.handle, ATTRIBUTES[name][0], _value_type(name).number),
            *(len(array) if array else 0, byref(count), array),
        )
        return count.value


def _value_type(name: str) -> ValueType:
    return VALUE_TYPES[ATTRIBUTES[name][1]]
