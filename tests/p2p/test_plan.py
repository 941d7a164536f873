from itertools import combinations

import pytest

from nighttrain.cluster.gpus import Gpu
from nighttrain.errors import InputError
from nighttrain.p2p.matrix import Links
from nighttrain.p2p.outliers import far_from_peers
from nighttrain.p2p.plan import make_plan, settings_for
from nighttrain.p2p.ranks import Link, Rank, number_within_nodes
from nighttrain.p2p.settings import P2PSettings
from nighttrain.p2p.timing import Measurement, Timing


def ranks(nodes, one_host=False, gpus=False, cores=48, **rest):
    def gpu(n):
        return Gpu("H100", f"gpu{n}", 80, None, None, None) if gpus else None

    rest = {"reaches": {f"gpu{n}" for n in range(len(nodes))}, "free_gpu_bytes": 80 << 30} | rest
    return number_within_nodes(
        [
            Rank(rank=n, node=node, host="h" if one_host else node, cores=cores, gpu=gpu(n), **rest)
            for n, node in enumerate(nodes)
        ]
    )


def planned(described, **settings):
    plan = make_plan(described, P2PSettings(**settings))
    return {link.name: transports for link, transports in plan.transports.items()}, " ".join(plan.notes)


@pytest.mark.parametrize("nodes", ["aabb", "baba"])
def test_a_sample_is_one_pair_of_each_kind_however_ranks_are_numbered(nodes):
    links, notes = planned(ranks(nodes, one_host=True))
    assert links == {"a/0:a/1": ["gloo", "shm"], "a/0:b/0": ["gloo"]}
    assert "Left out nccl and cuda" in notes


def test_gpus_add_their_transports():
    assert planned(ranks("aabb", gpus=True), pairs="sample") == (
        {"a/0:a/1": ["gloo", "nccl", "shm", "cuda"], "a/0:b/0": ["gloo", "nccl"]},
        "",
    )


@pytest.mark.parametrize(
    "nodes", ["a" * 8 + "b" * 8, "aaaabbbbccccdddd", "a" * 8 + "b" * 6, "aaabbbccc", "abcde", "aaa"]
)
def test_by_default_every_gpu_has_a_link_within_its_node_and_one_across(nodes):
    plan = make_plan(ranks(nodes, gpus=True), P2PSettings())

    def reached(transport, within_node):
        links = [link for link, names in plan.transports.items() if transport in names]
        return {end.rank for link in links if link.within_node == within_node for end in link.ends}

    with_neighbour = {rank for rank, node in enumerate(nodes) if nodes.count(node) > 1}
    assert reached("nccl", True) == reached("cuda", True) == with_neighbour
    assert reached("nccl", False) == (set(range(len(nodes))) if len(set(nodes)) > 1 else set())
    assert len(plan.transports) <= len(nodes) + 4
    for links in plan.rounds:  # no two pairs share a host's network card
        hosts = [host for link in links for host in {end.host for end in link.ends}]
        assert len(hosts) == len(set(hosts))


def test_cuda_needs_peer_access():
    apart = ranks("aa", gpus=True, reaches=frozenset())
    links, notes = planned(apart)
    assert links == {"a/0:a/1": ["gloo", "nccl", "shm"]}
    assert "Left out cuda: the GPUs of a/0:a/1 have no peer access" in notes
    with pytest.raises(InputError, match=r"cuda cannot run.*no peer access"):
        planned(apart, transports="cuda")
    bridged = [
        rank.model_copy(update={"reaches": frozenset({f"gpu{rank.rank}", f"gpu{rank.rank ^ 2}"})})
        for rank in ranks("aaaa", gpus=True)
    ]
    assert [link for link, names in planned(bridged)[0].items() if "cuda" in names] == ["a/0:a/2", "a/1:a/3"]


@pytest.mark.parametrize(("free_gib", "largest_mib"), [(80, 1024), (3, 256), (1, 16)])
def test_gpus_sweep_to_one_gib_as_memory_allows(free_gib, largest_mib):
    described = ranks("aa", gpus=True, free_gpu_bytes=free_gib << 30)
    link = Link(*described)
    assert max(settings_for(link, "nccl", P2PSettings()).sizes) == largest_mib << 20
    assert max(settings_for(link, "gloo", P2PSettings()).sizes) == 16 << 20
    assert settings_for(link, "nccl", P2PSettings(sizes=8)).sizes == [8]
    assert ("stops short of 1 GiB" in planned(described)[1]) == (largest_mib < 1024)


def test_shm_crosses_nodes_of_one_host_only_on_request():
    links, notes = planned(ranks("ab", one_host=True))
    assert links == {"a/0:b/0": ["gloo"]}
    assert "Left out shm: no two ranks share a node" in notes
    links, notes = planned(ranks("ab", one_host=True), transports="shm")
    assert links == {"a/0:b/0": ["shm"]}
    assert "across nodes" in notes


def test_without_a_compiler_shm_is_left_out_by_default_and_refused_on_request():
    described = ranks("aa", shm_error="no cc")
    assert "Left out shm: on a, no cc" in planned(described)[1]
    with pytest.raises(InputError, match="shm cannot run: on a, no cc"):
        planned(described, transports="gloo,shm")


@pytest.mark.parametrize("transport", ["shm", "nccl", "cuda"])
def test_nothing_falls_back(transport):
    with pytest.raises(InputError, match=f"{transport} cannot run"):
        planned(ranks("ab"), transports=transport)


def test_all_pairs_run_once_in_rounds_that_share_no_rank():
    rounds = make_plan(ranks("aaaabbbbccccdddd"), P2PSettings(pairs="all")).rounds
    assert sorted((link.first.rank, link.second.rank) for links in rounds for link in links) == list(
        combinations(range(16), 2)
    )
    assert all(len({end for link in links for end in link.ends}) == 2 * len(links) for links in rounds)
    for links in rounds:  # no two pairs share a host's network card
        hosts = [end.host for link in links if not link.within_node for end in link.ends]
        assert len(hosts) == len(set(hosts))
    assert len(rounds) == 3 + 3 * 16  # the fewest that there can be


@pytest.mark.parametrize(("cores", "at_once"), [(1, 1), (4, 1), (8, 2), (64, 4)])
def test_a_host_runs_no_more_pairs_than_it_has_cores_for(cores, at_once):
    rounds = make_plan(ranks("aabbccdd", one_host=True, cores=cores), P2PSettings(pairs="all")).rounds
    assert max(map(len, rounds)) == at_once


def suspects(nodes, slowdown):
    links = Links(described := ranks(nodes), count=99)
    for number, ends in enumerate(combinations(described, 2)):
        link = Link(*ends)
        for mode in ("one-way", "two-way"):
            for size in (8, 4096):
                usual = (1 if link.within_node else 20) * (1 + number % 3 / 4)
                timing = Timing(mode=mode, amount=size, microseconds=[usual * slowdown(link, mode, size)], verified=1)
                links.add([Measurement(link, "gloo", False, (timing, timing))])
    return [note.partition(" is slow")[0] for note in far_from_peers(links, 3, str)]


@pytest.mark.parametrize(
    ("nodes", "is_slow", "named"),
    [
        ("aabbcc", lambda link, mode, size: False, []),
        ("aabbcc", lambda link, mode, size: link.name == "a/1:c/0", ["Link a/1:c/0"]),
        ("aabbcc", lambda link, mode, size: link.name == "b/0:b/1", ["Link b/0:b/1"]),
        ("aabbcc", lambda link, mode, size: link.name == "a/1:c/0" and size > 8, ["Link a/1:c/0"]),
        ("aabbcc", lambda link, mode, size: link.name == "a/1:c/0" and mode == "two-way", []),
        ("aabbcc", lambda link, mode, size: "b/1" in link.name, ["Rank b/1"]),
        ("aabbcc", lambda link, mode, size: "b/" in link.name and not link.within_node, ["Node b"]),
        ("abcde", lambda link, mode, size: "b/" in link.name or link.name == "d/0:e/0", ["Node b", "Link d/0:e/0"]),
        ("ab", lambda link, mode, size: True, []),
    ],
)
def test_the_widest_cause_is_named(nodes, is_slow, named):
    assert suspects(nodes, lambda *point: 8 if is_slow(*point) else 1) == named
