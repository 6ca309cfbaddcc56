"""Notices where Python could tell a symbolic number, dtype or tensor from the real thing.

A number that is looked at too closely is made a plain one, under a guard, and the function is run again. The others
are real only in a framework's dialect, so the function is run again in that, or else it is an error.
"""

import re
from types import FunctionType
from typing import Any

from .. import TraceError
from .._dtypes import is_dtype
from .._frameworks import FRAMEWORKS, package_of
from . import blame
from .dialect_choice import choose, framework_of, reconsider
from .dtypes import TracedDType
from .expr import Expr
from .numbers import Number, numbers_in_text
from .outside import Outside
from .shadow import (
    Listener,
    Unknown,
    has_type,
    is_followed,
    is_report,
    leaves,
    module_of,
    name_of,
    receiver_of,
)
from .state import Trace
from .tensor import FIELDS, NO_CLASS, Shape, TracedTensor

# They pass a text on, and let nothing be learnt of it.
_COPYING = {"str", "repr", "format", "join", "list", "tuple", "append", "extend", "strip", "rstrip", "lstrip", "dedent"}
_COPYING |= {"replace", "lower", "upper", "capitalize", "indent"}
_SEARCHING = {"startswith", "find", "index", "count", "get", "match", "search", "fullmatch"}
_QUALIFIED = re.compile(r"(?:torch|paddle)(?:\.?$|\.(?=b?f|u?i|bool))")
_NO_IDENTITY = "a dtype in an op is no one library's, so `is` cannot find it; compare it with =="


class StandIns(Listener):
    def __init__(self, trace: Trace, outside: Outside) -> None:
        self._trace, self._outside = trace, outside
        # The numbers that the next run is to get as plain ones.
        self.to_fix: set[Expr] = set()
        # The dtypes that have been turned into text.
        self._spelt: set[str] = set()

    def identity(self, left: Any, right: Any) -> None:
        self._check_classes([left, right])
        for one, other in (left, right), (right, left):
            is_vague = type(other) is Unknown
            if type(one) is Number and (is_vague or type(other) in (Number, bool, int, float)):
                self._fix([one])
            elif type(one) is Unknown and type(other) is bool:
                self._fix([it for it in leaves([one]) if type(it) is Number and it.expr.kind is bool])
            elif is_dtype(one) and type(one) is not TracedDType:
                if any(type(it) is TracedDType for it in leaves([other])):
                    self._choose([one])
                    self._refuse(_NO_IDENTITY)
            elif type(one) is TracedDType and is_vague:
                self._refuse(_NO_IDENTITY)
        places = {it.location for it in (left, right) if type(it) is TracedTensor and it.location.kind == "argument"}
        if len(places) == 2:
            self._refuse(
                "one plan serves calls whose tensors are the same and calls whose tensors are not; test `is` outside "
                "the op, and pass the answer as a bool parameter"
            )

    def comparison(self, left: Any, right: Any) -> None:
        self._inspect([left, right])

    def membership(self, key: Any, container: Any) -> None:
        self._inspect([key, container])

    def item(self, container: Any, key: Any) -> None:
        if type(container) is str and container in self._spelt and type(key) is slice and key.start in (6, 7):
            self._refuse_qualified(container)
        if has_type(container, dict):
            self._inspect([key, container])
        else:
            self._fix_texts([key, container] if type(container) in (str, Unknown) else [key])

    def attribute(self, owner: Any, name: str) -> None:
        if type(owner) is TracedTensor and name in FIELDS:
            self._refuse(f"`{name}` cannot be traced")
        elif (type(owner) is TracedTensor and name.startswith("__")) or owner is TracedTensor:
            if name == "__module__" or not hasattr(TracedTensor, name):
                self._refuse(NO_CLASS)
        elif type(owner) is Number and name == "__class__":
            self._fix([owner])

    def store(self, owner: Any, key: Any, value: Any) -> None:
        self._fix_texts([key, value] if self._outside.is_known(owner) else [key])

    def use(self, instruction: str, operands: list[Any]) -> None:
        if instruction.startswith(("FORMAT_", "CONVERT_", "BINARY_")):
            self._note_spelling(operands)
        elif instruction.startswith(("GET_ITER", "UNPACK_", "MATCH_KEYS")):
            self._fix_texts([it for it in operands if type(it) in (str, dict) or instruction == "MATCH_KEYS"])

    def call(self, callee: Any, arguments: list[Any]) -> None:
        name, operands = name_of(callee), [receiver_of(callee), *arguments]
        if callee is isinstance:
            self._check_instance(*arguments[:2])
        elif arguments and type(callee) is FunctionType and "registry" in vars(callee):  # `singledispatch`
            self._check_instance(arguments[0], list(vars(callee)["registry"]))
        elif callee is issubclass:
            self._check_classes(arguments)
        elif callee is type or (any(it is type for it in arguments) and not is_followed(callee)):
            self._fix([it for it in leaves(arguments, callee is not type) if type(it) is Number])
        elif name in _COPYING and not (has_type(operands[0], list) and self._outside.is_known(operands[0])):
            self._note_spelling(arguments)
        elif name in _SEARCHING and not is_followed(callee):
            self._inspect(operands)
        elif not (is_followed(callee) or is_report(callee) or package_of(module_of(callee)) in ("oarlock", "triton")):
            self._fix_texts(operands if callee is not len else [it for it in arguments if type(it) is not list])

    def raised(self, error: BaseException) -> None:
        if isinstance(error, Exception) and blame.is_caused_by_tracing(error):
            self._trace.refuse(blame.explain(error))

    def _refuse(self, problem: str) -> None:
        self._trace.refuse(TraceError(f"{self.line}: {problem}"))

    def _choose(self, clues: list[Any]) -> None:
        """Takes the dialect of the framework that these are of."""
        names = [name for name in map(framework_of, clues) if name in ("torch", "paddle")]
        if names and self._trace.dialect.name == "own":
            if len({*names}) > 1:
                reconsider(self._trace)
            choose(self._trace, names[0])

    def _fix(self, numbers: list[Number]) -> None:
        exprs = {number.expr for number in numbers if number.trace is self._trace}
        self._trace.is_stale |= not exprs <= self._trace.choices.fixed
        self.to_fix |= exprs

    def _fix_texts(self, values: list[Any]) -> None:
        for text in leaves(values) if self._trace.formatted else ():
            if type(text) is str:
                self._fix(numbers_in_text(text, self._trace))

    def _inspect(self, operands: list[Any]) -> None:
        """For values that are compared or looked up."""
        self._fix_texts(operands)
        self._check_classes(operands)
        if any(type(it) is str and it.startswith("torch.Size(") for it in leaves(operands)):
            self._refuse("in an op, the text of a shape is a tuple's for every framework; compare the shape itself")
        if not self._spelt:
            return
        for position, operand in enumerate(operands):
            is_text = type(operand) is Unknown or (type(operand) is str and operand in self._spelt)
            others = {it for it in leaves(operands[:position] + operands[position + 1 :]) if type(it) is str}
            for name in {str(it) for it in leaves([operand]) if has_type(it, str)} & self._spelt if is_text else ():
                if name not in others and any(map(_QUALIFIED.match, others)):
                    self._refuse_qualified(name)

    def _note_spelling(self, values: list[Any]) -> None:
        self._spelt.update(str(it) for it in leaves(values) if type(it) is TracedDType)

    def _refuse_qualified(self, name: str) -> None:
        self._refuse(
            f'in an op, the text of a dtype is its bare name, "{name}", for every framework; compare it with that, or '
            "compare the dtype itself with =="
        )

    def _check_classes(self, values: list[Any]) -> None:
        for value in leaves(values):
            if value is TracedTensor or value is TracedDType or (has_type(value, type) and issubclass(value, Shape)):
                self._refuse_class(value)

    def _check_instance(self, value: Any, classes: Any) -> None:
        kinds = [it for it in leaves([getattr(classes, "__args__", classes)]) if has_type(it, type)]
        classes = [it for it in kinds if not any(base.__name__ == "generic" for base in it.__mro__)]
        is_foreign = any(package_of(kind.__module__) in FRAMEWORKS for kind in classes)
        # What a framework's function returns is not known to the shadow, but is among its parts.
        value = value.parts[-1] if type(value) is Unknown and value.parts else value
        if type(value) in (TracedTensor, TracedDType):
            self._choose(classes)
        is_parameter = (
            any("Param" in kind.__name__ for kind in classes) and self._trace.dialect.tensor_class not in kinds
        )
        if (
            (type(value) is TracedTensor and is_foreign and (self._trace.dialect.name == "own" or is_parameter))
            or (type(value) is TracedDType and (is_foreign or str in kinds))
            or (type(value) is Shape and list in kinds and not isinstance(value, tuple(kinds)))
            or (has_type(value, Shape) and any(it.__name__ == "Size" for it in classes) and tuple not in kinds)
        ):
            self._refuse_class(type(value))

    def _refuse_class(self, kind: type) -> None:
        if kind is TracedTensor:
            self._refuse(NO_CLASS)
        elif kind is TracedDType:
            self._refuse("a dtype in an op is of no one library's class; compare it with ==")
        else:
            self._refuse("a shape or a list of ints in an op is a tuple; test it with isinstance(..., tuple)")
