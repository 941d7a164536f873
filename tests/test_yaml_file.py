import pytest

from nighttrain.common.yaml_file import MAX_BYTES, MAX_DEPTH, parse_yaml, read_text
from nighttrain.errors import InputError

TEXT = "# Équipe\nname: café\nnodes:\n  - 2\n"
VALUE = {"name": "café", "nodes": [2]}


@pytest.fixture
def read(tmp_path):
    def write_and_read(data):
        (tmp_path / "file.yaml").write_bytes(data)
        return parse_yaml(read_text(tmp_path / "file.yaml", "settings file"), "file.yaml")

    return write_and_read


def bomb(level):
    lines = ["a0: &a0 {x: 1}"]
    lines += [f"a{n}: &a{n} " + level % ", ".join([f"*a{n - 1}"] * 10) for n in range(1, 10)]
    return "\n".join(lines)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(read, encoding, line_end):
    assert read(TEXT.replace("\n", line_end).encode(encoding)) == VALUE


@pytest.mark.parametrize("text", [f"```yaml\n{TEXT}```\n", TEXT.replace(" ", "\xa0"), f"---\n{TEXT}---\n"])
def test_text_as_it_is_pasted(text):
    assert parse_yaml(text, "file") == VALUE


def test_a_no_break_space_inside_a_value_is_kept():
    assert parse_yaml("path: my\xa0data", "file") == {"path": "my\xa0data"}


def test_scalars_mean_what_they_look_like():
    values = parse_yaml("[1e-3, 010, 2:30, 2026-01-02, 2026_01_02, 1_000, -2.5, 0, yes, Off, 'no', y]", "file")
    assert values == [0.001, "010", "2:30", "2026-01-02", "2026_01_02", 1000, -2.5, 0, True, False, "no", "y"]


def test_a_key_may_be_repeated_with_the_same_value():
    assert parse_yaml("a: [{b: 1}]\nc: 2\na:\n  - b: 1", "file") == {"a": [{"b": 1}], "c": 2}


def test_of_two_merge_keys_the_later_wins():
    assert parse_yaml("a: &a {x: 1, y: 1}\nb: &b {x: 2}\nc: {<<: *a, <<: *b}", "file")["c"] == {"x": 2, "y": 1}


def test_a_merged_key_may_be_overridden():
    assert parse_yaml("a: &a {x: 1, y: 1}\nb: {<<: *a, x: 2}", "file")["b"] == {"x": 2, "y": 1}


def test_the_size_limit(read):
    assert read(b"\xef\xbb\xbf") is None
    with pytest.raises(InputError, match="larger than the limit of 1 MiB"):
        read(b"#" * (MAX_BYTES + 1))


def test_the_depth_limit():
    assert parse_yaml("[" * MAX_DEPTH + "]" * MAX_DEPTH, "file")
    by_aliases = "- &a0 x\n" + "".join(f"- &a{n + 1} [*a{n}]\n" for n in range(MAX_DEPTH))
    for text in ["[" * (MAX_DEPTH + 1) + "]" * (MAX_DEPTH + 1), "- " * 2000, "&a [*a]", by_aliases]:
        with pytest.raises(InputError, match="deeper than the limit of 50"):
            parse_yaml(text, "file")


@pytest.mark.parametrize(
    "text",
    [
        bomb("[%s]"),
        bomb("{<<: [%s]}"),
        "? {" + bomb("{<<: [%s]}").replace("\n", ", ") + "}\n: 1",
        f"[&a {'x' * 50_000}{', *a' * 1000}]",
    ],
    ids=["lists", "merges", "inside a key", "a long text"],
)
def test_alias_bombs(text):
    with pytest.raises(InputError, match="more than the limit of 20,000 values"):
        parse_yaml(text, "file")


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"a: 1\nb: 2\na: 3", "a has two values, on lines 1 and 3"),
        (b"<<: {b: 1}\na: 1\na: 3", "a has two values"),
        (b"cron: */30 2 * * *", "line 1.*in quotes"),
        (b"cron: * * * * *", "line 1.*in quotes"),
        (b"a: 1\ncron: @daily", "line 2.*in quotes"),
        (b"note: a: b", "in quotes"),
        (b'path: "C:\\Users"', "single quotes"),
        (b"a:\n\tb: 1", "line 2.*spaces, not tabs"),
        (b"a: 1\n---\na: 2", "holds 2 YAML documents"),
        (b"a: *nowhere", "undefined alias"),
        (b"a: !!python/name:os.getcwd ''", "not valid YAML"),
        (b"a: !!bool maybe", "does not suit its !! tag"),
        (b"a: !!timestamp soon", "not valid YAML"),
        (b'a: "\\UFFFFFFFF"', "not valid YAML"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "is not text"),
    ],
)
def test_refusals(read, data, expected):
    with pytest.raises(InputError, match=rf"file\.yaml.*{expected}"):
        read(data)


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(InputError, match=r"cluster file .*gone does not exist"):
        read_text(tmp_path / "gone", "cluster file")
    with pytest.raises(InputError, match="cannot be read"):
        read_text(tmp_path, "cluster file")


@pytest.mark.parametrize("comment", ["┌" + "─" * 60 + "┐", "✅ 🚀 → ≥ × ½", "#=" * 40, "写真"])
def test_ornaments_do_not_change_how_utf_8_is_read(read, comment):
    assert read(f"# {comment}\n{TEXT}".encode()) == VALUE
