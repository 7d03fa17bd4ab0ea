"""Writes ../fixtures/chat/expected.json: what transformers' jinja2 gives for small templates and whole chats.

Run it from any folder with transformers and jinja2: python make_chats.py
"""

import json
from datetime import datetime
from pathlib import Path
from typing import Any
from unittest import mock

from transformers.utils.chat_template_utils import render_jinja_template

FOLDER = Path(__file__).parent.parent / "fixtures" / "chat"
TODAY = datetime(2024, 2, 9)

VARIABLES = {
    "word": "\u00a0 né😀e\u2003\n",
    "numbers": [3, 1, 2],
    "table": {"z": 1.0, "a": [None, True, '<é\n"\x01'], "items": {}},
    "people": [{"name": "bo", "pet": {"legs": 4}}, {"name": "Cy"}, {"name": "Al", "pet": {"legs": 2}}],
}

SNIPPETS = [
    "a\n  {% if 1 %}\n  b\n  {# note #}\n  {% endif %}\n  {{ 'c' }}\n\n",
    "a \n {%- if 1 -%} \n b \n {%+ endif +%}\n{{- ' c ' -}} \u00a0d {#- note -#} e\r\nf",
    r"""{{ 'a\n\t\x41\u00e9\101\q\'' "}}" }}{{ {'a': {'b': 1}} }}""",
    '{{ [1, -2.5, 1e16, 1e15, 0.00001, none, true, (1,), (), missing, word, "it\'s"] }} {{ table }}',
    "{{ 7 // -2 }} {{ -7 % 3 }} {{ 7 / 2 }} {{ 2 ** 10 }} {{ 1 + 2 * 3 ~ '' == '7' if 0 else -2 ** 2 }} {{ true + 1 }}",
    "{{ 'ab' * 2 }} {{ 2 * [0] + [1] }} {{ 1 ~ none ~ missing }} {{ 1.5 * 2 - 1 }}",
    "{{ 1 < 2 <= 2 }} {{ 1 == 1.0 }} {{ [1, 2] < [1, 3] }} {{ (1,) == [1] }} {{ 'é' > 'z' }} {{ table == table }}",
    "{{ 'n' in word }} {{ 4 not in numbers }} {{ 'z' in table }} {{ 1 in missing }} {{ not 1 == 2 }}",
    "{{ '' or 0 or 'x' }} {{ 1 and [] }} {{ 0 and missing.key }} {{ 'a' if 0 }}|{{ 1 if 0 else 2 if 0 else 3 }}",
    "{{ word | length }} {{ word[3] }} {{ word[-4] }} {{ word[2:5] }} {{ word[::-2] }} {{ word[9] is defined }}",
    "{{ numbers[1:] }} {{ numbers[:-9] }} {{ numbers[5:0:-1] }} {{ numbers.0 }} {{ people.0.pet['legs'] }}",
    "{{ table['items'] }} {{ table.items is mapping }} {{ table.get('q', 5) }} {{ table.get('q') }} {{ none.x }}",
    "{{ table.keys() | list }} {{ table.values() | first }} {{ table | items | first }} {{ table | dictsort }}",
    "[{{ word | trim }}] [{{ word.lstrip() }}] [{{ 'xéaéx'.rstrip('éx') }}] {{ 12 | trim }}",
    "{{ ' a  b c '.split() }} {{ ' a  b c '.split(none, 1) }} {{ 'a,,b,'.split(',') }} {{ 'a,b,c'.split(',', 1) }}",
    "{{ 'aaa'.replace('a', 'b', 2) }} {{ 'né' | replace('', 1) }} {{ '-'.join(['a', 'b']) }}",
    "{{ word.startswith(('x', '\u00a0')) }} {{ word.endswith('e') }} {{ 'ΟΔΟΣ İ' | lower }} {{ 'straße'.upper() }}",
    "{{ 'éCOLE' | capitalize }} {{ '<' + ('&' | safe) + '\"' }} {{ '<' ~ ('&' | safe) }} {{ 5 | string + '!' }}",
    "{{ table | tojson }} {{ table | tojson(indent=2) }}",
    "{{ word | tojson(ensure_ascii=true) }} {{ table | tojson(sort_keys=true, separators=(',', ':')) }}",
    "{{ missing | default('a') }} {{ '' | default('b') }} {{ '' | d('c', true) }} {{ none | default('d') }}",
    "{{ people | selectattr('pet') | map(attribute='pet.legs') | list }} {{ numbers | reject('odd') | join }}",
    "{{ people | rejectattr('name', 'equalto', 'bo') | map(attribute='name') | map('upper') | join(', ') }}",
    "{{ people | sort(attribute='name') | join(' ', 'name') }} {{ numbers | sort(true) }} {{ 'abA' | unique | list }}",
    "{{ numbers | reverse | list }} {{ 'yes' if [] | select else 'no' }} {{ range(5, 0, -2) | list }}",
    "{% for v in [missing, none, false, 1, 1.0, '', [], {}] %}{{ [v is defined, v is none, v is false, v is boolean,"
    " v is integer, v is number, v is string, v is iterable, v is sequence, v is mapping, v is not sameas false]"
    " | map('string') | map('first') | join }} {% endfor %}",
    "{% for n in numbers if n > 1 %}{{ [loop.index, loop.revindex, loop.first, loop.last, loop.length] }}"
    "{{ loop.previtem }}{{ loop.nextitem }}{% endfor %}{% for n in missing %}a{% else %}b{% endfor %}",
    "{% for n in range(9) %}{% if n == 1 %}{% continue %}{% elif n == 3 %}{% break %}{% endif %}{{ n }}{% endfor %}",
    "{% for key, (a, b) in {'k': 'xy'}.items() %}{% for c in a %}{{ key ~ c ~ b }}{% endfor %}{% endfor %}",
    "{% set x = 0 %}{% set all = namespace(x=0) %}{% for n in numbers %}{% set x = x + n %}{{ x }}"
    "{% set all.x = all.x + n %}{% endfor %} {{ x }} {{ all.x }}{% if 1 %}{% set x, y = 7, 8 %}{% endif %} {{ x }}",
    "{% set text %}{% set inner = 1 %} a {% endset %}{{ text | trim }}{{ inner }}{% generation %}b{% endgeneration %}",
    "{% macro down(n, end='!') %}{{ n }}{{ top }}{{ own }}{{ down(n - 1, end=end * 2) if n else end }}{% endmacro %}"
    "{% set top = '-' %}{% for own in [1] %}{{ down(2) }}{% endfor %}",
]

CALL = {"function": {"name": "add", "arguments": {"y": 1, "x": "é"}}}
CHATS = [
    {"messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": " Hello\n"}]},
    {
        "messages": [
            {"role": "user", "content": "Sum?"},
            {"role": "assistant", "content": "<think>\nadd\n</think>\n\nWait.", "tool_calls": [CALL]},
            {"role": "tool", "content": '"3"'},
            {"role": "assistant", "content": " 3 ", "reasoning": "easy"},
        ],
        "tools": [{"name": "add", "about": "x < y"}],
    },
]


def render(template: str, chat: dict[str, Any], **variables: object) -> str:
    texts, _ = render_jinja_template([chat["messages"]], chat.get("tools"), chat_template=template, **variables)
    return texts[0]


@mock.patch("transformers.utils.chat_template_utils.datetime", mock.Mock(now=lambda: TODAY))
def main() -> None:
    given = {"bos_token": "<|endoftext|>", "eos_token": "<|im_end|>"}
    renderings = {
        path.stem: [
            render(path.read_text(), chat, add_generation_prompt=chat["messages"][-1]["role"] == "user", **given)
            for chat in CHATS
        ]
        for path in sorted(FOLDER.glob("*.jinja"))
    }
    expected = {
        "variables": json.dumps(VARIABLES),
        "snippets": {snippet: render(snippet, {"messages": []}, **VARIABLES) for snippet in SNIPPETS},
        "chats": [json.dumps(chat) for chat in CHATS],
        "renderings": renderings,
    }
    (FOLDER / "expected.json").write_text(json.dumps(expected, indent=1, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main()
