"""Writes random structured programs. Each is a generator that notes, in a trace, all that it does."""

import random

PRELUDE = """
from tests.workflows.probes import Ask, Box, Truth, context_of, note, quiet, show
from flowengine import pause
G = 0
MISSING = object()

def bump():
    global G
    G += 1
    return G
"""
NUMBERS = "abcd"
ERRORS = ["ValueError", "KeyError", "OSError"]


class Writer:
    """One module: `child` and `main`. The same seed gives the same program with `yield` or with `await`."""

    def __init__(self, seed, use_await=False):
        self.random = random.Random(seed)
        self.use_await = use_await
        self.count = 0
        self.may_pause = True
        self.may_nest = False

    def module(self):
        child = self.function("child", "a, xs", 1)
        self.may_nest = True
        return PRELUDE + child + self.function("main", "a=1, xs=None", self.pick(2, 2, 3))

    def function(self, name, parameters, depth):
        self.nested = False
        head = [
            "global G",
            "xs = [1, 2, 3] if xs is None else xs",
            "b, c = 2, 3",
            "ys, table, box, mark = xs, {1: 2, 3: 4}, Box(0), MISSING",
            "def add(n):",
            "    nonlocal c",
            "    c += n",
            "    return c",
        ]
        if self.random.random() < 0.8:
            head.append("d = 4")
        # Now and then everything is live to the end; otherwise liveness has to be exact.
        tail = "a, b, c, xs, ys is xs, table, box, mark is MISSING" if self.random.random() < 0.4 else "0"
        body = [*head, *self.block(depth, False, True), f"return {self.ask()}, {tail}", "d = 0"]
        start = "async def" if self.use_await else "def"
        return "\n".join(["", f"{start} {name}({parameters}):", *indent(body), ""])

    def pick(self, *choices):
        return self.random.choice(choices)

    def fresh(self):
        self.count += 1
        return self.count

    def pause(self, step):
        return f"(await pause({step}))" if self.use_await else f"(yield {step})"

    def ask(self, depth=0):
        if not self.may_pause:
            return str(self.random.randrange(4))
        if self.may_nest and not self.nested and self.random.random() < 0.1:
            self.nested = True
            return self.pause(f"child({self.number(depth)}, xs)") + "[0]"
        given = self.number(depth) if self.random.random() < 0.7 else "xs"
        return self.pause(f'Ask("p{self.fresh()}", {given})')

    def without_pauses(self, write, *arguments):
        before, self.may_pause = self.may_pause, False
        try:
            return write(*arguments)
        finally:
            self.may_pause = before

    def number(self, depth):
        if depth <= 0:
            return self.pick(*NUMBERS, *NUMBERS, "G", "1", "0", "box.value", "len(ys)", "bump()", "add(1)")

        def n():
            return self.number(self.random.randrange(depth))

        return self.pick(
            lambda: self.ask(depth - 1),
            lambda: self.ask(depth - 1),
            lambda: self.ask(depth - 1),
            lambda: f"({n()} {self.pick('+', '-', '%')} {self.ask()})",
            lambda: f"({n()} + {n()})",
            lambda: f"({n()} {self.pick('and', 'or')} {n()} {self.pick('and', 'or')} {self.ask()})",
            lambda: f"({n()} if {self.test(depth - 1)} else {n()})",
            lambda: f"note({self.fresh()}, {n()})",
            lambda: f"({self.pick('a', 'b', 'c')} := {n()})",
            lambda: f"show({n()}, *xs, {n()}, key={n()})",
            lambda: f"show(*xs, key={self.ask()})",
            lambda: f"show(**{{'k': {n()}}}, other={self.ask()})",
            lambda: f"show([{n()}, *xs, {self.ask()}], {{{n()}: {n()}, **table, 9: {self.ask()}}})",
            lambda: f"show(f'''{{xs}} {{ {self.number(0)}!r:>3}} {{ {self.ask()} }}''')",
            lambda: f"show(xs[{n()} : {self.ask()}])",
            lambda: f"table.get({n()}, {self.ask()})",
            lambda: f"box.plus({self.ask()})",
            lambda: f"int({n()} < {self.ask()} <= {self.without_pauses(n)})",
            lambda: f"sum([a + v for v in xs[:{self.ask()}]])",
            lambda: self.comprehension(),
        )()

    def comprehension(self):
        if not self.use_await:
            return "sum(v * b for v in xs)"
        inner = self.pick("a + {} for a in xs[:2] if a != {}", "v * {} for v in (1, 2) for b in range({})")
        form = self.pick("[{}]", "{{{}}}", "{{b: {}}}")
        return f"sum({form.format(inner.format(self.ask(), self.pick('2', '1')))})"

    def test(self, depth):
        def truth():
            return f"Truth({self.number(depth)})"

        return self.pick(
            lambda: f"{self.number(depth)} % 2",
            lambda: f"{self.number(depth)} > 1",
            lambda: f"({truth()} {self.pick('and', 'or', 'and not')} {truth()})",
        )()

    def block(self, depth, in_loop, may_return):
        count = self.pick(1, 1, 2, 3)
        return [line for _ in range(count) for line in self.statement(depth, in_loop, may_return)]

    def statement(self, depth, in_loop, may_return):
        if depth <= 0 or self.random.random() < 0.4:
            return self.simple(in_loop, may_return)

        def under(head, in_loop=in_loop, may_return=may_return, first=()):
            return [head, *indent([*first, *self.block(depth - 1, in_loop, may_return)])]

        def maybe(*arguments, **keywords):
            return under(*arguments, **keywords) if self.random.random() < 0.4 else []

        kind = self.pick("if", "for", "for", "while", "try", "try", "try", "match", "with")
        if kind == "if":
            return under(f"if {self.test(2)}:") + maybe(f"elif {self.test(1)}:") + maybe("else:")
        if kind == "for":
            return under(f"for {self.loop_head()}:", True) + maybe("else:")
        if kind == "while":
            counter = f"n{self.fresh()}"
            head = f"while ({counter} := {counter} + 1) < 4 and {self.test(1)}:"
            return [f"{counter} = 0", *under(head, True), *maybe("else:")]
        if kind == "match":
            cases = under("case [0, b]:") + under("case [a, *_] if a > 1:") + maybe("case _:")
            return [f"match [{self.number(1)}, {self.number(1)}]:", *indent(cases)]
        if kind == "with":
            return self.without_pauses(under, "with quiet():")
        lines, handlers = under("try:"), self.random.randrange(3)
        for caught in self.random.sample([*ERRORS, "(ValueError, NameError)", "Exception"], handlers):
            if self.random.random() < 0.5:
                lines += under(f"except {caught}:")
            else:
                lines += [*under(f"except {caught} as e:"), "    note('caught', context_of(e))"]
        lines += maybe("else:") if handlers else []
        if not handlers or self.random.random() < 0.5:
            lines += [*under("finally:", False, False), "    note('handling', context_of())"]
        return lines

    def loop_head(self):
        return self.pick(
            lambda: f"a in range({self.number(1)} % 3)",
            lambda: "b in xs",
            lambda: "d in reversed(ys)",
            lambda: "a, b in enumerate(xs, 1)",
            lambda: "a, (b, d) in zip(range(2), enumerate(ys))",
            lambda: f"a, b in zip(xs, (1, 2, {self.ask()}), strict=True)",
            lambda: "a, b in table.items()",
            lambda: "b in table.values()",
            lambda: "a in {1, 2}",
            lambda: "box.value in b'ab'",
        )()

    def simple(self, in_loop, may_return):
        def sometimes(statement):
            return f"if {self.test(0)}: {statement}"

        choices = [
            lambda: f"{self.pick(*NUMBERS)} = {self.number(2)}",
            lambda: f"{self.pick(*NUMBERS)} = {self.ask(1)}",
            lambda: f"{self.pick(*NUMBERS, 'G', 'box.value', 'table[1]', 'ys[0]')} += {self.number(2)}",
            lambda: f"note({self.fresh()}, {self.number(3)})",
            lambda: self.ask(1),
            lambda: f"if len(xs) < 5: xs.append({self.number(1)})",
            lambda: sometimes(self.pick("ys.pop()", "del d", "table[5] = 6", "ys = list(xs)", "mark = None")),
            lambda: sometimes(f"raise {self.pick(*ERRORS)}({self.number(1)})"),
        ]
        if in_loop:
            choices += [lambda: sometimes("break"), lambda: sometimes("continue")] * 2
        if may_return:
            choices.append(lambda: sometimes(f"return {self.number(1)}, xs"))
        return [self.pick(*choices)()]


def indent(lines):
    return ["    " + line for line in lines]
