"""Studies under torchrun. pytest starts this file there, where it runs the checks below."""

from datetime import timedelta

import pytest
import torch.distributed as dist
from launch import torchrun

pytest.importorskip("pandas")
pytest.importorskip("biotite")


def test_ranks_that_are_given_different_work_get_an_error():
    assert torchrun(2, __file__).count("passed") == 2


def check_different_work():
    from test_layers_study import PROTEINS, Walks

    from torchshape import studies

    rank = dist.get_rank()
    for study in studies.layers_study, studies.compare_study, studies.context_study, studies.similarity_study:
        with pytest.raises(ValueError, match="processes 0 and 1 were given different proteins"):
            study(PROTEINS[rank::2], Walks())
        with pytest.raises(ValueError, match=r"different (options|layers or measurements)"):
            study(PROTEINS, Walks(), seed=rank)
        with pytest.raises(ValueError, match="different models"):
            study(PROTEINS, Walks(f"model {rank}"))


def check_drift():
    from test_drift_study import PROTEINS, Tuned

    from torchshape import studies

    found = studies.drift_study(PROTEINS[:20], [Tuned("base"), Tuned("ruined", keep=2)], layers=[2])
    assert found.answer[0].startswith("ruined was damaged in layer 2. ") and len(found.proteins) == 20


if __name__ == "__main__":
    dist.init_process_group(timeout=timedelta(seconds=120))
    check_different_work()
    check_drift()
    print("passed")
    dist.destroy_process_group()
