import pytest

from streamflow.config import document
from streamflow.config.problems import AppError
from streamflow.config.spec import argument

CLEAN = "a:\n  b: [1, café]\n  c: 0.5\n"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content):
        path = tmp_path / "app.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return document.read_file(path.relative_to(tmp_path))

    return read


def test_values_and_keys_know_their_line_and_column(read):
    entry = read(CLEAN).value["a"].value["b"]
    assert (str(entry.key), str(entry.value[1].place)) == ("app.yaml:2:3", "app.yaml:2:10")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.rstrip(),
        f"# a note\n---\n{CLEAN}...\n",
        f"{CLEAN}---\n",
        '{"a": {"b": [1, "café"], "c": 0.5}}',
    ],
)
def test_files_as_editors_save_them_read_alike(read, content):
    assert read(content).plain() == {"a": {"b": [1, "café"], "c": 0.5}}


def test_words_that_old_yaml_misreads_stay_text(read):
    assert read("[no, on, 12:30, 2024-05-01]").plain() == ["no", "on", "12:30", "2024-05-01"]


def test_anchors_and_merges(read):
    entry = read("a: &base {x: 1, y: 2}\nb: {y: 3, <<: *base}\nc: *base")
    assert entry.plain() == {"a": {"x": 1, "y": 2}, "b": {"x": 1, "y": 3}, "c": {"x": 1, "y": 2}}


def bomb():
    lines = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 30)]
    return "\n".join(["a0: &a0 x", *lines])


def tower():
    return "\n".join(["a0: &a0 x", *(f"a{n}: &a{n} [*a{n - 1}]" for n in range(1, 2000))])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a: 1\nb: 2\na: 3", r"app.yaml:3:1: 'a' is given twice; the first is on line 1"),
        ("a:\n\tb: 1", r"app.yaml:2:1: .*Use spaces"),
        ("a: {b: ${HOME}}", r'app.yaml:1:\d+: .*in "quotes"'),
        (r'a: "C:\videos\door.mp4"', "single quotes"),
        ("a: [1, 2\nb: 3", "starts on line 1"),
        ("a: 1\nb: café".encode("latin-1"), "app.yaml:2:1: .*Save the app as UTF-8"),
        ("a: 1\n---\nb: 2", "app.yaml:3:1: a second YAML document"),
        ("a: !!python/object/apply:os.getcwd []", "tags are not supported"),
        ("a: &loop [*loop]", "alias must follow its anchor"),
        ("a:\xa01\nb: 2", "Line 1 has a no-break space"),
        ("a: {password:hunter2}", "app.yaml:1:5: a key needs a plain space after its colon.$"),
        ("[1]: 2", "key must be text"),
        pytest.param("#" * 1_000_001, "the limit is 1,000,000 bytes", id="size"),
        pytest.param("[" * 100_000, "the limit is 50 levels", id="nesting"),
        pytest.param(tower(), "the limit is 50 levels", id="nesting by aliases"),
        pytest.param(bomb(), "the limit is 100,000", id="aliases"),
    ],
)
def test_refusals_name_the_place_and_the_cause(read, content, message):
    with pytest.raises(AppError, match=message):
        read(content)


def test_a_syntax_error_does_not_quote_its_line(read):
    with pytest.raises(AppError) as caught:
        read("a: {password: hunter2 ]")
    assert "hunter2" not in str(caught.value)
    assert caught.value.__context__ is None


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("0.5", 0.5),
        ("true", True),
        ("[a, 2]", ["a", 2]),
        ("'7'", "7"),
        ("take #2: door.mp4", "take #2: door.mp4"),
        ("{each}.jsonl", "{each}.jsonl"),
        ("*.mp4", "*.mp4"),
        ("-", "-"),
    ],
)
def test_an_argument_is_taken_whole(text, value):
    assert document.read_argument(text, argument("--set")).plain() == value
