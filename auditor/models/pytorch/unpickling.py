"""Reads a pickle as data. It imports nothing and calls nothing: it only notes what the file asked for."""

import pickletools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from auditor.core import limits

_LITERALS = {
    "INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT", "NONE",
    "STRING", "BINSTRING", "SHORT_BINSTRING", "BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8",
    "UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8",
}  # fmt: skip
_EMPTY: dict[str, Callable[[], Any]] = {
    "EMPTY_LIST": list, "EMPTY_SET": list, "EMPTY_TUPLE": tuple, "EMPTY_DICT": dict,
    "NEWTRUE": lambda: True, "NEWFALSE": lambda: False,
}  # fmt: skip
_PYTHON_2 = {"__builtin__": "builtins", "copy_reg": "copyreg", "commands": "subprocess", "cPickle": "pickle"}


@dataclass(frozen=True)
class Global:
    module: str
    name: str

    def __str__(self) -> str:
        return f"{self.module}.{self.name}"[:120]


class Unbuilt(dict[Any, Any]):
    """An object that was not made. It holds the items and the attributes that the file gave it."""

    def __init__(self, kind: object) -> None:
        super().__init__()
        self.kind = str(kind) if isinstance(kind, Global) else "an object"


class Unpickler:
    """`call` stands in for each call in the file, and `persistent` for each reference to stored data."""

    def __init__(self, call: Callable[[Any, tuple[Any, ...]], Any], persistent: Callable[[Any], Any]) -> None:
        self._call, self._persistent = call, persistent
        self._steps = 0
        self.unbuilt: set[str] = set()

    def load(self, source: Any) -> Any:
        """A damaged file raises ValueError, TypeError or LookupError."""
        stacks: list[list[Any]] = [[]]  # each mark opens another
        memo: dict[Any, Any] = {}
        for opcode, argument, _ in pickletools.genops(source):
            self.spend(1)
            name, stack = opcode.name, stacks[-1]
            if name in _LITERALS:
                stack.append(argument)
            elif name in _EMPTY:
                stack.append(_EMPTY[name]())
            elif name == "MEMOIZE" or name.endswith("PUT"):
                memo[len(memo) if argument is None else _key(argument, memo)] = stack[-1]
            elif name.endswith("GET"):
                stack.append(memo[argument])
            elif name == "MARK":
                stacks.append([])
            elif pickletools.markobject in opcode.stack_before:
                items = stacks.pop()
                self._close_mark(name, argument, items, stacks[-1])
            elif name not in ("PROTO", "FRAME", "STOP"):
                self._operate(name, argument, stack)
        return stacks[-1].pop()

    def spend(self, steps: int) -> None:
        """Copying counts too, since one large value can be used any number of times."""
        self._steps += steps
        if self._steps > limits.PICKLE_STEPS:
            raise ValueError(f"it holds more than {limits.PICKLE_STEPS:,} items")

    def instance(self, kind: object) -> Unbuilt:
        made = Unbuilt(kind)
        self.unbuilt.add(made.kind)
        return made

    def _close_mark(self, name: str, argument: Any, items: list[Any], stack: list[Any]) -> None:
        if name in ("APPENDS", "ADDITEMS"):
            _extend(stack[-1], items)
        elif name == "SETITEMS":
            set_items(stack[-1], items)
        elif name == "DICT":
            stack.append(set_items({}, items))
        elif name in ("TUPLE", "LIST", "FROZENSET"):
            stack.append(tuple(items) if name == "TUPLE" else items)
        elif name == "INST":
            stack.append(self._call(_global(*argument.split(" ", 1)), tuple(items)))
        elif name == "OBJ":
            stack.append(self._call(items[0], tuple(items[1:])))

    def _operate(self, name: str, argument: Any, stack: list[Any]) -> None:
        if name in ("TUPLE1", "TUPLE2", "TUPLE3"):
            stack.append(tuple(_take(stack, int(name[-1]))))
        elif name == "GLOBAL":
            stack.append(_global(*argument.split(" ", 1)))
        elif name == "STACK_GLOBAL":
            stack.append(_global(*_take(stack, 2)))
        elif name == "REDUCE":
            function, arguments = _take(stack, 2)
            stack.append(self._call(function, _as_tuple(arguments)))
        elif name in ("NEWOBJ", "NEWOBJ_EX"):
            kind, arguments, *_ = _take(stack, 2 if name == "NEWOBJ" else 3)
            stack.append(self.instance(kind))
            _extend(stack[-1], list(_as_tuple(arguments)[: limits.CANDIDATES]))  # the fields of a named tuple
        elif name == "BINPERSID":
            stack.append(self._persistent(stack.pop()))
        elif name == "BUILD":
            self._build(stack.pop(), stack[-1])
        elif name == "APPEND":
            items = _take(stack, 1)
            _extend(stack[-1], items)
        elif name == "SETITEM":
            items = _take(stack, 2)
            set_items(stack[-1], items)
        elif name == "POP":
            stack.pop()
        elif name == "DUP":
            stack.append(stack[-1])
        else:
            raise ValueError(f"it uses the pickle instruction {name}")

    def _build(self, state: Any, target: Any) -> None:
        if not isinstance(target, dict):
            raise TypeError(f"it sets the state of a {type(target).__name__}")
        if isinstance(target, Unbuilt):  # the attributes of a plain mapping are not its contents
            for part in state[:2] if isinstance(state, tuple) else [state]:
                attributes = part if type(part) is dict else {}
                self.spend(len(attributes))
                target.update(attributes)


def set_items(target: Any, items: list[Any]) -> Any:
    """`items` are keys and values in turn."""
    if not isinstance(target, dict):
        raise TypeError(f"it sets an item of a {type(target).__name__}")
    for key, value in zip(items[::2], items[1::2], strict=True):
        target[_key(key, target)] = value
    return target


def _key(key: Any, target: dict[Any, Any]) -> Any:
    """Hashing a nested tuple or a crafted number could take any time, and no weight has such a name."""
    return key if isinstance(key, str) or (isinstance(key, int) and abs(key) < 2**32) else f"#{len(target)}"


def _extend(target: Any, items: list[Any]) -> None:
    if isinstance(target, Unbuilt):
        target.update(enumerate(items, len(target)))
    elif isinstance(target, list):
        target += items
    else:
        raise TypeError(f"it appends to a {type(target).__name__}")


def _take(stack: list[Any], count: int) -> list[Any]:
    return [stack.pop() for _ in range(count)][::-1]


def _as_tuple(arguments: Any) -> tuple[Any, ...]:
    if not isinstance(arguments, tuple):
        raise TypeError("the arguments of a call are no tuple")
    return arguments


def _global(module: Any, name: Any) -> Global:
    if not (isinstance(module, str) and isinstance(name, str) and len(module) + len(name) < 1000):
        raise TypeError("it names a class by something other than a name")
    return Global(_PYTHON_2.get(module, module), name)
