"""Asks Luciola in SQL, as an analyst would."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import requests
from servers import Server, required_path


def ask(server: Server, query: str, **params: str) -> requests.Response:
    return server.post("/api/v1/sql", {"query": query, **params})


def arrow(server: Server, query: str) -> pa.Table:
    reply = ask(server, query, format="arrow")
    assert reply.ok, f"{query}\n{reply.text}"
    return pa.ipc.open_stream(reply.content).read_all()


def rows(server: Server, query: str) -> list[list[Any]]:
    reply = ask(server, query)
    assert reply.ok, f"{query}\n{reply.text}"
    return reply.json()["data"]["rows"]


def refusal(server: Server, query: str, status: int = 400) -> str:
    reply = ask(server, query)
    assert reply.status_code == status, f"{query[:200]}\n{reply.status_code} {reply.text[:500]}"
    return reply.json()["error"]


def put_table(server: Server, name: str, file: str | bytes) -> requests.Response:
    body = file.encode() if isinstance(file, str) else file
    return server.session.put(f"{server.url}/api/v1/admin/tables/{name}", data=body, timeout=120)


def flight_address(server: Server) -> str:
    return re.findall(r"grpc://(127\.0\.0\.1:\d+)", server.log.read_text())[-1]


@contextmanager
def luciola(folder: Path, *arguments: str) -> Iterator[Server]:
    """A server with arguments of its own."""
    server = Server(folder)
    listen = ("--listen", server.address, "--flight-listen", "127.0.0.1:0")
    server.start(required_path("LUCIOLA"), *arguments, *listen)
    try:
        yield server
    finally:
        server.stop()
