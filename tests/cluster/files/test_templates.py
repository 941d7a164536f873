import pytest


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("NODES", "3")
    monkeypatch.delenv("UNSET", raising=False)


def group_with(line):
    return f"worker_nodes:\n  - instance_type: g5.xlarge\n    {line}\n"


@pytest.mark.parametrize(
    "template",
    [
        '{{env["NODES"]}}',
        "\"{{ env['NODES'] }}\"",
        "{{- env.NODES | int -}}",
        '{{ env.get("NODES", 8) }}',
        '{{ env.get("UNSET", "3") }}',
        '{{ env["UNSET"] | default(3) }}',
        "{{ env.UNSET or 3 }}",
        "{{ env.UNSET | default(env.NODES) }}",
        "{{ 3 if env.NODES == '3' else 1 }}",
        "{{ (env.NODES | int) + 0 }}",
    ],
)
def test_a_variable_or_its_default_is_taken(read, template):
    assert read("{# two\nlines #}\n" + group_with(f"max_nodes: {template}")).groups[0].max_nodes == 3


def test_a_value_cannot_add_yaml(read, monkeypatch):
    monkeypatch.setenv("NAME", "x\n    min_nodes: 9 # {{env.NODES}}")
    group = read(group_with("name: a-{{env.NAME}}")).groups[0]
    assert (group.name, group.min_nodes) == ("a-x\n    min_nodes: 9 # {{env.NODES}}", 0)


def test_an_unset_variable_is_harmless_outside_the_shape(read):
    top = "cloud: {{env.UNSET}}\nregion: {{env.UNSET}}\nadvanced_instance_config: {ImageId: {{env.UNSET}} }\n"
    file = read(top + group_with("labels: {team: {{env.UNSET}}, a: b}"))
    assert (file.region, file.groups[0].labels) == (None, {"a": "b"})
    assert file.unresolved == dict.fromkeys(
        ["region", "advanced_instance_config.ImageId", "worker_nodes.0.labels.team"],
        "the environment variable UNSET is not set",
    )


@pytest.mark.parametrize("key", ["max_nodes", "name", "resources", "role"])
def test_an_unset_variable_is_named_where_it_is_needed(refusal, key):
    message = refusal(group_with(key + ': {{env["UNSET"]}}'))
    assert f'worker_nodes.0.{key} is {{{{env["UNSET"]}}}}, but the environment variable UNSET is not set' in message


@pytest.mark.parametrize(
    "expression", ["env", "9 ** 9 ** 9", "'a' * 99999999999", "'many' | int", ".Names", "env.get.__globals__", "size"]
)
def test_an_expression_without_one_safe_value_is_refused(refusal, expression):
    assert f"name is {{{{ {expression} }}}}, but " in refusal(group_with(f"name: {{{{ {expression} }}}}"))


def test_statements_are_refused(refusal):
    assert "line 2: {% if big %} is a Jinja statement" in refusal("a: 1\n{% if big %}\nb: 2\n{% endif %}")
