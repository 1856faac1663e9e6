#!/usr/bin/env python3
"""Prints the declarations or the definitions of the functions in the C API's table.

Usage: generate.py header|source TABLE
"""

import re
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

# The class behind each kind of handle but expr.
CLASSES = {
    "context": "Context",
    "tensor": "Tensor",
    "tensor_map": "TensorMap",
    "graph": "Recording",
    "scope": "Scope",
    "parameter": "Parameter",
    "initializer": "Initializer",
    "layer": "Layer",
    "recurrent": "Recurrent",
    "optimizer": "Optimizer",
    "onnx": "Onnx",
}
# By type: its parameters in C, and the C++ that takes them. In both, @ is the name in C.
ARGUMENTS = {
    **{
        kind: (f"ebb_{kind} @", f'call.object<{name}>(@, "ebb_{kind}", "@")')
        for kind, name in CLASSES.items()
    },
    "subscope": (
        "ebb_scope @, const char* name",
        'subscope(call.object<Scope>(@, "ebb_scope", "@"), c_name)',
    ),
    "handle": ("ebb_handle @", "@"),
    "expr": ("ebb_expr @", 'call.expr(@, "@")'),
    "expr?": ("ebb_expr @", 'call.optional_expr(@, "@")'),
    "exprs": ("const ebb_expr* @, size_t @_count", 'call.exprs(array(@, @_count, "@"), "@")'),
    "bool": ("int @", "@ != 0"),
    "int": ("int @", "@"),
    "int64": ("int64_t @", "@"),
    "size": ("size_t @", "@"),
    "double": ("double @", "@"),
    "dtype": ("ebb_dtype @", "to_dtype(@)"),
    "string": ("const char* @", 'std::string(not_null(@, "@"))'),
    "string?": ("const char* @", "@"),
    "strings": ("const char* const* @, size_t @_count", 'to_strings(array(@, @_count, "@"), "@")'),
    "shape": ("const int64_t* @, size_t rank", 'to_shape(array(@, c_rank, "@"))'),
    "axes": ("const int64_t* @, size_t @_count", 'Axes(to_vector(array(@, @_count, "@")))'),
    "sizes": ("const int64_t* @, size_t @_count", 'to_sizes(array(@, @_count, "@"), "@")'),
    "integers": ("const int64_t* @, size_t @_count", 'to_vector(array(@, @_count, "@"))'),
    "bytes": ("const void* @, size_t bytes", 'array((const std::byte*)@, c_bytes, "@")'),
    "room": ("void* @, size_t bytes", 'array((std::byte*)@, c_bytes, "@")'),
    "dlpack": ("struct DLManagedTensor* @", 'not_null(@, "@")'),
}
# The same for results, where % is the value.
RESULTS = {
    **{
        kind: (f"ebb_{kind}* @", f'*@ = add_object<{name}>("ebb_{kind}", %)')
        for kind, name in CLASSES.items()
    },
    "borrowed": ("ebb_tensor* @", "*@ = %"),
    "expr": ("ebb_expr* @", "*@ = call.add(%)"),
    "exprs": ("ebb_expr* @, size_t @_count", 'call.add(%, {@, @_count}, "@")'),
    "int64": ("int64_t* @", "*@ = %"),
    "size": ("size_t* @", "*@ = %"),
    "double": ("double* @", "*@ = %"),
    "dtype": ("ebb_dtype* @", "*@ = static_cast<ebb_dtype>(%)"),
    "string": ("const char** @", "*@ = lasting_text(%)"),
    "shape": ("int64_t* @, size_t* rank", "give_shape(%, @, c_rank)"),
    "dlpack": ("struct DLManagedTensor** @", "*@ = %"),
}
ROW = re.compile(r"(\w*)(?:\{(.*?)\})?(\w*)\((.*?)\)(?: -> (.*?))?(?: = (.*))?")
OPTIONS = re.compile(r"([\w:]+)\{(.*)\}")


@dataclass
class Function:
    name: str
    parameters: list[str] = field(default_factory=list)
    statements: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    arguments: dict[str, str] = field(default_factory=dict)  # the types of those for $(...)

    def bind(self, forms: tuple[str, str], name: str) -> str:
        """Adds the parameters in C. In a definition they start with c_, which frees their names."""
        self.parameters += forms[0].replace("@", name).split(", ")
        return forms[1].replace('"@"', f'"{name}"').replace("@", f"c_{name}")

    def take(self, kind: str, name: str) -> None:
        self.statements.append(f"auto&& {name} = {self.bind(ARGUMENTS[kind], name)};")
        self.arguments[name] = kind
        if kind.endswith("?"):
            self.notes.append(f"`{name}` may be {'0' if kind == 'expr?' else 'NULL'}.")

    def take_options(self, struct: str, members: list[str]) -> None:
        self.parameters.append("const ebb_option* options")
        listed = [name for name in members if name not in self.arguments]
        names = ", ".join(f'"{name}"' for name in listed)
        self.statements += [f"{struct} options;", f"const OptionList list(c_options, {{{names}}});"]
        for name in members:
            if name in listed:
                self.statements.append(f'list.read("{name}", options.{name});')
            else:
                value = f"Expr(*{name})" if self.arguments.pop(name) == "expr?" else name
                self.statements.append(f"if ({name}) options.{name} = {value};")
        self.arguments["options"] = struct
        self.notes.append(f"Options, of {struct}: {', '.join(listed)}.")

    def give(self, results: list[list[str]], value: str) -> None:
        inputs = len(self.parameters)
        stores = [self.bind(RESULTS[kind], name) for kind, name in results]
        pointers = [text.split()[-1] for text in self.parameters[inputs:] if "*" in text]
        self.statements += [f'not_null(c_{name}, "{name}");' for name in pointers]
        values = [value]
        if len(results) > 1:
            values = [f"result{i}" for i in range(len(results))]
            self.statements.append(f"auto [{', '.join(values)}] = {value};")
        for store, each in zip(stores or ["%"], values, strict=True):
            self.statements.append(store.replace("%", each) + ";")

    def declaration(self) -> str:
        start = f"ebb_status {self.name}("
        text = start + ", ".join(each.replace(" ", "~") for each in self.parameters) + ");"
        return textwrap.fill(text, 100, subsequent_indent=" " * 4).replace("~", " ")

    def definition(self) -> str:
        parameters = ", ".join(re.sub(r"(\w+)$", r"c_\1", each) for each in self.parameters)
        body = "".join(f"  {line}\n" for line in ["Call call;", *self.statements, "return EBB_OK;"])
        handler = "catch (...) {\n  return report_failure(__func__);\n}"
        return f'extern "C" ebb_status {self.name}({parameters}) try {{\n{body}}} {handler}\n'


def functions_of(row: str) -> Iterator[Function]:
    match = ROW.fullmatch(row)
    if not match:
        sys.exit(f"this is not a row: {row}")
    before, choices, after, arguments, results, body = match.groups()
    for choice in choices.replace(" ", "").split(",") if choices else [""]:
        word, _, callee = choice.partition(":")
        function = Function(f"ebb_{before}{word}{after}")
        for argument in filter(None, arguments.strip().split(", ")):
            if options := OPTIONS.fullmatch(argument):
                function.take_options(options[1], options[2].split())
            else:
                function.take(*argument.split())
        value = (body or f"$({', '.join(function.arguments)})").replace(
            "$", callee or word or before
        )
        listed = [] if results == "void" else (results or "expr result").split(", ")
        function.give([each.split() for each in listed], value)
        yield function


def header_lines(line: str) -> list[str]:
    if line.startswith("=="):
        return [f"// ---- {line[3:]}"]
    if line.startswith("#"):
        return [f"///{line[1:]}"]
    if not line:
        return [line]
    functions = list(functions_of(line))
    notes = textwrap.wrap(" ".join(functions[0].notes), 96)
    return [f"/// {note}" for note in notes] + [each.declaration() for each in functions]


def main() -> None:
    kind, table = sys.argv[1:]
    text = re.sub(r"\n +", " ", Path(table).read_text("utf-8"))
    lines = [line for line in text.splitlines() if not line.startswith("!")]
    if kind == "header":
        print("// The functions of <ebb/ebb_c.h>, which is the header to include. It is generated.")
        print(*(part for line in lines for part in header_lines(line)), sep="\n")
        return
    print("// The functions of the C API, generated from functions.txt.\n#include <ebb/ebb.h>\n")
    for name in ("call", "dlpack", "elements", "files", "layers", "onnx", "options"):
        print(f'#include "c_api/{name}.h"')
    print("\nnamespace ebb::c_api {\n")
    for line in lines:
        if line and line[0] not in "=#":
            print(*(function.definition() for function in functions_of(line)), sep="\n")
    print("}  // namespace ebb::c_api")


if __name__ == "__main__":
    main()
