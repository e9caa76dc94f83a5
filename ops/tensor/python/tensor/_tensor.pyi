import enum
from typing import Any, Protocol, type_check_only

from numpy.typing import DTypeLike, NDArray
from typing_extensions import disjoint_base

@type_check_only
class _NativeType(type): ...

@type_check_only
class _SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...

class DataType(enum.Enum):
    DT_FLOAT = 0
    DT_FLOAT16 = 1
    DT_INT8 = 2
    DT_INT32 = 3
    DT_UINT8 = 4
    DT_INT16 = 6
    DT_UINT16 = 7
    DT_UINT32 = 8
    DT_INT64 = 9
    DT_UINT64 = 10
    DT_DOUBLE = 11
    DT_BOOL = 12
    DT_STRING = 13
    DT_BF16 = 27

@disjoint_base
class TensorDesc(metaclass=_NativeType):
    def __init__(self, dtype: DataType, shape: list[int] | tuple[int, ...]) -> None: ...
    @property
    def dtype(self) -> DataType: ...
    @property
    def shape(self) -> list[int]: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

@disjoint_base
class Tensor(metaclass=_NativeType):
    def __init__(
        self, data: NDArray[Any] | Tensor | _SupportsDLPack, tensor_desc: TensorDesc | None = None
    ) -> None: ...
    @property
    def tensor_desc(self) -> TensorDesc: ...
    @property
    def device(self) -> str: ...
    def numpy(self, copy: bool = False) -> NDArray[Any]: ...
    def to(self, device: str) -> Tensor: ...
    def __array__(
        self, dtype: DTypeLike | None = None, copy: bool | None = None
    ) -> NDArray[Any]: ...
    def __setstate__(self, state: tuple[Any, ...]) -> None: ...
    def __dlpack__(
        self,
        *,
        stream: None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
