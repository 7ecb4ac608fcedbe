"""Any file gives a request or a BadInput, and ranges and markers agree with `packaging`."""

import re
from contextlib import suppress
from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.markers import Marker
from packaging.specifiers import SpecifierSet

from envgen.errors import BadInput
from envgen.importing.conversion import convert
from envgen.importing.markers import normalise_marker
from envgen.importing.model import Line
from envgen.importing.ranges import covering, overlap
from envgen.importing.reading import read_file
from envgen.matrix.loading import load_matrix
from envgen.resolve.constraints import parse_request
from envgen.resolve.request import Request
from tests.importing.test_files import CASES
from tests.importing.test_secrets import TEXTS

MARKED = [
    "dependencies:\n- python=3.9 # [unix]\n- sel(osx): timm=1\n- scipy=1.9\n- pip:\n  - scipy>1 # [not win]\n  - ./a",
    '[tool.poetry.dependencies]\npython = "~3.9 || ^3.11"\na = [{version = "1 || ^2.1", python = "<3.9 || >3.10"}]',
    """[project]\nname = "p"\ndependencies = ["a>1", "p[x]; os_name == 'nt'"]\noptional-dependencies.x = ["torch"]
[tool.uv]\nconstraint-dependencies = ["a<2; python_version < '3.9'"]
sources.a = [{url = "https://h.example/a.zip", marker = "os_name != 'nt'"}, {path = "."}]""",
    "-e .[a] ; os_name == 'nt'\n-r file:///a\na @ file:///a/a-1-py3-none-any.whl\npython==3.9\ntorch===2.0",
]
SAMPLES = [*dict.fromkeys(text for text, _, _ in CASES.values()), *TEXTS[::4], *MARKED * 3]
PIECES = [
    *"[]{}()\"'#;:@*,|=<>!~^&?%/\\.-+ \n\t\0\x1b\x85²٣é",
    *re.findall(r"\S+", "== === ~= || :: :// file: git+ -r -c -e --hash= %00 1 0.0 3.8 1! .* rc1 +cpu true [] {}"),
    *("torch", "python"),
    *("file://[", "; extra == 'a'", " and ", " or ", " not ", "\\u0000", "\\ud800", "9" * 5000, "a" * 300),
]
EDITS = st.lists(st.tuples(st.integers(0, 999), st.integers(0, 2), st.sampled_from(["", *PIECES])), max_size=3)
OPTIONS = st.sampled_from([Request(""), Request("pip"), Request("", "3.11", "2.5")])


def mutated(sample, edits):
    words = re.findall(r"\w+|\W", sample)
    for place, length, piece in edits:
        start = place % (len(words) + 1)
        words[start : start + length] = [piece]
    return "".join(words)


def run(repo, text, base):
    (repo / "file").write_bytes(text.encode())
    with suppress(BadInput):
        request = convert(read_file(repo / "file"), base, repo)
        parse_request(Request("conda-pip", request.python, request.torch, packages=request.packages), *USUAL)


USUAL = "linux-x86_64", load_matrix()


@settings(max_examples=250)
@given(st.sampled_from(SAMPLES), EDITS, OPTIONS)
def test_a_mutated_file_is_read_or_refused(repo, sample, edits, base):
    run(repo, mutated(sample, edits), base)


@settings(max_examples=80)
@given(
    st.sampled_from(["", "dependencies:\n- ", "@EXPLICIT\n", "[project]\n"]),
    st.text() | st.lists(st.sampled_from(PIECES)).map("".join),
)
def test_any_text_is_read_or_refused(repo, head, text):
    run(repo, head + text, Request(""))


VERSIONS = [".".join(parts) for parts in product("0123", repeat=3)]
LIMITS = [each + version for each in ("<", "<=", ">", ">=", "==", "!=", "~=") for version in ("1.0", "1.2", "2.1.1")]
RANGES = st.lists(st.sampled_from([*LIMITS, "==1.*", "!=2.1.*"]), min_size=1, max_size=2).map(",".join)


@settings(max_examples=50)
@given(st.lists(RANGES.map(SpecifierSet), min_size=2, max_size=3))
def test_a_cover_holds_every_alternative(ranges):
    cover, exact = covering(ranges)
    allowed = [set(each.filter(VERSIONS)) for each in ranges]
    union, covered = set.union(*allowed), set(cover.filter(VERSIONS))
    assert union == covered if exact else union <= covered
    assert overlap(ranges[0], ranges[1]) or not allowed[0] & allowed[1]


COMPARISONS = ['os_name == "nt"', '"n" not in os_name', 'python_version >= "3.10"', 'python_version ~= "3.9"']
MARKERS = st.recursive(
    st.sampled_from(COMPARISONS),
    lambda inner: st.builds(str.format, st.sampled_from(["{} and {}", "{} or {}", "({} or {})"]), inner, inner),
    max_leaves=6,
)


@settings(max_examples=40)
@given(MARKERS)
def test_a_negated_marker_holds_everywhere_else(repo, marker):
    same, opposite = (Marker(normalise_marker(Line("", repo), marker, negate)) for negate in (False, True))
    for system, python in product(("nt", "posix"), ("3.8", "3.9", "3.10", "4.0")):
        values = {"os_name": system, "python_version": python}
        assert Marker(marker).evaluate(values) == same.evaluate(values) != opposite.evaluate(values)
