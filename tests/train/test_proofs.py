import torch

from nighttrain.train.proofs import check_ranks_agree, weights_digest


def test_a_rank_whose_weights_differ_in_one_bit_is_named():
    weights = torch.ones(1000)
    nudged = weights.clone()
    nudged[-1] = torch.nextafter(nudged[-1], torch.tensor(2.0))
    digests = [weights_digest({"weight": one}) for one in (weights, weights.clone(), nudged)]
    assert check_ranks_agree(digests[:2]).passed
    check = check_ranks_agree(digests)
    assert (check.passed, check.detail) == (False, "ranks 2 differ from rank 0")
