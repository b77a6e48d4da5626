"""Puts tfgraph-serve under load on loopback, on Linux.

    python benches/serve.py rate MODEL BODY.json [--clients N] [-- SERVER FLAGS]    needs wrk
    python benches/serve.py soak MODEL BODY.json [--seconds N] [-- SERVER FLAGS]

MODEL is a SavedModel, and BODY.json a predict request for it.
"""

import argparse
import http.client
import itertools
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

HOST = "127.0.0.1"
PREDICT = "/v1/models/m:predict"
SECONDS_PER_VERSION = 5


@dataclass
class Server:
    port: int
    pid: int
    base: Path

    def resident_mib(self) -> float:
        fields = dict(line.split(":") for line in Path(f"/proc/{self.pid}/status").read_text().splitlines())
        return int(fields["VmRSS"].split()[0]) / 1024


@contextmanager
def serving(program: Path, model: Path, flags: list[str]) -> Iterator[Server]:
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as base:
        shutil.copytree(model, Path(base, "1"))
        ours = ["--model_name=m", f"--model_base_path={base}", "--port=0", f"--rest_api_port={port}"]
        with subprocess.Popen([program, *ours, *flags], stderr=subprocess.PIPE, text=True) as process:
            assert process.stderr
            try:
                log = "".join(itertools.takewhile(lambda line: "Exporting HTTP" not in line, process.stderr))
                assert process.poll() is None, log
                reader = ThreadPoolExecutor(1)
                later_log = reader.submit(process.stderr.read)
                yield Server(port, process.pid, Path(base))
            finally:
                process.kill()
            print(*(line for line in later_log.result().splitlines() if "INFO" not in line), sep="\n")


def rate(server: Server, args: argparse.Namespace) -> bool:
    script = server.base / "post.lua"
    script.write_text('wrk.method = "POST"\nwrk.body = io.open(os.getenv("BODY")):read("*a")\n')
    url = f"http://{HOST}:{server.port}{PREDICT}"
    wrk = [shutil.which("wrk") or "wrk", "--latency", "-t1", f"-c{args.clients}", "-s", str(script), url]
    # The first seconds are left out, as `tfgraph bench` leaves out its first runs.
    subprocess.run([*wrk, "-d2s"], env={"BODY": str(args.body)}, check=True, stdout=subprocess.DEVNULL)
    subprocess.run([*wrk, f"-d{args.seconds or 10}s"], env={"BODY": str(args.body)}, check=True)
    return True


def ask_until(end: float, port: int, body: bytes) -> tuple[int, int, float]:
    """The number of requests, of failed ones, and the slowest one's seconds."""
    connection = http.client.HTTPConnection(HOST, port, timeout=60)
    count, failed, slowest = 0, 0, 0.0
    while (start := time.monotonic()) < end:
        try:
            connection.request("POST", PREDICT, body)
            response = connection.getresponse()
            failed += not (response.read() and response.status == 200)
        except (OSError, http.client.HTTPException):
            failed += 1
            connection.close()
        count += 1
        slowest = max(slowest, time.monotonic() - start)
    return count, failed, slowest


def hang_up_until(end: float, port: int, body: bytes) -> int:
    """Leaves in the middle of the head, in the middle of the body, and before the answer, in turn."""
    request = f"POST {PREDICT} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body
    count = 0
    while time.monotonic() < end:
        with socket.create_connection((HOST, port)) as connection:
            connection.sendall(request[: [20, -2, None][count % 3]])
            time.sleep(0.002)
        count += 1
        time.sleep(0.02)
    return count


def soak(server: Server, args: argparse.Namespace) -> bool:
    end = time.monotonic() + (args.seconds or 600)
    body = args.body.read_bytes()
    memory = []
    with ThreadPoolExecutor(args.clients + 1) as pool:
        clients = [pool.submit(ask_until, end, server.port, body) for _ in range(args.clients)]
        rude_client = pool.submit(hang_up_until, end, server.port, body)
        for version in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count(2)):
            # Copied in place, so the server also meets half-copied versions.
            shutil.copytree(args.model, server.base / str(version))
            shutil.rmtree(server.base / str(version - 3), ignore_errors=True)
            time.sleep(SECONDS_PER_VERSION)
            memory.append(server.resident_mib())

    counts, failures, slowest = zip(*(client.result() for client in clients), strict=True)
    print(f"{sum(counts)} requests, {sum(failures)} failed, the slowest in {max(slowest) * 1000:.0f} ms")
    print(f"{rude_client.result()} clients hung up, and {len(memory)} versions came")
    print("resident MiB over time:", *(f"{mib:.0f}" for mib in memory[:: max(1, len(memory) // 12)]))
    return sum(failures) == 0


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("load", choices=["rate", "soak"])
    parser.add_argument("model", type=Path)
    parser.add_argument("body", type=Path)
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--seconds", type=int)
    parser.add_argument("--program", type=Path, default=Path("target/release/tfgraph-serve"))
    own = list(itertools.takewhile(lambda word: word != "--", sys.argv[1:]))
    args = parser.parse_args(own)
    with serving(args.program, args.model, sys.argv[len(own) + 2 :]) as server:
        return {"rate": rate, "soak": soak}[args.load](server, args)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
