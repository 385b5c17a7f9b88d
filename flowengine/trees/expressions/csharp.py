"""Lower the supported subset of C# to the syntax trees that `compiler` checks."""

import ast
import functools
import math
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NoReturn

import tree_sitter_c_sharp
from tree_sitter import Language, Node, Parser

from flowengine.trees.conversions import condition
from flowengine.trees.expressions import csharp_meanings as meanings
from flowengine.trees.expressions import library
from flowengine.trees.expressions.syntax import USE_A_METHOD, IfPresent, Present, Refused, TheBudget, Trusted
from flowengine.trees.limits import MAX_NESTING

# The grammar parses programs, so the expression is wrapped in one. The line ends close any comment.
_BEFORE, _AFTER = b"_ = (\n", b"\n);"

_CONSTRUCTS = {
    "as_expression": "`as`",
    "assignment_expression": "assignment",
    "is_expression": "`is`",
    "is_pattern_expression": "`is`",
    "query_expression": "LINQ",
    "switch_expression": "`switch`",
    "typeof_expression": "`typeof` outside Enum.Parse",
    "generic_name": "a generic call",
}
_UNCHANGING_CASTS = {
    *("object", "Object", "dynamic", "ActionResponse", "Action", "Func", "Task"),
    *("JObject", "JArray", "JToken", "JValue", "JContainer"),
    *("Dictionary", "IDictionary", "List", "IList", "IEnumerable"),
}
_LINQ = {
    *("Aggregate", "All", "Any", "Average", "Count", "Distinct", "ElementAt", "First", "FirstOrDefault"),
    *("GroupBy", "Last", "LastOrDefault", "Max", "Min", "OrderBy", "Select", "SelectMany", "Single"),
    *("SingleOrDefault", "Skip", "Sum", "Take", "ToArray", "ToDictionary", "ToList", "Where"),
}
_REFLECTION = {"GetType", "GetMethod", "GetProperty", "GetField", "InvokeMember", "CreateInstance"}
_STRING_TESTS = {
    "IsNullOrEmpty": meanings.is_null_or_empty,
    "IsNullOrWhiteSpace": meanings.is_null_or_white_space,
}
_ESCAPES = dict(zip("0abefnrtv\\'\"", "\0\a\b\x1b\f\n\r\t\v\\'\"", strict=True))
_ESCAPE = re.compile(
    r"\\(?:u([0-9a-fA-F]{4})|U(00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4})|x([0-9a-fA-F]{1,4})|(.))"
)


@functools.cache
def _language() -> Language:
    return Language(tree_sitter_c_sharp.language())


def parse(text: str) -> ast.expr:
    """Raises `Refused` for bad syntax, and for any construct outside the subset."""
    source = text.encode()
    root = Parser(_language()).parse(_BEFORE + source + _AFTER).root_node
    lowering = _Lowering(source)
    wrapper = root.descendant_for_byte_range(len(_BEFORE) - 2, len(_BEFORE) + len(source) + 2)
    is_whole = wrapper is not None and wrapper.start_byte == len(_BEFORE) - 2
    if root.has_error or wrapper is None or not is_whole or wrapper.type != "parenthesized_expression":
        if ";" in re.sub(r'"(?:[^"\\]|\\.)*"|\{.*\}', "", text):
            raise Refused(
                "a statement is not allowed", text.rindex(";"), "Write one expression, with no `;`."
            )
        while broken := [child for child in root.children if child.has_error]:
            root = broken[0]
        raise Refused("C# syntax error", lowering.position(root), "Write one C# expression.")
    return lowering.lower(wrapper)


def _call(function: Callable[..., Any], *arguments: ast.expr) -> ast.expr:
    return ast.Call(Trusted(function), list(arguments), [])


def _text(node: Node) -> str:
    return (node.text or b"").decode()


def _parts(node: Node) -> list[Node]:
    return [child for child in node.named_children if child.type != "comment"]


def _field(node: Node, name: str) -> Node:
    child = node.child_by_field_name(name)
    assert child is not None, "the grammar requires it, and the tree has no errors"
    return child


class _Lowering:
    def __init__(self, source: bytes) -> None:
        self._source = source
        self._depth = 0

    def position(self, node: Node) -> int:
        return len(self._source[: max(node.start_byte - len(_BEFORE), 0)].decode(errors="ignore"))

    def lower(self, node: Node) -> ast.expr:
        method = getattr(self, f"_lower_{node.type}", None)
        if method is None:
            plain_name = node.type.removesuffix("_expression").replace("_", " ")
            self._refuse(node, "`new`" if "creation" in node.type else _CONSTRUCTS.get(node.type, plain_name))
        self._depth += 1
        if self._depth > MAX_NESTING:
            self._refuse(node, f"nesting more than {MAX_NESTING} deep")
        lowered: ast.expr = method(node)
        self._depth -= 1
        return lowered

    def _refuse(self, node: Node, construct: str) -> NoReturn:
        raise Refused(f"{construct} is not allowed", self.position(node), USE_A_METHOD)

    def _name(self, node: Node) -> str:
        if node.type != "identifier":
            self._refuse(node, _CONSTRUCTS.get(node.type, f"`{_text(node)}`"))
        name = _text(node).removeprefix("@")
        if name.startswith("_"):
            self._refuse(node, f"the name {name!r}, which starts with an underscore,")
        return name

    def _condition(self, node: Node) -> ast.expr:
        lowered = self.lower(node)
        is_test = node.type == "binary_expression" and _field(node, "operator").type in (
            *("==", "!=", "<", "<=", ">", ">=", "&&", "||"),
        )
        return lowered if is_test else _call(condition, lowered)

    # Literals

    def _lower_parenthesized_expression(self, node: Node) -> ast.expr:
        return self.lower(_parts(node)[0])

    def _lower_null_literal(self, _: Node) -> ast.expr:
        return ast.Constant(None)

    def _lower_boolean_literal(self, node: Node) -> ast.expr:
        return ast.Constant(_text(node) == "true")

    def _lower_integer_literal(self, node: Node) -> ast.expr:
        digits = _text(node).lower().replace("_", "").rstrip("ul")
        return ast.Constant(int(digits, {"0x": 16, "0b": 2}.get(digits[:2], 10)))

    def _lower_real_literal(self, node: Node) -> ast.expr:
        written = _text(node).lower().replace("_", "")
        digits = written.rstrip("fdm")
        if not math.isfinite(float(digits)):
            self._refuse(node, "a number of this size")
        return Trusted(Decimal(digits)) if written.endswith("m") else ast.Constant(float(digits))

    def _lower_string_literal(self, node: Node) -> ast.expr:
        if _text(node)[-1] not in "\"'":
            self._refuse(node, "a UTF-8 string literal")
        return ast.Constant(self._unescape(node, _text(node)[1:-1]))

    _lower_character_literal = _lower_string_literal

    def _lower_verbatim_string_literal(self, node: Node) -> ast.expr:
        return ast.Constant(_text(node)[2:-1].replace('""', '"'))

    def _unescape(self, node: Node, written: str) -> str:
        def character(escape: re.Match[str]) -> str:
            if escape[4] is None:
                return chr(int(escape[1] or escape[2] or escape[3], 16))
            return _ESCAPES.get(escape[4]) or self._refuse(node, f"the escape \\{escape[4]}")

        # C# writes a character beyond the first 65,536 as two escapes.
        halves = _ESCAPE.sub(character, written).encode("utf-16-le", "surrogatepass")
        return halves.decode("utf-16-le", "surrogatepass")

    def _lower_interpolated_string_expression(self, node: Node) -> ast.expr:
        start, quote, *middle, end = node.children
        if _text(quote) != '"':
            self._refuse(node, "a raw string literal")
        pieces: list[ast.expr] = []
        offset = quote.end_byte
        for hole in (*(child for child in middle if child.type == "interpolation"), end):
            # The grammar may count an escaped `{{` into the hole that follows it.
            opening = hole if hole is end else hole.children[0]
            stop = hole.start_byte if hole is end else opening.end_byte - 1
            written = self._source[offset - len(_BEFORE) : stop - len(_BEFORE)].decode()
            written = written.replace("{{", "{").replace("}}", "}")
            verbatim = "@" in _text(start)
            pieces.append(
                ast.Constant(written.replace('""', '"') if verbatim else self._unescape(node, written))
            )
            if hole is not end:
                value, *clauses = (part for part in _parts(hole) if part.type != "interpolation_brace")
                if clauses:
                    self._refuse(clauses[0], "a format specifier")
                pieces.append(_call(library.text, TheBudget(), self.lower(value)))
            offset = hole.end_byte
        return ast.JoinedStr(pieces)

    # Names, members and calls

    def _lower_identifier(self, node: Node) -> ast.expr:
        return ast.Name(self._name(node), col_offset=self.position(node))

    def _lower_predefined_type(self, node: Node) -> ast.expr:
        self._refuse(node.parent or node, f"`{_text(node.parent or node)}`")

    def _owner(self, access: Node) -> ast.expr:
        is_binding = access.type.endswith("binding_expression")
        return Present() if is_binding else self.lower(_field(access, "expression"))

    def _lower_member_access_expression(self, node: Node) -> ast.expr:
        if _static_name(node) == "string.Empty":
            return ast.Constant("")
        name, owner = self._name(_field(node, "name")), self._owner(node)
        if name in ("Length", "Count") and not (isinstance(owner, ast.Name) and owner.id == "Cache"):
            return _call(meanings.size, owner, ast.Constant(name))
        if name == "Result" and _method_name(owner).endswith("Async"):
            return ast.Await(owner)
        return ast.Attribute(owner, name)

    _lower_member_binding_expression = _lower_member_access_expression

    def _lower_element_access_expression(self, node: Node) -> ast.expr:
        keys = self._arguments(node.child_by_field_name("subscript") or node)
        if len(keys) != 1:
            self._refuse(node, "an index with several parts")
        return _call(meanings.item, TheBudget(), self._owner(node), keys[0])

    def _lower_element_binding_expression(self, node: Node) -> ast.expr:
        if node.parent is None or not _inside(node, "conditional_access_expression"):
            self._refuse(node, "a collection expression")
        return self._lower_element_access_expression(node)

    def _lower_conditional_access_expression(self, node: Node) -> ast.expr:
        value, rest = _parts(node)
        return IfPresent(self.lower(value), self.lower(rest), ast.Constant(None))

    def _arguments(self, node: Node, skip: int = 0) -> list[ast.expr]:
        arguments = _parts(node)[skip:]
        for argument in arguments:
            if sum(child.type != "comment" for child in argument.children) != 1:
                self._refuse(argument, "a named, `ref` or `out` argument")
        return [self.lower(_parts(argument)[0]) for argument in arguments]

    def _lower_invocation_expression(self, node: Node) -> ast.expr:
        target, listed = _field(node, "function"), _field(node, "arguments")
        if target.type not in ("member_access_expression", "member_binding_expression"):
            if _text(target) in library.FUNCTIONS:
                self._refuse(node, f"Python's {_text(target)}()")
            return ast.Call(self.lower(target), self._arguments(listed), [])
        static = _static_name(target)
        if static == "Enum.Parse":
            return self._parse_enum(listed)
        if static.startswith("string."):
            return self._string_function(node, static.removeprefix("string."), self._arguments(listed))
        member = _field(target, "name")
        if member.type == "generic_name":
            return self._json_value(target, member, self._arguments(listed))
        name, owner = self._name(member), self._owner(target)
        on_host = isinstance(owner, ast.Name) and owner.id not in ("TreeInput", "Context")
        if name == "GetType" or (name in _REFLECTION and not on_host):
            self._refuse(member, f"reflection ({name})")
        if name in _LINQ and not on_host:
            self._refuse(member, f"LINQ ({name})")
        arguments = self._arguments(listed)
        if name == "ToString" and arguments:
            self._refuse(listed, "a format specifier")
        if name == "ConfigureAwait":
            return owner
        if name == "GetResult" and _method_name(owner) == "GetAwaiter":
            assert isinstance(owner, ast.Call) and isinstance(owner.func, ast.Attribute)
            return ast.Await(owner.func.value)
        return ast.Call(ast.Attribute(owner, name), arguments, [])

    def _string_function(self, node: Node, name: str, arguments: list[ast.expr]) -> ast.expr:
        if name in _STRING_TESTS and len(arguments) == 1:
            return _call(_STRING_TESTS[name], *arguments)
        if name == "Equals" and len(arguments) == 2:
            return _call(meanings.equals, *arguments)
        if name != "Format" or not arguments:
            self._refuse(node, f"string.{name} with {len(arguments)} argument(s)")
        if isinstance(arguments[0], ast.Constant) and meanings.has_format_specifier(str(arguments[0].value)):
            self._refuse(node, "a format specifier")
        return _call(meanings.format_text, TheBudget(), *arguments)

    def _parse_enum(self, listed: Node) -> ast.expr:
        rest = self._arguments(listed, skip=1)
        first = _parts(_parts(listed)[0])[0] if len(rest) in (1, 2) else listed
        if first.type != "typeof_expression":
            self._refuse(listed, "Enum.Parse other than as Enum.Parse(typeof(T), text)")
        return _call(meanings.parse_enum, self._lower_identifier(_field(first, "type")), *rest)

    def _json_value(self, target: Node, member: Node, arguments: list[ast.expr]) -> ast.expr:
        """Json.NET's `token.Value<T>()` and `token.Value<T>(key)`."""
        name, type_list = _parts(member)
        if _text(name) != "Value" or len(arguments) > 1 or len(_parts(type_list)) != 1:
            self._refuse(member, "a generic call")
        owner = self._owner(target)
        value = _call(meanings.item, TheBudget(), owner, *arguments) if arguments else owner
        return self._cast(_parts(type_list)[0], value)

    def _lower_await_expression(self, node: Node) -> ast.expr:
        return ast.Await(self.lower(_parts(node)[0]))

    def _lower_lambda_expression(self, node: Node) -> ast.expr:
        parameters, body = _field(node, "parameters"), _field(node, "body")
        if parameters.type != "parameter_list" or _parts(parameters):
            self._refuse(node, "a lambda with parameters")
        if body.type == "block":
            statements = _parts(body)
            if [each.type for each in statements] != ["return_statement"] or not _parts(statements[0]):
                self._refuse(body, "a statement other than a single `return`")
            body = _parts(statements[0])[0]
        function = ast.Lambda(ast.arguments([], [], None, [], [], None, []), self.lower(body))
        vars(function)["is_async"] = any(_text(child) == "async" for child in node.children)
        return function

    # Operators

    def _lower_cast_expression(self, node: Node) -> ast.expr:
        return self._cast(_field(node, "type"), self.lower(_field(node, "value")))

    def _cast(self, kind: Node, value: ast.expr) -> ast.expr:
        if kind.type == "nullable_type":
            return IfPresent(value, self._cast(_field(kind, "type"), Present()), ast.Constant(None))
        if kind.type == "qualified_name":
            kind = _field(kind, "name")
        name = _text(_parts(kind)[0] if kind.type == "generic_name" else kind)
        if name in meanings.CASTS:
            return _call(meanings.CASTS[name], value)
        if name in _UNCHANGING_CASTS or kind.type == "array_type":
            return value
        return _call(meanings.cast_to_registered, self._lower_identifier(kind), value)

    def _lower_conditional_expression(self, node: Node) -> ast.expr:
        test, then, otherwise = _parts(node)
        return ast.IfExp(self._condition(test), self.lower(then), self.lower(otherwise))

    def _lower_prefix_unary_expression(self, node: Node) -> ast.expr:
        symbol = node.children[0].type
        if symbol not in ("!", "-", "+"):
            self._refuse(node, "a bitwise operator" if symbol == "~" else f"`{symbol}`")
        operand = self.lower(_parts(node)[0])
        if symbol == "!":
            return _call(meanings.negate, operand)
        return _call(meanings.OPERATORS["*"], operand, ast.Constant(-1 if symbol == "-" else 1))

    def _lower_postfix_unary_expression(self, node: Node) -> ast.expr:
        if node.children[-1].type != "!":
            self._refuse(node, f"`{node.children[-1].type}`")
        return self.lower(_parts(node)[0])

    def _lower_binary_expression(self, node: Node) -> ast.expr:
        symbol = _field(node, "operator").type
        if symbol in ("&&", "||"):
            operands = []  # gathered flat, so that a long chain does not count as deep
            while node.type == "binary_expression" and _field(node, "operator").type == symbol:
                operands.append(_field(node, "right"))
                node = _field(node, "left")
            conditions = [self._condition(operand) for operand in (node, *reversed(operands))]
            return ast.BoolOp(ast.And() if symbol == "&&" else ast.Or(), conditions)
        if symbol not in (*meanings.OPERATORS, "+", "??"):
            self._refuse(_field(node, "operator"), f"a bitwise operator ({symbol})")
        left, right = self.lower(_field(node, "left")), self.lower(_field(node, "right"))
        if symbol == "??":
            return IfPresent(left, Present(), right)
        if symbol == "+":
            return _call(meanings.add, TheBudget(), left, right)
        if symbol in ("==", "!=") and isinstance(right, ast.Constant) and isinstance(right.value, str | None):
            return ast.Compare(left, [ast.Eq() if symbol == "==" else ast.NotEq()], [right])
        return _call(meanings.OPERATORS[symbol], left, right)


def _static_name(access: Node) -> str:
    """`System.String.Format` as `string.Format`; empty unless the owner is `string` or `Enum`."""
    owner = access.child_by_field_name("expression")
    if owner is None or owner.end_byte - owner.start_byte > 20:
        return ""
    kind = {"string": "string", "String": "string", "Enum": "Enum"}.get(_text(owner).removeprefix("System."))
    return f"{kind}.{_text(_field(access, 'name'))}" if kind else ""


def _method_name(node: ast.expr) -> str:
    return node.func.attr if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) else ""


def _inside(node: Node, kind: str) -> bool:
    """Whether `node` starts the part after the `?` of a `kind` node."""
    while node.parent is not None and node.parent.start_byte == node.start_byte:
        node = node.parent
    return node.parent is not None and node.parent.type == kind
