"""Chat templates in the styles of published models, conversations for them, and two renderers."""

import json
from datetime import datetime

import jinja2
import pytest
from jinja2.ext import Extension
from jinja2.sandbox import ImmutableSandboxedEnvironment
from pullback._core import _internal

import pullback

# Private-use characters, which mark where Jinja wrote each generation block.
OPEN, CLOSE = "\ue000", "\ue001"


class Generation(Extension):
    tags = frozenset({"generation"})

    def parse(self, parser):
        next(parser.stream)
        body = parser.parse_statements(["name:endgeneration"], drop_needle=True)
        return jinja2.nodes.CallBlock(self.call_method("mark"), [], [], body)

    def mark(self, caller):
        return OPEN + caller() + CLOSE


def raise_exception(message):
    raise jinja2.TemplateError(message)


def tojson(x, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    return json.dumps(
        x, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


JINJA = ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=[Generation, "jinja2.ext.loopcontrols"]
)
JINJA.filters["tojson"] = tojson
JINJA.globals |= {
    "raise_exception": raise_exception,
    "strftime_now": lambda format: datetime.now().strftime(format),
    "tools": None,
    "documents": None,
}


def rendered(source, variables):
    """Pullback's text, with the marks that `JINJA` writes around generation blocks."""
    text, ranges = _internal.render_chat(source, json.dumps(variables))
    content = text.encode()
    for start, end in reversed(ranges):
        marked = OPEN.encode() + content[start:end] + CLOSE.encode()
        content = content[:start] + marked + content[end:]
    return content.decode()


def assert_agrees(source, variables):
    """Returns whether the template rendered. Where Jinja fails, so must Pullback."""
    try:
        expected = JINJA.from_string(source).render(variables)
    except (jinja2.TemplateError, TypeError) as error:
        with pytest.raises(pullback.Error, match=r"^chat template, line \d+: ") as refusal:
            rendered(source, variables)
        if type(error) is jinja2.TemplateError:
            assert str(error) in str(refusal.value)
        return False
    assert rendered(source, variables) == expected
    return True


def say(role, content, **more):
    return {"role": role, "content": content, **more}


WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": 'The forecast, in "°C" & <words>.',
        "parameters": {
            "type": "object",
            "properties": {
                "town": {"type": "string", "description": "Where.", "enum": ["Köln", "Oslo"]},
                "days": {"type": "array", "description": "When.", "items": {"type": "integer"}},
            },
            "required": ["town"],
        },
    },
}
ARGUMENTS = {"town": "Köln", "days": [1, 2], "margin": 1.0, "exact": False, "unit": None}
CALL = {"id": "abc123xyz", "type": "function"}
CALL["function"] = {"name": "weather", "arguments": ARGUMENTS}
TURNS = [
    say("user", "  Grüße, 世界 🙂\u00a0\n"),
    say("assistant", "<think>\nA greeting.\n</think>\n\nHello. "),
    say("user", 'What\'s "2 + 2"?\r\n{{ 5 }}'),
    say("assistant", "<think>\nAdd.\n</think>\n\n4"),
]
PARTS = [{"type": "image"}, {"type": "text", "text": " What is this? "}]
CONVERSATIONS = {
    "question": {"messages": TURNS[:1], "add_generation_prompt": True},
    "turns": {"messages": TURNS},
    "system": {"messages": [say("system", "Be brief. /no_think"), *TURNS]},
    "no thinking": {"messages": TURNS[:3], "add_generation_prompt": True, "enable_thinking": False},
    "out of turn": {"messages": [TURNS[0], TURNS[2], TURNS[3]]},
    "parts": {"messages": [say("user", PARTS), say("assistant", PARTS[1:])]},
    "tools": {
        "tools": [WEATHER],
        "messages": [
            say("system", "Use the tools."),
            say("user", "Will it rain?"),
            say("assistant", "", tool_calls=[CALL]),
            say("tool", "Rain, 7 °C", name="weather", tool_call_id="abc123xyz"),
            say("assistant", "Yes.", reasoning_content="It says rain."),
        ],
    },
}
for variables in CONVERSATIONS.values():
    variables |= {"bos_token": "<s>", "eos_token": "</s>"}
    variables.setdefault("add_generation_prompt", False)

TEMPLATES = {
    "chatml": (
        "{% for turn in messages %}{% if loop.first and turn['role'] != 'system' %}"
        "{{ '<open>system\nYou help.<close>\n' }}{% endif %}"
        "{{'<open>' + turn['role'] + '\n' + turn['content'] + '<close>' + '\n'}}{% endfor %}"
        "{% if add_generation_prompt %}{{ '<open>assistant\n' }}{% endif %}"
    ),
    "llama 2": r"""
{% if messages[0]['role'] == 'system' %}
  {% set turns, rules = messages[1:], messages[0]['content'] %}
{% else %}{% set turns = messages %}{% set rules = false %}{% endif %}
{% for turn in turns %}
  {% if (turn['role'] == 'user') != (loop.index0 % 2 == 0) %}
    {{ raise_exception('The speakers must take turns.') }}
  {% endif %}
  {% set said = turn['content'] %}
  {% if loop.index0 == 0 and rules != false %}{% set said = rules + '\n' + said %}{% endif %}
  {% if turn['role'] == 'user' %}{{ bos_token + '[ASK] ' + said.strip() + ' [/ASK]' }}
  {%- else %}{{ ' ' + said.strip() + ' ' + eos_token }}{% endif %}
{% endfor %}""",
    "llama 3": r"""{{- bos_token }}
{%- if not today is defined %}
    {%- set today = strftime_now("%Y") if strftime_now is defined else "unknown" %}
{%- endif %}
{#- The rules go into the first header. #}
{%- if messages[0].role == 'system' %}
    {%- set rules = messages[0].content|trim %}
    {%- set messages = messages[1:] %}
{%- endif %}
{{- "<head>system</head>\n\nYear: " + today + "\n" ~ rules }}
{%- if tools is not none %}
    {%- for tool in tools %}{{- tool | tojson(indent=4) + "\n\n" }}{% endfor %}
{%- endif %}
{%- for turn in messages %}
    {{- '<head>' + turn.role + '</head>\n\n' }}
    {%- if 'tool_calls' in turn %}
        {%- if not turn.tool_calls|length == 1 %}{{ raise_exception("One call only.") }}{% endif %}
        {%- set call = turn.tool_calls[0].function %}
        {{- '{"name": "' + call.name + '", "parameters": ' }}{{ call.arguments | tojson }}{{ "}" }}
    {%- elif turn.role == "tool" and (turn.content is mapping or turn.content is iterable) %}
        {{- turn.content | tojson }}
    {%- else %}
        {{- turn.content | trim }}
    {%- endif %}
    {{- "<end>" }}
{%- endfor %}
{%- if add_generation_prompt %}{{- '<head>assistant</head>\n\n' }}{%- endif %}
""",
    "mistral": r"""{%- set asked = messages | selectattr("role", "equalto", "user") | list %}
{%- set state = namespace() %}{%- set state.count = 0 %}
{%- for turn in messages | rejectattr("role", "in", ["system", "tool"]) if not turn.tool_calls %}
    {%- if (turn["role"] == "user") != (state.count % 2 == 0) %}
        {{- raise_exception("Turn " ~ loop.index ~ " is out of order.") }}
    {%- endif %}
    {%- set state.count = state.count + 1 %}
{%- endfor %}
{%- for turn in messages %}
    {%- if tools and turn == asked[-1] %}
        {%- for key, value in tools[0].function.items() if key != "description" %}
            {{- '"' + key + '": ' + (value if value is string else value|tojson) }}
            {{- ", " if not loop.last }}
        {%- endfor %}
    {%- endif %}
    {%- for call in turn.tool_calls | default([]) %}
        {%- set text = call.function|tojson %}
        {{- text[:-1] + ', "id": "' + call.id + '"}' }}
    {%- else %}
        {{- "[" ~ turn.role | upper ~ "] " + turn.content|string + eos_token }}
    {%- endfor %}
{%- endfor %}""",
    "gemma": r"""{{ bos_token }}
{%- macro shown(value) -%}
  {%- if value is mapping -%}
    { {%- for key, inner in value | dictsort %}{{ key }}:{{ shown(inner) }},{% endfor -%} }
  {%- elif value is sequence and value is not string -%}
    [{{ value | map('string') | join(',') }}]
  {%- else -%}{{ value }}{%- endif -%}
{%- endmacro -%}
{%- for tool in tools or [] %}<tool>{{ shown(tool) }}{% endfor -%}
{%- for turn in messages -%}
  {{ '<turn>' + {'assistant': 'model'}.get(turn['role'], turn['role']) + '\n' }}
  {%- if turn['content'] is string -%}
    {{ turn['content'] | trim }}
  {%- else -%}
    {%- for part in turn['content'] -%}
      {{ '<picture>' if part['type'] == 'image' else part['text'] | trim }}
    {%- endfor -%}
  {%- endif -%}
  {{ '</turn>\n' }}
{%- endfor -%}""",
    "phi": (
        "{% for turn in messages %}{% if turn['role'] == 'system' and 'tools' in turn %}"
        "{{ turn['tools'] }}{% elif turn['content'] %}"
        "{{'<' + turn['role'] + '>\n' + turn['content'] + '<end>\n'}}{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}{{ '<assistant>\n' }}{% else %}{{ eos_token }}{% endif %}"
    ),
    "qwen 2.5": r"""{%- if tools %}
    {{- "Call one as {\"name\": <name>}:" }}
    {%- for tool in tools %}{{- "\n" }}{{- tool | tojson }}{%- endfor %}
{%- endif %}
{%- for turn in messages %}
    {%- if turn.role != "tool" %}
        {{- '<open>' + turn.role + ('\n' + turn.content if turn.content else '') }}
        {%- for call in turn.tool_calls %}
            {%- if call.function is defined %}{%- set call = call.function %}{%- endif %}
            {{- '\n<call>' ~ call.name ~ (call.arguments | tojson | safe) }}
        {%- endfor %}
    {%- else %}
        {%- if loop.first or (messages[loop.index0 - 1].role != "tool") %}<open>user{% endif %}
        {{- '\n<result>' + turn.content }}
        {%- if not loop.last and loop.nextitem.role == "tool" %}{% continue %}{% endif %}
    {%- endif %}
    {{- '<close>\n' }}
{%- endfor %}""",
    "qwen 3": r"""{%- set found = namespace(question=messages|length - 1) %}
{%- for turn in messages[::-1] %}
    {%- if turn.role == "user" and not(turn.content.startswith('<result>')) %}
        {%- set found.question = (messages|length - 1) - loop.index0 %}
        {%- break %}
    {%- endif %}
{%- endfor %}
{%- for turn in messages %}
    {%- set said, thought = turn.content, turn.reasoning_content | default('') %}
    {%- if '</think>' in said %}
        {%- set thought = said.split('</think>')[0].rstrip('\n').split('<think>')[-1] %}
        {%- set said = said.split('</think>')[-1].lstrip('\n') %}
    {%- endif %}
    {{- '<open>' + turn.role + '\n' }}
    {%- if loop.index0 > found.question and thought %}({{ thought.strip('\n') }}){% endif %}
    {{- said + '<close>\n' }}
{%- endfor %}
{%- if enable_thinking is defined and enable_thinking is false %}(){% endif %}""",
    "smollm3": r"""{# ───── defaults ───── #}
{%- if enable_thinking is not defined -%}{%- set enable_thinking = true -%}{%- endif -%}
{%- set rules -%}
  {%- if messages[0].role == "system" -%}
    {{ messages[0].content.replace("/no_think", "").rstrip() }}
  {%- else -%}You help.{%- endif -%}
{%- endset -%}
{{- "Mode: " ~ ("/think" if enable_thinking else "/no_think") ~ "\n" ~ rules ~ "\n" -}}
{%- for tool in tools or xml_tools -%}{{ tool | string }}{%- endfor -%}
{%- for turn in messages -%}
  {%- set said = turn.content if turn.content is string else "" -%}
  {%- if turn.role == "assistant" -%}
    <open>assistant
    {% generation %}
    {{- said.lstrip("\n") + "<close>\n" }}
    {%- endgeneration %}
  {%- elif turn.role != "system" -%}
    {{ "<open>user\n" + said + "<close>\n" }}
  {%- endif -%}
{%- endfor -%}""",
    "zephyr": """{% for turn in messages %}
{% if turn['role'] in ('user', 'system') %}
{{ '<' + turn['role'] + '>\n' + turn['content'] + eos_token }}
{% elif turn['role'] == 'assistant' %}
{{ '<assistant>\n'  + turn['content'] + eos_token }}
{% endif %}
{% if loop.last and add_generation_prompt %}
{{ '<assistant>' }}
{% endif %}
{% endfor %}
""",
}
