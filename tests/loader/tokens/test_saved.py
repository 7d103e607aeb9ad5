"""A model that was trained with a tokenizer of format 1 goes on getting the same inputs."""

import pickle

import numpy as np
import pytest
from tokenizing import building, model_inputs

from trajlake.loader import Tokenizer

from support import ROOT, assert_same, lake_of

FROZEN = ROOT / "tests/frozen/2/tokenizers"


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kernel", ["numpy", "numba"])
@pytest.mark.parametrize("kind", ["fit", "compat"])
def test_loaded_unpickled_and_saved_again_it_gives_the_frozen_inputs(tmp_path, kind, kernel):
    with np.load(FROZEN / "inputs.npz") as frozen:
        expected = {name.partition("/")[2]: frozen[name] for name in frozen if name.startswith(f"{kind}/")}
    lake = lake_of(tmp_path, building(is_new=True))
    for tokenizer in (Tokenizer.load(FROZEN / f"{kind}.json"), pickle.loads((FROZEN / "both.pkl").read_bytes())[kind]):
        assert_same(model_inputs(tokenizer, lake, kernel), expected, atol=1e-6)
        tokenizer.vocabulary = tokenizer.vocabulary
        pickle.loads(pickle.dumps(tokenizer)).save(tmp_path / "again.json")
        assert_same(model_inputs(Tokenizer.load(tmp_path / "again.json"), lake, kernel), expected, atol=1e-6)
