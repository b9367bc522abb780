"""Chat templates, against Jinja as `transformers` sets it up."""

import itertools
import json
import random

import pytest
from chat_templates import CONVERSATIONS, JINJA, TEMPLATES, assert_agrees, rendered
from pullback._core import _internal

import pullback

VARIABLES = {
    "s": " Héllo, wörld 🙂\u2003",
    "xs": [3, 1, 2],
    "d": {"b": 1.0, "A": [True, None], "items": "it's"},
    "people": [{"name": "b", "age": 3}, {"name": "A", "age": 30, "pet": {"kind": "cat"}}],
}


@pytest.mark.parametrize("style", TEMPLATES)
def test_styles(style):
    results = [assert_agrees(TEMPLATES[style], variables) for variables in CONVERSATIONS.values()]
    assert sum(results) >= 4


EXPRESSIONS = r"""
1 + 2 * 3 ** 2, -2 ** 2, 2 ** 3 ** 2, 2 ** -1, 7 / 2, 1 ~ 2 * 3, true + 1, 1_000, - -1
7 // 2, -7 // 2, 7 // -2, -7 % 3, 7 % -3, 7.5 // 2, -7.5 % 2, (-1) ** 101
1e15, 1e16, 1e-4, 1.5e-5, 0.1 + 0.2, -0.0, 100.0
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0, 'a' <= 'b', [1, 2] < [1, 3], (1,) == [1], not 1 == 2
0 or 'x', '' and 1, none or missing, 1 if false, 1 if false else 2 if false else 3
'ö' in s, 2 not in xs, 'b' in d, 'x' in missing, '' in ''
'a' "b", '\x41\u00e9\U0001f642\101\\\'\t', "it's", 'a"b\'', '\u200b\x7f\u00a0'
s[1], s[-2], s[99], s[2:6], s[::-1], s[-5:], s[5:2], s[1::3], s[8:1:-2], s|length
xs[-1], xs[3], xs[1:], xs[:-1], xs[::-1], xs[-9:9], xs[none:2], xs.0, [xs].0.1, xs['a']
d, d.b, d['items'], d.items() | list, d.keys() | list, d.values() | list, d.get('z'), d.get('z', 1)
{'a': 1, 'b': {'c': ()}, 'a': 2}, {1: 'x'}[1], {'a': 1, 'b': 2} == {'b': 2, 'a': 1}
dict(d, b=2, **{'c': 3}), dict([('a', 1)]), range(*[1, 7, 2]) | list, range(3, 0, -1) | list
{}['items'] is defined, {}.pop is defined, none.x is defined, s.role is defined, s.title is defined
xs + [4], '-' * 3, 2 * [1], 'a' * -1, xs.index(2), xs.count(3)
s.strip(), s.lstrip(' H'), s.rstrip('\u2003🙂'), s.upper(), s.lower(), 'ß'.upper()
"it's a-b c".title(), "it's a-b c" | title, 'éA b'.capitalize()
s.split(), s.split(none, 1), 'a,b,,c'.split(','), 'a,b,c'.split(',', 1), 'a,b,c'.rsplit(',', 1)
'a\r\nb\n\nc\n'.splitlines(), 'a=b=c'.partition('='), 'a=b=c'.rpartition('='), 'a'.rpartition('=')
s.startswith(('x', ' H')), s.endswith('x'), 'abc'.removeprefix('a'), 'abc'.removesuffix('bc')
s.find('w'), s.rfind('l'), s.find('z'), s.count('l'), s.replace('l', 'L', 2), '-'.join('abc')
'{} {{}} {}'.format(1, none), '{1}{a}'.format(1, 2, a=3), '%s: %d%%' % ('a', 2), '%s' | format(xs)
d | tojson, d | tojson(indent=2), d | tojson(sort_keys=true, separators=(',', ':'))
s | tojson, s | tojson(ensure_ascii=true), '\x01\b"\\\x7f' | tojson, {1: [], none: {}} |tojson(0, 1)
d | dictsort, d | dictsort(true, reverse=true), {'a': 2, 'b': 1} | dictsort(by='value')
d | items | list, missing | items | list, d | list, d | first, d | length, missing | length
xs | sort, xs | sort(reverse=true), people | sort(attribute='name'), xs | min, xs | max, xs | sum
people | max(attribute='age'), people | sum(attribute='age'), ['a', 'A', 'b'] | unique | list
xs | reverse | list, 'abc' | reverse, xs | first, xs | last, [] | first, xs | join, xs | join(', ')
people | join('+', attribute='name'), people | map(attribute='name') | map('upper') | list
people | map(attribute='pet', default='none') | list, [[1, 2]] | map(attribute='1') | list
xs | select('odd') | list, xs | reject('>', 1) | list, [0, 1] | select | list, none | select | list
people | selectattr('pet') | map(attribute='pet.kind') | list, 'yes' if [] | select else 'no'
missing | default('x'), none | default('x'), '' | d('x', true), none | string, missing | string
' 12 ' | int, '1.9' | int, 'x' | int(7), -1.9 | int, '2' | float, none | float, -3 | abs
'a\n\nb\n' | indent(2), 'a\n\nb' | indent('>', true, true), 12 | replace(1, 3), 5 | trim
'<a>' + ('<b>' | safe) ~ '', '<a>' ~ ('<b>' | safe), '<\'&">' | e | string ~ ''
1 is number, true is number, true is integer, 1.0 is float, 1 is true, false is sameas false
s is sequence, d is iterable, 1 is iterable, missing is iterable, missing is sequence, d is mapping
4 is even, 9 is divisibleby 3, 1 is in xs, 1 is not eq(1), range is callable, 0 is sameas false
strftime_now('%Y') | length, tools, documents
""".strip().splitlines()


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_expressions(expression):
    assert assert_agrees("{{ [" + expression + "] }}", VARIABLES)


STATEMENTS = [
    "{% set n = 0 %}{% for x in xs %}{{ n }}{% set n = n + x %}{{ n }}{% endfor %}{{ n }}",
    "{% if true %}{% set n = 1 %}{% endif %}{{ n }}{% with n = 2, m = n %}{{ m }}{% endwith %}",
    "{% for x in xs if x > 1 %}{{ loop.index, loop.revindex0, loop.length,loop.last}}{% endfor %}",
    "{% for x in xs %}{{ loop.previtem }}<{{ x }}<{{ loop.nextitem }};{% endfor %}",
    "{% for a in xs %}{% for b in 'xy' %}{{ loop.index }}{% endfor %}{{ loop.index }}{% endfor %}",
    "{% for a, (b, c) in [(1, 'xy')] %}{{ a, b, c }}{% endfor %}{% for k in d %}{{k}}{% endfor %}",
    "{% for x in missing %}a{% else %}b{% endfor %}{% for x in xs %}a{% else %}b{% endfor %}",
    "{% for x in xs %}{% continue %}{% else %}never completed{% endfor %}",
    "{% set n = namespace(done=false) %}"
    "{% for x in xs if not n.done %}{{ x }}{% set n.done = x == 1 %}{% endfor %}",
    "{% set odd = xs | select('odd') %}{{ odd | first }}{{ odd | list }}{{ odd | list }}",
    "{% macro f(a, b=a * 2, c=none) %}{{ a, b, c }}{% endmacro %}{{ f(1) }}{{ f(c=3, a=2) }}",
    "{% macro f(n) %}{{ n }}{{ f(n - 1) if n }}{% endmacro %}{{ f(20) | length }}",
    "{% macro f() %}{{ x }}{% set xs = 0 %}{% endmacro %}"
    "{% for x in xs %}[{{ f() }}]{% endfor %}{{ xs }}",
    "{% for x in xs %}{% macro f() %}{{ x }}{% endmacro %}{{ f() }}{% endfor %}",
    "{% set t | trim | upper %} a{% set xs = 1 %} {% endset %}{{ t }}{{ xs }}",
    "{% filter replace('a', 'b') %}banana{% endfilter %}",
    "é{% for x in xs %}{% generation %}ü{{x}}{% set s=1 %}{% endgeneration %}{% endfor %}{{ s }}",
    "a\r\n  {% raw %}\n{{ x }} {% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw -%} d\n\n",
    "{{ {'a': {'b': 1}} }}{{ '}}' }}{ { }} %} #}{# {{ #}",
    "{% if false %}{{ s | wordwrap }}{% elif xs: %}b{% else %}c{% endif %}",
]


@pytest.mark.parametrize("source", STATEMENTS)
def test_statements(source):
    assert assert_agrees(source, VARIABLES)


def test_a_repeated_key_keeps_its_first_place_and_its_last_value():
    variables = '{"d": {"b": 1, "a": 2, "b": [3], "c": 4, "a": 5}}'
    assert _internal.render_chat("{{ d }}", variables)[0] == str(json.loads(variables)["d"])


def test_spaces_around_tags():
    spaces = ["", " ", "\n", " \t", "\n  ", "a ", "\n\n", "\r\n", " \n", "\u00a0", "a\n "]
    bodies = ["{%A set x = 1 B%}", "{#A note B#}"]
    tags = ["{{ 1 }}", "{{- 1 -}}", "{{+ 1 }}"] + [
        body.replace("A", before).replace("B", after)
        for body, before, after in itertools.product(bodies, ["", "-", "+"], ["", "-", "+"])
    ]
    generator = random.Random(0)
    for _ in range(400):
        source = "".join(generator.choice(part) for part in (spaces, tags) * 3 + (spaces,))
        assert rendered(source, {}) == JINJA.from_string(source).render(), repr(source)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ raise_exception('No system role.') }}", "No system role."),
        ("{% include 'other' %}", 'the tag "include" is not supported'),
        ("{% call f() %}{% endcall %}", 'the tag "call" is not supported'),
        ("{% for x in xs recursive %}{% endfor %}", '"recursive" loop is not supported'),
        ("{{ s | wordwrap }}", 'the filter "wordwrap" is not supported'),
        ("{{ s is escaped }}", 'the test "escaped" is not supported'),
        ("{{ s.zfill(3) }}", 'the method "zfill" is not supported'),
        ("{{ s.find('a', 2) }}", '"find" takes 1 arguments here, not 2'),
        ("{{ '12' | int(base=8) }}", '"int" does not support the argument "base"'),
        ("{{ '%5d' % 1 }}", 'the format "%5" is not supported'),
        ("{{ joiner() }}", 'the function "joiner" is not supported'),
        ("{% for x in xs %}{{ loop.cycle(1) }}{% endfor %}", '"loop.cycle" is not supported'),
        ("{% macro f() %}{% generation %}", '"generation" is not supported within a macro'),
        ("{{ xs.append(1) }}", 'cannot call the undefined "append"'),
        ("{{ d.role.name }}", 'cannot read "name" of the undefined "role"'),
        ("{{ 'a' + missing }}", 'cannot apply "+" to a string and the undefined "missing"'),
        ("{% set d.b = 1 %}", 'cannot set "b" of a dict'),
        ("{% set a, b = xs %}", "cannot unpack 3 values into 2 names"),
        ("{{ 1 // 0 }}", "division by zero"),
        ("{{ 2 ** 64 }}", "does not fit in 64 bits"),
        ("{% break %}", '"break" has no loop'),
        ("{% if s %}", 'expected "endif" for line 3, but the template ends'),
        ("{% if s %}{% endfor %}", 'unexpected "endfor"'),
        ("{{ 1 + }}", 'expected an expression, but found "}}"'),
        ("{{ 'a }}\n\n", "the string is never closed"),
        ("{{ a\n\n", "the tag is never closed"),
        ("{# a\n\n", "the comment is never closed"),
        (r"{{ '\ud800' }}", "is no character"),
    ],
)
def test_errors_name_the_line_and_the_cause(source, message):
    with pytest.raises(pullback.Error, match=r"^chat template, line 3: ") as error:
        rendered("a\n{{- s -}}\n" + source, VARIABLES)
    assert message in str(error.value)


def repeating(step, times, end=""):
    return (
        f"{{% set n = namespace(x='ab') %}}{{% for _ in range({times}) %}}{step}{{% endfor %}}{end}"
    )


EXCESSES = {
    "source": ("a" * (2**20 + 1), "the limit is 1048576"),
    "brackets": ("{{" + "(" * 9999 + "}}", "limit of 64"),
    "signs": ("{{" + "-" * 9999 + "1}}", "limit of 64"),
    "blocks": ("{% if 1 %}" * 9999, "limit of 64"),
    "sum": ("{{ 1" + " + 1" * 99999 + "}}", "limit of 512"),
    "filters": ("{% filter trim" + " | trim" * 99999 + " %}{% endfilter %}", "limit of 512"),
    "recursion": ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "limit of 512"),
    "deep value": (repeating("{% set n.x = [n.x] %}", 99999, "{{ n.x }}"), "limit of 512"),
    "wide value": (repeating("{% set n.x = [n.x, n.x] %}", 60, "{{ n.x == n.x }}"), "steps"),
    "search": ("{{ 'a' * 99999 + 'b' in 'a' * 999999 }}", "steps"),
    "repeats": ("{{ '' * 2 ** 62 }}", "steps"),
    "range": ("{{ range(2 ** 62) }}", "limit of 100000"),
    "doubling": (repeating("{% set n.x = n.x ~ n.x %}", 60), "256 MiB"),
    "output": (repeating("a" * 99999, 99999), "256 MiB"),
}


@pytest.mark.parametrize("name", EXCESSES)
def test_limits(name):
    source, message = EXCESSES[name]
    with pytest.raises(pullback.Error, match=message):
        rendered(source, {})


def test_a_long_conversation_is_within_the_limits():
    variables = dict(CONVERSATIONS["turns"])
    variables["messages"] = variables["messages"] * 2500
    assert assert_agrees(TEMPLATES["qwen 3"], variables)
