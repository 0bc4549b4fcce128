"""A relay in front of an S3 server that delays each request, and counts them as Amazon bills them."""

import asyncio
import re
import threading
from collections import Counter
from contextlib import suppress

# S3 Standard in us-east-1, in dollars a request. Deleting is free.
PRICES = {"PUT": 5e-6, "LIST": 5e-6, "GET": 0.4e-6, "DELETE": 0.0}


def kind_of(head: bytes) -> str:
    method, target = head.decode().split(" ", 2)[:2]
    if method == "DELETE" or target.endswith("?delete"):
        return "DELETE"
    if method in ("PUT", "POST"):
        return "PUT"
    return "LIST" if "list-type=" in target else "GET"


class SlowBucket:
    def __init__(self, port: int, delay: float) -> None:
        self.port, self.delay = port, delay
        self.requests: Counter[str] = Counter()
        loop = asyncio.new_event_loop()
        self.server = loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.server.sockets[0].getsockname()[1]}"
        threading.Thread(target=loop.run_forever, daemon=True).start()

    async def _serve(self, requests: asyncio.StreamReader, replies: asyncio.StreamWriter) -> None:
        answers, bucket = await asyncio.open_connection("127.0.0.1", self.port, limit=4 << 20)

        async def pass_replies_back() -> None:
            with suppress(ConnectionError):
                while piece := await answers.read(4 << 20):
                    replies.write(piece)
                    await replies.drain()
            replies.close()

        passing = asyncio.create_task(pass_replies_back())
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                head = await requests.readuntil(b"\r\n\r\n")
                length = re.search(rb"(?i)\r\ncontent-length: *(\d+)", head)
                body = await requests.readexactly(int(length[1]) if length else 0)
                self.requests[kind_of(head)] += 1
                await asyncio.sleep(self.delay)
                bucket.write(head + body)
        bucket.close()
        await passing
