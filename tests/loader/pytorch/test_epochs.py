import copy
import itertools
import multiprocessing
import os
import pickle

import pytest
import torch
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from trajlake.loader import WindowDataset
from trajlake.loader.pytorch import callers

from support import count_in_child, needs_fork, needs_rlimit, picks, python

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
    dataset = make()
    loader = DataLoader(dataset, batch_size=None, **options)
    assert picks([next(iter(loader))]) == epochs[0][:4]
    for epoch in (1, 2):
        torch.manual_seed(0)  # Passes are not told apart by their workers' seeds.
        assert picks(loader) == epochs[epoch] and dataset.epoch == epoch + 1
    assert [picks([next(iter(loader))]) for _ in range(3)] == [epoch[:4] for epoch in epochs[3:6]]
    dataset.set_epoch(5)
    assert [picks(loader), picks(dataset), picks(loader)] == epochs[5:8]
    dataset.load_state_dict(state_at(make, 2, 8))
    assert [picks(loader), picks(loader)] == [epochs[2][8:], epochs[3]]
    dataset.load_state_dict(state_at(make, 0, 20))
    assert picks(loader) == epochs[1]


def test_without_advance_every_pass_is_the_same(make, epochs):
    dataset = make(advance=False)
    assert picks(dataset) == picks(DataLoader(dataset, batch_size=None, num_workers=2)) == picks(dataset) == epochs[0]
    assert dataset.epoch == 0
    with pytest.raises(ValueError, match="True or False"):
        make(advance=None)


@pytest.mark.parametrize("sets", [False, True])
@pytest.mark.parametrize("stop", [1, 4, 5, 6, 10, 15])
def test_a_loop_from_the_restored_epoch_trains_on_the_rest_and_no_more(make, epochs, stop, sets):
    def passes(dataset):
        for epoch in range(dataset.epoch, 3):
            if sets:
                dataset.set_epoch(epoch)
            yield from dataset

    first, second = make(), make()
    stream = passes(first)
    seen = [next(stream) for _ in range(stop)]
    second.load_state_dict(first.state_dict())
    assert first.epoch == second.epoch == stop // 5
    assert picks([*seen, *passes(second)]) == epochs[0] + epochs[1] + epochs[2]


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
    dataset = make()
    iter(dataset)
    assert picks(dataset) == epochs[0]
    stream = iter(dataset)
    assert (dataset.state_dict()["epoch"], dataset.state_dict()["window"]) == (1, 0) and picks(stream) == epochs[1]


def test_going_back_behind_a_restored_state_is_refused_and_loses_nothing(make, epochs):
    dataset = make()
    dataset.load_state_dict(state_at(make, 5, 8))
    with pytest.raises(ValueError, match=r"set_epoch\(0\) would go back .* epoch 5"):
        dataset.set_epoch(0)
    assert picks(dataset) == epochs[5][8:]
    dataset.set_epoch(0)
    assert picks(dataset) == epochs[0]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_loop_from_zero_over_a_loader_that_restores_late_is_refused(make, epochs, workers):
    first, second = (StatefulDataLoader(make(), batch_size=None, num_workers=workers) for _ in range(2))
    first.dataset.set_epoch(5)
    next(iter(first))
    second.load_state_dict(first.state_dict())
    second.dataset.set_epoch(0)
    assert picks(second) == epochs[5][4:]
    with pytest.raises(ValueError, match="would go back"):
        second.dataset.set_epoch(1)


def test_a_state_after_workers_is_refused_until_the_next_epoch_is_set(make, epochs):
    dataset, resumed = make(), make()
    list(DataLoader(dataset, batch_size=None, num_workers=1))
    with pytest.raises(ValueError, match=r"StatefulDataLoader.*set_epoch"):
        dataset.state_dict()
    dataset.set_epoch(dataset.epoch)
    resumed.load_state_dict(dataset.state_dict())
    assert picks(resumed) == epochs[1]


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
@pytest.mark.parametrize("stop", [0, 1, 5, None])
def test_an_advancing_stream_resumes_through_a_stateful_dataloader(make, epochs, workers, persistent, stop):
    def loader():
        return StatefulDataLoader(make(), batch_size=None, num_workers=workers, persistent_workers=persistent)

    first, second = loader(), loader()
    seen, stream = list(first), iter(first)
    seen += list(stream) if stop is None else [next(stream) for _ in range(stop)]
    second.load_state_dict(first.state_dict())
    while len(seen) < 20:
        seen += list(second)
    assert picks(seen) == [pair for epoch in epochs[:4] for pair in epoch]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("has_left_the_pass", [False, True])
def test_a_stateful_dataloader_saved_at_an_epoch_s_end_runs_only_the_epochs_left(
    make, epochs, workers, has_left_the_pass
):
    first, second = (StatefulDataLoader(make(), batch_size=None, num_workers=workers) for _ in range(2))
    states = [first.state_dict() for _ in first]
    second.load_state_dict(first.state_dict() if has_left_the_pass else states[-1])
    seen = [batch for _ in range(has_left_the_pass, 3) for batch in second]
    assert sorted(picks(seen)) == sorted(epochs[1] + epochs[2])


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


@needs_fork
def test_a_child_keeps_the_position_of_a_dataset_that_its_parent_has_dropped(make, epochs):
    dataset, (wait, go) = make(), os.pipe()
    dataset.load_state_dict(state_at(make, 1, 8))
    if (child := os.fork()) == 0:
        try:
            os.read(wait, 1)
            os._exit(picks(dataset) != epochs[1][8:])
        finally:
            os._exit(2)
    del dataset
    make().set_epoch(7)
    os.write(go, b"1")
    assert os.waitpid(child, 0)[1] == 0


MANY = """
import resource, sys
from trajlake.loader import WindowDataset
from trajlake.query import Lake
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
lake = Lake(sys.argv[1]).top_k(1, by="length")
datasets = [WindowDataset(lake, length=2, batch_size=2, windows=4) for _ in range(400)]
for number, dataset in enumerate(datasets):
    dataset.set_epoch(number)
    list(dataset)
print([dataset.epoch for dataset in datasets] == list(range(1, 401)))
"""


@needs_rlimit
def test_more_datasets_than_descriptors_each_keep_their_own_epoch(sample):
    assert python(MANY, sample.path).stdout.split() == ["True"]


@pytest.mark.parametrize("locks", range(4))
def test_workers_that_begin_while_lightning_asks_for_the_length_use_up_their_epoch(make, epochs, monkeypatch, locks):
    dataset, passes, calls = make(), [], itertools.count()
    locked = dataset._position._record

    def after_a_pass():
        if next(calls) == locks:
            passes.append(picks(DataLoader(dataset, batch_size=None, num_workers=2)))
        return locked()

    with monkeypatch.context() as patch:
        patch.setattr(callers, "lightning_progress", lambda: callers.Progress(0, 0, None))
        patch.setattr(dataset._position, "_record", after_a_pass)
        while not passes:
            len(dataset)
    assert [*passes, picks(dataset)] == epochs[:2]
