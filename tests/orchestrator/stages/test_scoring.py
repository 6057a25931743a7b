import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.stages.scoring import cover

runs = st.tuples(st.integers(1, 9), st.integers(1, 12), st.integers(0, 2**16))


@given(st.integers(1, 30), st.lists(runs, min_size=1, max_size=5))
def test_pieces_tile_the_record_whatever_earlier_runs_left(image_count, history):
    stored = []
    for trials, shard_size, luck in history:
        pieces = list(cover(image_count, trials, shard_size, stored))
        hits = np.zeros((image_count, 9), int)
        for first, end, first_trial, end_trial in pieces:
            hits[first:end, first_trial:end_trial] += 1
        assert (hits[:, :trials] == 1).all()
        assert list(cover(image_count, trials, shard_size + 3, stored + pieces)) == pieces
        stored += [piece for index, piece in enumerate(pieces) if luck >> index % 16 & 1]
