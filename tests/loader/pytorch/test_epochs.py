import copy
import multiprocessing
import pickle
import warnings

import pytest
import torch
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from trajlake.loader import WindowDataset

from support import count_in_child, picks

pytestmark = pytest.mark.filterwarnings("ignore:.*(worker processes|set_vital)")


@pytest.fixture(scope="module")
def make(sample):
    return lambda **options: WindowDataset(sample, **{"length": 2, "batch_size": 4, "windows": 20} | options)


@pytest.fixture(scope="module")
def epochs(make):
    dataset = make()
    return [(dataset.set_epoch(epoch), picks(dataset))[1] for epoch in range(8)]


def state_at(make, epoch, window):
    return make().state_dict() | {"epoch": epoch, "window": window}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_workers": 2},
        {"num_workers": 3, "persistent_workers": True},
        {"num_workers": 2, "persistent_workers": True, "multiprocessing_context": "spawn"},
    ],
)
def test_advance_begins_the_next_epoch_with_each_pass(make, epochs, options):
    dataset = make(advance=True)
    loader = DataLoader(dataset, batch_size=None, **options)
    assert picks([next(iter(loader))]) == epochs[0][:4]
    for epoch in (1, 2):
        torch.manual_seed(0)  # Passes are not told apart by their workers' seeds.
        assert picks(loader) == epochs[epoch] and dataset.epoch == epoch
    dataset.set_epoch(5)
    assert [picks(loader), picks(dataset), picks(loader)] == epochs[5:8]
    dataset.load_state_dict(state_at(make, 2, 8))
    assert [picks(loader), picks(loader)] == [epochs[2][8:], epochs[3]]
    dataset.load_state_dict(state_at(make, 0, 20))
    assert picks(loader) == epochs[1]


def test_a_repeated_random_stream_is_warned_of_once(make, epochs):
    dataset = make()
    with warnings.catch_warnings(action="error"):
        next(iter(dataset)), list(dataset), dataset.set_epoch(0), list(dataset)
        for quiet in (make(advance=False), make(sampling="sweep", length=432)):
            assert picks(quiet) == picks(quiet)
    with pytest.warns(UserWarning, match="advance=True") as caught:
        assert picks(dataset) == picks(dataset) == epochs[0]
    assert len(caught) == 1


def test_the_epoch_reaches_the_newest_iterator_until_its_first_next(make, epochs):
    dataset = make()
    older, newest = iter(dataset), iter(dataset)
    dataset.set_epoch(3)
    assert picks([next(newest), next(newest)]) == epochs[3][:8] and dataset.state_dict()["window"] == 8
    assert picks(older) == epochs[0] and dataset.state_dict()["window"] == 8
    dataset.set_epoch(4)
    assert picks(newest) == epochs[3][8:]
    stream = iter(dataset)
    dataset.load_state_dict(state_at(make, 6, 12))
    assert picks(stream) == epochs[6][12:]


def test_an_iterator_that_is_never_read_takes_no_epoch(make, epochs):
    dataset = make(advance=True)
    iter(dataset)
    assert picks(dataset) == epochs[0]
    stream = iter(dataset)
    assert (dataset.state_dict()["epoch"], dataset.state_dict()["window"]) == (1, 0) and picks(stream) == epochs[1]


def test_discarding_a_restored_position_is_warned_of(make):
    dataset = make()
    with warnings.catch_warnings(action="error"):
        for window, epoch in ((8, 5), (20, 6)):
            dataset.load_state_dict(state_at(make, 5, window))
            dataset.set_epoch(epoch)
    dataset.load_state_dict(state_at(make, 5, 8))
    with pytest.warns(UserWarning, match=r"set_epoch\(0\) discards .* epoch 5"):
        dataset.set_epoch(0)


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
@pytest.mark.parametrize("stop", [0, 1, 5, None])
def test_an_advancing_stream_resumes_through_a_stateful_dataloader(make, epochs, workers, persistent, stop):
    def loader():
        return StatefulDataLoader(
            make(advance=True), batch_size=None, num_workers=workers, persistent_workers=persistent
        )

    first, second = loader(), loader()
    seen, stream = list(first), iter(first)
    seen += list(stream) if stop is None else [next(stream) for _ in range(stop)]
    second.load_state_dict(first.state_dict())
    while len(seen) < 20:
        seen += list(second)
    assert picks(seen) == [pair for epoch in epochs[:4] for pair in epoch]


@pytest.mark.parametrize(("context", "workers"), [("spawn", 0), ("fork", 0), ("fork", 2)])
def test_each_process_that_is_handed_a_restored_dataset_resumes(make, context, workers):
    dataset, context = make(), multiprocessing.get_context(context)
    dataset.load_state_dict(state_at(make, 1, 8))
    results = context.SimpleQueue()
    for _ in range(2):
        (process := context.Process(target=count_in_child, args=(dataset, workers, results))).start()
        process.join()
        assert process.exitcode == 0 and results.get() == 3
    for twin in (copy.deepcopy(dataset), pickle.loads(pickle.dumps(dataset)), dataset):
        assert len(picks(twin)) == 12
