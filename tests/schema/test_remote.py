"""Servers that behave in ways that SeaweedFS does not, played by obstore's store in memory."""

import pytest
from obstore.store import MemoryStore

from trajlake.ingest import Writer, verify
from trajlake.query import Lake
from trajlake.schema import DataError
from trajlake.schema.storage.remote import RETRY_VARIABLE, RemoteStore

from support import episode

URL = "az://container/lake"


class Server:
    def __init__(self):
        self.objects, self.ignores_conditions, self.copy_delay, self.pending = MemoryStore(), False, 0, {}

    def __getattr__(self, name):
        return getattr(self.objects, name)

    def put(self, key, content, mode=None, **options):
        return self.objects.put(key, content, mode=None if self.ignores_conditions else mode, **options)

    def copy(self, source, target):
        """As Azure does when it answers "pending": the target is empty until it has been asked for a few times."""
        self.objects.put(target, b"")
        self.pending[target] = [source, self.copy_delay]

    def head(self, key):
        if key in self.pending:
            self.pending[key][1] -= 1
            if self.pending[key][1] < 0:
                self.objects.copy(self.pending.pop(key)[0], key)
        return self.objects.head(key)


@pytest.fixture
def server(monkeypatch):
    made = Server()
    monkeypatch.setattr(RemoteStore, "_connect", lambda *_: made)
    return made


def write():
    with Writer(URL) as writer:
        writer.add(episode())


def test_a_server_that_ignores_conditional_writes_is_read_but_never_written(server):
    write()
    server.ignores_conditions, before = True, server.list().collect()
    with pytest.raises(DataError, match="ignores conditional writes"):
        Writer(URL)
    assert server.list().collect() == before and len(Lake(URL)) == 1


def test_the_source_of_a_pending_copy_stays_until_the_copy_is_whole(server):
    server.copy_delay = 2
    write()
    assert not server.pending and verify(URL) == [] and server.list("_meta/staging").collect() == []


def test_a_copy_that_stays_pending_loses_nothing(server, monkeypatch):
    monkeypatch.setenv(RETRY_VARIABLE, "0")
    server.copy_delay = 99
    with pytest.warns(UserWarning, match="has not finished copying"):
        write()
    server.copy_delay = 0
    write()
    assert verify(URL) == [] and [len(item) for item in Lake(URL)] == [60, 60]
