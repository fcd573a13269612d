"""A remote model that is kept while the server loads new versions."""

import hashlib

import pytest

import bnjax
from bnjax_service import Client
from tests.service.harness import until

STATES = {"A": ["no", "yes"], "B": ["no", "yes"], "C": ["no", "yes"]}


def test_follows_new_tables_but_never_misreads_new_arcs_or_states(start, tmp_path):
    path = tmp_path / "net.bif"

    def save(parent, prior, states=STATES):
        tables = {"A": [1 - prior, prior], "B": [0.5, 0.5], "C": [[0.9, 0.1], [0.2, 0.8]]}
        bnjax.Network(states=states, parents={"C": [parent]}, tables=tables).save(path)
        return hashlib.sha256(path.read_bytes()).hexdigest()

    def reload(*version):
        digest = save(*version)
        until(lambda: client.model("net").content_hash == digest)
        return digest

    save("A", 0.1)
    with Client(start(models=(path,), reload_seconds=0.02).at.address) as client:
        kept = client.model("net")
        digest = reload("A", 0.3)
        slopes = kept.sensitivity("C", "yes")
        assert slopes.content_hash == digest != kept.content_hash
        assert slopes["C"][:, 1] == pytest.approx([0.7, 0.3])
        reload("B", 0.3)  # Its tables have the same shapes, so nothing else would notice.
        assert kept.marginals()["C"][1] == pytest.approx(0.45)
        with pytest.raises(bnjax.InvalidQuery, match="needs its arcs"):
            kept.sensitivity("C", "yes")
        with pytest.raises(bnjax.InvalidQuery, match="needs its arcs"):
            kept.draw()
        reload("B", 0.3, {**STATES, "A": ["yes", "no"]})
        with pytest.raises(bnjax.InvalidQuery, match="states"):
            kept.marginals({"A": "yes"})
