"""The fields of a failed source, and what is decided by them."""

import pytest

from envgen.errors import FailureReason, SourceFailed
from envgen.sources.comparison import outcome_of_error
from envgen.sources.config import Network
from envgen.sources.http import Client
from tests.support.running import PASCAL


def failure_of(url, **network):
    with pytest.raises(SourceFailed) as raised:
        Client(Network(retries=0, **network)).describe(url)
    return raised.value


@pytest.mark.parametrize(
    ("status", "outcome"),
    [(401, "blocked"), (403, "blocked"), (429, "blocked"), (404, "not-mirrored"), (503, "unreachable")],
)
def test_the_status_decides_whatever_the_message_says(serve, status, outcome):
    url = serve("index", status=status).url + "/file.whl"
    error = failure_of(url.replace("//", "//user:hunter2@") + "?key=hunter2").amended("Reworded.")

    assert (error.url, error.status, error.reason) == (url, status, FailureReason.HTTP_STATUS)
    assert outcome_of_error(error).status == outcome
    assert outcome_of_error(error).detail.endswith(f"HTTP {status}")
    assert "hunter2" not in repr(vars(error))


def test_an_avoided_site_is_not_contacted(serve):
    index = serve("index")
    error = failure_of(f"{index.url}/file.whl", avoided_sites=((index.url.removeprefix("http://"), "PyTorch"),))

    assert outcome_of_error(error.amended("Reworded.")).status == "redirects"
    assert not index.requests


def test_the_table_leaves_out_a_note_that_repeats_the_status(envgen, pypi, pytorch, serve):
    empty = serve("empty")
    command = ("mirrors", *PASCAL, "--mirror", empty.url)

    rows = {row["name"]: row for row in envgen(*command, "--json").said().json["sources"]}
    assert rows[empty.url]["detail"] == "does not have torch 2.14.1+cu126"
    assert rows[empty.url].keys() == rows["PyTorch's index"].keys()
    assert "does not have" not in envgen(*command).said("not mirrored").text


def test_only_an_outage_of_pytorchs_index_suggests_switching_it_off(envgen, pypi, pytorch, serve):
    command = ("lock", "-n", "env", *PASCAL)
    pytorch.status = 503
    envgen(*command).failed(5, "cannot be looked up", "With --no-pytorch-index")

    abroad = serve("pytorch", files_at=pytorch.url)
    ran = envgen(*command, "--mirror", abroad.url, "--no-pytorch-index").failed(5, "is switched off")
    assert "With --no-pytorch-index" not in ran.text
