"""Unpickling that executes no code from the file, in time and memory proportional to its size.

Every object of NumPy, Chumpy and SciPy is unpickled as an inert record. `pickled_arrays` then validates the records
that are requested, and converts them to arrays.
"""

import pickle
from collections.abc import Callable
from functools import partial
from typing import IO, Any, ClassVar

MAX_OPCODE_COUNT = 500_000  # an array takes about 30 opcodes, and a number in a list takes one
MAX_ARGUMENT_COUNT = 8
MAX_NAME_LENGTH = 200


class Record:
    """A placeholder for an object of another library, which only stores how it would be built."""

    kind: ClassVar[str] = "object"
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _define_record(kind: str) -> type[Record]:
    return type(kind, (Record,), {"kind": kind, "arguments": ()})


def _reconstruct_record(record_type: type[Record], *_: Any) -> Record:
    return record_type()


_ALLOWED_GLOBALS: dict[tuple[str, str], Callable[..., Record]] = {
    **{("numpy", name): _define_record(name) for name in ("ndarray", "dtype", "_reconstruct", "_frombuffer", "scalar")},
    **{("chumpy", name): _define_record(name) for name in ("Ch", "Select")},
    **{("scipy", f"{a}_{b}"): _define_record(a) for a in ("csc", "csr") for b in ("matrix", "array")},
    **{(a, b): _define_record(b) for a in ("__builtin__", "builtins") for b in ("set", "object", "bytes")},
    **{(module, "_reconstructor"): _reconstruct_record for module in ("copy_reg", "copyreg")},
    ("_codecs", "encode"): _define_record("encode"),
}
_HASHED_OPERANDS = {
    pickle.SETITEM: slice(-2, -1),
    pickle.SETITEMS: slice(None, None, 2),
    pickle.DICT: slice(None, None, 2),
    pickle.ADDITEMS: slice(None),
    pickle.FROZENSET: slice(None),
}
"""The stack entries above the last mark that an opcode uses as dict keys or set members."""


class _RestrictedUnpickler(pickle._Unpickler):
    """The pure-Python unpickler, since the C one cannot be limited: a 10-byte file makes it allocate gigabytes."""

    stack: list[Any]
    memo: dict[int, Any]

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")
        self.opcode_count = 0
        handlers: dict[int, Any] = dict(pickle._Unpickler.dispatch)
        handlers[pickle.BYTEARRAY8[0]] = handlers[pickle.BINBYTES8[0]]  # which does not allocate before it reads
        for opcode in (pickle.INST, pickle.OBJ, pickle.NEWOBJ_EX):
            del handlers[opcode[0]]
        vars(self)["dispatch"] = {
            code: partial(_RestrictedUnpickler._run_opcode, opcode=bytes([code]), handler=handlers.get(code))
            for code in range(256)
        }

    def _run_opcode(self, opcode: bytes, handler: Callable[[Any], None] | None) -> None:
        self.opcode_count += 1
        if self.opcode_count > MAX_OPCODE_COUNT:
            raise pickle.UnpicklingError(f"it has over {MAX_OPCODE_COUNT:,} Python objects instead of NumPy arrays")
        if handler is None:
            raise pickle.UnpicklingError("it is not a pickle of arrays")
        if operands := _HASHED_OPERANDS.get(opcode):
            # Only names are ever looked up, and hashing a nested tuple takes exponential time.
            keys = self.stack[operands]
            self.stack[operands] = [k if isinstance(k, str) and len(k) < MAX_NAME_LENGTH else None for k in keys]
        elif opcode in (pickle.REDUCE, pickle.NEWOBJ) and len(self.stack[-1]) > MAX_ARGUMENT_COUNT:
            raise pickle.UnpicklingError("it builds an object that is not an array")
        elif opcode == pickle.BUILD and not isinstance(self.stack[-2], Record):
            raise pickle.UnpicklingError("it modifies an object that is not an array")
        handler(self)
        if opcode == pickle.PUT and next(reversed(self.memo)) >= 2**32:  # larger integers can be chosen to collide
            raise pickle.UnpicklingError("it has an invalid memo index")

    def find_class(self, module: str, name: str) -> Any:
        module, name = module[:MAX_NAME_LENGTH], name[:MAX_NAME_LENGTH]
        if (key := (module.partition(".")[0], name)) not in _ALLOWED_GLOBALS:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}, and only arrays are read")
        return _ALLOWED_GLOBALS[key]


def load_records(file: IO[bytes]) -> Any:
    """Unpickle plain Python values and `Record`s. Dict keys other than strings become None.

    Raises:
        pickle.UnpicklingError: The file references another global or exceeds a limit. A corrupt file may raise any
            exception.
    """
    try:
        return _RestrictedUnpickler(file).load()
    except (EOFError, MemoryError) as error:  # a length beyond the end of the file causes either
        raise pickle.UnpicklingError("it is truncated") from error
