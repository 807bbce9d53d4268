"""The parsed source of a function, and the names that the function uses.

A file may have been edited since Python read it. So its text counts as a function's source only
if compiling that text gives the function's own code.
"""

import ast
import inspect
import linecache
import pickle
from collections.abc import Iterator
from functools import lru_cache
from types import CellType, CodeType, FunctionType

import cloudpickle

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

#: What `source_of` has found, or has been sent by a process that could read the files.
SOURCES: dict[CodeType, str] = {}


def source_of(code: CodeType) -> str:
    """A function's arguments and body, without comments, layout or docstring.

    It is empty where Python has kept no source, as for `exec` or the methods of a dataclass.
    Defaults and decorators are left out, since they count by the values that they gave.
    """
    if code not in SOURCES:
        SOURCES[code] = _text(node, code) if (node := _definition(code)) else ""
    return SOURCES[code]


def nested(code: CodeType) -> Iterator[CodeType]:
    """This code, and the code of every function and class that is defined within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def names_in(code: CodeType) -> set[str]:
    """The globals, attributes and modules that the code names."""
    return {name for part in nested(code) for name in part.co_names}


@lru_cache(maxsize=4096)
def globals_in(code: CodeType) -> list[str]:
    """The globals and built-in functions that the code names, in alphabetical order."""
    names = names_in(code)
    # cloudpickle tells globals from attributes, and copies a function with only those globals.
    copy = pickle.loads(cloudpickle.dumps(_blank(code, dict.fromkeys(names))))
    # It misses the globals that the body of a class reads.
    classes = [part for part in nested(code) if not part.co_flags & inspect.CO_NEWLOCALS]
    return sorted(names & {*copy.__globals__, *(n for part in classes for n in part.co_names)})


def _blank(code: CodeType, namespace: dict[str, None]) -> FunctionType:
    cells = tuple(CellType() for _ in code.co_freevars)
    return FunctionType(code, {**namespace, "__name__": "__main__"}, closure=cells)


def _text(node: _Definition, code: CodeType) -> str:
    heading = f"# {type(node).__name__}{inspect.signature(_blank(code, {}))}"
    if isinstance(node, ast.Lambda):
        return f"{heading}\n{ast.unparse(node.body)}"
    return "\n".join([heading, *map(ast.unparse, node.body[ast.get_docstring(node) is not None :])])


def _definition(code: CodeType) -> _Definition | None:
    linecache.checkcache(code.co_filename)
    nodes, compiled = _parsed("".join(linecache.getlines(code.co_filename)))
    # Of two lambdas that match, the later one is inside the other.
    matches = (node for node in reversed(nodes) if _defines(node, code))
    return next(matches, None) if code in compiled else None


def _defines(node: _Definition, code: CodeType) -> bool:
    if not isinstance(node, ast.Lambda):
        first = (*node.decorator_list, node)[0]
        return (node.name, first.lineno) == (code.co_name, code.co_firstlineno)
    if (code.co_name, code.co_firstlineno) != ("<lambda>", node.lineno):
        return False
    body = node.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    places = [(line, column) for line, _, column, _ in code.co_positions() if line and column]
    return any(start <= place < end for place in places)


@lru_cache(maxsize=32)
def _parsed(text: str) -> tuple[list[_Definition], set[CodeType]]:
    """The functions that a file or a notebook's cell defines, and the code that it compiles to."""
    try:
        tree = ast.parse(text)
        # A notebook compiles each statement by itself, which can give slightly different code.
        units = [tree, *(ast.Module([statement], []) for statement in tree.body)]
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        compiled = [compile(unit, "", "exec", flags, dont_inherit=True) for unit in units]
    except (SyntaxError, ValueError):
        return [], set()
    nodes = [node for node in ast.walk(tree) if isinstance(node, _Definition)]
    return nodes, {part for code in compiled for part in nested(code)}
