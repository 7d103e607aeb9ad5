"""S3 on loopback, by SeaweedFS (`weed` on PATH), for benchmarks and tests. It has one bucket, s3://bucket."""

import contextlib
import json
import os
import re
import socket
import socketserver
import subprocess
import threading
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Self


class Server:
    """As a context manager it runs, and this process's AWS variables point to it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        names = [f"{part}.port{grpc}" for part in ("master", "volume", "filer", "s3") for grpc in ("", ".grpc")]
        with contextlib.ExitStack() as probes:
            self.ports = {
                n: probes.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for n in names
            }
        keys = [{"accessKey": "dummy", "secretKey": "dummy"}]
        identity = {"name": "test", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))

    def __enter__(self) -> Self:
        self._variables = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("AWS_")}
        os.environ.update(
            AWS_ENDPOINT_URL=f"http://127.0.0.1:{self.ports['s3.port']}", AWS_ALLOW_HTTP="true", AWS_REGION="us-east-1"
        )
        os.environ.update(AWS_ACCESS_KEY_ID="dummy", AWS_SECRET_ACCESS_KEY="dummy", AWS_EC2_METADATA_DISABLED="true")
        self.start()
        request = urllib.request.Request(f"http://127.0.0.1:{self.ports['filer.port']}/buckets/bucket/", method="POST")
        for _ in range(600):
            with contextlib.suppress(OSError):
                urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=5).close()
                return self
            time.sleep(0.1)
        self.__exit__()
        raise RuntimeError((self.folder / "log").read_text()[-3000:])

    def __exit__(self, *_: object) -> None:
        self.kill()
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(self._variables)

    def start(self) -> None:
        options = {"dir": self.folder, "ip": "127.0.0.1", "ip.bind": "127.0.0.1", "master.telemetry": "false"}
        options |= {"s3.config": self.folder / "s3.json", "s3.port.iceberg": 0, **self.ports}
        options |= {"master.volumeSizeLimitMB": 64, "volume.max": 100, "volume.minFreeSpace": "0"}
        options |= {"master.raftHashicorp": "true", "master.electionTimeout": "1s"}
        options |= {f"{part}.localSocket": f"{part}.sock" for part in ("filer", "s3")}
        command = ["weed", "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self.folder)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    @contextlib.contextmanager
    def relayed(self, *, bytes_a_second: float = float("inf")) -> Iterator[list[str]]:
        """Stores that are opened meanwhile go through a relay of this speed. Gives the heads of their requests."""
        requests, port = list[str](), self.ports["s3.port"]

        def pump(source: socket.socket, target: socket.socket) -> None:
            with contextlib.suppress(OSError):
                while data := source.recv(1 << 14):
                    heads = re.findall(rb"(?:GET|HEAD|PUT|POST|DELETE) /\S* HTTP/1\.1\r\n.*?\r\n\r\n", data, re.S)
                    requests.extend(head.decode() for head in heads)
                    target.sendall(data)
                    time.sleep(len(data) / bytes_a_second)
            with contextlib.suppress(OSError):
                target.shutdown(socket.SHUT_RDWR)

        def relay(client: socket.socket, *_: object) -> None:
            with socket.create_connection(("127.0.0.1", port)) as server:
                threading.Thread(target=pump, args=(client, server), daemon=True).start()
                pump(server, client)

        with socketserver.ThreadingTCPServer(("127.0.0.1", 0), relay) as listener:
            listener.daemon_threads, direct = True, os.environ["AWS_ENDPOINT_URL"]
            threading.Thread(target=listener.serve_forever, args=(0.05,), daemon=True).start()
            os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{listener.server_address[1]}"
            try:
                yield requests
            finally:
                os.environ["AWS_ENDPOINT_URL"] = direct
                listener.shutdown()
